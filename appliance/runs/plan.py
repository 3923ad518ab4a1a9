"""Everything that is fixed when a run starts. It is stored in the ledger, and a resumed run is made from it."""

from pathlib import Path

from appliance import documents
from appliance.documents import Document, Model
from appliance.errors import BadInput
from appliance.ledger.reader import Reader
from appliance.policy.model import Policy
from appliance.runs import prompts
from appliance.tasks.config import Heartbeat, Stop
from appliance.tasks.loading import Task, override
from appliance.tasks.snapshot import Snapshot
from appliance.turns.harnesses import ADAPTERS, canonical
from appliance.turns.harnesses.adapter import Options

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
    row = ledger.run(run)
    data = ledger.event(row["seq"])["data"] | ledger.event(row["resumed"])["data"]
    return Plan.model_validate({key: data[key] for key in Plan.model_fields})


def amended(plan: Plan, overrides: list[str]) -> Plan:
    """These come from the operator and not from the task, so they may widen the policy up to the host's."""
    document = Document({"stop": plan.stop.model_dump(), "policy": plan.policy.model_dump(mode="json")}, {(): plan.id})
    for text in overrides:
        if not text.startswith(("run.stop.", "policy.")):
            raise BadInput(f"{text!r}: only keys under run.stop and policy can change when a run resumes")
        document = override(text.removeprefix("run.")).over(document)
    return plan.model_copy(
        update={"stop": document.section("stop").validate(Stop), "policy": document.section("policy").validate(Policy)}
    )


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
    found, document = {}, task.document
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
