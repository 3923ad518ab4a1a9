"""Limits on disk, with real loop devices."""

import asyncio
import os
import shutil
import subprocess
from dataclasses import replace

import pytest

from sandbox import disks, packing, space
from sandbox import volumes as volumes_module
from sandbox.disks import Mounts, Size
from sandbox.live import Capture
from sandbox.spec import Command, Limits, Mount, Spec
from sandbox.volumes import Volumes
from tests.support.disk import filled, left_mounted, small_disk

MIB = 1 << 20
LIMITS = Limits(cpus=1, memory=128 * MIB, pids=32, disk=8 * MIB, inodes=500, output=MIB, time=30)
NEED_ARGUMENTS = """
    echo text > file; ln file hard; ln -s /etc/shadow link; mkfifo pipe; truncate -s 1T sparse
    mkdir -m 0 closed; touch -d 2001-02-03 old; printf x > "$(printf 'odd\\377\\nname')"; chown -hR 5:6 .
"""


def listing(folder):
    found = subprocess.check_output(
        ["find", ".", "!", "-type", "d", "-printf", r"%p %y %m %U:%G %n %s %l %T@\0"], cwd=folder
    )
    return sorted(found.split(b"\0")), (folder / "closed").stat().st_mode, (folder / "file").read_text()


@pytest.fixture
async def volumes(tmp_path):
    """With no sandboxes: the tests write where one would."""
    started = Volumes(tmp_path / "volumes", rootful=True)
    await started.start(engine_is_shared=False)
    assert started.why_limits_are_soft is None
    yield started
    await started.close()
    assert not left_mounted(tmp_path)


def using(volume, **limits):
    return Spec("no image", replace(LIMITS, **limits), volume=volume)


async def begin(volumes, spec, stored=0):
    held = await volumes.attach(spec)
    held.stored = stored
    await held.begin(None)
    return held


def fill(path):
    """Returns how much could be written."""
    subprocess.run(["dd", "if=/dev/zero", f"of={path}", "bs=64K", "count=2000"], capture_output=True)
    return path.stat().st_size


async def run(sandboxes, spec, script):
    sandbox, output = await sandboxes.prepare(spec), Capture()
    try:
        await sandbox.start(Command(["sh", "-c", script]), output)
        return await sandbox.wait(), sandbox.observation.volume
    finally:
        await sandboxes.discard(sandbox)


@pytest.mark.parametrize("runtime", ["runc", pytest.param("runsc", marks=pytest.mark.full)])
async def test_one_call_cannot_take_more_than_the_limit(sandboxes, spec, runtime):
    volume = sandboxes.volumes.open("a", "/work")
    script = "fallocate -l 1G /work/large; head -c 20M /dev/zero > /work/more; sleep 20"
    outcome, enforcement = await run(sandboxes, replace(spec, volume=volume, runtime=runtime), script)
    assert (outcome.cause, enforcement) == ("disk", "quota")
    assert space.measure(volume.path).bytes <= spec.limits.disk


@pytest.mark.parametrize("runtime", ["runc", pytest.param("runsc", marks=pytest.mark.full)])
async def test_a_measured_limit_counts_a_deleted_file_that_is_open(sandboxes, spec, runtime):
    sandboxes.volumes.why_limits_are_soft = "a test"
    spec = replace(spec, volume=sandboxes.volumes.open("a", "/work"), runtime=runtime)
    script = "exec 3> /work/f; rm /work/f; head -c 9M /dev/zero >&3; sleep 20"
    outcome, enforcement = await run(sandboxes, spec, script)
    assert (outcome.cause, enforcement) == ("disk", "monitored")


async def test_plain_files_go_onto_a_disk_and_come_back_whole(volumes, monkeypatch):
    volume = volumes.open("a", "/work")
    subprocess.run(["sh", "-ec", NEED_ARGUMENTS], cwd=volume.path / "work", check=True)
    before = listing(volume.path / "work")
    await begin(volumes, using(volume))
    assert volume.path.is_mount()
    assert listing(volume.path / "work") == before

    monkeypatch.setattr(volumes_module, "IDLE_SECONDS", 0)
    volumes.detach(using(volume))
    async with asyncio.timeout(60):
        while volumes.is_busy(volume.path):
            await asyncio.sleep(0.05)
    assert not left_mounted(volume.path.parent)
    assert listing(volume.path / "work") == before
    assert volumes.open("a", "/work") == volume
    assert os.listdir(volume.path.parent) == ["a"]


