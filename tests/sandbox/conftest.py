import pytest

from sandbox.engines.local import LocalEngine
from sandbox.sandboxes import Sandboxes
from sandbox.spec import Limits, Spec

LIMITS = Limits(cpus=1, memory=128 << 20, pids=32, disk=8 << 20, inodes=500, output=1 << 20, time=30)


@pytest.fixture
async def sandboxes(tmp_path):
    engine = LocalEngine("podman", tmp_path / "engine")
    await engine.open()
    sandboxes = Sandboxes(engine, tmp_path / "volumes")
    await sandboxes.volumes.start(engine_is_shared=False)
    yield sandboxes
    leaked = await engine.reap()
    await sandboxes.volumes.close()
    await engine.close()
    assert leaked == 0


@pytest.fixture
def spec(base_image):
    return Spec(base_image, LIMITS)
