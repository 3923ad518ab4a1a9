"""A swarm's turns and decisions, when it is new and after a long life."""

import asyncio
from contextlib import closing

from appliance.ledger.writer import Ledger
from appliance.swarms.definition import Message
from appliance.swarms.journal import Journal
from appliance.swarms.messages import sent
from benchmarks.timing import Figures, spread, timed
from tests.support.appliance import Appliance
from tests.support.swarm import Swarm

COMPOSER = "def compose(context): return context.default()"
EVENTS = 100_000


async def _age(appliance: Appliance, swarm: str) -> None:
    with closing(Ledger(appliance.home.ledger, appliance.home.keys)) as ledger:
        messages = [Message.saying("word " * 40, "human/someone", ["a"])] * 1000
        for _ in range(EVENTS // len(messages)):
            await ledger.append(*sent(Journal(ledger, swarm), "operator/someone", messages).facts)


def swarms(appliance: Appliance) -> Figures:
    many = {f"a/notes/{number}.md": f"note {number}" for number in range(5000)}
    policy = ["--policy", appliance.policy(swarm={"turns_per_minute": 1000})]

    def turns(swarm: Swarm, script: str = "save note $(date +%N)") -> str:
        return spread([timed(lambda: (swarm.post(script), swarm.settle())) for _ in range(16)][1:])

    for label, files in ((", with 5,000 files", many), (", with a composer", {"a/context.py": COMPOSER}), ("", {})):
        swarm = Swarm(appliance, options=policy, files=files)
        yield f"message to recorded commit{label}", turns(swarm)
    appliance.cli("stop")
    asyncio.run(_age(appliance, swarm.id))
    appliance.start()
    yield f"the same after {EVENTS:,} events", turns(swarm)
    yield "a turn that reviews another agent's events", turns(swarm, "coral review --agent b")
    yield "`swarm show`", spread([timed(lambda: swarm.cli("show")) for _ in range(10)])
    yield (
        "fork, review and approve, through the API",
        spread([timed(lambda: swarm.approve(swarm.fork())) for _ in range(10)]),
    )
