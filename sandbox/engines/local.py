"""Containers on this host, where inputs and sockets are bind mounts and the kernel can be asked directly."""

import asyncio
import hashlib
import os
import shutil
import signal
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from platformdirs import user_runtime_path

from sandbox import attest, guest, netlink, observe, sockets, trees
from sandbox.cgroups import Cgroup
from sandbox.engines import daemon
from sandbox.errors import EngineError, LaunchRefused, SandboxLost
from sandbox.spec import GUEST, HOSTNAME, INPUTS, RUNTIMES, SOCKETS, Mount, Runtime, Spec, Usage

EngineName = Literal["podman", "docker"]

NEEDS_PYTHON = "an image needs python3 (3.9 or later) on its PATH"
HOSTS = f"127.0.0.1 localhost {HOSTNAME}\n".encode()
PASSWD = "root:x:0:0::/root:/usr/sbin/nologin\nsandbox:x:{uid}:{uid}::/tmp:/bin/sh\n"


class LocalEngine:
    """Podman or Docker. `folder` holds its files, and its path is what marks a container as ours."""

    def __init__(self, name: EngineName, folder: Path) -> None:
        self.name: str = name
        self._folder = trees.make_folder(folder.resolve())
        self.owner = hashlib.sha256(os.fsencode(self._folder)).hexdigest()[:12]
        # The engines make sockets of their own in here, so its path has to be short.
        runtime_root = Path("/run") if os.geteuid() == 0 else user_runtime_path()
        self._runtime = runtime_root / f"sandbox-{self.owner}"
        self._guest = trees.stage(self._folder / "staged", {"guest": Path(guest.__file__).parent}, {})
        self._daemons: dict[Runtime, daemon.Daemon]
        if name == "docker":
            from sandbox.engines.docker import Docker

            self._daemons = dict.fromkeys(RUNTIMES, Docker(self._runtime, self._folder / "docker"))
        else:
            from sandbox.engines.podman import Podman

            self._daemons = {runtime: Podman(self._runtime, self._folder / "podman", runtime) for runtime in RUNTIMES}
        self.daemon = self._daemons["runc"]

    async def open(self) -> None:
        await self.daemon.ensure_connected()
        self.rootful = self.daemon.rootful

    async def create(self, name: str, spec: Spec, uid: int) -> "LocalContainer":
        container = LocalContainer(self._daemons[spec.runtime], name, spec, self._folder / "live" / name)
        creation = asyncio.ensure_future(container.create(self.owner, uid, self._guest))

        async def undo() -> None:
            """Remove the container once its creation has ended, since an engine call cannot be cancelled."""
            with suppress(Exception):
                await creation
            with suppress(EngineError):
                await container.remove()

        try:
            await asyncio.shield(creation)
        except BaseException:
            await asyncio.shield(undo())  # the caller may be cancelled again
            raise
        return container

    def why_pending(self, spec: Spec) -> None:
        return

    async def image_id(self, image: str) -> str | None:
        return await self.daemon.call_with_retry(self.daemon.image_id, image)

    async def storage_driver(self) -> str:
        return await self.daemon.call_with_retry(self.daemon.storage_driver)

    async def import_image(self, root_filesystem: Path, image: str) -> None:
        await self.daemon.call(self.daemon.import_image, root_filesystem, image, seconds=daemon.IMPORT_SECONDS)

    async def reap(self) -> int:
        orphans = await self.daemon.call_with_retry(self.daemon.owned_by, self.owner)
        await asyncio.gather(*map(self.daemon.discard, orphans))
        shutil.rmtree(self._folder / "live", ignore_errors=True)
        return len(orphans)

    async def close(self) -> None:
        for each in self._daemons.values():
            await each.close()
        shutil.rmtree(self._runtime, ignore_errors=True)


