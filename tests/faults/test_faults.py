"""Seeded faults while a run, a swarm and a workflow are all at work.

FAULTS is how many. FAULT_SEED fixes their order, and how many events into its round each one strikes.
FAULT_KINDS is a pattern that picks some kinds, such as `disk|engine`.
"""

import os
import random
import re
from collections import deque
from contextlib import suppress

import pytest

from appliance.errors import Failure
from tests.faults.faults import FAULTS, Missed
from tests.faults.rig import rig, until_none
from tests.faults.work import RunWork, SwarmWork, WorkflowWork, unrecorded_calls

KINDS = [fault for fault in FAULTS if re.search(os.environ.get("FAULT_KINDS", ""), fault.__name__)]
COUNT, SEED = int(os.environ.get("FAULTS", len(KINDS))), os.environ.get("FAULT_SEED", "0")
LATEST_STRIKE = 90
"""About as many events as a round has."""


def schedule(rng):
    """Every kind comes once before any comes again."""
    return [fault for _ in range(COUNT) for fault in rng.sample(KINDS, len(KINDS))][:COUNT]


def play_round(appliance, loads, fault, rng):
    """False if the fault found nothing to strike, and so does not count."""

    def position():
        return appliance.ledger().value("SELECT max(seq) FROM events")

    def unfinished():
        return [found for load in loads if (found := load.unfinished())]

    appliance.model.reset()
    start = position()
    for load in rng.sample(loads, len(loads)):
        load.begin()
    strike = start + rng.randrange(LATEST_STRIKE)
    until_none(lambda: position() < strike and unfinished(), pause=0.01)
    acknowledged = appliance.client.ask("GET", "checkpoint")["checkpoint"]
    struck = False
    if busy := len(unfinished()):
        print(f"{fault.__name__} at event {position() - start}, with {busy} drivers at work", flush=True)
        with suppress(Missed):
            fault(appliance, rng)
            struck = True
    until_none(unfinished)
    for load in loads:
        load.check()
    assert not unrecorded_calls(appliance, start)
    appliance.check(acknowledged)
    return struck


@pytest.mark.full
@pytest.mark.timeout(120 * COUNT)
def test_after_each_fault_nothing_acknowledged_is_lost_and_nothing_leaks(tmp_path):
    """A round that fails leaves its events and the log in a file, and the rest go on in a new appliance."""
    rounds, failed = deque(enumerate(schedule(random.Random(SEED)), 1)), []
    while rounds:
        with rig(tmp_path / str(rounds[0][0])) as appliance:
            loads = [kind(appliance) for kind in (WorkflowWork, SwarmWork, RunWork)]
            while rounds:
                number, fault = rounds.popleft()
                print(f"{number}: ", end="")
                rng = random.Random(f"{SEED}/{number}")
                try:
                    while not play_round(appliance, loads, fault, rng):
                        print("  that missed, so again: ", end="")
                except (AssertionError, Failure) as error:
                    failed.append(f"{number}, {fault.__name__}: see {appliance.keep_evidence()}")
                    print(f"  FAILED: {failed[-1]}: {str(error)[:1500]}", flush=True)
                    break
    assert not failed, "\n".join(failed)
