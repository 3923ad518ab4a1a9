"""Supervision, and what the operator can do to a run."""

import random
import re
import subprocess
import time
from collections import Counter

import pytest

from appliance.cli.client import Client
from tests.support.appliance import eventually, write_files

COUNT_UP = "n=$(( $(grep -o '[0-9]*$' solution.py) + 1 )); try $n\n"


def git(folder, *words):
    return subprocess.check_output(
        ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@a.invalid", *words], text=True
    ).strip()


def test_each_agent_gets_its_own_model_role_files_and_skills(appliance):
    own = {"model": "two", "runtime_options": {"role_file": "roles/b.md", "mounts": {"extra.txt": ".config/extra"}}}
    files = {"roles/b.md": "Be the critic.", "extra.txt": "extra\n", "skills/fold/SKILL.md": "skill\n"}
    agents = {"count": 2, "model": "one", "assignments": [{}, own], "skills": ["skills/fold"], "stagger_seconds": 1}
    run, first = appliance.first_turn(
        "echo $CORAL_MODEL; grep critic; cat ~/.agents/skills/fold/SKILL.md ~/.config/extra 2>&-",
        agents=agents,
        files=files,
    )
    assert (first, appliance.printed(run, "agent-2")[0]) == ("one\nskill\n", "two\nBe the critic.\nskill\nextra\n")
    events = [(event["actor"][-1], event["type"]) for event in appliance.events("turn.*", run=run)]
    assert events.index(("1", "turn.started")) < events.index(("2", "turn.started"))


@pytest.mark.parametrize(
    "options",
    [
        {"mounts": {"eval/grader.py": "x"}},
        {"mounts": {"../x": "x"}},
        {"mounts": {"seed": "../x"}},
        {"role_file": "eval/grader.py"},
    ],
)
def test_nothing_private_or_outside_the_task_reaches_home(appliance, options):
    appliance.cli(
        "run", appliance.task(agents={"runtime": "command", "runtime_options": {"command": "true", **options}}), code=2
    )


def test_a_warm_start_waits_for_everyones_research(appliance):
    script = """
        if grep -q "Before any code"; then
            [ $CORAL_AGENT_ID = agent-2 ] && sleep 1; echo found > /notes/research.md; try 9; exit 0
        fi
        try $(coral notes | wc -l); sleep 60
    """
    run = appliance.run(appliance.scripted(script, stop=2, agents={"count": 2, "warmstart": {"enabled": True}}))
    assert [each["score"] for each in appliance.attempts(run)] == [2, 2]
    assert "for research" in appliance.printed(run)[0]


def test_a_silent_agent_is_restarted_but_not_one_that_waits_for_its_score(appliance):
    script = "test -e stalled || { touch stalled; sleep 60; }; try 1"
    run = appliance.run(appliance.scripted(script, agents={"timeout": 1}, body="import time; time.sleep(2); return 1"))
    assert "silence" in appliance.events("turn.ended", run=run)[0]["data"]["detail"]
    assert len(appliance.events("turn.started", run=run)) == 2


def test_the_breaker_pauses_a_crashing_agent_until_the_operator_writes(appliance):
    run = appliance.run(appliance.scripted("grep -q 'try again' && try 1; echo broken >&2; exit 3"), "--detach")
    [paused] = eventually(lambda: appliance.events("agent.changed", run=run))
    assert "after 3 crashes" in paused["data"]["reason"]
    assert "broken" in paused["data"]["reason"]
    appliance.cli("runs", "send", run, "try again")
    eventually(lambda: appliance.events("run.ended", run=run))
    assert len(appliance.events("turn.started", run=run)) == 4


def test_resume_keeps_uncommitted_work_and_grades_what_was_waiting(appliance):
    script = "test -e draft && { coral wait; grep -q ADVICE && try 2; exit; }; try 1 --no-wait; touch draft; sleep 60"
    body = "import time; time.sleep(1.5); return self.candidate.load('solution.py').value()"
    run = appliance.run(appliance.scripted(script, stop=2, body=body), "--detach")
    eventually(lambda: list(appliance.home.volumes.glob(f"{run}*/work/draft")))
    appliance.cli("runs", "stop", run)
    assert [each["status"] for each in appliance.attempts(run)] == ["cancelled"]
    assert appliance.json("runs", "resume", run, "-i", "ADVICE")["reason"] == "max_real_attempts"
    assert [each["score"] for each in appliance.attempts(run)] == [1, 2]
    assert "run.stop.max_real_attempts=" in appliance.cli("runs", "resume", run, code=2).stderr


def test_a_rewind_moves_descendants_and_archives_what_it_discards(appliance):
    run = appliance.run(
        appliance.scripted(COUNT_UP + "echo $n > draft; git for-each-ref refs/coral/kept | wc -l", stop=3)
    )
    first, *discarded = appliance.attempts(run)
    appliance.json("runs", "resume", run, "--from", first["commit"][:8], "run.stop.max_real_attempts=2")
    kept, new = appliance.attempts(run)
    assert (kept["id"], new["base"], new["score"], new["status"]) == (first["id"], first["commit"], 3, "improved")
    assert {each["id"] for each in appliance.json("attempts", run, "--all") if each["archived"]} == {
        each["id"] for each in discarded
    }
    found = Client(appliance.home).ask("GET", "attempts", discarded[1]["id"])
    assert found["lineage"] == [discarded[0]["commit"], first["commit"], first["base"]]
    assert "+def value(): return 4" in found["diff"]
    assert "was archived" in appliance.cli("runs", "resume", run, "--from", discarded[0]["id"], code=2).stderr


