"""Keeps the commits of a turn that did not count, such as one that reached a limit or rewrote its history."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from appliance.errors import Failure
from appliance.launch import runtime
from appliance.launch.launcher import Job
from appliance.swarms.events import CommitsKept
from appliance.swarms.guest.turn import RESCUE
from appliance.swarms.pending import PendingTurn
from appliance.swarms.routes import AgentApi
from appliance.swarms.scope_view import ScopeView
from appliance.turns.harnesses.adapter import HOME
from sandbox.errors import SandboxError
from sandbox.live import Capture
from sandbox.spec import Command


async def keep_commits(scope: ScopeView, turn: PendingTurn, job: Job, files: Mapping[str, Path | bytes]) -> None:
    """Take them from the agent's volume in a new sandbox, and record where they are. `job` was the turn's."""
    command = Command([f"{runtime.TARGET}/bin/coral", RESCUE], {"HOME": HOME}, inputs=files)
    routes = AgentApi(scope, turn).rescue_routes()
    job = replace(job, command=command, routes=routes, read_only=(scope.resources.code,), keeps={})
    output = Capture()
    with suppress(Failure, SandboxError):  # they are still in its clone, where its next turn gives them a branch
        await scope.resources.launcher.run(job, output)

    commits = {name: steps[-1].commit for name, steps in turn.steps.items() if steps}
    has_others = bool(output.stdout)  # the host refused them
    if not commits and not has_others:
        return
    message = f"{turn.id} did not count. What it committed is on a branch kept/... in the agent's own clone."
    if commits:
        swarm = scope.journal.swarm.removeprefix("swarm-")
        branches = ", ".join(f"kept/{commit[:12]}" for commit in commits.values())
        message = (
            f"{turn.id} did not count. What it committed is kept: the agent has it as {branches}, "
            f"and an operator gets it with `appliance swarm export {swarm} DIR --from {turn.id}`."
        )
    kept = CommitsKept(agent_id=turn.member.id, turn_id=turn.id, commits=commits, message=message)
    await scope.resources.ledger.append(scope.journal.fact(kept, "workspace/runtime", [turn.id], ref=turn.id))
