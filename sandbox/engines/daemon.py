"""What Podman and Docker have in common: a service on a Unix socket, and six blocking calls."""

import asyncio
import os
import shutil
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from sandbox import sockets
from sandbox.errors import EngineError, LaunchRefused, SandboxError
from sandbox.spec import GUEST, OPEN_FILES, Mount, Spec

T = TypeVar("T")

OWNER_LABEL = "sandbox.owner"
CALL_SECONDS = 30
START_SECONDS = 180
IMPORT_SECONDS = 600
CPU_PERIOD = 100_000
USUAL_CPU_SHARES = 1024
INIT = ["python3", "-I", "-S", "-c", f"import sys; sys.path[:0] = [{GUEST!r}]; import guest.init as i; i.main()"]
ENVIRONMENT = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
RUNSC_FLAGS = ["--network=none", "--host-uds=open"]
NO_SELINUX_LABEL = "disable"
"""SELinux lets no labelled container connect to a socket of the host's, as a door is. gVisor refuses labels too."""

_threads = ThreadPoolExecutor(16, "engine")


@dataclass(frozen=True)
class Request:
    """A container, in the terms that both engines share."""

    name: str
    owner: str
    spec: Spec
    uid: int
    mounts: Sequence[Mount]

    @property
    def cpu_quota(self) -> int:
        return round(self.spec.limits.cpus * CPU_PERIOD)

    @property
    def cpu_shares(self) -> int:
        return self.spec.cpu_weight * USUAL_CPU_SHARES

    @property
    def devices(self) -> list[str]:
        """Return the GPUs' CDI names."""
        gpus = self.spec.gpus
        return [f"{gpus.kind}={number}" for number in range(gpus.count)] if gpus else []

    @property
    def scratch_options(self) -> list[str]:
        limits = self.spec.limits
        caps = f"size={limits.disk}"
        if self.spec.runtime == "runc":  # gVisor has no such option; init counts inodes there
            caps += f",nr_inodes={limits.inodes}"  # one entry, as Podman 4 knows only `size`
        return ["rw", "exec", "nosuid", "nodev", "mode=1777", caps]

    @property
    def rlimits(self) -> dict[str, int]:
        limits = self.spec.limits
        # Under runc the cgroup counts processes, and must be the first to refuse one to name the cause.
        processes = limits.pids if self.spec.runtime == "runsc" else limits.pids + 1024
        return {"nofile": OPEN_FILES, "nproc": processes, "core": 0}


def host_tasks(spec: Spec) -> int:
    """Return the cgroup's limit. gVisor needs host threads of its own, and applies the real limit inside."""
    return spec.limits.pids if spec.runtime == "runc" else spec.limits.pids * 4 + 128


@dataclass(frozen=True)
class State:
    pid: int
    """Zero once it has ended."""
    out_of_memory: bool


class Refusal(EngineError):
    """The engine answered with an error."""


class Daemon(ABC):
    """An engine's client. The calls block, so they are made from threads."""

    name: str
    socket: Path
    rootful: bool

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._service: subprocess.Popen[bytes] | None = None
        self._connecting = asyncio.Lock()
        self._connected = False

    @abstractmethod
    async def connect(self) -> None:
        """Start the service if it is not answering, and connect to it."""

    @abstractmethod
    def run(self, request: Request) -> None: ...

    @abstractmethod
    def state(self, name: str) -> State: ...

    @abstractmethod
    def remove(self, name: str) -> None:
        """Kill and remove a container. One that is already gone is no error."""

    @abstractmethod
    def owned_by(self, owner: str) -> list[str]: ...

    @abstractmethod
    def image_id(self, image: str) -> str | None: ...

    @abstractmethod
    def storage_driver(self) -> str: ...

    @abstractmethod
    def import_image(self, root_filesystem: Path, image: str) -> None: ...

    async def call(self, function: Callable[..., T], *arguments: Any, seconds: float = 0) -> T:
        """Call one of the methods above with a deadline, first restarting a service that has died."""
        await self.ensure_connected()
        seconds = seconds or CALL_SECONDS
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.get_running_loop().run_in_executor(_threads, function, *arguments)
        except TimeoutError:
            raise EngineError(f"{self.name} did not answer within {seconds:g} s") from None
        except SandboxError:
            raise
        except Exception as error:
            raise Refusal(f"{self.name}: {error}") from error

    async def ensure_connected(self) -> None:
        async with self._connecting:
            if self._connected and sockets.answers(self.socket):
                return
            try:
                self._folder.mkdir(0o700, exist_ok=True)
                await self.connect()
            except SandboxError:
                raise
            except Exception as error:
                raise EngineError(f"cannot reach {self.name}: {error}") from error
            self._connected = True

    async def call_with_retry(self, function: Callable[..., T], *arguments: Any) -> T:
        """Make a call that is safe to repeat, and retry if it is refused.

        The service may die, or race its own clean-up.
        """
        for pause in (0.01, 0.05, 0.5):
            with suppress(Refusal):
                return await self.call(function, *arguments)
            await asyncio.sleep(pause)
        return await self.call(function, *arguments)

    async def discard(self, name: str) -> None:
        await self.call_with_retry(self.remove, name)

    async def _serve(self, argv: Sequence[str], env: dict[str, str]) -> None:
        """Run a private service that ends when we do, with none of our environment."""
        if not shutil.which(argv[0], path=ENVIRONMENT["PATH"]):
            raise LaunchRefused(f"{argv[0]} is not installed; install it with your system's package manager")
        await self.close()
        self.socket.unlink(missing_ok=True)
        inherited = {name: os.environ[name] for name in ("HOME", "XDG_RUNTIME_DIR") if name in os.environ}
        log = self._folder / f"{self.socket.stem}.log"
        with log.open("wb") as output:
            self._service = subprocess.Popen(
                ["setpriv", "--pdeathsig", "TERM", *argv],
                env=ENVIRONMENT | inherited | env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                umask=0o022,
            )
        if problem := await self._wait_for(self._service):
            await self.close()
            said = log.read_text(errors="replace")[-600:].strip()
            raise EngineError(f"{argv[0]} did not start: {problem}. It printed {repr(said) if said else 'nothing'}")

    async def _wait_for(self, service: subprocess.Popen[bytes]) -> str | None:
        """Wait until the service answers. Return why it does not, if so."""
        deadline = time.monotonic() + START_SECONDS
        while not sockets.answers(self.socket):
            if (code := service.poll()) is not None:
                return f"it exited with {code}" if code >= 0 else f"it was ended by signal {-code}"
            if time.monotonic() > deadline:
                load = f"the host's load is {os.getloadavg()[0]:.0f} on {os.cpu_count()} processors"
                return f"it had not answered after {START_SECONDS:g} s. Its storage may be locked or slow, and {load}"
            await asyncio.sleep(0.01)
        return None

    async def close(self) -> None:
        if service := self._service:
            self._service = None
            service.terminate()
            try:
                await asyncio.to_thread(service.wait, CALL_SECONDS)
            except subprocess.TimeoutExpired:
                service.kill()
                service.wait()
