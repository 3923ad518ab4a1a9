"""What the drivers of asks and of workflows share: agents that work on a repository and hand back a patch."""

from abc import abstractmethod
from contextlib import suppress
from functools import partial

from appliance import workers
from appliance.errors import NotFound
from appliance.gateway import calls
from appliance.launch.images import Say
from appliance.ledger.reader import Row
from appliance.parts import Parts
from appliance.policy.model import Policy
from appliance.skills import drafts
from appliance.skills.reports import Draft
from appliance.turns.harnesses.adapter import Options
from appliance.turns.preflight import show_budget
from appliance.work.driver import Driver, Work
from appliance.workers import scratch
from appliance.workflows.agents import Agents
from appliance.workflows.history import History
from appliance.workflows.plan import Setup, choose_harness
from appliance.workflows.reports import Outcome
from appliance.workflows.requests import AgentOptions, SetupChanges

BUDGET_ADVICE = "Give that file with --policy, now or when you resume."


class PatchDriver(Driver):
    details_have_bodies = True

    def __init__(self, parts: Parts, agents: Agents) -> None:
        self._parts = parts
        self._agents = agents
        self._home = parts.home
        self._ledger = parts.ledger
        self._controls = parts.controls
        self._models = parts.models
        self._work = parts.work

    @abstractmethod
    def span(self, work: Work, child: int | None = None) -> tuple[str, str]:
        """Return the commits that its patch leads from and to."""

    def planned(self, name: str) -> Row:
        """Return the data of the event that last started or resumed it."""
        return dict(self._ledger.event(self._work.get(name).planned)["data"])

    async def check_draft(self, draft: Draft, policy: Policy | None, actor: str, say: Say) -> None:
        """Run a draft's checks again, by default under the policy that its Creator had."""
        name = self._work.with_files(draft.run).id
        setup = Setup.model_validate(self.planned(name)["setup"] | ({"policy": policy} if policy else {}))
        await self._parts.images.resolve(setup.image, say)
        try:
            await self._agents.check_draft(draft.id, name, setup, actor)
        finally:
            self._parts.launcher.pool.drain(lambda owner: owner == name and not self._work.is_running(name))

    async def discard(self, work: Work) -> None:
        if work.purged:
            await drafts.discard(self._parts.skills, work.id)

    async def _set_up(self, name: str, asked: AgentOptions, say: Say) -> Setup:
        """Choose the harness and the model, and take in the repository."""
        self._controls.check(name)
        workers.charge_to(name)
        options = Options.model_validate(asked.model_dump(include={"command", "image", "effort", "api"}))
        policy = await self._controls.requested(asked.policy)
        has_model = partial(self._models.has_model, policy=policy)
        harness = choose_harness(asked.harness, asked.model, options, self._models.apis, has_model)
        model = self._models.choose(harness, asked.model, policy, say)
        self._models.check(harness, model, options, policy)
        folder = self._home.folder_of(self.kind, name)
        try:
            seed_from = History(folder / "git").seed_from
            seed, remarks = await workers.run(seed_from, self._home, asked.repo, asked.commit, limits=workers.BULK)
            for remark in remarks:
                say(remark)
            setup = Setup(mode=asked.mode, harness=harness, model=model, options=options, policy=policy, seed=seed)
            await self._parts.images.resolve(setup.image, say)
        except BaseException:
            await scratch.remove(folder)
            raise
        show_budget(self._controls, policy, BUDGET_ADVICE, say)
        return setup

    async def _changed_setup(self, name: str, asked: SetupChanges, say: Say) -> Setup:
        setup = Setup.model_validate(self.planned(name)["setup"])
        policy = await self._controls.requested(asked.policy) if asked.policy else setup.policy
        model = self._models.choose(setup.harness, asked.model or setup.model, policy, say)
        self._models.check(setup.harness, model, setup.options, policy)
        show_budget(self._controls, policy, BUDGET_ADVICE, say)
        return setup.model_copy(update={"policy": policy, "model": model})

    async def _outcome(self, work: Work) -> Outcome:
        changed: list[str] = []
        patch = None
        with suppress(NotFound):  # its files have been purged
            history = History.of(self._home, work.id)
            changed, patch = await workers.run(history.summary, *self.span(work), limits=workers.BULK)
        spent = calls.spent(self._ledger, work.id)
        return Outcome(
            changed=changed,
            patch=None if patch is None else patch.decode(),
            tokens=spent.tokens,
            usd=spent.usd,
            drafts=drafts.of_work(self._ledger, work.id),
        )
