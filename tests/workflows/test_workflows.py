"""Scripts in their sandbox, directing children that are shell scripts or that call a scripted model."""

import json
import threading
from collections import Counter
from itertools import accumulate, count

import pytest

from appliance.turns.mail import REDELIVERED
from tests.support.appliance import ROOT, eventually, write_files
from tests.support.model import ModelServer
from tests.support.skills import script_file, skill, workflow

RELAY = (
    "--command",
    """python3 -I -c '
import json, os, sys, urllib.request as r
body = {"model": os.environ.get("CORAL_MODEL", "gpt-5"), "max_tokens": 10, "messages": [{"role": "user", "content": sys.stdin.read().strip()}]}
print(json.load(r.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode()))["choices"][0]["message"]["content"])'""",
)


def prompt_of(request):
    return request.body["messages"][0]["content"].removeprefix(f"{REDELIVERED}\n")


@pytest.fixture
def asked(model):
    """The model shouts each prompt back. This gives the prompts since it was last called."""
    model.reply = lambda request: prompt_of(request).upper()

    def take():
        prompts, model.seen[:] = list(map(prompt_of, model.seen)), []
        return prompts

    return take


def status(appliance, name):
    return appliance.json("workflow", "status", name)


def test_children_are_fresh_agents_whose_changes_add_up(appliance):
    repo = write_files(appliance.new_folder(), {"list": "a\n\n\n\n\nz\n"})
    source = """
        meta = {"name": "edit"}
        phase("change")
        names = parallel([
            lambda: agent("sed -i s/a/A/ list; touch ~/mine; echo $CORAL_AGENT_ID"),
            lambda: agent("sed -i s/z/Z/ list; echo $CORAL_AGENT_ID"),
            lambda: agent("echo aside > list; echo $CORAL_AGENT_ID", isolation="worktree", label="aside"),
        ])
        log("merged", args["n"])
        import os
        result = [sorted(names), agent("cat list; ls ~").split(), os.getuid() != 0, os.access("list", os.W_OK), open("list").read(1)]
    """
    found = workflow(appliance, source, "--repo", repo, "--args", '{"n": 3}')
    assert found["result"] == [["child-1", "child-2", "child-3"], ["A", "Z"], True, False, "a"]
    assert (found["name"], found["log"]) == ("edit", ["change", "merged 3"])
    assert "+Z" in found["patch"]
    [aside] = [each["number"] for each in found["children"] if each["label"] == "aside"]
    assert "+aside" in appliance.cli("workflow", "patch", found["id"], "--child", aside).stdout
    roles = {event["actor"]: event["data"]["role"] for event in appliance.events("sandbox.started", run=found["id"])}
    assert Counter(roles.values()) == {"script": 1, "harness": 4}
    assert not list(appliance.home.volumes.glob(f"{found['id']}.*"))


def test_resume_replays_the_unchanged_prefix_without_a_model_call(appliance, asked):
    source = (
        "a = agent('one'); b = parallel([lambda: agent('two'), lambda: agent('%s')]); result = [a, b, agent('four')]"
    )
    name = workflow(appliance, source % "three", *RELAY)["id"]
    assert sorted(asked()) == ["four", "one", "three", "two"]
    assert appliance.json("workflow", "resume", name)["result"] == ["ONE", ["TWO", "THREE"], "FOUR"]
    assert not asked()
    changed = appliance.json("workflow", "resume", name, script_file(appliance, source % "other"))
    assert changed["result"] == ["ONE", ["TWO", "OTHER"], "FOUR"]
    assert asked() == ["other", "four"]


@pytest.mark.full
@pytest.mark.parametrize(
    "shape", ["parallel(lambda n=n: agent(f'job {n}') for n in range(20))", "[agent(f'job {n}') for n in range(20)]"]
)
def test_twenty_children_killed_halfway_resume_without_repeating_a_finished_one(fresh, shape):
    with ModelServer() as model:
        fresh.add_providers(model)
        restarted, arrivals = threading.Event(), count()
        model.reply = lambda request: (next(arrivals) < 10 or restarted.wait(120)) and prompt_of(request).upper()
        name = workflow(fresh, f"result = {shape}", *RELAY, "--detach")["id"]
        eventually(lambda: len(fresh.events("journal.written")) == 10 and len(model.seen) > 10, 180)
        finished = {
            json.loads(fresh.ledger().blob(each["blobs"]["result"])).lower() for each in fresh.events("journal.written")
        }
        fresh.crash()
        model.seen.clear()
        restarted.set()
        fresh.start()
        found = fresh.json("workflow", "watch", name)
    assert found["result"] == [f"JOB {n}" for n in range(20)]
    assert len(found["children"]) == 20
    assert sorted(map(prompt_of, model.seen)) == sorted({f"job {n}" for n in range(20)} - finished)


