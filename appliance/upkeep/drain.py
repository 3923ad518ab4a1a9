"""Lets work in progress finish before a stop."""

import asyncio
from contextlib import suppress

from appliance.launch.launcher import Launcher
from appliance.ledger.writer import Ledger

QUIET_SECONDS = 2


async def drain(launcher: Launcher, ledger: Ledger, seconds: float) -> None:
    """Begin no turn, and wait while turns and gradings make progress. What is left resumes at the next start."""
    launcher.draining = True
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while working := [each for each in launcher.sessions if each.job.role in ("harness", "grader")]:
                try:
                    await asyncio.wait_for(ledger.grown(), QUIET_SECONDS)
                except TimeoutError:
                    if not any(each.job.role == "grader" or each.door.caller.is_calling_a_model for each in working):
                        return
