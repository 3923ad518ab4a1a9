"""Everything that is fixed when a run starts. It is stored in the ledger, and a resumed run is made from it."""

from collections.abc import Collection
from pathlib import Path

from appliance import documents
from appliance.documents import Document, Model
from appliance.errors import BadInput
from appliance.launch.images import Say
from appliance.ledger.reader import Reader
from appliance.policy.model import Policy
from appliance.runs import prompts, queries
from appliance.tasks.config import Heartbeat, Stop
from appliance.tasks.loading import Task, override
from appliance.tasks.snapshot import Snapshot
from appliance.turns.harnesses import ADAPTERS, canonical
from appliance.turns.harnesses.adapter import Options
from appliance.turns.preflight import Models

DEFAULT_HEARTBEATS = (
    {"name": "reflect", "every": 1},
    {"name": "consolidate", "every": 10, "global": True},
    {"name": "pivot", "every": 5, "trigger": "plateau"},
    {"name": "lint_wiki", "every": 10, "global": True},
)


class Seat(Model):
    """One agent's place in a run."""

    runtime: str
    model: str | None
    options: Options
    role: str = ""


class Plan(Model):
    id: str
    task: Snapshot
    policy: Policy
    seed: str
    origin: str | None
    stop: Stop
    seats: dict[str, Seat]
    heartbeats: tuple[Heartbeat, ...]

    def moved_to(self, folder: Path) -> "Plan":
        return self.model_copy(update={"task": self.task.model_copy(update={"folder": folder})})


def stored(ledger: Reader, run: str) -> Plan:
    row = queries.run(ledger, run)
    data = ledger.event(row["seq"])["data"] | ledger.event(row["resumed"])["data"]
    return Plan.model_validate({key: data[key] for key in Plan.model_fields})


def amended(plan: Plan, overrides: list[str], agents: Collection[str]) -> Plan:
    """Return the plan with the operator's overrides, which may widen the policy up to the host's.

    A new `agents.model` is for the `agents` named.
    """
    seats = dict(plan.seats)
    document = Document({"stop": plan.stop.model_dump(), "policy": plan.policy.model_dump(mode="json")}, {(): plan.id})
    for text in overrides:
        if text.startswith("agents.model="):
            model = text.partition("=")[2].strip() or None
            seats |= {name: _with_model(seats[name], model) for name in agents}
        elif text.startswith(("run.stop.", "policy.")):
            document = override(text.removeprefix("run.")).over(document)
        else:
            raise BadInput(f"{text!r}: only agents.model and keys under run.stop and policy can change on resuming")
    stop = document.section("stop").validate(Stop)
    policy = document.section("policy").validate(Policy)
    return plan.model_copy(update={"stop": stop, "policy": policy, "seats": seats})


def _with_model(seat: Seat, model: str | None) -> Seat:
    if ADAPTERS[seat.runtime].needs_model and not model:
        raise BadInput(f"the {seat.runtime} harness has no default, so name a model")
    return seat.model_copy(update={"model": model})


def with_models(seats: dict[str, Seat], policy: Policy, models: Models, say: Say) -> dict[str, Seat]:
    """Return the same seats, each with a model that it may call. Raises: BadInput."""
    wanted = dict.fromkeys((seat.runtime, seat.model) for seat in seats.values())
    chosen = {(runtime, model): models.choose(runtime, model, policy, say) for runtime, model in wanted}
    seats = {name: _with_model(seat, chosen[seat.runtime, seat.model]) for name, seat in seats.items()}
    for seat in seats.values():
        models.check(seat.runtime, seat.model, seat.options, policy)
    return seats


def _role(task: Task, options: Options) -> str:
    if not options.role_file:
        return ""
    key = ("agents", "runtime_options", "role_file")
    path = task.inside(options.role_file, *key)
    private = [task.inside(each) for each in ("eval", *task.config.grader.private)]
    if not path.is_file() or path.stat().st_size > documents.MAX_BYTES or any(map(path.is_relative_to, private)):
        raise task.document.fault(key, f"{options.role_file} is missing, private or larger than 256 KiB")
    return path.read_text("utf-8-sig", "replace")


def seats(task: Task) -> dict[str, Seat]:
    found = {}
    document = task.document
    if task.config.islands.count > len(task.config.agents.roster()):
        raise document.fault(("islands", "count"), "there are more islands than agents")
    for name, assignment in task.config.agents.roster().items():
        runtime = canonical(str(assignment.runtime))
        if runtime not in ADAPTERS:
            hint = documents.suggest(runtime, list(ADAPTERS))
            raise document.fault(("agents", "runtime"), f"there is no harness {runtime}; {hint}")
        key = ("agents", "runtime_options")
        options = Document(assignment.runtime_options, {(): document.place(key)}).validate(Options)
        if ADAPTERS[runtime].needs_command and not options.command:
            raise document.fault((*key, "command"), f"the {runtime} harness needs a command to run")
        if ADAPTERS[runtime].needs_model and not assignment.model:
            raise document.fault(("agents", "model"), f"the {runtime} harness has no default, so name a model")
        found[name] = Seat(runtime=runtime, model=assignment.model, options=options, role=_role(task, options))
    return found


def heartbeats(task: Task) -> tuple[Heartbeat, ...]:
    given = task.config.agents.heartbeat
    for at, beat in enumerate(given):
        if not beat.prompt and beat.name not in prompts.HEARTBEATS:
            raise task.document.fault(("agents", "heartbeat", at), f"{beat.name} is not built in, so it needs a prompt")
        if beat.name in (earlier.name for earlier in given[:at]):
            raise task.document.fault(("agents", "heartbeat", at), f"{beat.name} is listed twice")
    named = {beat.name for beat in given}
    return (*given, *(Heartbeat.model_validate(beat) for beat in DEFAULT_HEARTBEATS if beat["name"] not in named))
