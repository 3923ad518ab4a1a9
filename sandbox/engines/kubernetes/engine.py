"""Makes pods, waits for them and says why they wait, and removes those that a crash left."""

import asyncio
import secrets
from contextlib import aclosing, suppress
from pathlib import Path

from sandbox.engines.daemon import CALL_SECONDS, OWNER_LABEL
from sandbox.engines.kubernetes import manifest
from sandbox.engines.kubernetes.api import Api, Denied
from sandbox.engines.kubernetes.archives import MountArchives
from sandbox.engines.kubernetes.manifest import COURIER, SANDBOX, Pod
from sandbox.engines.kubernetes.pod import PodContainer
from sandbox.errors import EngineError, LaunchRefused, SandboxError, SandboxLost
from sandbox.spec import Placement, Spec

LIFE_LABEL = "sandbox.life"


class Kubernetes:
    name = "kubernetes"

    def __init__(self, owner: str, scratch: Path) -> None:
        """`owner` tells our pods from those of other appliances in the same namespace."""
        self._labels = {OWNER_LABEL: owner, LIFE_LABEL: secrets.token_hex(6)}
        self._archives = MountArchives(scratch)
        self._apis: dict[tuple[str, str], Api] = {}
        self._pending: dict[str, tuple[Spec, str]] = {}

    async def _api(self, place: Placement) -> Api:
        if (key := (place.kubeconfig, place.namespace)) not in self._apis:
            self._apis.setdefault(key, await Api.open(*key))
        return self._apis[key]

    async def create(self, name: str, spec: Spec, uid: int) -> PodContainer:
        assert spec.placement
        assert not spec.volume
        api = await self._api(spec.placement)
        place = spec.placement
        container = PodContainer(api, name, spec, self._archives)
        try:
            try:
                async with asyncio.timeout(place.pending_timeout):
                    await self._submit(api, name, spec, manifest.pod(name, spec, place, uid, self._labels))
                    running = await self._until_running(api, name, spec, place)
            except TimeoutError:
                why = self._pending.get(name, (spec, "the node did not start it"))[1]
                raise EngineError(f"the pod was still pending after {place.pending_timeout:g} s. {why}") from None
            finally:
                self._pending.pop(name, None)
            await container.connect(running)
        except BaseException:
            with suppress(SandboxError):
                await asyncio.shield(container.remove())
            raise
        return container

    def why_pending(self, spec: Spec) -> str | None:
        return next((why for wanted, why in self._pending.values() if wanted == spec), None)

    async def _submit(self, api: Api, name: str, spec: Spec, pod: Pod) -> None:
        while True:
            try:
                await api.call("POST", "", pod)
                return
            except Denied as denied:
                if "exceeded quota" not in str(denied):
                    raise LaunchRefused(str(denied)) if denied.status in (400, 403, 404, 422) else denied from None
                self._pending[name] = spec, str(denied)
            await asyncio.sleep(2)

    async def _until_running(self, api: Api, name: str, spec: Spec, place: Placement) -> Pod:
        while True:
            async with aclosing(api.watch(name, place.pending_timeout + CALL_SECONDS)) as changes:
                async for found in changes:
                    if (how := manifest.loss(found)) or not found:
                        raise SandboxLost(f"the pod {name} was lost as it started: {how}")
                    states = [manifest.status_of(found, each)["state"] for each in (SANDBOX, COURIER)]
                    if ended := next(filter(None, (state.get("terminated") for state in states)), None):
                        raise SandboxLost(
                            f"the pod {name} ended as it started: {ended.get('message') or ended['reason']}"
                        )
                    if all("running" in state for state in states):
                        return found
                    if obstacle := manifest.obstacle(found):
                        self._pending[name] = spec, obstacle[1]
                        if obstacle[0] in manifest.UNPULLABLE:
                            remedy = f"Push {spec.image} as {manifest.image(spec, place)}"
                            raise EngineError(f"the cluster cannot pull the image. {remedy}. {obstacle[1]}")
            await asyncio.sleep(1)

    async def reap(self, place: Placement) -> None:
        """Remove our pods from before this process began."""
        await self._delete(await self._api(place), "!=")

    async def close(self) -> None:
        for api in self._apis.values():
            with suppress(SandboxError):  # their deadline ends them
                await self._delete(api, "=")
            await api.close()

    async def _delete(self, api: Api, test: str) -> None:
        owner, life = self._labels.values()
        await api.call("DELETE", labelSelector=f"{OWNER_LABEL}={owner},{LIFE_LABEL}{test}{life}")
