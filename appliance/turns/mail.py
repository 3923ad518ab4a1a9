"""Durable mailboxes. Mail stays in one until a turn that was given it has a recorded outcome."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from appliance.ledger.writer import Fact, Ledger


@dataclass(frozen=True)
class Mail:
    to: str
    kind: str
    text: str
    seq: int = 0

    @property
    def urgent(self) -> bool:
        """Whether it is worth interrupting a turn for. An agent has usually seen a result already."""
        return self.kind != "result"


class Mailboxes:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._arrived: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    def post(
        self, mail: Sequence[Mail], sender: str, run: str | None, along_with: Sequence[Fact] = ()
    ) -> asyncio.Future[None]:
        """`along_with` is what caused the mail. Neither is recorded without the other."""
        sent = [Fact("mail.sent", sender, {"to": each.to, "kind": each.kind, "text": each.text}, run) for each in mail]
        durable = self._ledger.append(*along_with, *sent)

        def wake(_: object) -> None:
            for each in mail:
                self._arrived[each.to].set()

        durable.add_done_callback(wake)
        return durable

    def waiting(self, recipient: str, after: int = 0) -> list[Mail]:
        query = 'SELECT recipient AS "to", kind, text, seq FROM mail WHERE recipient = ? AND seq > ? ORDER BY seq'
        return [Mail(**row) for row in self._ledger.rows(query, recipient, after)]

    async def until_urgent(self, recipient: str, after: int) -> list[Mail]:
        while not any(each.urgent for each in self.waiting(recipient, after)):
            self._arrived[recipient].clear()
            await self._arrived[recipient].wait()
        return self.waiting(recipient, after)


def as_prompt(mail: Sequence[Mail]) -> str:
    """Each text once, at its last place: a reminder that came ten times says no more than one."""
    return "\n\n".join(reversed(dict.fromkeys(each.text for each in reversed(mail)))) + "\n"
