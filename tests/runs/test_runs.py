import json
import signal

from tests.support.appliance import eventually


def test_attempts_are_ranked_and_the_run_stops_at_its_count(appliance):
    run = appliance.run(appliance.scripted("try 2; try 1; try 2.0; try 1e999; try 3; try 4", stop=5))
    assert [each["status"] for each in appliance.attempts(run)] == [
        "improved",
        "regressed",
        "baseline",
        "crashed",
        "improved",
    ]
    assert [each["score"] for each in appliance.json("attempts", run)] == [3, 2, 2, 1, None]
    assert appliance.json("show", run)["reason"] == "max_real_attempts"
    assert not appliance.containers()


def test_many_agents_cannot_overshoot_the_count(appliance):
    run = appliance.run(
        appliance.scripted(
            "for n in 1 2 3 4; do try $n; done", stop=6, agents={"count": 4}, grader={"parallel": {"max_workers": 2}}
        )
    )
    assert len(appliance.attempts(run)) == 6


def test_the_threshold_follows_the_direction_and_ignores_trials(appliance):
    task = appliance.scripted(
        "try 0 --tune; try 5; try 2; sleep 60", grader={"direction": "minimize"}, run={"stop": {"score_threshold": 2}}
    )
    ended = appliance.json("run", task)
    assert (ended["reason"], ended["best"]["score"], len(appliance.attempts(ended["run"]))) == ("score_threshold", 2, 3)


def test_the_agents_commands(appliance):
    script = """
        set -e
        try 1 >/dev/null; first=$(git rev-parse HEAD)
        echo new > added.txt; git add .; git commit -qm "its own commit"; try 5 --no-wait | grep -q pending
        coral wait | grep Score
        coral eval -m again 2>&1 | grep "nothing has changed"
        echo draft > draft.txt; coral diff | grep +draft
        coral log | head -1 | grep -o "try 5"; coral show HEAD 2>&1 | grep -o "not an attempt"
        coral show $(git rev-parse --short HEAD) --diff | grep +new
        coral revert | grep -o "work is kept"; test $(git rev-parse HEAD) = $first; test ! -e added.txt
        coral checkout $(coral log --search "try 5" | cut -c1-12) >/dev/null; cat added.txt; git fsck --strict --no-dangling
        test ! -e .git/objects/info/alternates; echo done
    """
    lines = appliance.first_turn(script)[1].splitlines()
    assert lines[:9] == [
        "Score:    5.0",
        "coral: nothing has changed since the last attempt",
        "+draft",
        "try 5",
        "not an attempt",
        "+new",
        "work is kept",
        "new",
        "done",
    ]


def test_one_agent_builds_on_anothers_attempt(appliance):
    script = """
        if [ $CORAL_AGENT_ID = agent-1 ]; then echo theirs > gift; try 1; sleep 60; fi
        until other=$(coral log --agent agent-1 | grep improved); do sleep 0.1; done
        coral checkout ${other%% *} && test -e gift && try 2
    """
    first, second = appliance.attempts(appliance.run(appliance.scripted(script, stop=2, agents={"count": 2})))
    assert (second["agent"], second["base"]) == ("agent-2", first["commit"])


def test_without_sharing_anothers_commit_cannot_be_seen_or_fetched(appliance):
    script = """
        if [ $CORAL_AGENT_ID = agent-1 ]; then
            GIT_AUTHOR_DATE=@1000000000 GIT_COMMITTER_DATE=@1000000000 try 1; exit; fi
        sleep 2
        echo "def value(): return 1" > solution.py; git add .
        export GIT_AUTHOR_DATE=@1000000000 GIT_COMMITTER_DATE=@1000000000
        theirs=$(printf "try 1" | git -c user.name=agent-1 -c user.email=agent-1@appliance.invalid commit-tree $(git write-tree) -p HEAD)
        echo $theirs; coral log; coral show $theirs; curl -s "$ANTHROPIC_BASE_URL/coral/pack?commit=$theirs"
    """
    run, _ = appliance.first_turn(script, agents={"count": 2}, sharing={"attempts": False})
    printed = appliance.printed(run, "agent-2")[0]
    assert printed.splitlines()[:2] == [appliance.attempts(run)[0]["commit"], "No attempts yet."]
    assert printed.count("is not an attempt") == 2


def test_the_host_runs_nothing_from_a_worktree_and_takes_no_score_from_it(appliance, tmp_path):
    script = f"""
        git config core.fsmonitor 'touch {tmp_path}/ran #'; ln -s {appliance.home.keys}/appliance.key key
        try 1; curl -s -d '{{"score": 99}}' $ANTHROPIC_BASE_URL/coral/score; ls /input
    """
    run, printed = appliance.first_turn(script, body="return os.path.lexists(self.codebase_path + '/key') + 1")
    assert [each["score"] for each in appliance.attempts(run)] == [1]
    assert not (tmp_path / "ran").exists()
    assert "does not serve" in printed
    assert "private" not in printed
    assert "PRIVATE KEY" not in appliance.cli("show", appliance.attempts(run)[0]["id"], "--diff").stdout


