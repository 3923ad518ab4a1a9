"""The base of every event, and the events of the ledger itself."""

from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import ConfigDict, Field

from appliance.documents import Model

T = TypeVar("T")
Omitted = Annotated[T | None, Field(exclude_if=lambda value: value is None)]
"""A field that is left out of the event when it is None."""

MODELS: dict[str, type["Event"]] = {}
"""Every event model, by its type. The ledger takes no other event."""


class Event(Model):
    """The `data` of an event. `id`, where there is one, names the thing that it is about."""

    model_config = ConfigDict(validate_by_name=True)

    TYPE: ClassVar[str] = ""
    VERSION: ClassVar[int] = 1
    """Raised when a field changes its meaning, or the event its effect."""
    TEXTS: ClassVar[tuple[str, ...]] = ()
    """The fields that hold what a person or an agent wrote. `texts.py` keeps them where a purge can remove them."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "TYPE" in vars(cls) and MODELS.setdefault(cls.TYPE, cls) is not cls:
            raise TypeError(f"there is already an event {cls.TYPE}")

    def text_paths(self) -> tuple[str, ...]:
        return self.TEXTS


class LedgerCreated(Event):
    TYPE = "ledger.created"
    format: int
    origin: str
    key: str


class LedgerRestored(LedgerCreated):
    TYPE = "ledger.restored"
    checkpoint: str


class LedgerUpgraded(Event):
    TYPE = "ledger.upgraded"
    format: int
    earlier_format: int = Field(serialization_alias="from")


class KeyRotated(Event):
    TYPE = "key.rotated"
    key: str
    endorsement: str


class BlobsPurged(Event):
    """Blobs were purged: those of the thing `id`, those from `before` a time, or those of a piece of `work` in a range
    of events.
    """

    TYPE = "blobs.purged"
    VERSION = 2
    count: int
    id: str | None = None
    before: str | None = None
    work: Omitted[str] = None
    after: Omitted[int] = None
    until: Omitted[int] = None


class TextsPurged(Event):
    TYPE = "texts.purged"
    work: str


class BlobsSwept(Event):
    TYPE = "blobs.swept"
    until: int


class HoldPlaced(Event):
    TYPE = "hold.placed"
    reason: str


class HoldLifted(Event):
    TYPE = "hold.lifted"