@pytest.mark.full
def test_structured_output_is_repaired_twice_and_then_fails_the_workflow(appliance, model):
    answers = iter(['{"n": "one"}', 'Here:\n```json\n{"n": 1}\n```', "no", "still no", "never", "unasked"])
    model.reply = lambda request: next(answers)
    source = """
        schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
        log(agent("count", schema=schema))
        try:
            agent("count again", schema=schema)
        except Exception:
            result = "caught"
    """
    found = workflow(appliance, source, *RELAY, code=1)
    assert found["log"] == ["{'n': 1}"]
    assert (found["code"], found["result"]) == ("SCHEMA_NONCOMPLIANCE", None)
    assert "at $.n, 'one' is not of type 'integer'" in prompt_of(model.seen[1])
    assert len(model.seen) == 5
    assert len(found["children"]) == 2


def test_concurrency_and_the_call_limit_hold_even_if_the_script_catches_everything(appliance):
    source = """
        parallel(lambda: agent("sleep 0.3; echo x") for _ in range(4))
        while True:
            try:
                agent("echo x")
            except BaseException:
                pass
    """
    found = workflow(appliance, source, "--concurrency", 2, "--max-calls", 5, code=1)
    assert found["code"] == "CALL_LIMIT"
    assert len(found["children"]) == 5
    steps = (1 if event["type"] == "child.started" else -1 for event in appliance.events("child.*", run=found["id"]))
    assert max(accumulate(steps)) == 2


@pytest.mark.full
def test_the_token_limit_is_never_overshot_and_can_be_raised(appliance, asked):
    source = "result = [[agent(f'n{n}') for n in range(6)], budget.spent(), budget.total]"
    found = workflow(appliance, source, *RELAY, "--budget", 300, code=1)
    assert found["code"] == "TOKEN_BUDGET"
    assert 0 < found["tokens"] <= 300
    assert appliance.json("workflow", "resume", found["id"], code=1)["tokens"] == found["tokens"]
    assert appliance.json("workflow", "resume", found["id"], "--budget", 900)["result"][1:] == [6 * 45, 900]
    assert asked() == [f"n{n}" for n in range(6)]


def test_a_checkpoint_waits_for_a_recorded_answer_and_silence_never_approves(appliance):
    source = "result = [checkpoint('Ship?', default=True, timeout=args), checkpoint('Where?', kind='select', choices=['a', 'b'])]"
    unattended = workflow(appliance, source, "--unattended", code=1)
    name, silent = unattended["id"], appliance.json("workflow", "resume", unattended["id"], "--args", 0.1, code=1)
    assert [(each["state"], each["result"]) for each in (unattended, silent)] == [("aborted", None)] * 2
    assert (
        "no longer asking"
        in appliance.cli("workflow", "answer", appliance.last("question.asked")["id"], "yes", code=1).stderr
    )

    appliance.cli("workflow", "resume", name, "--args", "null", "--detach")
    for wrong, right in (("perhaps", "no"), ("c", "b")):
        [question] = eventually(lambda: [each for each in status(appliance, name)["questions"] if not each["answered"]])
        assert "answer this with" in appliance.cli("workflow", "answer", question["id"], wrong, code=2).stderr
        appliance.cli("workflow", "answer", question["id"], right)
    assert appliance.json("workflow", "watch", name)["result"] == [False, "b"]
    assert all(event["actor"].startswith("operator/") for event in appliance.events("question.answered", run=name))
    assert appliance.json("workflow", "resume", name, "--unattended")["result"] == [False, "b"]


