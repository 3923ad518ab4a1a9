"""Podman, through a private service that reads our configuration instead of the host's."""

import json
import os
import shlex
import shutil
from pathlib import Path
from typing import Any
from urllib.parse import quote

from podman.api import APIClient

from sandbox import trees
from sandbox.engines import daemon
from sandbox.errors import LaunchRefused
from sandbox.spec import SCRATCH, Runtime

CONFIG = """\
[containers]
default_ulimits = []
default_sysctls = []
http_proxy = false
[engine]
runtime = "{runtime}"
events_logger = "none"
{cgroups}
[engine.runtimes]
runsc = [{runsc}]
"""


class Podman(daemon.Daemon):
    """One for each runtime, because Podman 4's service ignores a container's own choice."""

    name = "podman"

    def __init__(self, folder: Path, runtime: Runtime) -> None:
        super().__init__(folder)
        self._runtime = runtime

    async def connect(self) -> None:
        self.rootful = os.geteuid() == 0
        self.socket = self._folder / f"{self._runtime}.sock"
        runsc, config = self._folder / "runsc", self._folder / f"{self._runtime}.conf"
        if self._runtime == "runsc" and not shutil.which("runsc"):
            raise LaunchRefused("the policy asks for runtime runsc, which is not installed; install gVisor")
        wrapper = shlex.join(["exec", shutil.which("runsc") or "runsc", *daemon.RUNSC_FLAGS])
        trees.write(runsc, f'#!/bin/sh\n{wrapper} "$@"\n'.encode(), executable=True)
        # Without root, only systemd can hand out a cgroup.
        cgroups = 'cgroup_manager = "cgroupfs"' if self.rootful else ""
        config.write_text(CONFIG.format(runtime=self._runtime, cgroups=cgroups, runsc=json.dumps(str(runsc))))
        await self._serve(
            ["podman", "system", "service", "--time=0", f"unix://{self.socket}"], {"CONTAINERS_CONF": str(config)}
        )
        address = f"http+unix://{quote(str(self.socket), safe='')}"
        self._api = APIClient(address, version="4.0.0", timeout=daemon.CALL_SECONDS, max_pool_size=32)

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
            "hostname": "sandbox",
            "user": f"{request.uid}:{request.uid}",
            "cap_drop": ["all"],
            "no_new_privileges": True,
            "read_only_filesystem": True,
            "image_volume_mode": "ignore",
            "mounts": binds + scratch,
            "netns": {"nsmode": "none"},
            "use_image_hosts": True,
            "use_image_resolve_conf": True,
            "manage_password": False,
            "log_configuration": {"driver": "none"},
            "healthconfig": {"Test": ["NONE"]},
            "r_limits": [{"type": name, "soft": n, "hard": n} for name, n in request.rlimits.items()],
            "resource_limits": {
                "cpu": {"quota": request.cpu_quota, "period": daemon.CPU_PERIOD},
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
        self._call("delete", f"/containers/{name}", params={"force": True, "timeout": 0}, missing_ok=True)

    def owned_by(self, owner: str) -> list[str]:
        filters = json.dumps({"label": [f"{daemon.OWNER_LABEL}={owner}"]})
        return [row["Id"] for row in self._call("get", "/containers/json", params={"all": 1, "filters": filters})]

    def image_id(self, image: str) -> str | None:
        found = self._call("get", f"/images/{quote(image, safe='')}/json", missing_ok=True)
        return f"sha256:{found['Id']}" if found else None

    def import_image(self, root_filesystem: Path, image: str) -> None:
        params = {"reference": image, "changes": f"ENV PATH={daemon.ENVIRONMENT['PATH']}"}
        with root_filesystem.open("rb") as archive:
            self._call("post", "/images/import", params=params, data=archive, timeout=daemon.IMPORT_SECONDS)
