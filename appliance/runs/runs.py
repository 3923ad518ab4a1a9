"""Starts, steers, stops and resumes runs."""

import asyncio
import shutil
from dataclasses import dataclass
from pathlib import Path

from appliance.background import cancel_all
from appliance.errors import BadInput, Failure, NotFound
from appliance.home import Home
from appliance.ids import new_id
from appliance.launch.images import Say
from appliance.ledger.writer import Fact
from appliance.parts import Parts
from appliance.policy.model import Policy
from appliance.repos.store import Store
from appliance.runs import lineage, prompts, standing
from appliance.runs import plan as planning
from appliance.runs.plan import Plan
from appliance.runs.run import Prepared, Run, prepare
from appliance.tasks import importing
from appliance.tasks.loading import Task
from appliance.turns.harnesses import ADAPTERS
from appliance.turns.mail import Mail
from appliance.turns.preflight import show_budget

RAISING = "Or add policy.run_budget.usd=N to `appliance run` or `appliance runs resume`."


@dataclass(frozen=True)
class Origin:
    """Where a seed comes from, when that is not the task's own folder."""

    repository: Path | None = None
    commit: str = "HEAD"


def _from_operator(run: str, agents: list[str], text: str) -> list[Mail]:
    return [Mail(f"{run}/{agent}", "operator", prompts.from_operator(text)) for agent in agents]