def test_an_attempt_is_exported_on_top_of_the_commit_that_seeded_it(appliance, tmp_path):
    repository = write_files(tmp_path / "repo", {"solution.py": "", "old.txt": "", "kept.txt": ""})
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "start"]):
        git(repository, *words)
    run = appliance.run(appliance.scripted("rm old.txt; try 5"), "--repo", repository)
    appliance.cli("runs", "export", run, "-b", "best", "--repo", repository)
    assert git(repository, "diff", "--name-status", "HEAD", "best").split() == ["D", "old.txt", "M", "solution.py"]
    assert git(repository, "rev-parse", "best^") == git(repository, "rev-parse", "HEAD")
    assert not git(repository, "status", "--short")
    assert "exists" in appliance.cli("runs", "export", run, "-b", "best", "--repo", repository, code=2).stderr

    git(tmp_path, "init", "-q", "other")
    appliance.cli("runs", "export", appliance.attempts(run)[0]["id"], "-b", "own", "--repo", tmp_path / "other")
    assert git(tmp_path / "other", "log", "--format=%s", "own").splitlines() == ["try 5", "Seed"]


@pytest.mark.full
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("crashes", [0, 12])
def test_eight_agents_on_two_islands_with_migrations_and_a_rewind(fresh, crashes):
    """Each agent keeps its own account of the mail that it read and the attempts that it was told are in."""
    script = """
        grep -o 'Attempt [0-9a-f]*' >> ~/results
        for step in 1 2 3; do
            echo "def value(): return $(od -An -N2 -tu2 /dev/urandom)" > solution.py
            coral eval -m step --no-wait --json >> ~/acknowledged; coral wait > /dev/null
        done
    """
    small = {"limits": {"memory": "128MiB"}}
    task = fresh.scripted(
        script,
        stop=200,
        agents={"count": 8},
        grader={"parallel": {"max_workers": 2}},
        islands={"count": 2, "migration": {"every": 40, "remigration_cooldown": 40}},
        policy=dict.fromkeys(("harness", "grader", "candidate"), small),
    )
    run, rng = fresh.run(task, "--detach"), random.Random(crashes)

    def until_ended(times):
        for _ in range(crashes // 2):
            time.sleep(rng.uniform(0.1, 6))
            fresh.crash()
            fresh.start()
        eventually(lambda: len(fresh.events("run.ended")) == times or time.sleep(1), 800)

    until_ended(1)
    fresh.cli(
        "runs",
        "resume",
        run,
        "--from",
        fresh.attempts(run)[150]["commit"],
        "run.stop.max_real_attempts=400",
        "--detach",
    )
    until_ended(2)

    attempts, graded = fresh.json("attempts", run, "--all"), fresh.events("attempt.graded")
    assert len(fresh.attempts(run)) == 400 < len(attempts)
    assert len(fresh.events("agents.migrated")) >= 5
    assert Counter(event["data"]["id"] for event in graded) == Counter(
        each["id"] for each in attempts if each["score"] is not None
    )
    told = "".join(path.read_text() for path in fresh.home.volumes.glob("*/agent/acknowledged"))
    assert set(re.findall("attempt-[0-9a-f]+", told)) <= {event["data"]["id"] for event in graded}

    due = Counter()
    for everyone, event in enumerate(graded, 1):
        agent = event["actor"].removesuffix("/grader")
        due[agent] += 1 + 2 * (everyone % 10 == 0) + event["data"]["heartbeats"].count("pivot")
    sent = {
        event["seq"]: event["data"]["to"] for event in fresh.events("mail.sent") if event["data"]["kind"] == "heartbeat"
    }
    consumed = [seq for event in fresh.events("turn.ended") for seq in event["data"]["consumed"] if seq in sent]
    waiting = [row["seq"] for row in fresh.ledger().rows("SELECT seq FROM mail WHERE kind = 'heartbeat'")]
    assert Counter(sent[seq] for seq in consumed + waiting) == due
    assert len(set(consumed)) == len(consumed)
    assert len(consumed) > 0.8 * len(sent)  # the rest came during each agent's last turn
    print(
        f"{len(attempts)} attempts; heartbeats due {due.total()}, consumed {len(consumed)}, in mailboxes {len(waiting)}"
    )


def test_a_refused_rewind_leaves_the_run_at_work_and_an_instruction_goes_to_the_rewound(appliance):
    script = 'test -e ~/ran && exec sleep 600; touch ~/ran; try "${CORAL_AGENT_ID#agent-}0"'
    run = appliance.run(appliance.scripted(script, stop=None, agents={"count": 2}), "--detach")
    eventually(lambda: len(appliance.events("attempt.graded", run=run)) == 2)
    [first] = (each for each in appliance.attempts(run) if each["agent"] == "agent-1")
    appliance.cli("runs", "resume", run, "--from", "0123456", "--detach", code=2)
    appliance.cli("runs", "resume", run, "--from", first["id"], "run.stop.max_real_attempts=1", "--detach", code=2)
    assert not appliance.events("run.ended", run=run)

    appliance.cli("runs", "resume", run, "--from", first["id"], "-i", "ADVICE", "--detach")
    advised = [
        each["data"]["to"] for each in appliance.events("mail.sent", run=run) if "ADVICE" in each["data"]["text"]
    ]
    assert advised == [f"{run}/agent-1"]
    appliance.cli("runs", "stop", run)
