"""Drives asks: one request, to one agent."""

from collections.abc import Sequence

from appliance.errors import BadInput, Failure, NotFound
from appliance.ids import new_id, volume_of
from appliance.launch.images import Say
from appliance.ledger.writer import Fact
from appliance.skills.selection import Mode
from appliance.turns.mail import Mail
from appliance.work.driver import Ending, Work
from appliance.workflows import ASK
from appliance.workflows.agents import AgentSpec
from appliance.workflows.common import PatchDriver
from appliance.workflows.events import AskEnded, AskResumed, AskStarted
from appliance.workflows.plan import MAX_PROMPT, Setup
from appliance.workflows.reports import AskDetails, AskSummary
from appliance.workflows.requests import AskRequest, AskResumption

AGENT = "agent"
LISTED_PROMPT = 2000


def _principal(name: str) -> str:
    return f"{name}/{AGENT}"


class Asks(PatchDriver):
    kind = ASK
    Request = AskRequest
    Resumption = AskResumption
    Summary = AskSummary
    Details = AskDetails

    async def submit(self, asked: AskRequest, actor: str, say: Say) -> str:
        name = new_id("ask", 4)
        await self._check_prompt(asked.mode, asked.prompt)
        started = AskStarted(id=name, setup=await self._set_up(name, asked, say), prompt=asked.prompt)
        await self._work.begin(Fact(started, actor, name), [Mail(_principal(name), "request", asked.prompt)])
        return name

    async def resume(self, work: Work, asked: AskResumption, actor: str, say: Say) -> None:
        name = work.id
        principal = _principal(work.id)
        self._work.check_ended(name)
        if work.state == "completed" and not asked.prompt:
            raise BadInput(f"{name} has been answered; give a prompt to go on with it")
        if self._agents.last_reply(principal) and not self._parts.volumes.exists(volume_of(principal)):
            raise NotFound(f"the worktree and conversation of {name} have been removed")
        setup = await self._changed_setup(name, asked, say)
        await self._check_prompt(setup.mode, asked.prompt or "")
        resumed = AskResumed(id=name, setup=setup, prompt=asked.prompt or self.planned(name)["prompt"])
        await self._work.begin(Fact(resumed, actor, name), [Mail(principal, "request", resumed.prompt)])

    async def drive(self, name: str) -> Ending:
        setup = Setup.model_validate(self.planned(name)["setup"])
        reply = await self._agents.reply(AgentSpec(_principal(name), setup, setup.seed))
        return Ending("completed" if reply.outcome == "completed" else "failed", detail=reply.detail)

    def ended(self, name: str, ending: Ending) -> AskEnded:
        return AskEnded(id=name, state=ending.state, detail=ending.detail)

    async def send(self, work: Work, text: str, agent: str | None, actor: str) -> list[str]:
        """Send the agent a message. The agent answers it in another turn, and that answer becomes the ask's."""
        if agent not in (None, AGENT):
            raise NotFound(f"{work.id} has one agent, which is called {AGENT}")
        if not self._work.is_running(work.id):
            raise Failure(f"{work.id} has ended; go on with `appliance ask --resume {work.id} PROMPT`")
        await self._parts.mailboxes.post([Mail(_principal(work.id), "request", text)], actor, work.id)
        return [AGENT]

    def principals(self, work: Work) -> list[str]:
        return [_principal(work.id)]

    def span(self, work: Work, child: int | None = None) -> tuple[str, str]:
        if child is not None:
            raise NotFound(f"{work.id} has no child {child}")
        seed = self.planned(work.id)["setup"]["seed"]
        return seed, self._ledger.value('SELECT "commit" FROM replies WHERE principal = ?', _principal(work.id)) or seed

    async def summaries(self, listed: Sequence[Work]) -> list[AskSummary]:
        return [self._summary(work, LISTED_PROMPT) for work in listed]

    async def details(self, work: Work) -> AskDetails:
        outcome = await self._outcome(work)
        # While its last request is unanswered, an earlier answer must not pass for the answer to that.
        is_waiting = self._parts.mailboxes.waiting(_principal(work.id))
        reply = None if is_waiting else self._agents.last_reply(_principal(work.id))
        return AskDetails(
            **dict(self._summary(self._work.get(work.id), MAX_PROMPT)),
            **dict(outcome),
            answer=reply.answer if reply else None,
            draft=outcome.drafts[-1].id if outcome.drafts else None,
        )

    def _summary(self, work: Work, characters: int) -> AskSummary:
        query = "SELECT mode, harness, substr(prompt, 1, ?) AS prompt FROM asks WHERE id = ?"
        [row] = self._ledger.rows(query, characters, work.id)
        return AskSummary(**dict(work), **row)

    async def _check_prompt(self, mode: Mode, prompt: str) -> None:
        skills = self._parts.skills
        await skills.inject(skills.select(mode), prompt, strict=True)
