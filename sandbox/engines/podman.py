"""Podman, through a private service that reads our settings, mounts and hooks instead of the host's."""

import json
import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

from podman.api import APIClient

from sandbox import trees
from sandbox.engines import daemon
from sandbox.errors import LaunchRefused
from sandbox.spec import HOSTNAME, RUNTIMES, SCRATCH, Runtime

CONFIG = """\
[containers]
default_ulimits = []
default_sysctls = []
http_proxy = false
{seccomp}
[engine]
conmon_path = [{conmon}]
runtime = "{runtime}"
events_logger = "none"
hooks_dir = [{hooks}]
{cgroups}
[engine.runtimes]
runsc = [{runsc}]
"""
# When a container ends, conmon starts a second Podman to clean up after it. Our removal does the same work.
NO_CLEAN_UP = ["--exit-command", "/bin/true"]
PACKAGED_SECCOMP = Path("/usr/share/containers/seccomp.json")


def _toml(path: Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)


class Podman(daemon.Daemon):
    """A Podman service. There is one for each runtime, because Podman 4's service ignores a container's own choice."""

    name = "podman"

    def __init__(self, folder: Path, storage: Path, runtime: Runtime) -> None:
        super().__init__(folder)
        self._storage = storage
        self._runtime = runtime

    async def connect(self) -> None:
        self.rootful = os.geteuid() == 0
        self.socket = self._folder / f"{self._runtime}.sock"
        if self._runtime == "runsc" and not shutil.which("runsc"):
            raise LaunchRefused("the policy asks for runtime runsc, which is not installed; install gVisor")
        config = self._folder / f"{self._runtime}.conf"
        config.write_text(
            CONFIG.format(
                runtime=self._runtime,
                cgroups='cgroup_manager = "cgroupfs"' if self.rootful else "",  # rootless must use systemd
                hooks=_toml(trees.make_folder(self._folder / "no-hooks")),  # with none named, it uses the host's
                seccomp=self._native_seccomp(),
                runsc=self._wrap("runsc", before=daemon.RUNSC_FLAGS),
                conmon=self._wrap("conmon", after=NO_CLEAN_UP),
            )
        )
        argv = ["podman", f"--default-mounts-file={os.devnull}", "system", "service", "--time=0"]
        await self._serve([*argv, f"unix://{self.socket}"], {"CONTAINERS_CONF": str(config)})
        address = f"http+unix://{quote(str(self.socket), safe='')}"
        self._api = APIClient(address, version="4.0.0", timeout=daemon.CALL_SECONDS, max_pool_size=32)
        self._api.trust_env = False  # or each call searches the environment for a proxy

    def _wrap(self, program: str, before: Sequence[str] = (), after: Sequence[str] = ()) -> str:
        """Write a script that adds arguments, and return its path as a TOML string.

        Podman looks for the program itself where we find none.
        """
        if not (path := shutil.which(program)):
            return ""
        script = f'#!/bin/sh\nexec {shlex.join([path, *before])} "$@" {shlex.join(after)}\n'
        wrapper = self._storage / self._runtime / program  # not beside the socket: /run is often mounted noexec
        trees.write(wrapper, script.encode(), executable=True)
        return _toml(wrapper)

    def _native_seccomp(self) -> str:
        """Write Podman's profile for this architecture alone.

        Init forbids the others, and runc is slow to compile them.
        """
        if not PACKAGED_SECCOMP.exists():
            return ""
        native = self._folder / f"{self._runtime}.seccomp"
        native.write_text(json.dumps(json.loads(PACKAGED_SECCOMP.read_bytes()) | {"archMap": [], "architectures": []}))
        return f"seccomp_profile = {_toml(native)}"

    def _call(self, method: str, path: str, *, missing_ok: bool = False, **options: Any) -> Any:
        response = getattr(self._api, method)(path, **{"timeout": daemon.CALL_SECONDS, **options})
        if missing_ok and response.status_code == 404:
            return None
        response.raise_for_status()
        return response.json() if response.content else None

    def run(self, request: daemon.Request) -> None:
        spec = request.spec
        binds = [
            {
                "type": "bind",
                "source": str(mount.source),
                "destination": mount.target,
                "options": ["rw" if mount.writable else "ro", "bind", "nosuid", "nodev"],
            }
            for mount in request.mounts
        ]
        scratch = [
            {"type": "tmpfs", "source": "tmpfs", "destination": path, "options": request.scratch_options}
            for path in SCRATCH
        ]
        body = {
            "name": request.name,
            "labels": {daemon.OWNER_LABEL: request.owner},
            "image": spec.image,
            "entrypoint": daemon.INIT[:1],
            "command": daemon.INIT[1:],
            "work_dir": "/",
            "hostname": HOSTNAME,
            "user": f"{request.uid}:{request.uid}",
            "cap_drop": ["all"],
            "no_new_privileges": True,
            "selinux_opts": [daemon.NO_SELINUX_LABEL],
            "read_only_filesystem": True,
            "image_volume_mode": "ignore",
            "mounts": binds + scratch,
            "devices": [{"path": device} for device in request.devices],
            "netns": {"nsmode": "none"},
            "use_image_hosts": True,
            "use_image_resolve_conf": True,
            "manage_password": False,
            "log_configuration": {"driver": "none"},
            "healthconfig": {"Test": ["NONE"]},
            "r_limits": [{"type": name, "soft": n, "hard": n} for name, n in request.rlimits.items()],
            "resource_limits": {
                "cpu": {"quota": request.cpu_quota, "period": daemon.CPU_PERIOD, "shares": request.cpu_shares},
                "memory": {"limit": spec.limits.memory, "swap": spec.limits.memory},
                "pids": {"limit": daemon.host_tasks(spec)},
            },
        }
        self._call("post", "/containers/create", data=json.dumps(body))
        self._call("post", f"/containers/{request.name}/start")

    def state(self, name: str) -> daemon.State:
        state = self._call("get", f"/containers/{name}/json")["State"]
        return daemon.State(state["Pid"], state["OOMKilled"])

    def remove(self, name: str) -> None:
        removed = self._call("delete", f"/containers/{name}", params={"force": True, "timeout": 0}, missing_ok=True)
        # If the service died while starting it, Podman does not know that the runtime has it, and a process is left.
        for runtime, row in product(RUNTIMES, removed or ()):
            if any((self._folder.parent / runtime).glob(f"{row['Id']}*")):
                argv = [runtime, "delete", "--force", row["Id"]]
                subprocess.run(argv, capture_output=True, timeout=daemon.CALL_SECONDS)

    def owned_by(self, owner: str) -> list[str]:
        filters = json.dumps({"label": [f"{daemon.OWNER_LABEL}={owner}"]})
        return [row["Id"] for row in self._call("get", "/containers/json", params={"all": 1, "filters": filters})]

    def image_id(self, image: str) -> str | None:
        found = self._call("get", f"/images/{quote(image, safe='')}/json", missing_ok=True)
        return f"sha256:{found['Id']}" if found else None

    def storage_driver(self) -> str:
        return str(self._call("get", "/info")["store"]["graphDriverName"])

    def import_image(self, root_filesystem: Path, image: str) -> None:
        params = {"reference": image, "changes": f"ENV PATH={daemon.ENVIRONMENT['PATH']}"}
        with root_filesystem.open("rb") as archive:
            self._call("post", "/images/import", params=params, data=archive, timeout=daemon.IMPORT_SECONDS)
