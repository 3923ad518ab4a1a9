"""Events of the supervisor's own life, backups and clean-up."""

from pydantic import Field

from appliance.ledger.events import Event


class SupervisorStarted(Event):
    TYPE = "supervisor.started"
    version: str
    engine: str
    rootful: bool
    reaped: int
    """The containers that the last supervisor left."""


class SupervisorStopped(Event):
    TYPE = "supervisor.stopped"


class BackupTaken(Event):
    TYPE = "backup.taken"
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    events: int = Field(ge=1, le=1 << 53)
    keys: bool