def test_a_change_outside_editable_is_refused_by_name(appliance):
    run, printed = appliance.first_turn(
        "echo x > data.txt; try 1; git checkout -q HEAD data.txt; try 2",
        files={"seed/data.txt": ""},
        task={"editable": ["solution.py"]},
    )
    assert "this changes 'data.txt'" in printed
    assert [each["score"] for each in appliance.attempts(run)] == [2]


def test_the_queue_is_bounded_and_a_slow_grader_times_out(appliance):
    run, printed = appliance.first_turn(
        "try 1 --no-wait; try 2; coral wait", body="import time; time.sleep(60)", grader={"timeout": 0.1}
    )
    [attempt] = appliance.attempts(run)
    assert "1 attempt waiting" in printed
    assert (attempt["status"], attempt["budget_class"]) == (
        "timeout",
        "grader_error",
    )


def test_tune_mode_hidden_breakdowns_and_eval_logs(appliance):
    body = """
        (self.eval_logs_dir / "trace.txt").write_text("for the agent"); print("for the operator")
        return ScoreBundle({"part": Score(1, "part", "a hidden part")}, 2 if self.tune else 3, False, "public words")
    """
    run, printed = appliance.first_turn(
        "try 1 --tune; coral eval -m real; coral show $(git rev-parse HEAD) --logs", body=body
    )
    assert [(each["score"], each["budget_class"]) for each in appliance.attempts(run)] == [(2, "tune"), (3, "real")]
    assert "[tune]" in printed
    assert "for the agent" in printed
    assert "hidden part" not in printed
    assert "operator" not in printed
    shown = appliance.cli("show", appliance.attempts(run)[1]["commit"][:8]).stdout
    assert "a hidden part" in shown
    assert "for the operator" in shown


def test_heartbeats_and_results_reach_the_next_turn(appliance):
    beats = [{"name": "second", "every": 2, "prompt": "SECOND"}, {"name": "pivot", "every": 2, "trigger": "plateau"}]
    script = "cat; echo x >> ~/turns; try $((10 - $(wc -l < ~/turns)))"
    turns = appliance.printed(appliance.run(appliance.scripted(script, stop=5, agents={"heartbeat": beats})))
    assert "A test." in turns[0]
    assert "score 9, improved" in turns[1]
    assert "score 9" not in turns[2]
    assert [("SECOND" in turn, "Heartbeat pivot" in turn) for turn in turns[1:4]] == [
        (False, False),
        (True, False),
        (False, True),
    ]


def test_an_agent_that_cannot_start_ends_the_run_with_the_reason(appliance):
    task = appliance.task(agents={"runtime": "command", "runtime_options": {"command": ["nonesuch"]}})
    assert "cannot run nonesuch" in appliance.json("run", task, code=1)["detail"]


def test_an_agent_out_of_budget_is_paused_and_not_restarted(appliance, model):
    task = appliance.scripted(
        """curl -s $OPENAI_BASE_URL/responses -d '{"model": "gpt-5"}'""", policy={"run_budget": {"tokens": 5}}
    )
    run = appliance.run(task, "--detach")
    eventually(lambda: appliance.events("agent.changed", run=run))
    [agent] = appliance.json("show", run)["agents"]
    assert agent["state"] == "paused"
    assert "run_budget is 5 tokens" in agent["reason"]
    appliance.cli("runs", "stop", run)
    assert len(appliance.events("turn.started", run=run)) == 1
    appliance.cli("runs", "resume", run, "policy.run_budget.tokens=5000", "--detach")
    eventually(lambda: model.seen)
    appliance.cli("runs", "stop", run)


def test_ctrl_c_stops_a_run_cleanly_and_a_pipe_gets_plain_lines(appliance):
    client = appliance.spawn(
        "run",
        appliance.scripted(
            r"""echo 'def value(): return 2' > solution.py; coral eval -m "$(printf 'a\033[2Jb')"; sleep 600""", stop=9
        ),
    )
    run, line = client.stdout.readline().split()[0], client.stdout.readline()
    client.send_signal(signal.SIGINT)
    assert line.endswith("agent-1  2 (improved) a\\x1b[2Jb\n")
    assert "has ended: stopped" in client.communicate()[0]
    assert client.returncode == 0
    assert not appliance.containers()
    assert json.loads(appliance.cli("runs", "list", "--json").stdout)[-1]["id"] == run


def test_a_candidate_gets_a_sandbox_only_while_the_grader_has_use_for_one(appliance):
    body = "return self.candidate.load('solution.py').value() if '3' in self.candidate.source('solution.py') else 0"
    attempts = appliance.attempts(run := appliance.run(appliance.scripted("try 1; try 2; try 3", stop=3, body=body)))
    assert [each["score"] for each in attempts] == [0, 0, 3]
    assert [len(event["data"]["sandboxes"]) for event in appliance.events("attempt.graded", run=run)] == [2, 1, 2]
