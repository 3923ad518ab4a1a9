"""Plugins: what they may say, reach and know, and how their code changes."""

import hmac
import json
import tarfile
import urllib.error
import urllib.request

import pytest

from appliance.errors import Failure
from tests.support.appliance import eventually
from tests.support.servers import Site
from tests.support.swarm import Swarm

SECRET = "canary-5f2d9c1e77"
RUNTIME = """\
import json
from types import SimpleNamespace
def start(plugin):
    handle = lambda action, form: plugin.emit(json.loads(form["event"]))
    return SimpleNamespace(view=SimpleNamespace(title="Probe", render=lambda: "<p>v1", handle=handle))
"""
SHELL = "import os, sys; os.execvp('sh', ['sh', '-c', sys.argv[1]])"


def probe(name):
    """A plugin whose command is a shell, in the plugin's sandbox."""
    return {f"{name}/runtime.py": RUNTIME, f"{name}/bin/{name}.py": SHELL, f"{name}/prompt.md": f"About {name}."}


def binding(name, *agents):
    return {"id": name, "command": name, "exposedTo": list(agents), "mode": "live"}


@pytest.fixture(scope="module")
def site():
    with Site({"/": b"hello"}) as server:
        yield server


@pytest.fixture(scope="module")
def swarm(appliance, site):
    policy = appliance.policy(
        plugin={"egress": [{"host": "127.0.0.1", "port": site.port, "private": True}], "models": {"allow": ["*"]}}
    )
    contents = {
        "plugins": [binding("p", "a", "b"), binding("q", "b")],
        "pluginIngress": [{"plugin": "p", "ingressTo": "a"}],
    }
    with Swarm(appliance, options=["--policy", policy], files=probe("p") | probe("q"), **contents) as running:
        yield running


def test_a_command_runs_in_the_plugins_sandbox_and_only_for_agents_it_is_exposed_to(swarm):
    printed = swarm.do(
        "echo in | p 'cat; echo $CORAL_AGENT_ID $CORAL_PLUGIN_MODE; ls /work 2>&1; exit 7'; echo $?; coral plugin q true; grep -c '^About' /tmp/prompt"
    )["printed"]
    assert printed.startswith("in\na live\n")
    assert printed.endswith("No such file or directory\n7\ncoral: the plugin q is not exposed to you\n1\n")


def test_a_plugin_reaches_only_its_ingress_and_cannot_pose_as_an_agent(swarm):
    def emit(plugin="p", actor="external/x", **data):
        data = {"content": [{"type": "text", "text": "true"}], "source": {"plugin": plugin}} | data
        event = json.dumps({"type": "communication.sent", "actor": actor, "data": data})
        swarm.client.ask("POST", "swarms", swarm.name, "plugins", plugin, "view", "emit", body={"event": event})

    before = len(swarm.events("communication.sent"))
    for why, wrong in (
        ("reach a here", {"to": ["agent/b"]}),
        ("reach nobody", {"plugin": "q"}),
        ("speaks as", {"actor": "agent/b"}),
        ("speaks as", {"from": "human/root"}),
        ("source.plugin", {"source": {"plugin": "q"}}),
    ):
        with pytest.raises(Failure, match=why):
            emit(**wrong)
    for _ in range(2):
        emit(source={"plugin": "p", "externalRef": "once"}, scope="fork-0", origin="forged")
    [sent] = swarm.events("communication.sent")[before:]
    assert (sent["actor"], sent["scope"], sent["data"]["to"], sent["data"]["origin"]) == (
        "plugin/p",
        {"kind": "active"},
        ["agent/a"],
        sent["id"],
    )
    swarm.settle()


