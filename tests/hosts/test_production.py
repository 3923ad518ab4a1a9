"""The production install, as docs/operations.md gives it, on stock Debian. The tests share a machine and run in order."""

import re
import threading
import time

import pytest

from tests.docs.pages import blocks
from tests.hosts.host import EDIT, SINE, UNTRUSTED, Host, documented, images_first, runs_once
from tests.hosts.machine import CHECKOUT, RELEASES, Machine, has_virtualization
from tests.support.appliance import eventually
from tests.support.model import HARNESSES, ModelServer
from tests.support.servers import Site

pytestmark = [pytest.mark.hosts, pytest.mark.timeout(7200)]

PATIENT = "grader.timeout=900"
"""An emulator on a busy host can take minutes over one attempt."""

# What other distributions and other software leave on a host. None of it may reach a sandbox or refuse one.
CLUTTER = """
modprobe -a ipip sit
mkdir -p /usr/share/secrets /usr/share/containers/oci/hooks.d
echo canary > /usr/share/secrets/subscription
echo /usr/share/secrets:/run/secrets > /etc/containers/mounts.conf
echo '{"version": "1.0.0", "hook": {"path": "/bin/false"}, "when": {"always": true}, "stages": ["prestart"]}' \
  > /usr/share/containers/oci/hooks.d/refuse.json
echo '{"defaultAction": "SCMP_ACT_ALLOW"}' > /etc/containers/seccomp.json
printf '[containers]\\nenv = ["FROM_THE_HOST=1"]\\nvolumes = ["/usr/share/secrets:/srv"]\\n' > /etc/containers/containers.conf
"""


@pytest.fixture(scope="module")
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture(scope="module", params=RELEASES)
def host(request, tmp_path_factory, model):
    commands = documented("operations", "appliance service install")
    install = [each for each in commands if not re.match("appliance |systemctl ", each)]
    before_boot = install + images_first("appliance", "/var/cache", "base", "claude-code", "codex")
    with Machine(RELEASES[request.param], tmp_path_factory.mktemp(request.param), before_boot) as machine:
        host = Host(machine)
        host.shell("\n".join(commands[len(install) :]))
        machine.share_port(model.port)
        host.add_providers(model)
        host.shell(UNTRUSTED)
        yield host


@pytest.fixture(scope="module")
def witness(host):
    with Site() as site:
        host.machine.share_port(site.port)
        yield site


def test_the_host_is_an_ordinary_one(host):
    assert host.shell("stat -f -c %T /sys/fs/cgroup").stdout.strip() == "cgroup2fs"
    assert host.shell("aa-enabled").stdout.strip() == "Yes"
    assert host.shell("npm --version").stdout.startswith("9.")


def test_npm_can_download_within_the_unit(host):
    """The images may have been built before the boot, so this fetches one small package as the service would."""
    program = """
import asyncio, json, pathlib, tempfile
from appliance.launch import npm, recipes
lock = json.loads((recipes.FOLDER / "codex" / recipes.NPM_LOCK).read_bytes())
with tempfile.TemporaryDirectory(dir="/var/cache/appliance") as folder:
    print(len(asyncio.run(npm.download(npm.select(lock, "no such processor"), pathlib.Path(folder)))))
"""
    within = "nsenter --mount --target $(systemctl show --property MainPID --value appliance)"
    assert host.shell(f"{within} touch /root/file", code=1).stderr.endswith("Read-only file system\n")
    assert host.shell(f"{within} /opt/appliance/bin/python -I -", stdin=program).stdout == "1\n"


def test_doctor_passes_under_runc_and_the_hosts_own_settings_stay_out(host):
    host.shell(CLUTTER)
    assert host.assert_conforms("runc")["notes"] == []
    seen = host.events("sandbox.started")[-1]["observed"]
    assert re.fullmatch(r"containers-default-\S+ \(enforce\)", seen["security_label"])
    assert sorted(seen["dormant_links"]) == ["sit0", "tunl0"]
    probe = "import ctypes, os; print(os.getenv('FROM_THE_HOST'), ctypes.CDLL(None).personality(0x40000))"
    assert host.shell(f'appliance exec -- python3 -c "{probe}"').stdout == "None -1\n"


def test_doctor_passes_under_gvisor_with_the_documented_host_policy(host, witness):
    host.shell(
        "cat > host.yaml", stdin=blocks("operations", "yaml")[0].replace("https://witness.example.org", witness.url)
    )
    done = host.shell("\n".join(documented("operations", "policy apply")))
    assert re.search(r"^runtime +runsc$", done.stdout, re.M)
    assert " 0 failed." in done.stdout
    if not has_virtualization():  # one turn of a harness under gVisor would take an emulator ten minutes or more
        host.shell("grep -v runtime: host.yaml > runc.yaml && appliance policy apply runc.yaml")


def test_claude_code_completes_a_graded_run(host, model):
    model.reply = runs_once(SINE)
    ended = host.json("run", "examples/starter", "agents.runtime=claude_code", PATIENT)
    assert ended["reason"] == "score_threshold"


@pytest.mark.parametrize("harness", ["claude_code", "codex"])
def test_a_real_harness_answers_an_ask(host, model, harness):
    model.reply = runs_once(EDIT)
    found = host.json(
        "ask",
        "--harness",
        harness,
        "--model",
        HARNESSES[harness][0],
        "--repo",
        f"{CHECKOUT}/untrusted",
        "Why does the build fail? Fix it.",
    )
    assert found["answer"] == "It is fixed."
    assert "+DONE-MARK" in found["patch"]


def test_codex_completes_a_graded_run_across_a_reboot(host, model):
    asked, rebooted = threading.Event(), threading.Event()

    def reply(request):
        asked.set()
        rebooted.wait()
        return runs_once(SINE)(request)

    model.reply = reply
    run = host.json(
        "run", "examples/starter", "agents.runtime=codex", f"agents.model={HARNESSES['codex'][0]}", PATIENT, "--detach"
    )["run"]
    try:
        assert asked.wait(1800)
        host.machine.reboot()
    finally:
        rebooted.set()

    def ending():
        time.sleep(10)
        return host.events("run.ended", "--run", run)

    host.shell("systemctl start appliance")  # which only waits, as the boot has started it
    assert host.shell("systemctl is-enabled appliance").stdout == "enabled\n"
    assert eventually(ending, 1800)[0]["reason"] == "score_threshold"
    assert host.events("turn.ended", "--run", run)[0]["outcome"] == "interrupted"


def test_the_ledger_verifies_and_a_stop_leaves_nothing(host, witness):
    assert host.json("health")["ok"]
    host.shell("systemctl stop appliance")
    assert host.shell("podman ps --all --quiet; losetup --all").stdout == ""
    assert "systemctl start appliance" in host.shell("appliance audit verify", code=1).stderr
    host.shell("APPLIANCE_HOME=/var/lib/appliance appliance audit verify --key appliance.pub")
    assert witness.seen
    assert "Traceback" not in host.shell("journalctl --unit appliance").stdout
