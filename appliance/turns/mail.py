"""Durable mailboxes. Mail stays in one until a turn that was given it has a recorded outcome."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from appliance.ledger.reader import Reader, where
from appliance.ledger.writer import Fact, Ledger
from appliance.turns.events import MailSent

REDELIVERED = "# Delivered again: a turn that had this was cut short. Check what it did before you repeat it."
"""A heading to a model, and a comment to a harness that is an interpreter."""
NEW = "# New since then:"


@dataclass(frozen=True)
class Mail:
    to: str
    kind: str
    text: str
    seq: int = 0
    deliveries: int = 0
    """How many turns have been given it, and were cut short."""

    @property
    def urgent(self) -> bool:
        """Return whether it is worth interrupting a turn for. An agent has usually seen a result already."""
        return self.kind != "result"


def waiting(ledger: Reader, recipient: str, after: int = 0) -> list[Mail]:
    query = "SELECT recipient, kind, text, seq, deliveries FROM mail WHERE recipient = ? AND seq > ? ORDER BY seq"
    return [Mail(*row) for row in ledger.database.execute(query, (recipient, after))]


def count_waiting(ledger: Reader, recipient: str, kind: str | None = None) -> int:
    clause, parameters = where({"recipient = ?": recipient, "kind = ?": kind})
    return int(ledger.value(f"SELECT count(*) FROM mail{clause}", *parameters))


class Mailboxes:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._arrived: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    def post(
        self, mail: Sequence[Mail], sender: str, run: str | None, along_with: Sequence[Fact] = ()
    ) -> asyncio.Future[None]:
        """Record mail together with the facts that caused it, `along_with`, and wake its recipients."""
        sent = [Fact(MailSent(to=each.to, kind=each.kind, text=each.text), sender, run) for each in mail]
        durable = self._ledger.append(*along_with, *sent)

        def wake(_: object) -> None:
            for each in mail:
                self._arrived[each.to].set()

        durable.add_done_callback(wake)
        return durable

    def waiting(self, recipient: str, after: int = 0) -> list[Mail]:
        return waiting(self._ledger, recipient, after)

    async def until_urgent(self, recipient: str, after: int) -> list[Mail]:
        while not any(each.urgent for each in self.waiting(recipient, after)):
            self._arrived[recipient].clear()
            await self._arrived[recipient].wait()
        return self.waiting(recipient, after)


def as_prompt(mail: Sequence[Mail]) -> str:
    """Join the texts, each once and at its last place: a reminder that came ten times says no more than one."""
    again = {each.text for each in mail if each.deliveries}
    texts = reversed(dict.fromkeys(each.text for each in reversed(mail)))
    parts = []
    follows_old_mail = False
    for text in texts:
        if text in again:
            parts.append(f"{REDELIVERED}\n{text}")
        else:
            parts.append(f"{NEW}\n{text}" if follows_old_mail else text)
        follows_old_mail = text in again
    return "\n\n".join(parts) + "\n"
