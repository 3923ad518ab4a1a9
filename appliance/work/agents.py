"""The one agent loop: how every kind of work answers a halt, an error of ours and a spent budget."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Literal

from appliance.background import cancel_all
from appliance.errors import BadInput, Failure
from appliance.launch.controls import Controls
from appliance.turns.loop import Turn
from appliance.turns.mail import Mailboxes
from sandbox.errors import LaunchRefused, SandboxError

MAX_TRIES = 4
LONGEST_PAUSE_SECONDS = 600
DAY_SECONDS = 86400


class Blocked(Failure):
    """An agent cannot go on until something changes. Its mail is still waiting."""

    def __init__(self, cause: Literal["budget", "cannot_start", "errors"], reason: str) -> None:
        super().__init__(reason)
        self.cause = cause


class AgentLoop:
    """Takes one agent's turns. If it is blocked, work that owes an answer fails, and other work waits."""

    def __init__(
        self, principal: str, controls: Controls, mailboxes: Mailboxes, take_turn: Callable[[], Awaitable[Turn]]
    ) -> None:
        self._principal = principal
        self._controls = controls
        self._mailboxes = mailboxes
        self._take_turn = take_turn
        self._host_policy = controls.host
        """The host policy that the last turn began under."""
        self._pauses = 0

    async def next_turn(self) -> Turn:
        """Take turns until one consumes its mail, and return that one. Raises: Blocked."""
        tries = 0
        while True:
            await self._controls.until_released(self._principal)
            self._host_policy = self._controls.host
            try:
                turn = await self._take_turn()
            except (LaunchRefused, BadInput) as refusal:
                raise Blocked("cannot_start", str(refusal)) from None
            except (SandboxError, Failure, OSError) as error:
                turn = Turn("interrupted", str(error))
            if turn.consumes_mail:
                self._pauses = 0
                return turn
            if turn.out_of_budget:
                raise Blocked("budget", turn.out_of_budget)
            if turn.could_not_start:
                raise Blocked("cannot_start", turn.detail)
            if not self._controls.must_wait(self._principal):
                tries += 1
                if tries == MAX_TRIES:
                    raise Blocked("errors", turn.detail)
                await asyncio.sleep(tries / 2)

    async def until_unblocked(self, blocked: Blocked) -> None:
        """Wait until another try may go better: for new mail, a new host policy, or the passing of time."""
        self._pauses += 1
        if blocked.cause == "budget":
            seconds = DAY_SECONDS - time.time() % DAY_SECONDS  # `daily_spend` starts again at midnight
        else:
            seconds = min(2 ** min(self._pauses, 10), LONGEST_PAUSE_SECONDS)
        if self._controls.host is self._host_policy:
            await self.pause(seconds)

    async def pause(self, seconds: float) -> None:
        """Wait that long, or until new mail comes or the operator changes the host policy or lifts a halt."""
        seen = max((mail.seq for mail in self._mailboxes.waiting(self._principal)), default=0)
        changes = self._controls.changed(), self._mailboxes.until_urgent(self._principal, seen)
        waits = [asyncio.create_task(change) for change in changes]
        try:
            await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await cancel_all(waits)
