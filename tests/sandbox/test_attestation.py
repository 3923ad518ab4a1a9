"""P2, against a real engine whose request is altered on the way, as a misconfigured one would alter it."""

import asyncio
import json
import os
import signal
from dataclasses import replace

import pytest

from sandbox.engines import daemon
from sandbox.engines.podman import Podman
from sandbox.errors import EngineError, LaunchRefused, SandboxLost
from sandbox.live import Capture
from sandbox.sandboxes import AttestationFailed, Sandboxes
from sandbox.spec import Command
from sandbox.volumes import UIDS


async def run(sandboxes, spec, script):
    sandbox, output = await sandboxes.prepare(spec), Capture()
    try:
        await sandbox.start(Command(["sh", "-c", script]), output)
        return await sandbox.wait(), output.stdout.decode()
    finally:
        await sandboxes.discard(sandbox)


def mount(body, target):
    return next(each for each in body["mounts"] if each["destination"] == target)


@pytest.mark.parametrize(
    ("widen", "complaint"),
    [
        (lambda body: body.update(user="0:0"), "uid is 0"),
        (lambda body: body.update(cap_drop=[]), "capability set"),
        (lambda body: body.update(no_new_privileges=False), "no-new-privileges is False"),
        (lambda body: body.update(seccomp_profile_path="unconfined"), "seccomp is False"),
        (lambda body: body.update(read_only_filesystem=False), "mount / is writable"),
        (lambda body: body.update(netns={"nsmode": "host"}), "network links"),
        (lambda body: body.update(pidns={"nsmode": "host"}), r"shared with the host is \['pid'\]"),
        (lambda body: body["resource_limits"].pop("memory"), "memory is unlimited.*cgroup v2"),
        (lambda body: body["resource_limits"].pop("cpu"), "cpus is unlimited"),
        (lambda body: body["resource_limits"]["pids"].update(limit=999), "pids is 999"),
        (lambda body: mount(body, "/input").update(options=["rw", "bind"]), "mount /input is writable"),
        (lambda body: mount(body, "/tmp").update(options=["rw", "size=8m"]), "inode limit of /tmp"),
        (
            lambda body: body["mounts"].append(mount(body, "/input") | {"destination": "/srv"}),
            "mount /srv is read-only, not absent",
        ),
    ],
)
async def test_any_difference_refuses_the_launch(sandboxes, spec, monkeypatch, widen, complaint):
    call = Podman._call

    def altered(self, method, path, **options):
        if path == "/containers/create":
            widen(body := json.loads(options["data"]))
            options["data"] = json.dumps(body)
        return call(self, method, path, **options)

    monkeypatch.setattr(Podman, "_call", altered)
    with pytest.raises(AttestationFailed, match=complaint):
        await sandboxes.prepare(spec)


async def test_runc_in_place_of_gvisor_is_refused(sandboxes, spec):
    sandboxes.engine._daemons["runsc"] = sandboxes.engine.daemon
    with pytest.raises(AttestationFailed, match="the runtime is runc, not runsc"):
        await sandboxes.prepare(replace(spec, runtime="runsc"))


async def test_the_record_says_what_init_reported_for_itself(sandboxes, spec):
    seen = {}
    for runtime in ("runc", "runsc"):
        sandbox = await sandboxes.prepare(replace(spec, runtime=runtime))
        seen[runtime] = sandbox.observation.self_reported
        await sandboxes.discard(sandbox)
    assert seen["runc"] == []
    assert "mounts" in seen["runsc"]
    assert "memory" not in seen["runsc"]


async def test_a_hung_engine_is_given_up_on(sandboxes, monkeypatch):
    monkeypatch.setattr(daemon, "CALL_SECONDS", 0.3)
    service = sandboxes.engine.daemon._service.pid
    os.kill(service, signal.SIGSTOP)
    try:
        with pytest.raises(EngineError):
            await sandboxes.engine.image_id("anything")
    finally:
        os.kill(service, signal.SIGCONT)
        monkeypatch.undo()


async def test_a_dead_service_is_started_again(sandboxes, spec):
    sandboxes.engine.daemon._service.kill()
    sandboxes.engine.daemon._service.wait()
    assert (await run(sandboxes, spec, "true"))[0].succeeded


async def test_a_lost_sandbox_is_an_error_and_not_an_outcome(sandboxes, spec):
    sandbox = await sandboxes.prepare(spec)
    await sandbox.start(Command(["sleep", "30"]), Capture())
    os.kill(sandbox._container._pid, signal.SIGKILL)
    with pytest.raises(SandboxLost):
        await sandbox.wait()
    await sandboxes.discard(sandbox)


async def test_a_cancelled_launch_leaves_no_container(sandboxes, spec):
    for delay in (0.005, 0.03, 0.06):
        launch = asyncio.create_task(sandboxes.prepare(spec))
        await asyncio.sleep(delay)
        launch.cancel()
        [result] = await asyncio.gather(launch, return_exceptions=True)
        if not isinstance(result, asyncio.CancelledError):
            await sandboxes.discard(result)
    assert await sandboxes.engine.reap() == 0


async def test_a_volume_keeps_its_files_and_its_own_uid(sandboxes, spec, tmp_path):
    first, other = (sandboxes.volumes.open(name, "/work") for name in ("a", "b"))
    await run(sandboxes, replace(spec, volume=first), "echo kept > /work/file")
    again = Sandboxes(sandboxes.engine, tmp_path / "volumes").volumes.open("a", "/work")
    assert (await run(sandboxes, replace(spec, volume=again), "cat /work/file; id -u"))[1].split() == [
        "kept",
        str(first.uid),
    ]
    assert first.uid != other.uid
    assert first.uid in UIDS


@pytest.mark.parametrize("script", ["head -c 9M /dev/zero > /work/big", "cd /work; seq 600 | xargs touch"])
async def test_a_full_volume_ends_its_sandbox(sandboxes, spec, script):
    volume = sandboxes.volumes.open("a", "/work")
    assert (await run(sandboxes, replace(spec, volume=volume), f"{script}; sleep 20"))[0].cause == "disk"


async def test_measuring_a_volume_follows_no_link(sandboxes, spec):
    volume = sandboxes.volumes.open("a", "/work")
    assert (await run(sandboxes, replace(spec, volume=volume), "ln -s /usr /work/large"))[0].succeeded


async def test_an_image_without_python_is_explained(sandboxes, spec, tmp_path):
    (empty := tmp_path / "empty.tar").write_bytes(bytes(10240))
    await sandboxes.engine.import_image(empty, "localhost/appliance-test/empty:1")
    with pytest.raises(LaunchRefused, match="needs python3"):
        await sandboxes.prepare(replace(spec, image="localhost/appliance-test/empty:1"))
