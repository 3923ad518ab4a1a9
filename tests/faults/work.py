"""A round of work for each driver, and what must have come of it whatever happened meanwhile.

Agents tell the scripted model what they were told, so it is a witness outside the appliance.
"""

from collections import Counter
from hashlib import sha256

from tests.support.skills import OBEDIENT, script_file
from tests.support.swarm import Swarm

ASK = """ask() {
  until curl -sN -m 3 $OPENAI_BASE_URL/responses -d '{"model": "gpt-5", "stream": true, "input": "'"$*"'"}' | grep -q response.completed
  do sleep 0.3; done
}
"""


def unrecorded_calls(rig, after):
    recorded = Counter(event["blobs"]["request"] for event in rig.events("call.started", after=after))
    return Counter(sha256(each.raw).hexdigest() for each in rig.model.seen) - recorded


class RunWork:
    SCRIPT = ASK + "coral wait; n=$(shuf -i 1-999999999 -n 1); ask thinking $n; try $n && ask scored $n"

    def __init__(self, rig):
        self._rig, self._task = rig, rig.scripted(self.SCRIPT, stop=4, agents={"count": 2})

    def begin(self):
        self._run = self._rig.run(self._task, "--detach")

    def unfinished(self):
        return self._rig.ledger().value("SELECT id FROM work WHERE id = ? AND ended IS NULL", self._run)

    def check(self):
        rig, attempts = self._rig, self._rig.attempts(self._run)
        assert (ended := rig.events("run.ended", run=self._run)[0]["data"])["reason"] == "max_real_attempts", ended
        assert [f"try {each['score'] or 0:.0f}" for each in attempts] == [each["title"] for each in attempts], attempts
        assert len(attempts) == len(rig.events("attempt.graded", run=self._run)) == 4
        told = {
            each.body["input"].replace("scored", "try") for each in rig.model.seen if "scored" in each.body["input"]
        }
        assert told <= {each["title"] for each in attempts}


class SwarmWork:
    """Each message makes a commit in a, and a message to b that makes a commit there. Each must happen once."""

    def __init__(self, rig):
        self._rig, self._swarm, self._sent = rig, Swarm(rig), 0
        self._switch("stop")

    def _switch(self, verb):
        self._rig.client.ask("POST", "swarms", self._swarm.name, verb)

    def begin(self):
        self._switch("resume")
        self._after = self._rig.ledger().value("SELECT max(seq) FROM events")
        for _ in range(2):
            self._sent += 1
            note = f'save log "$(cat log 2>/dev/null) {self._sent}"'
            self._swarm.post(f"{ASK}{note}; coral send --to b --text '{note}; cat log'; ask swarm")

    def unfinished(self):
        return [
            each["text"] for each in self._rig.ledger().rows("SELECT text FROM mail WHERE recipient GLOB 'swarm-*'")
        ]

    def check(self):
        turns = [each["data"] for each in self._swarm.events("agent.turn.recorded", after=self._after)]
        turns = [each for each in turns if each["outcome"] != "cancelled"]
        outcomes = sorted((each["agentId"], each["outcome"], each["failure"]) for each in turns)
        assert outcomes == [(name, "completed", None) for name in "aabb"], outcomes
        last = [each for each in turns if each["agentId"] == "b"][-1]
        assert self._swarm.printed(last["turnId"]).split() == [str(n + 1) for n in range(self._sent)]
        self._switch("stop")


class WorkflowWork:
    SCRIPT = f"""
        ASK = {ASK!r}
        names = parallel([lambda n=n: agent(ASK + f"ask child; echo {{n}} > {{n}}; echo {{n}}") for n in "xy"])
        result = [*names, agent("cat x y").split()]
    """

    def __init__(self, rig):
        self._rig, self._file = rig, script_file(rig, self.SCRIPT)

    def begin(self):
        self._name = self._rig.json("workflow", "run", self._file, *OBEDIENT, "--detach")["id"]

    def unfinished(self):
        return self._rig.ledger().value("SELECT id FROM work WHERE kind = 'workflow' AND ended IS NULL")

    def check(self):
        found = self._rig.client.ask("GET", "workflows", self._name)
        assert (found["state"], found["result"]) == ("completed", ["x", "y", ["x", "y"]]), found
        assert len(self._rig.events("journal.written", run=self._name)) == 3
