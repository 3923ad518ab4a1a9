"""The approver's side of a Revision: their key, what they are shown, and their signature. The key never leaves here."""

import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import rfc8785
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as formats
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from platformdirs import user_config_path

from appliance.cli import output
from appliance.cli.client import Client
from appliance.errors import BadInput, Failure
from appliance.home import user_name, write_private
from appliance.ledger import sshsig

TESTS = ("id", "result", "runs", "score", "tokens", "usd", "detail")


@dataclass(frozen=True)
class Key:
    """An approver's SSH key. ssh-keygen does the signing if it has a passphrase or is in ssh-agent."""

    path: Path
    _private: Ed25519PrivateKey | None

    @classmethod
    def open(cls, given: Path | None) -> "Key":
        path = given or user_config_path("appliance") / "approver_ed25519"
        if not given and not path.exists():
            made = Ed25519PrivateKey.generate()
            write_private(
                path, made.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.OpenSSH, formats.NoEncryption())
            )
            path.with_suffix(".pub").write_text(_public(made) + "\n")
            output.note(f"Made your approver's key, {path}. Keep a copy: it signs the Revisions of your swarms.")
        if not path.is_file():
            raise BadInput(f"there is no key {path}")
        with suppress(ValueError, TypeError, UnsupportedAlgorithm):
            private = formats.load_ssh_private_key(path.read_bytes(), None)
            if isinstance(private, Ed25519PrivateKey):
                return cls(path, private)
        return cls(path, None)

    @classmethod
    def throwaway(cls) -> "Key":
        return cls(Path(), Ed25519PrivateKey.generate())

    @property
    def public(self) -> str:
        if self._private:
            return _public(self._private)
        beside = self.path if self.path.suffix == ".pub" else Path(f"{self.path}.pub")
        words = beside.read_text("utf-8-sig", "replace").split() if beside.is_file() else []
        if words[:1] != ["ssh-ed25519"]:
            raise BadInput(f"{self.path} is not an Ed25519 SSH key, or has a passphrase and no {beside.name} beside it")
        return " ".join(words[:2])

    def as_owner(self) -> dict[str, str]:
        return {"name": user_name(os.geteuid()), "key": self.public}

    def sign(self, statement: dict[str, Any]) -> str:
        message = rfc8785.dumps(statement)
        if self._private:
            return sshsig.sign(self._private, message)
        argv = ["ssh-keygen", "-q", "-Y", "sign", "-n", sshsig.NAMESPACE, "-f", str(self.path)]
        if (done := subprocess.run(argv, input=message, stdout=subprocess.PIPE)).returncode:
            raise Failure(f"ssh-keygen could not sign with {self.path}")
        return done.stdout.decode()


def _public(key: Ed25519PrivateKey) -> str:
    return key.public_key().public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH).decode()


def show_tests(tests: list[dict[str, Any]]) -> None:
    words = {True: "passed", False: "FAILED", None: "not run"}
    output.table((each | {"result": words[each["passed"]]} for each in tests), TESTS, "It has no tests.")


def present(review: dict[str, Any], *, diffs: bool = True) -> None:
    statement = review["statement"]
    replaces = f"to replace {statement['parent']}" if statement["parent"] else "to be the first Revision"
    output.say(f"{review['id']} of {output.cell(review['source'])}, at event {review['frontier']}, {replaces}")
    for title, wider in (("WIDER ACCESS, OR WEAKER TESTS", True), ("Other changes", False)):
        if lines := [f"  {output.cell(each['text'], 1 << 20)}" for each in review["changes"] if each["wider"] == wider]:
            output.say("\n".join(("", title, *lines)))
    output.say()
    show_tests(review["tests"])
    if diffs:
        for name, patch in review["diffs"].items():
            output.block(name, patch or "(the same files)")
    if diffs and review["diffs"]:
        count = sum(each["wider"] for each in review["changes"])
        output.say(f"\nListed above these diffs as wider access or weaker tests: {count}")


def sign(client: Client, swarm: str, review: dict[str, Any], key: Key) -> dict[str, Any]:
    body = {"statement": review["statement"], "signature": key.sign(review["statement"])}
    return dict(client.job("POST", "swarms", swarm, "forks", review["id"], "approvals", body=body))
