"""The one launch path."""

import asyncio
import json
import secrets
from dataclasses import replace
from pathlib import Path

from sandbox.attest import Difference, Observation, differences, explain
from sandbox.engines import Container, Engine, HostEngine
from sandbox.engines.daemon import CALL_SECONDS
from sandbox.engines.kubernetes import manifest
from sandbox.errors import LaunchRefused, SandboxLost
from sandbox.live import Sandbox, read_frame
from sandbox.spec import Spec
from sandbox.volumes import UIDS, Volumes


class AttestationFailed(LaunchRefused):
    def __init__(self, observation: Observation, found: list[Difference]) -> None:
        self.observation = observation
        self.differences = found
        findings, remedies = explain(found)
        super().__init__(f"the sandbox differs from its envelope: {findings}. Remedy: {remedies}")


async def _has_died(container: Container) -> bool:
    """Return whether the container is dying, which would make every check fail. A live init is silent by now."""
    try:
        return not await asyncio.wait_for(container.reader.read(1), 0.2)
    except OSError as error:
        return not isinstance(error, TimeoutError)


class Sandboxes:
    def __init__(self, engine: HostEngine, volumes: Path, cluster: Engine | None = None) -> None:
        self.engine = engine
        self._cluster = cluster
        self.volumes = Volumes(volumes, rootful=engine.rootful)

    def engine_for(self, spec: Spec) -> Engine:
        if spec.placement and not self._cluster:
            raise LaunchRefused("there is no cluster to place it on")
        return self._cluster if spec.placement and self._cluster else self.engine

    async def prepare(self, spec: Spec) -> Sandbox:
        """Make a sandbox in which only our init runs, and prove that it is what `spec` says.

        The caller must `discard` it.

        Raises:
            AttestationFailed: it is not, and has been removed.
            SandboxError: it could not be made.
        """
        name = f"sandbox-{secrets.token_hex(6)}"
        uids = manifest.UIDS if spec.placement else UIDS
        uid = spec.volume.uid if spec.volume else self.volumes.take_uid(uids)
        try:
            return await self._attested(name, spec, uid)
        except BaseException:
            self.volumes.detach(spec)
            if not spec.volume:
                self.volumes.return_uid(uid)
            raise

    async def _attested(self, name: str, spec: Spec, uid: int) -> Sandbox:
        try:
            # 1. Create the container, with its volumes. Its init connects, reports and waits.
            space = await self.volumes.attach(spec)
            container = await self.engine_for(spec).create(name, spec, uid)
            try:
                _, report = await asyncio.wait_for(read_frame(container.reader), CALL_SECONDS)
                # 2. Look at what the engine really made.
                observation = await container.observe(json.loads(report))
                observation = replace(observation, volume=space.enforcement if space else None)
                # 3. Any difference refuses the launch.
                if found := differences(spec, uid, observation):
                    raise AttestationFailed(observation, found)
            except BaseException as error:
                try:
                    if isinstance(error, Exception) and await _has_died(container):
                        raise SandboxLost("the sandbox was killed while it was being examined") from None
                finally:
                    await asyncio.shield(container.remove())
                raise
        except OSError as error:
            raise SandboxLost(f"the sandbox did not come up: {error!r}") from error
        return Sandbox(name, spec, container, observation, space)

    async def discard(self, sandbox: Sandbox) -> None:
        try:
            await sandbox.close()
        finally:
            self.volumes.detach(sandbox.spec)
        if not sandbox.spec.volume:
            self.volumes.return_uid(sandbox.observation.uid)