class Runs:
    def __init__(self, home: Home, parts: Parts) -> None:
        self._home, self._parts, self._ledger = home, parts, parts.launcher.ledger
        self._mailboxes = parts.turns.mailboxes
        self._models = parts.turns.models
        self.active: dict[str, tuple[Run, asyncio.Task[None]]] = {}

    async def start(self, task: Task, policy: Policy, origin: Origin, actor: str, say: Say) -> str:
        seats, heartbeats, config = planning.seats(task), planning.heartbeats(task), task.config
        seats = planning.with_models(seats, policy, self._models, say)
        name = new_id("run", 4)
        self._parts.launcher.controls.check(name)
        folder = self._home.runs / name
        try:
            imported = await importing.take(task, folder, origin.repository, origin.commit, Store(folder / "git"))
            if origin.repository and imported.left_out:
                say(f"left out of the seed: {', '.join(imported.left_out[:20])}")
            plan = Plan(
                id=name,
                task=imported.snapshot,
                policy=policy,
                seed=str(imported.seed),
                origin=imported.origin,
                seats=seats,
                heartbeats=heartbeats,
                stop=config.run.stop,
            )
            prepared = await prepare(plan, self._parts, say)
        except BaseException:
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
            raise
        stored = plan.moved_to(Path()).model_dump(mode="json", by_alias=True)
        islands = {agent: at % config.islands.count for at, agent in enumerate(seats)}
        stored |= {"name": config.task.name, "direction": config.grader.direction, "islands": islands}
        mail = [self._opening(plan, agent) for agent in seats]
        show_budget(self._parts.launcher.controls, policy, RAISING, say)
        await self._begin(name, Fact("run.started", actor, stored, name), mail, prepared)
        return name

    def _opening(self, plan: Plan, agent: str) -> Mail:
        config, seat = plan.task.config, plan.seats[agent]
        kind, text = ("research", prompts.RESEARCH) if config.agents.warmstart.enabled else ("begin", prompts.BEGIN)
        if not ADAPTERS[seat.runtime].takes_instructions:
            text = f"{prompts.instructions(config, agent, seat.role)}\n{text}"
        return Mail(f"{plan.id}/{agent}", kind, text)

    async def _begin(self, name: str, fact: Fact, mail: list[Mail], prepared: Prepared | None = None) -> None:
        recorded = self._mailboxes.post(mail, fact.actor, name, [fact])
        recorded.add_done_callback(lambda done: None if done.exception() else self._drive(name, prepared))
        await asyncio.shield(recorded)

    def _drive(self, name: str, prepared: Prepared | None = None) -> None:
        run = Run(self.plan(name), self._parts)
        task = asyncio.create_task(run.drive(prepared))
        self.active[name] = run, task
        task.add_done_callback(lambda _: self.active.pop(name))

    def plan(self, name: str) -> Plan:
        return planning.stored(self._ledger, name).moved_to(self._home.runs / name)

    def agents(self, plan: Plan, agent: str | None) -> list[str]:
        """The one that is named, or else all."""
        if agent is not None and agent not in plan.seats:
            raise NotFound(f"{plan.id} has no {agent}; its agents are {', '.join(plan.seats)}")
        return [agent] if agent else list(plan.seats)

    def resume_interrupted(self) -> None:
        for row in list(self._ledger.rows("SELECT id FROM runs WHERE ended IS NULL")):
            self._drive(row["id"])

    async def resume(
        self,
        name: str,
        actor: str,
        *,
        text: str | None,
        commit: str | None,
        agent: str | None,
        overrides: list[str],
        say: Say,
    ) -> int:
        """Returns the number of the event. Everything that a rewind changes is in that one event."""
        plan = self.plan(name)
        if name in self.active or not self._ledger.run(name)["ended"]:
            raise Failure(f"{name} is running; stop it first")
        recipients = self.agents(plan, agent)
        plan = planning.amended(plan, overrides, recipients)
        plan = plan.model_copy(update={"seats": planning.with_models(plan.seats, plan.policy, self._models, say)})
        commit, rewound, archived = self._rewind(plan, commit, agent) if commit else (None, [], [])
        self._check_not_finished(plan, archived)
        data = {"id": name, "commit": commit, "rewound": rewound, "archived": archived}
        data |= plan.model_dump(mode="json", include={"stop", "policy", "seats"})
        mail = [Mail(f"{name}/{each}", "rewind", prompts.REWOUND.format(commit=commit)) for each in rewound]
        mail += _from_operator(name, recipients, text) if text else []
        show_budget(self._parts.launcher.controls, plan.policy, RAISING, say)
        position = self._ledger.committed
        await self._begin(name, Fact("run.resumed", actor, data, name), mail)
        return position

    def _rewind(self, plan: Plan, name: str, agent: str | None) -> tuple[str, list[str], list[str]]:
        """The commit, the agents to move to it, and the attempts that this discards."""
        attempts = list(self._ledger.rows("SELECT * FROM attempts WHERE run = ? ORDER BY seq", plan.id))
        names = {plan.seed: plan.seed} | {
            each[key]: each["commit"] for each in attempts if not each["archived"] for key in ("id", "commit")
        }
        if len(found := {commit for key, commit in names.items() if key.startswith(name)}) != 1 or len(name) < 4:
            raise NotFound(f"{name} is not one attempt of {plan.id}; `appliance attempts {plan.id}` lists them")
        [commit] = found
        later = lineage.descendants({each["commit"]: each["base"] for each in attempts}, commit)
        heads = {row["agent"]: row["head"] for row in self._ledger.agents(plan.id)}
        descended = [each for each, head in heads.items() if head == commit or head in later]
        rewound = self.agents(plan, agent) if agent else descended
        if not rewound:
            raise BadInput(f"no agent's worktree descends from {name}; name one to move there with --agent")
        discarded = (each for each in attempts if each["commit"] in later and not each["archived"])
        return commit, rewound, [each["id"] for each in discarded if agent in (None, each["agent"])]

    def _check_not_finished(self, plan: Plan, archived: list[str]) -> None:
        direction, gone = plan.task.config.grader.direction, set(archived)
        kept = (attempt for attempt in self._ledger.attempts(plan.id) if attempt["id"] not in gone)
        if reason := standing.stop_reason(plan.stop, standing.tally(kept, direction).values(), direction):
            raise BadInput(f"{plan.id} has reached its {reason}; give a new one, as run.stop.{reason}=...")

    async def send(self, name: str, text: str, agent: str | None, actor: str) -> list[str]:
        recipients = self.agents(self.plan(name), agent)
        await self._mailboxes.post(_from_operator(name, recipients, text), actor, name)
        return recipients

    async def stop(self, name: str, actor: str) -> None:
        if name not in self.active:
            raise Failure(f"{name} has already ended ({self._ledger.run(name)['reason']})")
        run, task = self.active[name]
        run.stop(actor)
        await asyncio.shield(task)

    async def close(self) -> None:
        await cancel_all(task for _, task in self.active.values())
