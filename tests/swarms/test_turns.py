"""Agents at work in Main: mail, workspaces, composers and limits."""

import json
from types import SimpleNamespace

import pytest

from appliance.swarms.pending import PendingTurn
from appliance.swarms.workspaces import Step
from appliance.turns.loop import Turn
from tests.support.appliance import eventually
from tests.support.swarm import Swarm, agent


@pytest.fixture(scope="module")
def swarm(appliance):
    with Swarm(appliance, agents=[agent("a"), agent("b", "batch-events")]) as running:
        yield running


def test_a_message_follows_its_route_and_a_bad_one_is_refused_at_once(swarm):
    turn = swarm.do("coral send --to a --text x; echo code $?; coral send --to b --text 'echo heard'")
    assert "you have no route to a; you can write to b\ncode 1" in turn["printed"]
    sent, taken = swarm.events("communication.sent")[-1], swarm.events("agent.turn.recorded")[-1]
    assert (sent["actor"], sent["data"]["to"], sent["causation"]) == ("agent/a", ["agent/b"], [turn["turnId"]])
    assert taken["causation"] == [sent["id"]]
    assert swarm.printed(taken["id"]) == "heard\n"


def test_a_commit_applies_next_turn_dirty_work_is_restored_and_peers_read_it(swarm):
    turn = swarm.do("save AGENTS.md 'NEW ROLE'; echo junk > dirty; echo more >> AGENTS.md; git branch -m elsewhere")
    assert turn["outcome"] == "completed"
    assert turn["workspaceCommit"] != turn["inputWorkspaceCommit"]
    kinds = [each["type"] for each in swarm.events() if each["data"].get("turnId") == turn["turnId"]]
    assert kinds == ["agent.workspace.committed", "agent.workspace.restored", "agent.turn.recorded"]
    assert (
        swarm.do("grep -c 'NEW ROLE' /tmp/prompt; cat AGENTS.md; ls; rm -rf .git")["printed"]
        == "2\nNEW ROLE\nAGENTS.md\n"
    )
    assert swarm.do("git log --oneline | wc -l")["printed"] == "2\n"
    seen = swarm.do("cat /peers/a/AGENTS.md; touch /peers/a/x", to="b")["printed"]
    assert seen.startswith("NEW ROLE\n")
    assert "Read-only file system" in seen


@pytest.mark.parametrize(
    "rewrite",
    [
        "git checkout -q --orphan other; save x 1",
        "save x 1; git checkout -qb side HEAD~; save y 1; git checkout -q main; git merge -q --no-edit side",
    ],
)
def test_history_that_is_not_a_straight_line_fails_the_turn_and_loses_its_messages(swarm, rewrite):
    before = swarm.main()
    turn = swarm.do(f"coral send --to b --text true; {rewrite}")
    assert turn["outcome"] == "failed"
    assert "straight line" in turn["failure"]
    assert swarm.main() == before
    assert "communication.sent" not in [each["type"] for each in swarm.events() if turn["turnId"] in each["causation"]]


def test_a_harness_that_fails_keeps_its_commits_and_messages(swarm):
    turn = swarm.do("save kept 1; coral send --to b --text true; exit 3")
    assert turn["outcome"] == "failed"
    assert swarm.main()[2]["a"] == turn["workspaceCommit"] != turn["inputWorkspaceCommit"]
    assert swarm.events("agent.turn.recorded")[-1]["data"]["agentId"] == "b"


def test_one_policy_takes_a_message_a_turn_and_the_other_all_that_wait(swarm):
    swarm.appliance.cli("halt", swarm.id)
    after = min([swarm.post("true", to)["after"] for to in "aabb"])
    assert {each["state"] for each in swarm.get()["agents"]} == {"halted"}
    swarm.appliance.cli("release", swarm.id)
    swarm.settle()
    turns = [each["data"] for each in swarm.events("agent.turn.recorded", after=after)]
    assert sorted((each["agentId"], len(each["inputEventIds"])) for each in turns) == [("a", 1), ("a", 1), ("b", 2)]


def test_review_lists_expands_and_records_nothing(swarm):
    earlier = swarm.do("echo EXCERPT", to="b")["turnId"]
    script = f"coral review --agent b --recent --number 2; echo @; coral review --turn {earlier}; echo @; coral review --number 31"
    listed, expanded, refused = swarm.do(script)["printed"].split("@\n")
    assert [each["type"] for each in json.loads(listed)] == ["communication.sent", "agent.turn.recorded"]
    assert "data" not in json.loads(listed)[0]
    assert json.loads(expanded)["trajectory"]["excerpt"] == "EXCERPT\n"
    assert "30" in refused
    assert len(swarm.events(after=json.loads(expanded)["event"]["seq"])) == 2