class LocalContainer:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def __init__(self, engine: daemon.Daemon, name: str, spec: Spec, folder: Path) -> None:
        self._daemon = engine
        self._name = name
        self._spec = spec
        self._folder = folder
        self._servers: list[asyncio.Server] = []
        self._process: int | None = None

    async def create(self, owner: str, uid: int, staged_guest: Path) -> None:
        spec = self._spec
        folder = self._folder
        trees.write(folder / "hosts", HOSTS)
        trees.write(folder / "passwd", PASSWD.format(uid=uid).encode())
        mounts = [
            Mount(trees.make_folder(folder / "input"), INPUTS),
            Mount(trees.make_folder(folder / "sockets"), SOCKETS),
            Mount(staged_guest, GUEST),
            Mount(folder / "hosts", "/etc/hosts"),
            Mount(folder / "passwd", "/etc/passwd"),
            *spec.read_only,
            *(spec.volume.mounts if spec.volume else ()),
        ]
        request = daemon.Request(self._name, owner, spec, uid, mounts)
        control = folder / "sockets" / "control"
        with sockets.listen(control, 0o666) as listener:
            try:
                await self._daemon.call(self._daemon.run, request)
            except daemon.Refusal as refusal:
                if '"python3"' in str(refusal):
                    raise LaunchRefused(f"{NEEDS_PYTHON}, and {spec.image} has none") from None
                if not await self._daemon.call_with_retry(self._daemon.image_id, spec.image):
                    raise LaunchRefused(
                        f"the image {spec.image} has been deleted from {self._daemon.name}; "
                        "resume the work or start it again, which rebuilds its image"
                    ) from None
                raise
            self._pid = await self._running_pid()
            self._process = os.pidfd_open(self._pid)
            async with asyncio.timeout(daemon.CALL_SECONDS):
                while True:
                    with suppress(TimeoutError):
                        connection, _ = await asyncio.wait_for(asyncio.get_running_loop().sock_accept(listener), 1)
                        break
                    await self._running_pid()
        control.unlink()  # init is the only caller that there will ever be
        self.reader, self.writer = await asyncio.open_unix_connection(sock=connection, limit=1 << 20)
        self._cgroup = Cgroup(self._pid)

    @property
    def pid(self) -> int:
        return self._pid

    async def _running_pid(self) -> int:
        if pid := (await self._daemon.call_with_retry(self._daemon.state, self._name)).pid:
            return pid
        raise SandboxLost(f"init ended as it started in {self._spec.image}; {NEEDS_PYTHON}")

    async def observe(self, report: Mapping[str, Any]) -> attest.Observation:
        try:
            if observe.has_only_loopback(self._pid):
                network = netlink.ONLY_LOOPBACK
            else:
                network = await asyncio.to_thread(netlink.read, self._pid)
            return observe.observe(self._pid, self._cgroup, network, report, None)
        except PermissionError as error:
            raise LaunchRefused(
                f"cannot inspect the sandbox ({error}); run as the user that the engine runs as"
            ) from error

    async def supply(self, inputs: Mapping[str, Path | bytes]) -> None:
        def fill() -> None:
            for name, source in inputs.items():
                target = self._folder / "input" / name
                if isinstance(source, bytes):
                    trees.write(target, source)
                elif source.is_dir():
                    shutil.copytree(source, target, symlinks=True, copy_function=os.link)
                else:
                    os.link(source, target)

        if inputs:
            await asyncio.to_thread(fill)

    async def listen(self, name: str, accept: Callable[[], asyncio.Protocol]) -> None:
        listener = sockets.listen(self._folder / "sockets" / name, 0o666)
        self._servers.append(await asyncio.get_running_loop().create_unix_server(accept, sock=listener))

    async def exhausted(self, *, final: bool) -> str | None:
        if limit := self._cgroup.exhausted():
            return limit
        if self.reader.at_eof() or self.reader.exception():
            return "memory" if await self._ended_out_of_memory() else None
        return None

    async def _ended_out_of_memory(self) -> bool:
        # The cgroup goes with the container. The engine remembers, but learns a moment after we do.
        for _ in range(20):
            state = await self._daemon.call_with_retry(self._daemon.state, self._name)
            if not state.pid:
                return state.out_of_memory
            await asyncio.sleep(0.05)
        return False

    def usage(self) -> Usage:
        return self._cgroup.usage()

    def kill(self) -> None:
        for server in self._servers:
            server.close()
        if self._process is not None:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._process, signal.SIGKILL)

    async def remove(self) -> None:
        self.kill()
        if self._process is not None:
            os.close(self._process)
            self._process = None
        if hasattr(self, "writer"):
            self.writer.close()
        await self._daemon.discard(self._name)
        await asyncio.to_thread(shutil.rmtree, self._folder, ignore_errors=True)