@pytest.mark.parametrize(
    ("source", "code", "detail"),
    [
        ("x = 1\nreturn x", "INVALID_SCRIPT", "flow.py:2: 'return' outside function; set `result` instead"),
        ("parallel([lambda: 1,\n lambda: 1 / 0])", "SCRIPT_ERROR", "flow.py:2: lambda: 1 / 0"),
        ("from datetime import datetime\ndatetime.now()", "SCRIPT_ERROR", "cannot read the clock"),
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in (
                ("import random\nrandom.Random(1).random()\nrandom.random()", "SCRIPT_ERROR", "flow.py:3"),
                ("result = {1}", "SCRIPT_ERROR", "not JSON serializable"),
                ("result = 'x' * (3 << 20)", "SCRIPT_ERROR", "at most 2048 KiB"),
                ("import os; os._exit(0)", "SCRIPT_ERROR", "the script exited with 0"),
                ("result = {'complete': False}", "WORKFLOW_INCOMPLETE", "not complete"),
                ("agent('x', schema={'type': 'thing'})", "INVALID_SCHEMA", "'thing' is not valid"),
                ("agent('x', skill='distilling-skills')", "SCRIPT_ERROR", "not a skill that this mode can see"),
                ("agent('echo x', environment={'package': 'absent'})", "ENVIRONMENT_MISMATCH", "no package absent"),
                ("parallel(lambda n=n: agent(f'echo {n} | tee f') for n in 'ab')", "MERGE_CONFLICT", "changes to 'f'"),
                ("workflow('workflow(\"result = 1\")')", "SCRIPT_ERROR", "one level"),
            )
        ),
    ],
)
def test_a_failure_names_its_cause(appliance, source, code, detail):
    found = workflow(appliance, source, code=2 if code == "INVALID_SCRIPT" else 1)
    assert (found["state"], found["code"]) == ("failed", code)
    assert detail in found["detail"]


@pytest.mark.full
def test_a_child_that_fails_gives_none_changes_nothing_and_is_retried_on_resume(appliance):
    source = "result = [agent('touch f; sleep 600', timeout=2), agent('true'), agent('ls; test $CORAL_AGENT_ID = child-8 && echo ok')]"
    found = workflow(appliance, source)
    assert found["result"] == [None] * 3
    assert [each["state"] for each in found["children"]] == ["failed"] * 4
    assert "limit on time" in found["children"][0]["detail"]
    assert appliance.json("workflow", "resume", found["id"])["result"] == [None, None, "ok"]


@pytest.mark.full
def test_models_phases_skills_and_nesting(appliance, model):
    model.reply = lambda request: f"{request.body['model']} {prompt_of(request)}"
    appliance.cli("skills", "import", write_files(appliance.new_folder(), skill("folding", "Folds.", "FOLD-BODY")))
    appliance.cli("workflow", "save", script_file(appliance, "result = agent(args)"), "--name", "inner")
    source = """
        meta = {"tiers": {"big": "gpt-big", "small": "gpt-unused"}, "phases": [{"title": "late", "model": "gpt-late"}],
                "agent_types": {"poet": {"prompt": "Rhyme.", "model": "gpt-poet"}}}
        for answer in parallel([
            lambda: agent("a", model="gpt-own", agent_type="poet"), lambda: agent("b", agent_type="poet", tier="big"),
            lambda: agent("c", tier="small", phase="late"), lambda: workflow("inner", "d"),
        ]):
            log(" ".join(answer.split()))
        phase("late", budget=90)
        log(agent("e", skill="folding").split()[::4])
        agent("f")
    """
    found = workflow(appliance, source, *RELAY, "--model", "gpt-own-default", "--tier", "small=gpt-small", code=1)
    assert found["log"][:4] == ["gpt-own Rhyme. a", "gpt-poet Rhyme. b", "gpt-small c", "gpt-own-default d"]
    assert found["log"][5].startswith("['gpt-late', 'FOLD-BODY'")
    assert found["code"] == "PHASE_BUDGET"


@pytest.mark.full
def test_a_pause_lets_children_finish_and_a_halt_only_delays_them(appliance, model):
    release = threading.Event()
    model.reply = lambda request: release.wait(120) and prompt_of(request).upper()
    name = workflow(
        appliance, "result = parallel(lambda n=n: agent(n) for n in 'abc')", *RELAY, "--concurrency", 1, "--detach"
    )["id"]
    eventually(lambda: model.seen)
    appliance.cli("halt", name)
    appliance.cli("release", name)
    eventually(lambda: len(model.seen) == 2)
    with appliance.spawn("workflow", "pause", name):
        eventually(lambda: appliance.events("workflow.pausing", run=name))
        release.set()
    found = status(appliance, name)
    assert found["state"] == "paused"
    assert [each["state"] for each in found["children"]].count("completed") == 1
    assert appliance.json("workflow", "resume", name)["result"] == ["A", "B", "C"]
    assert len(model.seen) == 4
    appliance.cli("workflow", "rm", name)
    assert not (appliance.home.root / "workflows" / name).exists()


