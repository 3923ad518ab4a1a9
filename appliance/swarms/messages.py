"""Messages between agents, and to them from outside. Mail holds only the id of a message's event."""

from collections.abc import Sequence

from appliance.errors import BadInput, Failure
from appliance.ids import new_id
from appliance.ledger.writer import Fact
from appliance.swarms.definition import Message
from appliance.swarms.events import MessageSent
from appliance.swarms.journal import Journal
from appliance.turns.loop import Effects
from appliance.turns.mail import Mail, count_waiting

RESERVED = {"from", *MessageSent.model_fields, *(field.alias for field in MessageSent.model_fields.values())}
"""The keys that a sender cannot add to a message."""
MAX_WAITING = 1000


class MailboxFull(Failure):
    status = 429


def waiting(journal: Journal, agent: str) -> int:
    return count_waiting(journal.ledger, journal.principal(agent))


def check_deliverable(journal: Journal, message: Message) -> None:
    agents = journal.heads("agent")
    if unknown := [name for name in message.recipients if name not in agents]:
        raise BadInput(f"there is no agent {unknown[0]}; there are {', '.join(agents)}")
    if full := [name for name in message.recipients if waiting(journal, name) >= MAX_WAITING]:
        raise MailboxFull(f"{full[0]} already has {MAX_WAITING} messages waiting")


def exchanged(journal: Journal, origin: str) -> int:
    """Return how many deliveries have followed from one message from outside."""
    return int(journal.ledger.value("SELECT messages FROM exchanges WHERE origin = ?", origin) or 0)


def sent(
    journal: Journal,
    actor: str,
    messages: Sequence[Message],
    *,
    cause: str | None = None,
    origin: str | None = None,
    ref: str | None = None,
) -> Effects:
    """Return the facts and mail that send these messages. Without an `origin`, the first begins an exchange."""
    facts: list[Fact] = []
    mail: list[Mail] = []
    for message in messages:
        name = new_id("message")
        origin = origin or name
        written = message.as_json()
        event = MessageSent(
            sender=message.sender or actor,
            to=[f"agent/{each}" for each in message.recipients],
            content=written["content"],
            origin=origin,
            **{key: value for key, value in written.items() if key not in RESERVED},
        )
        facts.append(journal.fact(event, actor, [cause] if cause else [], name=name, ref=ref))
        mail += [Mail(journal.principal(each), "message", name) for each in message.recipients]
    return Effects(facts, mail)
