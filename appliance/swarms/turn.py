"""One agent's turn in a swarm: its mail, its composer, its mounts, and then the common turn loop."""

import json
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from appliance import workers
from appliance.ids import new_id, volume_of
from appliance.launch import rooms
from appliance.launch.launcher import Job
from appliance.swarms import commands, context, plugins, rescue
from appliance.swarms.definition import Member
from appliance.swarms.events import CommitsKept, TurnRecorded
from appliance.swarms.guest import turn as guest
from appliance.swarms.journal import MAIN, shown_scope
from appliance.swarms.pending import PendingTurn
from appliance.swarms.routes import AgentApi
from appliance.swarms.scope_view import ScopeView
from appliance.turns.harnesses.adapter import HOME, WORKTREE, HarnessConfig
from appliance.turns.loop import Agent, Delivery, Turn
from appliance.turns.mail import REDELIVERED
from sandbox.spec import Command, Mount

MAX_BATCH = 50


class AgentTurn:
    """A turn. All that it will see is fixed when it is constructed."""

    def __init__(self, scope: ScopeView, member: Member) -> None:
        journal = scope.journal
        self._scope = scope
        self._member = member
        self._resources = scope.resources
        self._principal = journal.principal(member.id)
        batch = 1 if member.turn_policy == "single-event" else MAX_BATCH
        self._mail = self._resources.mailboxes.waiting(self._principal)[:batch]
        self._heads = journal.heads("agent")
        drafts = journal.heads("plugin")
        self._exposed = scope.setup.definition.exposed_to(member.id)
        bases = {f"agent/{member.id}": self._heads[member.id]}
        bases |= {f"plugin/{each.id}": drafts[each.id] for each in self._exposed if journal.scope == MAIN}
        inputs = [
            event | {"redelivered": True} if mail.deliveries else event
            for mail in self._mail
            for event in journal.find(name=mail.text)
        ]
        self.work = PendingTurn(new_id("turn"), member, inputs, bases)

    async def take(self) -> Turn:
        """Take the turn. Raises: Failure or SandboxError, if it could not begin. Its mail then stays."""
        scope = self._scope
        resources = self._resources
        work = self.work
        turns = self._resources.turns
        head = work.bases[work.actor]
        image = await resources.image(scope.setup, self._member.image)
        command = Command((), {"PATH": f"{guest.COMMANDS}:$PATH"})
        job = Job(
            self._principal, "harness", scope.setup.policy, image, command, resources.swarm, work.id, room=rooms.MEMBERS
        )
        config = self._harness_config()
        try:
            prompt = await context.compose(resources, scope.setup, job, head, await self._context())
        except context.ComposerFailed as failure:
            turn = Turn("failed", str(failure))
            await turns.end(job, turn, self._mail, work.effects(scope.journal, turn, config.conversation), {})
            return turn

        prompt = "".join(f"{notice}\n\n" for notice in self._notices()) + prompt
        adapter = self._member.adapter(config)
        plan = {"bases": work.bases, "commands": {each.command: each.id for each in self._exposed}}
        async with AsyncExitStack() as stack:
            mounts = [
                Mount(await stack.enter_async_context(resources.checkouts.of(commit)), target)
                for target, commit in self._read_only().items()
            ]
            agent = Agent(
                replace(
                    job,
                    volume=resources.volumes.open(volume_of(self._principal), WORKTREE, HOME),
                    read_only=tuple(mounts),
                    routes=AgentApi(scope, work).routes(),
                    keeps={scope.plugins[each.id].principal: ("plugin",) for each in self._exposed},
                ),
                head,
                files={"swarm.json": json.dumps(plan).encode(), "events.json": json.dumps(work.inputs).encode()},
                delivery=Delivery(self._mail, prompt),
                settle=lambda turn: work.effects(
                    scope.journal, turn, adapter.conversation and turns.conversation_of(self._principal)
                ),
                code=resources.code,
            )
            turn = await turns.take(agent, adapter)
        if not work.has_counted and turn.outcome != "interrupted" and not turn.could_not_start:
            await rescue.keep_commits(scope, work, agent.job, agent.files)
        return turn

    def _notices(self) -> list[str]:
        """Return what the agent must be told of earlier turns, whatever its own composer leaves out."""
        journal = self._scope.journal
        notices = []
        if any(mail.deliveries for mail in self._mail):
            notices.append(REDELIVERED)
        if earlier := commands.already_run(journal.ledger, self._principal):
            notices.append(commands.NOTICE.format(commands="\n".join(earlier)))
        last = journal.last(TurnRecorded.TYPE, ref=self.work.actor, scope=journal.scope)
        if last and (kept := journal.last(CommitsKept.TYPE, ref=last["id"])):
            notices.append(f"[{kept['data']['message']}]")
        return notices

    def _read_only(self) -> dict[str, str]:
        agent = self._member.id
        definition = self._scope.setup.definition
        return {f"/peers/{name}": head for name, head in self._heads.items() if name != agent} | {
            f"/plugins/{each.id}": each.commit
            for each in definition.plugins
            if agent in (*each.exposed_to, *definition.ingress_of(each.id))
        }

    def _harness_config(self) -> HarnessConfig:
        """Return the harness's settings.

        Its conversation continues, and branches if the agent or the swarm has changed.
        """
        journal = self._scope.journal
        member = self._member
        last = journal.last(TurnRecorded.TYPE, ref=self.work.actor, scope=journal.scope)
        before = last["data"] if last else {}
        trajectory = before.get("trajectory") or {}
        has_changed = last is not None and (
            before["inputWorkspaceCommit"] != self._heads[member.id]
            or before["proposalId"] is not None
            or (journal.scope == MAIN and last["swarmRevision"] != self._scope.source["id"])
        )
        return HarnessConfig(
            context.INSTRUCTIONS.format(agent=member.id),
            member.harness_options,
            member.model,
            trajectory["sessionId"] if trajectory.get("harness") == member.harness else None,
            branch=has_changed,
            may_search=self._resources.controls.may_search(self._scope.setup.policy),
        )

    async def _context(self) -> dict[str, Any]:
        scope = self._scope
        listed = []
        described = []
        for each in self._exposed:
            draft = self.work.bases.get(f"plugin/{each.id}")
            binding = {"id": each.id, "command": each.command, "mode": plugins.mode(each, scope.journal.scope)}
            commits = {"activeCommit": each.commit, "draftCommit": draft or each.commit}
            folder = f"{guest.DRAFTS if draft else '/plugins'}/{each.id}"
            workspace = {"id": each.id, "directory": folder, "writable": bool(draft), **commits}
            listed.append(binding | commits)
            described.append(
                {
                    **binding,
                    "instructions": await workers.run(self._resources.workspaces.text, each.commit, "prompt.md"),
                    "workspace": workspace,
                }
            )
        where = {"scope": shown_scope(scope.journal.scope)}
        swarm = (
            context.topology(scope.setup.definition, self._member.id)
            | where
            | {"source": scope.source, "plugins": listed}
        )
        return {
            "turnId": self.work.id,
            "agentId": self._member.id,
            **where,
            "inputEvents": self.work.inputs,
            "plugins": described,
            "swarm": swarm,
        }
