"""The host's engine: its settings change no launch, and its failures name their cause."""

import shlex
import subprocess
import tarfile
from dataclasses import replace

import pytest

from sandbox import attest
from sandbox.attest import ObservedMount
from sandbox.engines import daemon
from sandbox.engines.podman import Podman
from sandbox.errors import EngineError, LaunchRefused
from tests.support.appliance import COMMAND, Appliance, write_files

ADDR_NO_RANDOMIZE = 0x40000  # Podman's packaged seccomp profile refuses this personality


def test_podmans_settings_on_the_host_change_nothing(tmp_path, base_image):
    """The settings are laid over the host's own, in a mount namespace of this test's."""
    hook = '{"version": "1.0.0", "hook": {"path": "/bin/false"}, "when": {"always": true}, "stages": ["prestart"]}'
    settings = {
        "secrets/subscription": "canary",
        "etc/mounts.conf": f"{tmp_path}/secrets:/run/secrets",
        "etc/oci/hooks.d/refuse.json": hook,
        "etc/seccomp.json": '{"defaultAction": "SCMP_ACT_ALLOW"}',
        "etc/containers.conf": '[containers]\nenv = ["FROM_THE_HOST=1"]',
    }
    write_files(tmp_path, settings)
    probe = f"import ctypes, os; print(os.getenv('FROM_THE_HOST'), ctypes.CDLL(None).personality({ADDR_NO_RANDOMIZE}))"
    appliance = shlex.join(COMMAND)
    script = f"""
        cp -rn /etc/containers/. etc && mount --bind etc /etc/containers
        {appliance} start --detach >&2
        trap '{appliance} stop >&2' EXIT
        {appliance} exec -- python3 -c "{probe}"
    """
    argv = ["unshare", "--mount", "sh", "-ec", script]
    done = subprocess.run(argv, cwd=tmp_path, env=Appliance(tmp_path).env, capture_output=True, text=True)
    assert done.stdout == "None -1\n", done.stderr


@pytest.mark.parametrize(
    ("runtime", "filesystem", "is_accepted"),
    [("runsc", "cgroup", True), ("runc", "cgroup", False), ("runsc", "9p", False), ("runsc", "sysfs", False)],
)
def test_only_gvisors_imitation_of_cgroups_may_be_writable(runtime, filesystem, is_accepted):
    mount = ObservedMount(filesystem, writable=True)
    assert attest.is_default_mount("/sys/fs/cgroup/memory", mount, runtime) == is_accepted


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("exit 3", "it exited with 3. It printed nothing"),
        ("echo no room; kill -9 $$", "it was ended by signal 9. It printed 'no room'"),
        ("exec sleep 60", "it had not answered after 1 s.*the host's load is"),
    ],
)
async def test_an_engine_that_does_not_start_says_why(tmp_path, monkeypatch, script, reason):
    monkeypatch.setattr(daemon, "START_SECONDS", 1)
    engine = Podman(tmp_path, tmp_path, "runc")
    engine.socket = tmp_path / "engine.sock"
    with pytest.raises(EngineError, match=f"sh did not start: {reason}"):
        await engine._serve(["sh", "-c", script], {})


async def test_an_image_that_is_deleted_while_in_use_is_named(sandboxes, spec):
    with pytest.raises(LaunchRefused, match="has been deleted from podman"):
        await sandboxes.prepare(replace(spec, image="sha256:" + "0" * 64))


def test_a_named_image_that_was_deleted_says_how_to_name_it_again(appliance, tmp_path):
    with tarfile.open(archive := tmp_path / "root.tar", "w") as tar:
        tar.add(tmp_path, "folder", recursive=False)
    image = subprocess.run(["podman", "import", "-q", archive], capture_output=True, text=True).stdout.strip()
    appliance.cli("image", "build", "deleted", "--base", image)
    subprocess.run(["podman", "rmi", image], check=True, capture_output=True)
    assert "`appliance image build deleted --base IMAGE`" in appliance.exec(["true"], "deleted", code=2).stderr
    assert "pull" not in appliance.exec(["true"], image, code=2).stderr
