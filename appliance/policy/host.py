"""The host policy: the ceiling over all others, and the settings that only it may name."""

import re
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from cryptography.hazmat.primitives.serialization import load_ssh_public_key
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from appliance.documents import Model
from appliance.policy.model import Budget, Policy
from appliance.policy.units import Duration


class Approver(Model):
    name: str
    key: str
    """An OpenSSH public key: `ssh-ed25519 AAAA...`."""

    @model_validator(mode="after")
    def _key_parses(self) -> Self:
        if not self.key.startswith("ssh-ed25519 "):
            raise ValueError("key must be an OpenSSH Ed25519 public key, as in id_ed25519.pub")
        load_ssh_public_key(self.key.encode())
        return self


def _folder(path: str) -> str:
    if not path.startswith("/") or ".." in PurePosixPath(path).parts:
        raise ValueError(f"{path!r} must be an absolute path with no `..`")
    return str(PurePosixPath(path))


def _witness(place: str) -> str:
    if place.startswith("/"):
        return _folder(place)
    url = urlsplit(place)
    if url.scheme not in ("http", "https") or not url.hostname or "@" in url.netloc or url.query or url.port == 0:
        raise ValueError("give an absolute path, or an http or https address with no user, password or query")
    return place


def _account(written: object) -> str:
    if type(written) not in (str, int) or not re.fullmatch(r"@?\w[\w.@$-]{0,255}", str(written)):
        raise ValueError(f"{written!r} is not an account; write a user's name, a uid, or '@group' in quotes")
    return str(written)


Account = Annotated[str, BeforeValidator(_account, json_schema_input_type=str | int)]


class Cluster(Model):
    kubeconfig: Annotated[str, AfterValidator(_folder)]
    """The appliance never looks for one by itself."""
    repository: str = Field(pattern=r"^[a-z0-9][\w.:/-]*$")
    """Where the cluster pulls images from. Each is tagged there with its id on this host."""
    namespace: str = Field("appliance-grading", pattern=r"^[a-z0-9][a-z0-9-]{0,62}$")
    roles: tuple[Literal["grader", "candidate"], ...] = ("grader", "candidate")
    cpu_share: float = Field(1, gt=0, le=1)
    """How much of its CPU limit a pod reserves. Below 1, scores that depend on time vary with the node's load."""
    patience: Duration = 600
    """How long a pod may stay pending."""


class HostPolicy(Policy):
    """The ceiling over every other policy, with the settings that only it may name."""

    operators: tuple[Account, ...] = ()
    """Unix accounts that may do anything through the API: names, uids or `@group`. Root and the supervisor's may."""
    auditors: tuple[Account, ...] = ()
    """Accounts that may only read."""
    approvers: tuple[Approver, ...] = ()
    approvals: int = Field(1, ge=1)
    """How many of the approvers must sign a Revision."""
    retention: Duration | None = None
    """How long logs and bodies are kept. Events are kept for good."""
    bodies: Literal["keep", "digests"] = "keep"
    """Whether the requests and responses of model calls are kept, or only their digests."""
    daily_spend: Budget = Budget()
    """For all model calls together, in each UTC day."""
    mounts: tuple[Annotated[str, AfterValidator(_folder)], ...] = ()
    """Host folders that a task may ask to have mounted read-only."""
    kubernetes: Cluster | None = None
    """Run graders and candidates as pods."""
    gpu_kind: str = Field("nvidia.com/gpu", pattern=r"^[a-z0-9.-]+/[\w.-]+$")
    """What an envelope's `gpus` are: a kind of CDI device here, and a resource on the cluster."""
    checkpoints_to: Annotated[str, AfterValidator(_witness)] | None = None
    """A file to append checkpoints to, or an address to post them to. It should be off this host."""
    checkpoints_every: Duration = 300
    metrics_port: int | None = Field(None, ge=1, le=65535)
    """Serve /metrics and /health on this port of 127.0.0.1."""
    drain: Duration = 20
    """The longest that a stop waits for work in hand."""

    @model_validator(mode="after")
    def _quorum_can_be_met(self) -> Self:
        names = {each.name for each in self.approvers}
        keys = {each.key.split()[1] for each in self.approvers}
        if self.approvals > max(1, min(len(names), len(keys))):
            raise ValueError(f"approvals is {self.approvals}, and fewer different approvers are listed")
        return self

    def may_mount(self, folder: Path) -> bool:
        """Return whether tasks may mount a folder, whose path is already resolved."""
        return any(folder.is_relative_to(Path(allowed).resolve()) for allowed in self.mounts)

    @cached_property
    def ceiling(self) -> Policy:
        return Policy(**{name: getattr(self, name) for name in Policy.model_fields})


HOST_ONLY = tuple(name for name in HostPolicy.model_fields if name not in Policy.model_fields)
