"""A long past, written straight into the ledger."""

import asyncio
from contextlib import closing

from appliance.ledger.writer import Fact, Ledger
from appliance.runs.events import AttemptGraded, AttemptSubmitted
from tests.support.appliance import Appliance


def add_attempts(appliance: Appliance, run: str, numbers: range) -> None:
    """Two events for each. The appliance is left stopped."""

    async def fill() -> None:
        with closing(Ledger(appliance.home.ledger, appliance.home.keys)) as ledger:
            for number in numbers:
                common = {"id": f"attempt-{number:012x}", "budget_class": "real"}
                submitted = AttemptSubmitted(
                    **common, agent="agent-1", commit=f"{number:040x}", base="", title="a title"
                )
                graded = AttemptGraded(
                    **common, status="improved", score=number % 997, feedback="", separation="sealed"
                )
                done = ledger.append(Fact(submitted, "a", run), Fact(graded, "a", run))
                if number % 5000 == 4999 or number == numbers[-1]:
                    await done

    appliance.cli("stop")
    asyncio.run(fill())
