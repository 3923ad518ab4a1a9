"""Docker: the host's daemon where one is running, otherwise a private one that leaves the network alone."""

import asyncio
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import docker
from docker.errors import NotFound

from sandbox import sockets
from sandbox.engines import daemon
from sandbox.errors import LaunchRefused
from sandbox.spec import HOSTNAME, SCRATCH

API_VERSION = "auto"


def running_daemon() -> Path | None:
    if host := os.environ.get("DOCKER_HOST"):
        if not host.startswith("unix://"):
            raise LaunchRefused(f"DOCKER_HOST is {host}, but sandboxes must run on this host: use a unix:// address")
        return Path(host.removeprefix("unix://"))
    usual = [Path(f"/run/user/{os.getuid()}/docker.sock"), Path("/var/run/docker.sock")]
    return next(filter(sockets.answers, usual), None)


class Docker(daemon.Daemon):
    name = "docker"

    def __init__(self, folder: Path, storage: Path) -> None:
        super().__init__(folder)
        self._storage = storage

    async def connect(self) -> None:
        if shared := running_daemon():
            self.socket = shared
        else:
            await self._serve_privately()
        await asyncio.to_thread(self._open_client)

    async def _serve_privately(self) -> None:
        if os.geteuid() != 0:
            raise LaunchRefused("no Docker daemon answers; start yours, or name its socket in DOCKER_HOST")
        self.socket = self._folder / "docker.sock"
        runsc = shutil.which("runsc")
        settings = {
            "hosts": [f"unix://{self.socket}"],
            "group": "root",
            "data-root": str(self._storage),
            "exec-root": str(self._folder / "docker"),
            "pidfile": str(self._folder / "docker.pid"),
            "bridge": "none",
            "iptables": False,
            "ip-forward": False,
            "ip-masq": False,
            "runtimes": {"runsc": {"path": runsc, "runtimeArgs": daemon.RUNSC_FLAGS}} if runsc else {},
        }
        config = self._folder / "daemon.json"
        config.write_text(json.dumps(settings))
        await self._serve(["dockerd", "--config-file", str(config)], {})

    def _open_client(self) -> None:
        self._api = docker.APIClient(f"unix://{self.socket}", API_VERSION, daemon.CALL_SECONDS, max_pool_size=32)
        info = self._api.info()
        self.rootful = "name=rootless" not in info["SecurityOptions"]
        self._runtimes = set(info["Runtimes"])

    def run(self, request: daemon.Request) -> None:
        spec = request.spec
        if spec.runtime not in self._runtimes:
            raise LaunchRefused(
                f"Docker has no runtime named {spec.runtime}; install gVisor, add it to daemon.json "
                f"with runtimeArgs {json.dumps(daemon.RUNSC_FLAGS)} and restart"
            )
        binds = [
            {
                "Type": "bind",
                "Source": str(mount.source),
                "Target": mount.target,
                "ReadOnly": not mount.writable,
                "BindOptions": {"NonRecursive": True},
            }
            for mount in request.mounts
        ]
        config = {
            "Labels": {daemon.OWNER_LABEL: request.owner},
            "Image": spec.image,
            "Entrypoint": daemon.INIT[:1],
            "Cmd": daemon.INIT[1:],
            "WorkingDir": "/",
            "Hostname": HOSTNAME,
            "User": f"{request.uid}:{request.uid}",
            "Healthcheck": {"Test": ["NONE"]},
            "NetworkDisabled": True,
            "HostConfig": {
                "Runtime": spec.runtime,
                "Init": False,
                "CapDrop": ["ALL"],
                "SecurityOpt": ["no-new-privileges", f"label={daemon.NO_SELINUX_LABEL}"],
                "UsernsMode": "host",  # a daemon that remaps ids would lock each sandbox out of its own volume
                "CgroupnsMode": "private",
                "ReadonlyRootfs": True,
                "Mounts": binds,
                "Tmpfs": dict.fromkeys(SCRATCH, ",".join(request.scratch_options)),
                "DeviceRequests": [{"Driver": "cdi", "DeviceIDs": request.devices}] if request.devices else [],
                "NetworkMode": "none",
                "IpcMode": "none",
                "LogConfig": {"Type": "none"},
                "Ulimits": [{"Name": name, "Soft": n, "Hard": n} for name, n in request.rlimits.items()],
                "CpuQuota": request.cpu_quota,
                "CpuShares": request.cpu_shares,
                "CpuPeriod": daemon.CPU_PERIOD,
                "Memory": spec.limits.memory,
                "MemorySwap": spec.limits.memory,
                "PidsLimit": daemon.host_tasks(spec),
            },
        }
        self._api.create_container_from_config(config, name=request.name)
        self._api.start(request.name)

    def state(self, name: str) -> daemon.State:
        state = self._api.inspect_container(name)["State"]
        return daemon.State(state["Pid"], state["OOMKilled"])

    def remove(self, name: str) -> None:
        with suppress(NotFound):
            self._api.remove_container(name, v=True, force=True)

    def owned_by(self, owner: str) -> list[str]:
        rows = self._api.containers(all=True, filters={"label": f"{daemon.OWNER_LABEL}={owner}"})
        return [row["Id"] for row in rows]

    def image_id(self, image: str) -> str | None:
        try:
            return str(self._api.inspect_image(image)["Id"])
        except NotFound:
            return None

    def storage_driver(self) -> str:
        return str(self._api.info()["Driver"])

    def import_image(self, root_filesystem: Path, image: str) -> None:
        repository, _, tag = image.rpartition(":")
        changes = [f"ENV PATH={daemon.ENVIRONMENT['PATH']}"]
        with root_filesystem.open("rb") as archive:
            self._api.import_image_from_data(archive, repository, tag, changes)
