"""What a sandbox is asked to be, what is run in it, and how that ended."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Runtime = Literal["runc", "runsc"]
RUNTIMES: tuple[Runtime, ...] = ("runc", "runsc")

# Every sandbox has these, wherever it runs.
INPUTS = "/input"
SOCKETS = "/run/sandbox"
GUEST = "/opt/sandbox"
SCRATCH = ("/tmp", "/var/tmp", "/dev/shm")
HOSTNAME = "sandbox"
TERMINATION_LOG = "/root/termination-log"
"""In a pod the kubelet mounts a file of the node's, writable by all. We have it put where the sandbox cannot look."""

OPEN_FILES = 4096

Usage = dict[str, float | None]
"""What a sandbox is using: `memory` in bytes, `pids` and `cpu_seconds`. None where that is not known."""


@dataclass(frozen=True)
class Limits:
    cpus: float
    memory: int
    """Bytes, with no swap. Scratch space counts towards it."""
    pids: int
    """Processes and threads."""
    disk: int
    """Bytes in each scratch folder, and in the volume."""
    inodes: int
    output: int
    """Bytes on stdout and stderr together."""
    time: float
    """Seconds from the start of the command."""


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class Volume:
    """Storage that outlives its sandboxes, which all run as its `uid`."""

    path: Path
    uid: int
    targets: tuple[str, ...]

    @property
    def mounts(self) -> list[Mount]:
        return [Mount(self.path / Path(target).name, target, writable=True) for target in self.targets]


@dataclass(frozen=True)
class Gpus:
    count: int
    kind: str
    """The kind of device, as CDI and Kubernetes both name them, such as `nvidia.com/gpu`."""


@dataclass(frozen=True)
class Placement:
    """Where on a Kubernetes cluster. A pod has no volume."""

    kubeconfig: str
    namespace: str
    repository: str
    cpu_share: float
    pending_timeout: float
    runtime_class: str | None = None
    node_selector: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Spec:
    """Everything that is fixed when the container is created."""

    image: str
    limits: Limits
    runtime: Runtime = "runc"
    read_only: tuple[Mount, ...] = ()
    volume: Volume | None = None
    gpus: Gpus | None = None
    placement: Placement | None = None
    """Where on the cluster it runs. None is this host."""
    cpu_weight: int = 1
    """The sandbox's share of busy processors, against other sandboxes'. `limits.cpus` still caps it."""

    @property
    def is_opaque(self) -> bool:
        """Return whether our kernel cannot count what it uses, so that init must."""
        return self.runtime == "runsc" or self.placement is not None


@dataclass(frozen=True)
class Command:
    """Everything that is supplied when a prepared sandbox is claimed."""

    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    """Added to the image's. In PATH, `$PATH` stands for the image's own."""
    cwd: str = "/tmp"
    inputs: Mapping[str, Path | bytes] = field(default_factory=dict)
    """Files and trees that appear read-only under /input, by name."""
    relays: Mapping[int, tuple[str, str]] = field(default_factory=dict)
    """Loopback port: the socket that it leads to, and text sent ahead of each connection."""


@dataclass(frozen=True)
class Outcome:
    cause: str
    """`exit`; the limit that ended it (`memory`, `processes`, `disk`, `output`, `time`); or why it was killed."""
    exit_code: int | None = None

    def __str__(self) -> str:
        return f"exited with {self.exit_code}" if self.cause == "exit" else f"was ended at its limit on {self.cause}"

    @property
    def succeeded(self) -> bool:
        return self.cause == "exit" and self.exit_code == 0
