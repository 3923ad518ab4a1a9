"""Notes, skills, heartbeats and islands, as agents meet them."""

from appliance.cli.client import Client
from tests.support.appliance import eventually

SECOND_WAITS = 'if [ $CORAL_AGENT_ID = agent-2 ]; then until coral log | grep -q "try 2"; do sleep 0.1; done\n'
SHARING = f"""
{SECOND_WAITS}
    mkdir /notes/agent-1; echo forged > /notes/agent-1/idea.md
    coral notes search THOUGHT; coral notes show agent-1/idea.md; coral skills
    coral notes show agent-1/idea.md --version $(coral notes history agent-1/idea.md | tail -1 | cut -d' ' -f1)
    cat $(coral skills get agent-1/fold) | tail -1; coral notes search forged
else
    echo "first thought" > /notes/idea.md; try 1; echo "second thought" > /notes/idea.md
    mkdir /skills/fold; printf -- '---\\nname: fold\\ndescription: folds\\n---\\nFold it.\\n' > /skills/fold/SKILL.md; try 2
fi
"""


def test_notes_and_skills_have_certain_authors_and_a_history(appliance):
    run, _ = appliance.first_turn(SHARING, agents={"count": 2})
    assert appliance.printed(run, "agent-2")[0].splitlines() == [
        "agent-1/idea.md  second thought",
        "second thought",
        "agent-1/fold/SKILL.md  description: folds",
        "first thought",
        "Fold it.",
        "agent-2/agent-1/idea.md  forged",
    ]
    states = [event["data"]["shared_state"] for event in appliance.events("attempt.submitted", run=run)]
    assert states == [event["seq"] for event in appliance.events("shared.published", run=run)[:2]]


def test_the_sharing_switches_are_enforced(appliance):
    run, _ = appliance.first_turn(SHARING, agents={"count": 2}, sharing={"notes": False, "skills": False})
    printed = appliance.printed(run, "agent-2")[0]
    assert "thought" not in printed
    assert "folds" not in printed
    assert "agent-2/agent-1/idea.md" in printed


def test_a_published_name_cannot_leave_its_authors_folder(appliance):
    script = """curl -s -d '{"island": 0, "files": {"notes/../agent-2/x": ""}}' $ANTHROPIC_BASE_URL/coral/published"""
    assert "not a usable name" in appliance.first_turn(script)[1]


def test_heartbeats_change_from_either_side(appliance):
    script = """
        coral heartbeat set own --every 1 --prompt OWN >/dev/null; coral heartbeat remove pivot >/dev/null
        coral heartbeat remove reflect; coral heartbeat set bare --every 1; try 1 >/dev/null
    """
    run, printed = appliance.first_turn(script)
    assert "reflect is protected" in printed
    assert "needs a prompt" in printed
    assert appliance.events("attempt.graded", run=run)[0]["data"]["heartbeats"] == ["reflect", "own"]

    def beats(*words):
        return {each["name"]: each for each in appliance.json("runs", "heartbeat", run, *words)}

    assert list(beats()) == ["reflect", "consolidate", "lint_wiki", "own"]
    changed = beats("set", "own", "--trigger", "plateau", "--epsilon", "0.5")["own"]
    assert (changed["prompt"], changed["trigger"], changed["options"]) == ("OWN", "plateau", {"epsilon": 0.5})
    assert "protected" in appliance.cli("runs", "heartbeat", run, "remove", "consolidate", code=2).stderr
    assert list(beats("reset")) == ["reflect", "consolidate", "pivot", "lint_wiki"]


def test_an_island_is_a_boundary_until_an_agent_migrates(appliance):
    # Agents 1 and 3 share an island. Once all have submitted, 3 and 4 are the best and change places.
    script = """
        n=${CORAL_AGENT_ID#agent-}
        look() { echo "$(coral log | grep -o 'try .' | sort | xargs) / $(coral notes | cut -d/ -f1 | sort | xargs)"; }
        echo note > /notes/a.md; try $n >/dev/null
        until [ $(coral log | wc -l) = 2 ] && ! coral log | grep -q "agent-$(( n < 3 ? n + 2 : n - 2 ))"; do sleep 0.1; done
        look; ls /notes
    """
    rules = {"every": 4, "min_evals": 1, "dest_weighting": "round_robin"}
    run, printed = appliance.first_turn(script, agents={"count": 4}, islands={"count": 2, "migration": rules})
    assert printed == "try 1 try 4 / agent-1 agent-3\na.md\n"
    assert appliance.printed(run, "agent-3")[0] == "try 2 try 3 / agent-2 agent-4\n"
    assert [each["island"] for each in Client(appliance.home).ask("GET", "runs", run, "agents")] == [0, 1, 1, 0]
    notices = [
        event["data"] for event in appliance.events("mail.sent", run=run) if event["data"]["kind"] == "migration"
    ]
    assert sorted(each["to"][-1] for each in notices) == ["1", "2", "3", "4"]


def test_another_islands_commit_cannot_be_fetched_even_by_its_name(appliance):
    script = """
        [ $CORAL_AGENT_ID = agent-1 ] && { test -e done || try 1; touch done; exit; }
        name=$(grep -oE '[0-9a-f]{40}') || exit 0
        coral show $name; coral checkout $name; curl -s "$ANTHROPIC_BASE_URL/coral/pack?commit=$name"
        curl -s "$ANTHROPIC_BASE_URL/coral/pack?commit=$(git rev-parse HEAD)&have=$name"; curl -s "$ANTHROPIC_BASE_URL/coral/parent?commit=$name"
    """
    run = appliance.run(appliance.scripted(script, stop=9, agents={"count": 2}, islands={"count": 2}), "--detach")
    [attempt] = eventually(lambda: appliance.attempts(run))
    appliance.cli("runs", "send", run, attempt["commit"], "--agent", "agent-2")
    printed = eventually(lambda: "".join(appliance.printed(run, "agent-2")))
    appliance.cli("runs", "stop", run)
    assert printed.count("is not an attempt") == 5
