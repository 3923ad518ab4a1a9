"""Starts, stops and resumes asks and workflows."""

import asyncio
import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from appliance import workers
from appliance.background import cancel_all
from appliance.errors import BadInput, Failure, NotFound
from appliance.home import Home
from appliance.ids import new_id, volume_of
from appliance.launch.images import Say
from appliance.ledger.writer import Fact
from appliance.parts import Parts
from appliance.policy.model import Policy
from appliance.skills import drafts
from appliance.skills.selection import Mode
from appliance.turns.harnesses.adapter import Options
from appliance.turns.mail import Mail
from appliance.turns.preflight import show_budget
from appliance.workflows import report
from appliance.workflows.agents import MAX_MISHAPS, Agents, Seat, last_reply
from appliance.workflows.execution import Ending, Execution
from appliance.workflows.history import History
from appliance.workflows.plan import Plan, Setup
from sandbox.errors import EngineError, SandboxError, SandboxLost

log = logging.getLogger(__name__)
RAISING = "Give that file with --policy, now or when you resume."


@dataclass(frozen=True)
class Wish:
    """A setup before its repository has been read."""

    mode: Mode
    harness: str
    model: str | None
    options: Options
    policy: Policy
    repo: Path | None
    commit: str | None


@dataclass(frozen=True)
class SetupChanges:
    """What may change on resuming. None leaves it as it was."""

    policy: Policy | None = None
    model: str | None = None


@dataclass
class Active:
    work: asyncio.Task[Ending]
    recorded: asyncio.Task[None]
    cut_short: tuple[Ending, str] | None = None
    """How the operator ended it, and who that was."""