def test_a_secret_reaches_only_its_plugin_and_a_fork_has_no_secret_network_or_state(swarm, model, site):
    swarm.cli("secret", "p", "TOKEN", stdin=f"{SECRET}\r\n")
    call = """curl -so /dev/null -w "%{http_code} " $OPENAI_BASE_URL/chat/completions -d "{\\"model\\": \\"gpt-5\\", \\"messages\\": []}" """
    connect = f'curl -so /dev/null -w "%{{http_code}} " {site.url}/ -x $http_proxy --noproxy ""'
    script = f"p 'echo $CORAL_PLUGIN_MODE ${{#TOKEN}} $TOKEN $(ls /state); touch /state/mark; {call}; {connect}'; q 'echo ${{#TOKEN}}'; echo ${{#TOKEN}}"
    assert swarm.do(script, to="b")["printed"] == f"live {len(SECRET)} [TOKEN]\n200 200 0\n0\n"
    assert swarm.do(script, to="b", fork=swarm.fork())["printed"] == "mock 0\n403 403 0\n0\n"
    swarm.appliance.cli("audit", "export", out := swarm.appliance.new_folder() / "out", "--bodies")
    assert not [path for path in out.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


def test_a_draft_is_inactive_until_a_revision_pins_it_and_only_one_racer_wins(swarm):
    wait = "p 'touch /state/$CORAL_AGENT_ID; until test -e /state/a -a -e /state/b; do sleep 0.05; done'"
    after = min(
        [
            swarm.post(
                f"{wait}; save own 1; cd /tmp/drafts/p; sed -i s/v1/v2/ runtime.py; save by $CORAL_AGENT_ID", to
            )["after"]
            for to in "ab"
        ]
    )
    swarm.settle()
    winner, loser = (each["data"] for each in swarm.events("agent.turn.recorded", after=after))
    assert (winner["outcome"], loser["outcome"]) == ("completed", "failed")
    assert "draft of p first" in loser["failure"]
    assert loser["workspaceCommit"] == loser["inputWorkspaceCommit"]

    draft, plugins = swarm.get()["plugins"][0]["draft"], swarm.definition()["plugins"]
    assert swarm.get("plugins", "p", "view") == {"title": "Probe", "html": "<p>v1"}
    with pytest.raises(Failure, match="the ledger has no commit"):
        swarm.propose(plugins=[plugins[0] | {"commit": winner["workspaceCommit"]}])
    review = swarm.get("forks", fork := swarm.fork(swarm.propose(plugins=[plugins[0] | {"commit": draft}, plugins[1]])))
    assert review["changes"][0]["wider"]
    assert "v2" in review["diffs"]["plugin/p"]
    assert "No such file" in swarm.do("ls /tmp/drafts", fork=fork)["printed"]

    started = len(swarm.appliance.events("sandbox.started", run=swarm.id))
    swarm.approve(fork)
    assert swarm.get("plugins", "p", "view")["html"] == "<p>v2"
    assert [each["actor"] for each in swarm.appliance.events("sandbox.started", run=swarm.id)[started:]] == [
        f"{swarm.id}/plugins/p"
    ]


def test_a_plugin_that_cannot_start_says_why_and_the_swarm_goes_on(appliance):
    with Swarm(appliance, files=probe("p") | {"p/runtime.py": "1 / 0"}, plugins=[binding("p", "a")]) as swarm:
        assert "ZeroDivisionError" in swarm.do("p true")["printed"]
        assert "ZeroDivisionError" in swarm.get()["plugins"][0]["reason"]


@pytest.fixture(scope="module")
def ours(appliance):
    names = "chat", "scheduler", "webhook"
    contents = {
        "plugins": [binding(name, "a") for name in names],
        "pluginIngress": [{"plugin": name, "ingressTo": "a"} for name in names],
    }
    with Swarm(
        appliance, manifest={"pluginBundles": {name: f"builtin:{name}" for name in names}}, **contents
    ) as running:
        yield running


def test_chat_carries_a_message_in_and_a_reply_out(ours):
    assert [each["text"] for each in ours.json("send", "echo '<b>hi' | chat reply", "--wait")["replies"]] == ["<b>hi"]
    assert [each["direction"] for each in ours.json("chat")] == ["in", "out"]
    assert "&lt;b&gt;hi" in ours.get("plugins", "chat", "view")["html"]


def test_the_scheduler_wakes_a_notes_owner(ours):
    ours.do("scheduler set --name n --every 1s --note 'scheduler remove --name n; save woken 1'")
    eventually(lambda: ours.events("agent.workspace.committed"))
    ours.settle()
    assert ours.do("scheduler list")["printed"] == "[]\n"


def test_a_webhook_needs_its_secret_counts_once_and_is_closed_to_sandboxes(ours):
    port = ours.json("listen")["port"]

    def post(body=b"true", path="webhook", **headers):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return opener.open(
                urllib.request.Request(
                    f"http://127.0.0.1:{port}/{path}",
                    body,
                    {name.replace("_", "-"): value for name, value in headers.items()},
                )
            ).status
        except urllib.error.HTTPError as error:
            return error.code

    assert post(x_hub_signature_256="sha256=" + hmac.new(b"", b"true", "sha256").hexdigest()) == 401
    ours.cli("secret", "webhook", "WEBHOOK_SECRET", stdin=SECRET)
    signed = {"x_hub_signature_256": "sha256=" + hmac.new(SECRET.encode(), b"true", "sha256").hexdigest()}
    assert [post(), post(b"false", **signed), post(authorization="Bearer no"), post(path="other")] == [
        401,
        401,
        401,
        404,
    ]
    assert [post(**signed), post(**signed), post(authorization=f"Bearer {SECRET}")] == [202] * 3
    assert [each["actor"] for each in ours.events("communication.sent")].count("plugin/webhook") == 2

    curl = ["sh", "-c", f"curl -so /dev/null -w '%{{http_code}}' -d x http://127.0.0.1:{port}/webhook"]
    assert ours.appliance.exec(curl, egress=[{"host": "127.0.0.1", "port": port, "private": True}]).stdout == "403"
    ours.settle()


def test_a_command_counts_once_when_its_turn_is_taken_again(swarm):
    script = """
        p 'echo once >> replies; echo sent'; p 'echo twice >> replies'; p 'echo twice >> replies'
        test -e ~/cut || { touch ~/cut; sleep 600; }
        grep -c '"redelivered": true' /input/events.json; grep -c '^- p: ' /tmp/prompt; p 'cat replies'
    """
    answered = len(swarm.appliance.events("plugin.answered", run=swarm.id))
    after = swarm.post(script)["after"]
    eventually(lambda: len(swarm.appliance.events("plugin.answered", run=swarm.id)) == answered + 3)
    eventually(lambda: list(swarm.appliance.home.volumes.glob(f"{swarm.id}.a/agent/cut")))
    swarm.cli("stop")
    swarm.cli("resume")
    swarm.settle()
    _, again = (each["data"] for each in swarm.events("agent.turn.recorded", after=after))
    assert swarm.printed(again["turnId"]).split() == ["sent", "1", "3", "once", "twice", "twice"]
    assert swarm.do("p 'echo once >> replies; echo sent'; p 'grep -c once replies'")["printed"] == "sent\n2\n"


def test_a_backup_has_a_plugins_files_as_they_were_at_one_moment(swarm, tmp_path):
    writer = """
import itertools, os
open("b", "wb").write(os.urandom(10 << 20))
for number in itertools.count():
    for name in "ac":
        open("next", "w").write(str(number))
        os.replace("next", name)
"""
    swarm.do(f"q 'cat > writer.py; python3 writer.py >/dev/null 2>&1 & echo $! > pid' <<'E'{writer}E", to="b")
    try:
        eventually(lambda: list(swarm.appliance.home.volumes.glob(f"{swarm.id}.plugins.q/state/c")))
        swarm.appliance.cli("backup", tmp_path / "backup.tar.gz")
        with tarfile.open(tmp_path / "backup.tar.gz") as tar:
            first, last = (int(tar.extractfile(f"volumes/{swarm.id}.plugins.q/state/{name}").read()) for name in "ac")
        assert first - last in (0, 1)
        assert int(swarm.do("q 'sleep 0.1; cat c'", to="b")["printed"]) > last
    finally:
        swarm.do("q 'kill $(cat pid)'", to="b")
