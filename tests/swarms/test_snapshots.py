"""Snapshots in and out, ours among them, and those written for Coral."""

import json
import subprocess

import pytest

from appliance.cli.client import Client
from appliance.errors import BadInput
from tests.support.appliance import EXAMPLES, Appliance, write_files
from tests.support.model import Tool
from tests.support.swarm import Swarm, a_test, agent, new_key, snapshot

PLUGIN = {"runtime.py": "def start(plugin): pass", "bin/p.py": "print('one')", "prompt.md": "P."}
BINDING = {"id": "p", "command": "p", "exposedTo": ["a"], "mode": "live"}


def git(folder, *words):
    argv = ["git", "-C", folder, "-c", "user.name=t", "-c", "user.email=t@example.org", *words]
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout.strip()


def bundled(folder, files):
    git(write_files(folder, files), "init", "-q")
    git(folder, "commit", "-q", "--allow-empty", "-m", "Begin")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Write it")
    git(folder, "bundle", "create", "../p.bundle", "HEAD")
    return git(folder, "rev-parse", "HEAD"), (folder.parent / "p.bundle").read_bytes()


def test_a_snapshot_round_trips_with_its_bundle_and_what_the_agents_have_learnt(appliance, tmp_path):
    commit, bundle = bundled(tmp_path / "source", PLUGIN)
    contents = {"files": {"p": bundle}, "plugins": [BINDING | {"commit": commit}]}
    with Swarm(appliance, **contents) as first:
        first.do("echo 'echo learnt' > run; chmod +x run; save note 1")
        first.do("git rm -q AGENTS.md; git commit -qm Forget", to="b")
        first.cli("export", out := tmp_path / "copy")
        assert "exists" in first.cli("export", out, code=2).stderr
    git(tmp_path, "clone", "-q", out / "plugins/p.bundle", "clone")
    assert git(tmp_path / "clone", "rev-parse", "HEAD") == commit
    manifest = json.loads((out / "snapshot.json").read_text())
    assert (manifest["name"], manifest["source"]["agentHeads"]) == ("copy", first.main()[2])
    with Swarm(appliance, out) as second:
        assert second.definition() == first.definition()
        assert second.do("./run; p")["printed"] == "learnt\none\n"


def link(folder):
    (folder / "a/key").symlink_to("AGENTS.md")


def linked_workspace(folder):
    (folder / "b").rename(outside := folder.with_name(f"{folder.name}-outside"))
    (folder / "b").symlink_to(outside)


GRADER = {"a/g/task.yaml": "task: {name: g, description: g}", "a/g/eval/grader.py": ""}
FAULTS = {
    "is not within": ({"manifest": {"workspaces": {"a": "..", "b": "b"}}}, None),
    "workspaces.b: b is not within": ({}, linked_workspace),
    "is a link": ({}, link),
    "only one of them has b": ({"manifest": {"workspaces": {"a": "a"}}}, None),
    "formatVersion": ({"manifest": {"formatVersion": 2}}, None),
    "not valid JSON": ({"files": {"snapshot.json": "{,}"}}, None),
    "did you mean `codex`": ({"agents": [agent("a", harness="codx"), agent("b")]}, None),
    "is not a Git bundle": ({"files": {"p": "text"}, "plugins": [BINDING | {"commit": "0" * 40}]}, None),
    "is damaged": ({"files": {"p": "# v2 git bundle\n\nPACK"}, "plugins": [BINDING | {"commit": "0" * 40}]}, None),
    "has no bin/p.py": ({"files": {"p/runtime.py": ""}, "plugins": [BINDING]}, None),
    "did not bring": ({"tests": [a_test(grader={"task": "g", "agent": "a"})]}, None),
    "agents would read it": ({"files": GRADER, "manifest": {"graders": {"g": "a/g"}}}, None),
}


def test_a_bad_snapshot_is_refused_by_name_and_leaves_nothing(appliance):
    owner = new_key(appliance.folder).as_owner()
    for why, (contents, spoil) in FAULTS.items():
        folder = snapshot(appliance.new_folder(), **contents)
        if spoil:
            spoil(folder)
        with pytest.raises(BadInput, match=why):
            Client(appliance.home).job("POST", "swarms", body={"snapshot": str(folder), "name": "bad", "owner": owner})
    assert not (appliance.home.root / "swarms" / "swarm-bad").exists()
    assert not appliance.events("swarm.created", run="swarm-bad")


def test_the_swarm_demo(tmp_path):
    found = Appliance(tmp_path).json("demo", "swarm")
    assert [each["score"] for each in found["forks"]] == [0.375, 1]
    assert "not the key of an approver" in found["refused"]
    assert found["verified"]["ok"]
    assert found["verified"]["revisions"] == 2


TYPESCRIPT = """\
import { shout } from "./lib/shout.ts"
type Given = { read(path: string): Promise<string> }
export default async function compose({ read }: Given) {
  console.log("noise")
  return [{ role: "system", content: shout(await read("AGENTS.md")) }]
}
"""
MODULES = {
    "runtime.mjs": """export const start = async ({ id, emit }) => ({ stop() {}, view: { title: "T", render: () => "<p>",
        read: (name, query) => ({ contentType: "text/plain", body: name + query.get("k") }),
        handle: (_, form) => emit({ type: "communication.sent", actor: "external/u",
            data: { to: [], source: { plugin: id }, content: [{ type: "text", text: form.get("text") }] } }) } })""",
    "bin/p.mjs": "for await (const part of process.stdin) console.log(process.env.CORAL_AGENT_ID, process.argv[2], `${part}`); process.exit(4)",
    "prompt.md": "P.",
}


@pytest.mark.full
@pytest.mark.timeout(900)
def test_a_typescript_composer_and_a_node_plugin_run(appliance):
    files = {f"p/{name}": text for name, text in MODULES.items()}
    files |= {"a/context.ts": TYPESCRIPT, "a/lib/shout.ts": "export const shout = (text: string) => text.toUpperCase()"}
    with Swarm(appliance, files=files, plugins=[BINDING], pluginIngress=[{"plugin": "p", "ingressTo": "a"}]) as swarm:
        form = {"text": "grep YOU /tmp/prompt; printf in | p word; echo $?"}
        swarm.client.ask("POST", "swarms", swarm.name, "plugins", "p", "view", "send", body=form)
        swarm.settle()
        assert swarm.printed(swarm.events("agent.turn.recorded")[0]["id"]) == "YOU ARE A.\na word in\n4\n"
        assert swarm.get("plugins", "p", "view", "x", k="v") == {"contentType": "text/plain", "body": "xv"}


@pytest.mark.full
@pytest.mark.timeout(900)
def test_our_assistant_answers_with_a_real_harness_whose_session_branches_after_a_commit(appliance, model):
    def reply(request):
        last = json.dumps(request.body["messages"][-1])
        if "tool_result" in last:
            return "Done."
        edit = "echo Be kind. >> AGENTS.md; git commit -qam Soften; " * ("EDIT" in last)
        return Tool("Bash", {"command": f"{edit}echo Hello. | chat reply"})

    model.reply = reply
    with Swarm(appliance, EXAMPLES / "swarms/assistant") as swarm:
        for text in ("one", "EDIT", "three"):
            assert [each["text"] for each in swarm.json("send", text, "--wait")["replies"]] == ["Hello."]
        one, two, three = (each["data"]["trajectory"]["sessionId"] for each in swarm.events("agent.turn.recorded"))
        assert one == two != three
        assert b"Be kind." in model.seen[-1].raw
