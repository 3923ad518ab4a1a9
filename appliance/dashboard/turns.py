"""What the views of turns show, for work of any kind."""

from pydantic import Field

from appliance.dashboard import landmarks
from appliance.documents import Model
from appliance.errors import NotFound
from appliance.gateway import calls
from appliance.gateway.reports import CallRow
from appliance.ledger.reader import Reader, Row

MAX_CALLS = 50


class TurnHeading(Model):
    id: str
    seq: int
    time: str
    run: str | None
    actor: str
    sandbox: str | None
    ended: str | None
    ended_at: int | None
    """The event that ended it."""
    outcome: str
    """`working` until it ends."""
    detail: str | None


class TurnSummary(TurnHeading):
    mail: list[int] | None
    """The events of the mail that it started with."""


class GivenMail(Model):
    sender: str = Field(serialization_alias="from")
    to: str
    kind: str
    text: str


class TurnView(TurnHeading):
    mail: list[GivenMail]
    calls: list[CallRow]
    """The latest of its model calls."""


def listing(ledger: Reader, run: str, agent: str | None, limit: int) -> list[TurnSummary]:
    """Return the turns of a piece of work or of one of its agents, newest first."""
    started = landmarks.newest(ledger, "turn", limit, run, agent and f"{run}/{agent}")
    return [_summary(ledger.story(event["data"]["id"])) for event in started]


def _summary(story: list[Row]) -> TurnSummary:
    started = next((each for each in story if each["type"] == "turn.started"), story[0])
    ended = next((each for each in story if each["type"] == "turn.ended"), None)
    return TurnSummary(
        id=started["data"]["id"],
        seq=started["seq"],
        time=started["time"],
        run=started["run"],
        actor=started["actor"],
        sandbox=started["data"].get("sandbox"),
        mail=started["data"].get("mail"),
        ended=ended["time"] if ended else None,
        ended_at=ended["seq"] if ended else None,
        outcome=ended["data"]["outcome"] if ended else "working",
        detail=ended["data"]["detail"] if ended else None,
    )


def one(ledger: Reader, name: str) -> TurnView:
    """Return a turn, with the mail that it was given and its model calls."""
    story = ledger.story(name)
    if not story[0]["type"].startswith("turn."):
        raise NotFound(f"{name} is not a turn")
    turn = _summary(story)
    given = dict.fromkeys([*(turn.mail or ()), *story[-1]["data"].get("consumed", ())])
    made = calls.newest(ledger, MAX_CALLS, turn=name, after=turn.seq, before=turn.ended_at)
    return TurnView(
        **turn.model_dump(exclude={"mail"}),
        mail=[GivenMail(**event["data"], sender=event["actor"]) for event in map(ledger.event, given)],
        calls=[CallRow(**row) for row in made],
    )