@pytest.mark.full
def test_a_script_may_fan_out_far_wider_than_its_limit_on_processes(appliance):
    source = "import time\nresult = sum(map(sum, parallel(lambda: pipeline(range(30), lambda n: time.sleep(0.01) or n) for _ in range(200))))"
    assert workflow(appliance, source)["result"] == 200 * 435


@pytest.mark.full
def test_the_helpers(appliance, model):
    def reply(request):
        prompt = prompt_of(request)
        if "refute" in prompt:
            return (500, "{}") if "broken" in prompt else json.dumps({"holds": "kindly" in prompt, "reason": ""})
        if "Score" in prompt:
            return json.dumps({"score": 2 if "poor" in prompt else 8, "reason": ""})
        return '{"complete": false, "missing": ["b"]}'

    model.reply = reply
    source = """
        tries = []
        result = [
            [verify("claim", lens=["kindly", "harshly"])["ok"], verify("claim", lens=["kindly", "broken"], threshold=1)["ok"]],
            judge_panel(["poor", "fine", "also fine"], judges=1),
            completeness_check("a and b", ["a"]),
            pipeline("abc", lambda text: None if text == "b" else text * 2, lambda text, item, index: f"{text}{item}{index}"),
            gate(lambda feedback=None: feedback or "draft", lambda value: value == "shorter" or "shorter"),
            gate(lambda: "draft", lambda value: {"ok": "yes", "feedback": "no"}, attempts=2)["ok"],
            retry(lambda attempt: attempt or None),
            loop_until_dry(lambda number: [min(number, 2)]),
            recover_missing("xyz", lambda job, number: tries.append(job) or {"x": 1, "y": number or None}.get(job)),
            "".join(sorted(tries)),
        ]
    """
    assert workflow(appliance, source, *RELAY)["result"] == [
        [True, False],
        {"winner": "fine", "index": 1, "scores": [2, 8, 8]},
        {"complete": False, "missing": ["b"]},
        ["aaa0", None, "ccc2"],
        {"ok": True, "value": "shorter", "attempts": 2},
        False,
        1,
        [0, 1, 2],
        {"complete": False, "results": [1, 1, None], "missing": ["z"]},
        "xyyzzzz",
    ]


@pytest.mark.full
def test_the_script_in_the_manual_works(appliance, model):
    def reply(request):
        prompt = prompt_of(request)
        return (
            '{"holds": true, "reason": ""}' if "refute" in prompt else '["a bug"]' if "Schema" in prompt else "Fixed."
        )

    model.reply = reply
    source = (ROOT / "docs/workflows.md").read_text().split("```python\n")[1].partition("```")[0]
    repo = write_files(appliance.new_folder(), {"src/a.py": ""})
    name = workflow(appliance, source, *RELAY, "--repo", repo, "--args", '{"folder": "src"}', "--detach")["id"]
    [question] = eventually(lambda: status(appliance, name)["questions"])
    appliance.cli("workflow", "answer", question["id"], "yes")
    assert appliance.json("workflow", "watch", name)["result"] == {"bugs": ["src/a.py: a bug"], "fixes": ["Fixed."]}


@pytest.mark.full
def test_a_workflow_and_its_children_run_under_gvisor(appliance):
    found = workflow(appliance, "result = agent('touch made; dmesg | head -1')", "--policy", "strict")
    assert "gVisor" in found["result"]
    assert found["changed"] == ["made"]


def test_a_timeout_may_have_a_fraction(appliance):
    assert workflow(appliance, "result = agent('echo answered', timeout=30.5)")["result"] == "answered"


def test_a_pause_repeats_nothing_even_after_a_child_has_failed(appliance):
    source = "result = [agent('exit 1'), agent('echo later'), checkpoint('One?'), checkpoint('Two?')]"
    name = workflow(appliance, source, "--detach")["id"]

    def answer(prompt):
        def open_questions():
            return [each for each in status(appliance, name)["questions"] if not each["answered"]]

        [question] = eventually(open_questions)
        assert question["prompt"] == prompt
        return lambda: appliance.cli("workflow", "answer", question["id"], "yes")

    answer("One?")()
    answer("Two?")
    assert appliance.json("workflow", "pause", name)["state"] == "paused"
    appliance.cli("workflow", "resume", name, "--detach")
    answer("Two?")()
    done = appliance.json("workflow", "watch", name)
    assert done["result"] == [None, "later", True, True]
    assert len(done["children"]) == 2