async def test_a_tree_too_deep_to_copy_stays_whole_and_is_measured(volumes):
    volume = volumes.open("a", "/work")
    deep = "import os\nfor _ in range(50): os.mkdir('d' * 100); os.chdir('d' * 100)\nopen('f', 'w')"
    subprocess.run(["python3", "-c", deep], cwd=volume.path / "work", check=True)
    held = await begin(volumes, using(volume))
    assert held.enforcement == "monitored"
    assert space.measure(volume.path).inodes == 53


async def test_the_limit_follows_the_policy_and_what_the_host_stores(volumes):
    volume = volumes.open("a", "/work")
    (volume.path / "work/kept").write_text("kept")
    for disk, stored in ((8, 0), (60, 0), (20, 0), (20, 15)):
        spec = using(volume, disk=disk * MIB)
        held = await begin(volumes, spec, stored * MIB)
        assert not await held.full(now=True)
        assert (disk - stored - 1) * MIB < fill(volume.path / "work/large") <= (disk - stored) * MIB
        assert await held.full(now=True)
        assert held.room == 0
        (volume.path / "work/large").unlink()
        volumes.detach(spec)
    assert (volume.path / "work/kept").read_text() == "kept"


async def test_a_full_volume_gets_less_grace_each_time(volumes):
    volume = volumes.open("a", "/work")
    written = []
    for turn in range(6):
        held = await begin(volumes, using(volume))
        assert not await held.full(now=True)
        written.append(fill(volume.path / f"work/{turn}"))
        volumes.detach(using(volume))
    assert written[1] > 1.5 * MIB
    assert 0 < written[-1] <= space.LEAST_GRACE.bytes
    assert sum(written) < LIMITS.disk + 5 * MIB


async def test_the_next_start_clears_up_after_a_crash(volumes):
    volume = volumes.open("a", "/work")
    root = volume.path.parent
    (draft := root / f"{packing.DRAFT}0").mkdir()
    disks.make(draft, Size(MIB, 100), 0)
    Mounts(root).mount(draft)
    await begin(volumes, using(volume))
    (volume.path / "work/file").write_text("kept")
    volumes._uses.pop(volume.path).folder.disk.close()  # as the end of the process would

    again = Volumes(root, rootful=True)
    await again.start(engine_is_shared=False)
    assert not left_mounted(root)
    environment = Spec("no image", LIMITS, read_only=(Mount(volume.path / "work", "/env"),))
    await again.attach(environment)
    assert (volume.path / "work/file").read_text() == "kept"
    again.detach(environment)
    await again.close()
    assert [path.name for path in root.rglob("*")] == ["a", "work", "file"]


async def test_a_backup_reads_a_volume_whole_while_it_moves(volumes):
    volume = volumes.open("a", "/work")
    (volume.path / "work/file").write_text("kept")
    mounts = Mounts(volume.path.parent)
    with mounts.reading(volume.path) as plain:
        await begin(volumes, using(volume))
        packing.sweep(volume.path.parent)
        assert os.stat("work/file", dir_fd=plain).st_size == 4
    volumes.detach(using(volume))
    await volumes.unmount_unused([volume.path])
    assert os.listdir(volume.path) == [disks.IMAGE]
    with mounts.reading(volume.path) as packed:
        await begin(volumes, using(volume))
        (volume.path / "work/new").touch()
        assert os.stat("work/new", dir_fd=packed).st_dev == volume.path.stat().st_dev  # one file system, not two


async def test_a_volume_cannot_fill_the_host_and_outlives_another_program_that_does(tmp_path):
    with small_disk(tmp_path / "disk", "420m") as disk:
        volumes = Volumes(disk / "volumes", rootful=True)
        await volumes.start(engine_is_shared=False)
        volume = volumes.open("a", "/work")
        held = await begin(volumes, using(volume, disk=10 << 30))
        assert fill(volume.path / "work/large") < 100 * MIB
        (volume.path / "work/large").unlink()
        subprocess.run(["sync", "-f", volume.path], check=True)
        assert shutil.disk_usage(disk).free > space.HOST_RESERVE

        (volume.path / "work/file").write_bytes(content := os.urandom(MIB))
        with filled(disk):
            assert await held.full(now=True)
            volumes.detach(using(volume))
            await volumes.close()
        with (
            Mounts(disk / "volumes").reading(volume.path) as folder,
            open(f"/proc/self/fd/{folder}/work/file", "rb") as file,
        ):
            assert file.read() == content
