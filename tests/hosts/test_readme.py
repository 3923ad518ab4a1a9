"""The README's commands, and Podman without root, on stock Debian. The tests share a machine and run in order."""

import pytest

from tests.hosts.host import EDIT, UNTRUSTED, Host, documented, images_first, runs_once
from tests.hosts.machine import RELEASES, USER, Machine
from tests.support.model import ModelServer

pytestmark = [pytest.mark.hosts, pytest.mark.timeout(7200)]

ACTIVATE = "source .venv/bin/activate"


@pytest.fixture(scope="module", params=RELEASES)
def machine(request, tmp_path_factory):
    install = ["apt-get update", "./run"]  # with no recipe, it only installs
    install += images_first(".venv/bin/appliance", "/root/.cache", "base", "claude-code")
    install += [f"mkdir -p /root/.cache && cp -r /root/.cache /home/{USER} && chown -R {USER}: /home/{USER}/.cache"]
    install += [each for each in documented("hosts", "dbus-user-session") if not each.startswith("systemctl")]
    with Machine(RELEASES[request.param], tmp_path_factory.mktemp(request.param), install) as machine:
        yield machine


def test_the_demos_work(machine):
    demo, swarm_demo, _ = documented("README", "./run demo")
    assert "verif" in Host(machine, USER).shell(demo).stdout
    assert "Revision" in Host(machine, USER).shell(swarm_demo).stdout


def test_the_quick_start_works(machine):
    host = Host(machine, prelude=ACTIVATE)
    with ModelServer() as model:
        machine.share_port(model.port)
        host.shell(UNTRUSTED)
        model.reply = runs_once(EDIT)
        script = "\n".join(documented("README", "appliance ask"))
        done = Host(machine).shell(script.replace("--key-stdin", f"--key-stdin --url {model.url} <<< {model.key}"))
        assert "It is fixed." in done.stdout
        assert "+DONE-MARK" in host.shell("cat fix.patch").stdout
    assert host.json("audit", "verify")["ok"]
    host.shell("appliance stop")


def test_podman_works_without_root(machine):
    host = Host(machine, USER, prelude=ACTIVATE)
    host.shell("\n".join(documented("hosts", "storage.conf")))
    host.shell("appliance start --detach")
    assert not host.assert_conforms("runc")["rootful"]
    assert host.json("run", "examples/starter")["reason"] == "score_threshold"
    host.shell("appliance stop")
    assert host.shell("podman ps --all --quiet").stdout == ""
    assert host.json("audit", "verify")["ok"]