class Workflows:
    def __init__(self, home: Home, parts: Parts) -> None:
        self._home, self._parts, self._ledger = home, parts, parts.launcher.ledger
        self._agents, self._mailboxes = Agents(home, parts), parts.turns.mailboxes
        self.models = parts.turns.models
        self._executions: dict[str, Execution] = {}
        self.active: dict[str, Active] = {}

    async def ask(self, wish: Wish, prompt: str, actor: str, say: Say) -> str:
        name = new_id("ask", 4)
        await self._check_prompt(wish.mode, prompt)
        await self._ask(name, "ask.started", await self._set_up(name, wish, say), prompt, actor, say)
        return name

    async def ask_again(self, name: str, prompt: str | None, changes: SetupChanges, actor: str, say: Say) -> None:
        """With no prompt, what was last asked is taken up again."""
        last = report.planned(self._ledger, name)
        setup = self._changed(last["setup"], changes, say)
        await self._check_prompt(setup.mode, prompt or "")
        if self._check_ended(name)["state"] == "completed" and not prompt:
            raise BadInput(f"{name} has been answered; give a prompt to go on with it")
        principal = f"{name}/agent"
        if last_reply(self._ledger, principal) and not self._parts.launcher.volumes.exists(volume_of(principal)):
            raise NotFound(f"the worktree and conversation of {name} have been removed")
        await self._ask(name, "ask.resumed", setup, prompt or last["prompt"], actor, say)

    async def _ask(self, name: str, kind: str, setup: Setup, prompt: str, actor: str, say: Say) -> None:
        show_budget(self._parts.launcher.controls, setup.policy, RAISING, say)
        data = {"id": name, "setup": setup.model_dump(mode="json"), "prompt": prompt}
        await self._begin(Fact(kind, actor, data, name), [Mail(f"{name}/agent", "request", prompt)])

    async def start(self, wish: Wish, settings: dict[str, Any], actor: str, say: Say) -> str:
        """`settings` are the rest of a `Plan`."""
        name = new_id("workflow", 4)
        plan = Plan(id=name, setup=await self._set_up(name, wish, say), **settings)
        show_budget(self._parts.launcher.controls, plan.setup.policy, RAISING, say)
        await self._begin(Fact("workflow.started", actor, plan.model_dump(mode="json"), name))
        return name

    async def resume(self, name: str, changes: dict[str, Any], to_setup: SetupChanges, actor: str, say: Say) -> None:
        """Go through the script again. What `changes` does not name, limits included, stays as it was."""
        self._check_ended(name)
        History.of(self._home, name)
        last = report.planned(self._ledger, name)
        merged = {"limits": last["limits"] | changes.get("limits", {})}
        merged["setup"] = self._changed(last["setup"], to_setup, say)
        plan = Plan.model_validate(last | changes | merged)
        show_budget(self._parts.launcher.controls, plan.setup.policy, RAISING, say)
        await self._begin(Fact("workflow.resumed", actor, plan.model_dump(mode="json"), name))

    def _changed(self, stored: dict[str, Any], changes: SetupChanges, say: Say) -> Setup:
        setup = Setup.model_validate(stored)
        policy = changes.policy or setup.policy
        model = self.models.choose(setup.harness, changes.model or setup.model, policy, say)
        self.models.check(setup.harness, model, setup.options, policy)
        return setup.model_copy(update={"policy": policy, "model": model})

    async def stop(self, name: str, actor: str) -> None:
        await self._cut_short(name, Ending("stopped"), actor)

    async def pause(self, name: str, actor: str) -> None:
        """Children that are at work finish first."""
        active = self._active(name)
        if execution := self._executions.get(name):
            draining = asyncio.create_task(execution.children.drain())
            await self._ledger.append(Fact("workflow.pausing", actor, {"id": name}, name))
            await asyncio.wait([draining, active.recorded], return_when=asyncio.FIRST_COMPLETED)
            draining.cancel()
        if self.active.get(name) is active:
            await self._cut_short(name, Ending("paused"), actor)

    async def remove(self, name: str, actor: str) -> None:
        """Its files go. What the ledger says of it stays."""
        self._check_ended(name)
        if self._ledger.setting("hold") is not None or self._parts.launcher.controls.is_halted(name):
            raise Failure(f"{name} is under a hold or a halt, so its files are kept as evidence")
        await self._ledger.append(Fact(f"{report.kind_of(name)}.removed", actor, {"id": name}, name))
        await self._remove_volumes(name)
        await asyncio.to_thread(shutil.rmtree, self._home.workflows / name, ignore_errors=True)

    async def check_draft(self, name: str, policy: Policy | None, actor: str, say: Say) -> None:
        run = drafts.named(self._parts.skills, name, *drafts.OPEN)["run"]
        setup = Setup.model_validate(
            report.planned(self._ledger, run)["setup"] | ({"policy": policy} if policy else {})
        )
        await self._parts.images.resolve(setup.image, say)
        try:
            await self._agents.check_draft(name, run, setup, actor)
        finally:
            self._parts.launcher.pool.drain(lambda owner: owner == run and run not in self.active)

    def resume_interrupted(self) -> None:
        for row in list(
            self._ledger.rows(
                "SELECT id FROM asks WHERE ended IS NULL UNION SELECT id FROM workflows WHERE ended IS NULL"
            )
        ):
            self._drive(row["id"])

    async def close(self) -> None:
        await cancel_all(task for each in self.active.values() for task in (each.recorded, each.work))

    async def _check_prompt(self, mode: Mode, prompt: str) -> None:
        await self._parts.skills.inject(self._parts.skills.select(mode), prompt, strict=True)

    def _check_ended(self, name: str) -> dict[str, Any]:
        if not (row := report.row(self._ledger, name))["ended"] or name in self.active:
            raise Failure(f"{name} is running; stop it first")
        return row

    def _active(self, name: str) -> Active:
        if name not in self.active:
            raise Failure(f"{name} has already ended ({report.row(self._ledger, name)['state']})")
        return self.active[name]

    async def _set_up(self, name: str, wish: Wish, say: Say) -> Setup:
        self._parts.launcher.controls.check(name)
        workers.charge_to(name)
        setup = Setup(seed="", **{key: vars(wish)[key] for key in Setup.model_fields if key != "seed"})
        model = self.models.choose(wish.harness, wish.model, wish.policy, say)
        self.models.check(wish.harness, model, wish.options, wish.policy)
        folder = self._home.workflows / name
        try:
            seed, remarks = await workers.run(
                History(folder / "git").seed_from, self._home, wish.repo, wish.commit, limits=workers.BULK
            )
            for remark in remarks:
                say(remark)
            await self._parts.images.resolve(setup.image, say)
        except BaseException:
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
            raise
        return setup.model_copy(update={"seed": seed, "model": model})

    async def _begin(self, fact: Fact, mail: Sequence[Mail] = ()) -> None:
        recorded = self._mailboxes.post(mail, fact.actor, fact.run, [fact])
        recorded.add_done_callback(lambda done: None if done.exception() else self._drive(str(fact.run)))
        await asyncio.shield(recorded)

    def _drive(self, name: str) -> None:
        attempt = partial(self._answer if report.kind_of(name) == "ask" else self._execute, name)
        work = asyncio.create_task(self._parts.launcher.controls.despite_a_full_disk(attempt))
        self.active[name] = Active(work, asyncio.create_task(self._record_end(name)))

    async def _answer(self, name: str) -> Ending:
        workers.charge_to(name)
        setup = Setup.model_validate(report.planned(self._ledger, name)["setup"])
        reply = await self._agents.reply(Seat(f"{name}/agent", setup, setup.seed))
        return Ending("completed" if reply.outcome == "completed" else "failed", detail=reply.detail)

    async def _execute(self, name: str) -> Ending:
        workers.charge_to(name)
        plan, ending = Plan.model_validate(report.planned(self._ledger, name)), None
        mishaps = 0
        while not ending:
            await self._parts.launcher.controls.until_released(f"{name}/script")
            self._executions[name] = Execution(plan, self._agents)
            try:
                ending = await self._executions[name].run()
            except (SandboxLost, EngineError):  # no fault of the script's, and the journal has what was done
                if (mishaps := mishaps + 1) == MAX_MISHAPS:
                    raise
                await asyncio.sleep(mishaps / 2)
            finally:
                del self._executions[name]
        if ending.state == "completed":
            await self._remove_volumes(name)
        return ending

    async def _record_end(self, name: str) -> None:
        """Cancelled, it leaves the work to be resumed."""
        active, actor, pool = self.active[name], "appliance", self._parts.launcher.pool
        try:
            ending = await active.work
        except asyncio.CancelledError:
            if not active.cut_short:
                raise
            ending, actor = active.cut_short
        except (Failure, SandboxError) as error:
            ending = Ending("failed", detail=str(error))
        except Exception as error:
            log.exception("%s failed", name)
            ending = Ending("failed", detail=f"the appliance failed with {error!r}; see its log")
        finally:
            pool.drain(lambda owner: owner == name)
            await pool.settle()
            del self.active[name]
        data = {
            "id": name,
            "state": ending.state,
            "code": ending.code,
            "detail": ending.detail,
            "commit": ending.commit,
        }
        await self._ledger.append(Fact(f"{report.kind_of(name)}.ended", actor, data, name, ending.blobs))

    async def _cut_short(self, name: str, ending: Ending, actor: str) -> None:
        active = self._active(name)
        if not active.cut_short:
            active.cut_short = ending, actor
            active.work.cancel()
        await asyncio.shield(active.recorded)

    async def _remove_volumes(self, name: str) -> None:
        for volume in list(self._home.volumes.glob(f"{name}.*")):
            await self._parts.launcher.volumes.remove(volume.name)
