"""Drives workflows: a script, and the children that it calls for."""

import asyncio
import json
from collections.abc import Sequence

from appliance import workers
from appliance.background import cancel_all
from appliance.errors import Failure, NotFound
from appliance.gateway import calls
from appliance.ids import new_id
from appliance.launch.images import Say
from appliance.ledger import bodies
from appliance.ledger.reader import Row, snapshot
from appliance.ledger.writer import Fact
from appliance.parts import Parts
from appliance.turns.mail import Mail
from appliance.work.agents import MAX_TRIES
from appliance.work.driver import Ending, Work
from appliance.workflows import WORKFLOW, questions
from appliance.workflows.agents import Agents
from appliance.workflows.common import PatchDriver
from appliance.workflows.events import WorkflowEnded, WorkflowLogged, WorkflowPausing, WorkflowResumed, WorkflowStarted
from appliance.workflows.execution import Execution
from appliance.workflows.plan import Plan
from appliance.workflows.reports import Child, WorkflowDetails, WorkflowSummary
from appliance.workflows.requests import AgentOptions, SetupChanges, WorkflowRequest, WorkflowResumption
from sandbox.errors import EngineError, SandboxLost


class Workflows(PatchDriver):
    kind = WORKFLOW
    Request = WorkflowRequest
    Resumption = WorkflowResumption
    Summary = WorkflowSummary
    Details = WorkflowDetails

    def __init__(self, parts: Parts, agents: Agents) -> None:
        super().__init__(parts, agents)
        self._executions: dict[str, Execution] = {}

    async def submit(self, asked: WorkflowRequest, actor: str, say: Say) -> str:
        name = new_id("workflow", 4)
        settings = asked.model_dump(exclude=set(AgentOptions.model_fields))
        started = WorkflowStarted(id=name, setup=await self._set_up(name, asked, say), **settings)
        await self._work.begin(Fact(started, actor, name))
        return name

    async def resume(self, work: Work, asked: WorkflowResumption, actor: str, say: Say) -> None:
        """Go through the script again. What the request does not name, limits included, stays as it was."""
        self._work.check_ended(work.id)
        plan = self.plan(work.id).model_dump()
        changes = asked.model_dump(exclude_unset=True, exclude=set(SetupChanges.model_fields))
        changes["limits"] = plan["limits"] | changes.get("limits", {})
        changes["setup"] = await self._changed_setup(work.id, asked, say)
        resumed = WorkflowResumed(**plan | changes, retry_failed=work.state != "paused")
        await self._work.begin(Fact(resumed, actor, work.id))

    def plan(self, name: str) -> Plan:
        data = self.planned(name)
        return Plan.model_validate({key: data[key] for key in Plan.model_fields})

    async def drive(self, name: str) -> Ending:
        plan = self.plan(name)
        ending = None
        tries = 0
        while not ending:
            await self._controls.until_released(f"{name}/script")
            self._executions[name] = Execution(plan, self._parts, self._agents)
            try:
                ending = await self._executions[name].run()
            except (SandboxLost, EngineError):  # no fault of the script's, and the journal has what was done
                tries += 1
                if tries == MAX_TRIES:
                    raise
                await asyncio.sleep(tries / 2)
            finally:
                del self._executions[name]
        if ending.state == "completed":
            for volume in list(self._home.volumes.glob(f"{name}.*")):
                await self._parts.volumes.remove(volume.name)
        return ending

    def ended(self, name: str, ending: Ending) -> WorkflowEnded:
        return WorkflowEnded(id=name, state=ending.state, code=ending.code, detail=ending.detail, commit=ending.commit)

    async def pause(self, work: Work, actor: str) -> None:
        """End the workflow once its running children have finished."""
        if execution := self._executions.get(work.id):
            waits = [
                asyncio.create_task(each) for each in (execution.children.drain(), self._work.until_ended(work.id))
            ]
            try:
                await self._ledger.append(Fact(WorkflowPausing(id=work.id), actor, work.id))
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            finally:
                await cancel_all(waits)
            now = self._work.get(work.id)
            if now.ended or now.planned != work.planned:
                return
        await self._work.stop(work.id, actor, Ending("paused"))

    async def send(self, work: Work, text: str, agent: str | None, actor: str) -> list[str]:
        """Send a message to the running children.

        A child answers it in another turn, and that answer is the one that the script gets.
        """
        working = [name.partition("/")[2] for name in self._working_children(work)]
        if not working:
            raise Failure(f"no child of {work.id} is at work; `appliance workflow answer` answers a checkpoint")
        if agent and agent not in working:
            raise NotFound(f"{agent} is not at work in {work.id}; these are: {', '.join(working)}")
        recipients = [agent] if agent else working
        mail = [Mail(f"{work.id}/{name}", "request", text) for name in recipients]
        await self._parts.mailboxes.post(mail, actor, work.id)
        return recipients

    def principals(self, work: Work) -> list[str]:
        return [f"{work.id}/script", *self._working_children(work)]

    def _working_children(self, work: Work) -> list[str]:
        query = "SELECT principal FROM children WHERE run = ? AND state = 'running' ORDER BY number"
        return [row["principal"] for row in self._ledger.rows(query, work.id)]

    def span(self, work: Work, child: int | None = None) -> tuple[str, str]:
        if child is None:
            seed = self.planned(work.id)["setup"]["seed"]
            return seed, self._ledger.value('SELECT "commit" FROM workflows WHERE id = ?', work.id) or seed
        principal = f"{work.id}/child-{child}"
        if not (base := self._ledger.value("SELECT base FROM children WHERE principal = ?", principal)):
            raise NotFound(f"{work.id} has no child {child}")
        return base, self._ledger.value('SELECT "commit" FROM replies WHERE principal = ?', principal) or base

    async def summaries(self, listed: Sequence[Work]) -> list[WorkflowSummary]:
        count = "SELECT count(*) FROM children WHERE run = ?"
        return [WorkflowSummary(**self._heading(work), children=self._ledger.value(count, work.id)) for work in listed]

    async def details(self, work: Work) -> WorkflowDetails:
        name = work.id
        outcome = await self._outcome(work)
        since = self._ledger.value("SELECT last FROM workflows WHERE id = ?", name)
        await self._ledger.settled()
        log = await asyncio.to_thread(self._log_of, name, since)
        work = self._work.get(name)
        has_result = work.ended and not work.purged
        result = self._agents.results.read(name, "result") if has_result else None
        query = "SELECT number, principal, label, phase, state, detail FROM children WHERE run = ? ORDER BY number"
        children = list(self._ledger.rows(query, name))
        return WorkflowDetails(
            **self._heading(work),
            **dict(outcome),
            result=json.loads(result or "null"),
            children=[Child(**row, tokens=calls.spent(self._ledger, row["principal"]).tokens) for row in children],
            log=log,
            since=since,
            questions=questions.of(self._ledger, name),
            output=await self._output_of(name) if has_result else "",
        )

    def _heading(self, work: Work) -> Row:
        [row] = self._ledger.rows("SELECT name, phase FROM workflows WHERE id = ?", work.id)
        if self._ledger.value("SELECT 1 FROM questions WHERE run = ? AND open", work.id):
            row["state"] = "waiting"
        return dict(work) | row

    def _log_of(self, name: str, after: int) -> list[str]:
        with snapshot(self._home.ledger) as ledger:
            return [event["data"]["text"] for event in ledger.events(run=name, kind=WorkflowLogged.TYPE, after=after)]

    async def _output_of(self, name: str) -> str:
        *_, ended = self._ledger.events(subject=name, kind=WorkflowEnded.TYPE)
        digests = {stream: ended["blobs"][stream] for stream in ("stdout", "stderr") if stream in ended["blobs"]}
        kept = await workers.run(bodies.by_digest, self._home.ledger, digests) if digests else {}
        return b"".join(kept.values()).decode(errors="replace")
