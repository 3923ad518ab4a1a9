"""One swarm: Main, its open Forks, and the decisions that turn one into the other."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from appliance.documents import Document
from appliance.errors import Failure, NotFound
from appliance.launch.images import Say
from appliance.ledger.events import Event
from appliance.ledger.reader import Row
from appliance.ledger.revisions import ACTIVATED
from appliance.ledger.writer import Fact
from appliance.policy.model import Policy
from appliance.swarms import approval, forks, snapshots, testing
from appliance.swarms.approval import ApprovalState
from appliance.swarms.definition import Definition
from appliance.swarms.events import CommitsKept, SecretChanged, SwarmListening
from appliance.swarms.hooks import Hooks
from appliance.swarms.journal import Journal
from appliance.swarms.plugins import Plugin
from appliance.swarms.proposals import Proposal
from appliance.swarms.resources import Resources, Setup
from appliance.swarms.scope import Scope

log = logging.getLogger(__name__)


class Swarm:
    def __init__(self, resources: Resources) -> None:
        """Load the swarm from the ledger, which holds all its state."""
        self.resources = resources
        self._ledger = resources.ledger
        self.journal = Journal(resources.ledger, resources.swarm)
        self.name = resources.swarm.removeprefix("swarm-")
        self.hooks = Hooks(resources.listeners, self.plugin)
        self.main = self._recorded_main()
        self.forks: dict[str, Scope] = {}
        self._busy: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._tasks: set[asyncio.Task[None]] = set()
        self.running = False
        for row in self._ledger.rows("SELECT id FROM forks WHERE swarm = ? AND status = 'open'", resources.swarm):
            self._open_fork(row["id"])

    def _recorded_main(self) -> Scope | None:
        if not (event := self.journal.last(ACTIVATED)):
            return None
        setup = Setup.of(self._ledger, event["data"]["statement"])
        return Scope(self.resources, self.journal, setup, {"kind": "revision", "id": event["id"]})

    def _open_fork(self, name: str) -> None:
        made = self.journal.fork(name)
        source = {"kind": made["sourceKind"], "id": made["sourceId"]}
        setup = Setup.of(self._ledger, made)
        self.forks[name] = Scope(self.resources, self.of_fork(name), setup, source, made["sourceFrontier"])
        if self.running:
            self.forks[name].start()

    def of_fork(self, name: str) -> Journal:
        return replace(self.journal, scope=self.journal.fork(name)["id"])

    @property
    def _scopes(self) -> list[Scope]:
        return [*filter(None, [self.main]), *self.forks.values()]

    @property
    def principals(self) -> list[str]:
        return [
            scope.journal.principal(name)
            for scope in self._scopes
            for name in (*scope.setup.definition.members, *(f"plugins/{plugin}" for plugin in scope.plugins))
        ]

    async def run(self) -> NoReturn:
        """Work until cancelled."""
        self.running = True
        for scope in self._scopes:
            scope.start()
        if port := self.journal.row["port"]:
            self._tasks.add(asyncio.create_task(self._listen_again(port)))
        try:
            while True:
                await asyncio.Future()
        finally:
            async with self._busy["running"]:
                await self._close()

    async def _listen_again(self, port: int) -> None:
        try:
            await self.hooks.open(port)
        except Failure as error:
            log.warning("%s takes no webhooks: %s", self.resources.swarm, error)

    async def _close(self) -> None:
        self.running = False
        tasks = self._tasks
        self._tasks = set()
        await asyncio.gather(*tasks)
        await self.hooks.close()
        await asyncio.gather(*(scope.stop() for scope in self._scopes))

    def _record(self, event: Event, actor: str) -> asyncio.Future[None]:
        return self._ledger.append(Fact(event, actor, self.resources.swarm))

    def scope(self, fork: str | None = None) -> Scope:
        """Return the running Main or Fork. Raises: Failure, if it is stopped or closed."""
        if fork:
            approval.check_open(self.of_fork(fork), None)
        if not self.running:
            raise Failure(f"{self.name} is stopped; `appliance swarm resume {self.name}` starts it")
        return self.forks[fork] if fork else self._approved()

    def _approved(self) -> Scope:
        if not self.main:
            raise Failure(f"{self.name} has no Revision yet; `appliance swarm approve {self.name}` signs its first")
        return self.main

    def plugin(self, name: str) -> Plugin:
        if name not in (plugins := self.scope().plugins):
            raise NotFound(f"{self.name} has no plugin {name}")
        return plugins[name]

    async def listen(self, port: int | None, actor: str) -> None:
        async with self._busy["running"]:
            self.scope()
            if port != self.hooks.port:
                if port is None:
                    await self.hooks.close()
                else:
                    await self.hooks.open(port)
            await self._record(SwarmListening(id=self.resources.swarm, port=self.hooks.port), actor)

    async def change_secret(self, plugin: str, name: str, value: str | None, actor: str) -> None:
        if not any(plugin in scope.plugins for scope in self._scopes) and name not in self.resources.secrets.of(plugin):
            raise NotFound(f"neither {self.name} nor an open Fork of it has a plugin {plugin}")
        async with self._busy["main"], self._busy["running"]:
            changed = SecretChanged(id=self.resources.swarm, plugin=plugin, name=name, removed=value is None)
            await self._record(changed, actor)
            self.resources.secrets.change(plugin, name, value)
            if self.running and self.main and (holder := self.main.plugins.get(plugin)):
                await holder.stop()
                holder.start()

    def contents(self, name: str | None) -> tuple[Definition, Mapping[str, str]]:
        """Return the Definition and heads of a Revision, proposal, Fork or turn that did not count, or of Main."""
        if name is None:
            return self._approved().setup.definition, self.journal.heads("agent")
        if name.startswith("fork-"):
            return Definition.model_validate(self.journal.fork(name)["definition"]), self.of_fork(name).heads("agent")
        if name.startswith("turn-"):
            return self._with_kept_commits(name)
        source = forks.source(self.journal, name)
        return source.definition, source.heads

    def _with_kept_commits(self, turn: str) -> tuple[Definition, Mapping[str, str]]:
        if not (event := self.journal.last(CommitsKept.TYPE, ref=turn)):
            raise NotFound(
                f"no commits were kept from {turn}; `appliance swarm show {self.name}` lists those that were"
            )
        kept = event["data"]["commits"]
        definition, heads = self.contents(event["scope"].get("forkId"))
        plugins = [
            each.model_copy(update={"commit": kept.get(f"plugin/{each.id}", each.commit)})
            for each in definition.plugins
        ]
        heads = {agent: kept.get(f"agent/{agent}", head) for agent, head in heads.items()}
        return definition.model_copy(update={"plugins": tuple(plugins)}), heads

    async def propose(self, document: Document, folders: Mapping[str, Path], actor: str, say: Say) -> str:
        self._approved()
        roots = {name: await snapshots.commit_folder(self.resources, path, say) for name, path in folders.items()}
        proposal = await Proposal.read(self.resources, self.journal, document, roots)
        await self._ledger.append(*proposal.facts(self.journal, actor, self.journal.heads("agent")))
        return proposal.id

    async def fork(self, name: str | None, policy: Policy | None, keep_edits: bool | None, actor: str, say: Say) -> str:
        source = forks.source(self.journal, name, keep_edits)
        fork, facts = await forks.created(self.resources, replace(source, policy=policy or source.policy), actor, say)
        recorded = self._ledger.append(*facts)

        def open_if_recorded(done: asyncio.Future[None]) -> None:
            if not done.exception():
                self._open_fork(fork)

        recorded.add_done_callback(open_if_recorded)
        await asyncio.shield(recorded)
        return fork

    async def test(self, fork: str, only: str | None, say: Say) -> list[Row]:
        async with self._busy[self.of_fork(fork).scope]:
            scope = self.scope(fork)
            if not (tests := [each for each in scope.setup.definition.tests if only in (None, each.id)]):
                raise NotFound(f"{fork} has no test {only or 'to run'}")
            for test in tests:
                say(f"testing {test.id}")
                await testing.run(scope, test, say)
            return testing.evidence(scope.journal, tests)

    async def deny(self, fork: str, frontier: int | None, reason: str | None, actor: str) -> None:
        journal = self.of_fork(fork)
        approval.check_open(journal, frontier)
        await self._decide(fork, [approval.decided(journal, "denied", actor, reason)])

    async def approve(self, fork: str, statement: Row, signature: str, signer: Row, say: Say) -> ApprovalState:
        """Record a signature or, if it is the last one needed, activate the Revision or change nothing."""
        journal = self.of_fork(fork)
        actor = signer["actor"]

        def add_signature() -> ApprovalState:
            state = approval.add_signature(journal, statement, signature, signer)
            if not self.forks[fork].is_idle or self._busy[fork].locked():
                raise Failure(f"{fork} is still at work; approve it once it has finished")
            return state

        async with self._busy["main"]:
            if not (state := add_signature()).has_quorum:
                await self._ledger.append(approval.signed(journal, state, actor))
                return state
            async with self.main.held(say) if self.main else nullcontext():
                heads = await approval.reapply(self.resources.workspaces, state.statement, self.journal.heads("agent"))
                if not (state := add_signature()).has_quorum:  # again, for the wait may have been long
                    raise Failure("the host policy's approvers changed meanwhile; sign again")
                await self._decide(fork, approval.activation(self._ledger, self.journal, state, heads, actor))
            return state

    async def _decide(self, fork: str, facts: list[Fact]) -> None:
        """Record a decision on a Fork. It then takes effect, even if the requester has hung up."""

        def take_effect(recorded: asyncio.Future[None]) -> None:
            if recorded.exception():
                return
            closing = asyncio.create_task(self.forks.pop(fork).stop())
            self._tasks.add(closing)
            closing.add_done_callback(self._tasks.discard)
            if facts[-1].event.TYPE == ACTIVATED and (main := self._recorded_main()):
                if self.main:
                    main.take_over(self.main)
                self.main = main
                if self.running:
                    main.start()

        recorded = self._ledger.append(*facts)
        recorded.add_done_callback(take_effect)
        await asyncio.shield(recorded)