COMPOSER = """\
import json, os
def compose(context):
    print("noise")
    if "BREAK" in json.dumps(context.inputEvents):
        return [{"role": "boss", "content": context.read("AGENTS.md")}]
    seen = [os.path.exists("/work"), os.access(".", os.W_OK), "tests" in context.swarm, context.swarm["agents"][0]["sendsTo"]]
    return [{"role": "user", "content": json.dumps(seen)}]
"""


def test_a_composer_runs_in_its_own_sandbox_and_a_bad_result_fails_the_turn(appliance):
    with Swarm(appliance, files={"a/context.py": COMPOSER}) as swarm:
        turn = swarm.do("cat /tmp/prompt")
        assert (
            turn["printed"]
            == f'<coral-turn id="{turn["turnId"]}">\n[user]\n[false, false, false, ["b"]]\n</coral-turn>\n'
        )
        started = appliance.events("sandbox.started", run=swarm.id)
        assert [(each["actor"], each["data"]["role"]) for each in started] == [
            (f"{swarm.id}/a/composer", "script"),
            (f"{swarm.id}/a", "harness"),
        ]
        broken = swarm.do("echo BREAK")
        assert (broken["outcome"], broken["printed"]) == ("failed", "")
        assert "context.py must return" in broken["failure"]


PING = 'printf %s "$(cat /tmp/script)" | xargs -0 coral send --to $(ls /peers) --text'
BOTH_WAYS = [{"from": "a", "to": "b"}, {"from": "b", "to": "a"}]


def test_a_runaway_exchange_ends_at_its_budget_and_is_shown(appliance):
    with Swarm(appliance, options=["--policy", appliance.policy(swarm={"messages": 3})], routes=BOTH_WAYS) as swarm:
        swarm.do(PING)
        turns = swarm.events("agent.turn.recorded")
        assert len(turns) == 4
        assert "has used its 3 messages" in swarm.printed(turns[-1]["id"])
        assert "Runaway exchanges" in swarm.cli("show").stdout
        assert "delivered" in swarm.do("coral send --to b --text true")["printed"]


def test_a_runaway_exchange_is_slowed_to_its_rate(appliance):
    with Swarm(
        appliance, options=["--policy", appliance.policy(swarm={"turns_per_minute": 2})], routes=BOTH_WAYS
    ) as swarm:
        swarm.post(PING)
        [limit] = eventually(lambda: swarm.get()["limits"])
        assert limit["limit"] == "swarm.turns_per_minute"
        assert len(swarm.events("agent.turn.recorded")) == 2
        assert [(each["state"], each["waiting"]) for each in swarm.get()["agents"]] == [("slowed", 1), ("idle", 0)]


def test_a_turn_cut_short_by_a_stop_is_taken_again_and_its_messages_are_sent_once(appliance):
    with Swarm(appliance) as swarm:
        swarm.post("coral send --to b --text true; test -e ~/again || { touch ~/again; sleep 600; }")
        eventually((appliance.home.volumes / f"{swarm.id}.a/agent/again").exists)
        swarm.cli("stop")
        assert "is stopped" in swarm.cli("send", "true", code=1).stderr
        swarm.cli("resume")
        swarm.settle()
        turns = [(each["data"]["agentId"], each["data"]["outcome"]) for each in swarm.events("agent.turn.recorded")]
        assert turns == [("a", "cancelled"), ("a", "completed"), ("b", "completed")]


@pytest.mark.parametrize(
    "script",
    [
        "save precious 1; head -c 99999 /dev/zero; sleep 60",
        "git checkout -q --orphan other; save precious 1",
    ],
    ids=["limit", "history"],
)
def test_the_commits_of_a_turn_that_did_not_count_can_be_recovered(appliance, script, tmp_path):
    with Swarm(appliance, options=["--policy", appliance.policy(harness={"limits": {"output": "64KiB"}})]) as swarm:
        before = swarm.main()
        turn = swarm.do(script)
        assert turn["outcome"] == "failed"
        assert swarm.main() == before
        [kept] = swarm.get()["kept"]
        assert turn["turnId"] in swarm.cli("show").stdout
        swarm.cli("export", tmp_path / "out", "--from", turn["turnId"])
        assert (tmp_path / "out/agents/a/precious").read_text() == "1\n"
        branch = f"kept/{kept['commits']['agent/a'][:12]}"
        assert swarm.do(f"grep -c {branch}, /tmp/prompt; git show {branch}:precious")["printed"] == "2\n1\n"


def test_a_turn_that_reached_a_limit_does_not_count_even_if_its_work_was_handed_over():
    member = SimpleNamespace(id="a", harness="command", model=None)
    journal = SimpleNamespace(heads=lambda _: {}, fact=lambda event, *_, **__: event)
    steps = {"agent/a": [Step(commit="new", parent="base", tree="tree", message="")]}
    pending = PendingTurn("turn-1", member, [], {"agent/a": "base"}, steps, problem=None)
    [recorded] = pending.effects(journal, Turn("failed", "memory", reached_limit=True), None).facts
    assert recorded.workspace_commit == "base"
    assert not pending.has_counted
