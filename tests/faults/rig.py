"""An appliance that can be broken, and what must hold once it has recovered."""

import json
import os
import subprocess
import time
import traceback
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil

from appliance.cli.client import Client
from appliance.cli.ledger import Records
from appliance.home import Home
from appliance.ledger.reader import DATABASE, Reader, begin_reading
from appliance.ledger.verify import verify_home
from tests.support.appliance import COMMAND, Appliance
from tests.support.disk import small_disk
from tests.support.model import ModelServer

SMALL = {"limits": {"memory": "256MiB"}}


def until_none(find_problems, seconds=60, pause=0.2):
    deadline = time.monotonic() + seconds
    while problems := find_problems():
        assert time.monotonic() < deadline, problems
        time.sleep(pause)


class Rig(Appliance):
    """Its home is on a disk of its own. It runs in a mount namespace of its own, so each new mount there is its doing."""

    def __init__(self, folder, disk, namespace, model):
        super().__init__(folder, env={"APPLIANCE_HOME": str(disk / "home")})
        self.home, self.disk, self.model, self._namespace = Home(disk / "home"), disk, model, namespace
        self.client, self.kept = Client(self.home), folder / "checkpoints"
        self._reader = None

    def start(self):
        argv = ["nsenter", "--mount", f"--target={self._namespace}", *COMMAND, "start", "--detach", "--json"]
        done = subprocess.run(argv, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        self.pid = json.loads(done.stdout)["pid"]

    def ledger(self):
        """Not a snapshot: one that is left open keeps the write-ahead log growing, until it fills the small disk."""
        if not self._reader:
            self._reader = Records(begin_reading(self.home.ledger / DATABASE))
            self._reader.database.commit()
        return self._reader

    def __exit__(self, *_):
        self.cli("stop")

    def keep_evidence(self):
        events = b"\n".join([line for line in self.ledger().lines() if b"change.requested" not in line][-500:]).decode()
        (path := self.folder / "evidence").write_text(
            f"{traceback.format_exc()}\n{events}\n{self.home.log.read_text()}"
        )
        return path

    def set_up(self):
        self.add_providers(self.model)
        roles = dict.fromkeys(("harness", "grader", "candidate", "plugin", "script"), SMALL)
        self.cli("policy", "apply", self.policy(**roles, checkpoints_to=str(self.kept), checkpoints_every="1s"))
        self.cli("image", "build", "base")
        self.key, self._usual = self.ledger().public_key(), self._mounts() | self._half_made()

    def _mounts(self):
        return {line.split()[4] for line in Path(f"/proc/{self._namespace}/mountinfo").read_text().splitlines()}

    def _half_made(self):
        """Containers that the engine's storage has and the engine does not. They have no label."""
        listing = ["podman", "ps", "--all", "--external", "--filter=name=^sandbox-", "--format={{.Names}} {{.State}}"]
        for _ in range(10):  # it fails if anyone removes a container meanwhile
            if not (listed := subprocess.run(listing, capture_output=True, text=True)).returncode:
                break
        listed.check_returncode()
        rows = listed.stdout.lower().splitlines()
        return {row for row in rows if row.endswith(" storage")}

    def _monitors(self):
        """Each container has a conmon, which the engine starts in our namespace."""
        ours, found = os.readlink(f"/proc/{self._namespace}/ns/mnt"), []
        for process in psutil.process_iter(["name"]):
            with suppress(OSError):
                if process.info["name"] == "conmon" and os.readlink(f"/proc/{process.pid}/ns/mnt") == ours:
                    found.append(process.pid)
        return found

    def leaks(self):
        supervisor, ledger = psutil.Process(self.pid), self.ledger()
        named = {each.laddr for each in supervisor.net_connections("unix") if each.laddr}
        found = {
            "containers": [*self.containers(), *(self._half_made() - self._usual)],
            "processes": self._monitors(),
            "mounts": self._mounts() - self._usual,
            "open sockets": [name for name in named if not name.endswith("/api.sock")],
            "socket files": [path for path in self.home.engine.rglob("*") if path.is_socket()],
            "open in the ledger": list(ledger.rows("SELECT id FROM sandboxes UNION SELECT id FROM turns")),
        }
        return {kind: things for kind, things in found.items() if things}

    def check(self, acknowledged):
        """`acknowledged` is a checkpoint that the API gave out just before the fault."""
        until_none(self.leaks)
        kept = self.kept.read_text() + acknowledged
        with closing((snapshot := Reader.snapshot(self.home.ledger)).database):
            report = verify_home(snapshot, self.key, kept)
        assert report.ok, report
        assert not report.warnings, report
        assert not (crashes := [line[-600:] for line in self.home.log.open() if "Traceback" in line]), crashes
        until_none(lambda: [each for each in self.client.ask("GET", "health")["checks"] if not each["ok"]])


@contextmanager
def rig(folder):
    with ExitStack() as stack:
        disk = stack.enter_context(small_disk(folder / "disk", "1g"))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = stack.enter_context(subprocess.Popen(["unshare", "--mount", "sh", "-c", "echo; read _"], **pipes))
        holder.stdout.readline()
        appliance = stack.enter_context(Rig(folder, disk, holder.pid, stack.enter_context(ModelServer())))
        appliance.set_up()
        yield appliance
