"""What an agent is told at the start of a turn. Its own composer decides that, in a sandbox."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from appliance import workers
from appliance.errors import BadInput, Failure
from appliance.launch import runtime
from appliance.launch.images import BASE
from appliance.launch.launcher import Job
from appliance.swarms.definition import Definition
from appliance.swarms.guest import composer
from appliance.swarms.resources import NODE, Resources, Setup
from appliance.workers import jsontext
from sandbox.live import Capture
from sandbox.spec import Command

MAX_COMPOSED = 4 << 20
COMPOSER_SECONDS = 60
INSTRUCTIONS = """\
# You are {agent}, one agent of a swarm

Your workspace is the Git repository in /work. What you commit there is yours from your next turn on: your role
in AGENTS.md, your memory, your skills, and context.py or context.ts, which composes your prompt. Add commits in a
straight line, with no amend, merge or reset. Whatever you leave uncommitted is discarded. The other agents'
workspaces are in /peers, read-only.

- `coral send --to AGENT --text TEXT` writes along one of your routes. It is delivered when your turn ends.
- `coral review --agent self|AGENT|all --recent --number N` lists events; `--event ID` and `--turn ID` expand one.
- `coral definition` prints the swarm's Definition, and `coral propose --file FILE` proposes a whole new one, with at
  least one test. A person tests it in a Fork and decides. `coral propose --help` says how to add an agent or a plugin.
"""


class Part(BaseModel):
    role: Literal["system", "user", "assistant"]
    content: str


class ComposerFailed(Failure):
    """The composer is the agent's own code, so its failure counts as the agent's."""


def topology(definition: Definition, agent: str) -> dict[str, Any]:
    """Return the Definition as one agent may see it: without the tests."""
    agents = [
        {key: value for key, value in each.as_json().items() if key != "options"}
        | {
            "self": each.id == agent,
            "receives": [route.sender for route in definition.routes if route.to == each.id],
            "sendsTo": definition.sends_to(each.id),
            "receivesFromPlugins": [edge.plugin for edge in definition.plugin_ingress if edge.ingress_to == each.id],
        }
        for each in definition.agents
    ]
    return {"self": agent, "agents": agents, "routes": [route.as_json() for route in definition.routes]}


def render(parts: Sequence[Part], turn: str) -> str:
    body = "\n\n".join(f"[{part.role}]\n{part.content}" for part in parts)
    return f'<coral-turn id="{turn}">\n{body}\n</coral-turn>\n'


async def compose(resources: Resources, setup: Setup, turn: Job, head: str, context: dict[str, Any]) -> str:
    """Return the turn's prompt. Raises: ComposerFailed, or another Failure or SandboxError when the fault is ours."""
    output = Capture()
    file = await workers.run(resources.workspaces.composer_of, head, context)
    if not isinstance(file, str):
        return render([Part(**part) for part in file], str(turn.turn))

    is_python = file == "context.py"
    argv = runtime.python(composer.__name__) if is_python else ["node", f"{runtime.TARGET}/composer.mjs"]
    image = await resources.image(setup, BASE if is_python else NODE)
    async with resources.checkouts.of(head) as workspace:
        inputs: dict[str, Path | bytes] = {"workspace": workspace, "context.json": json.dumps(context).encode()}
        command = Command(argv, cwd=composer.WORKSPACE, inputs=inputs)
        principal = f"{turn.principal}/composer"
        job = replace(
            turn, principal=principal, role="script", image=image, command=command, read_only=(resources.code,)
        )
        async with resources.launcher.launch(job, output) as session:
            timer = asyncio.get_running_loop().call_later(COMPOSER_SECONDS, session.end, "time")
            try:
                await session.sandbox.close_stdin()
                outcome = await session.wait()
            finally:
                timer.cancel()
    if not outcome.succeeded:
        raise ComposerFailed(f"{file} {outcome}\n{output.stderr[-1500:].decode(errors='replace')}".strip())
    if len(output.stdout) > MAX_COMPOSED:
        raise ComposerFailed(f"{file} returned more than {MAX_COMPOSED >> 20} MiB")
    try:
        await jsontext.check(bytes(output.stdout))
        return render(TypeAdapter(list[Part]).validate_json(bytes(output.stdout)), str(turn.turn))
    except BadInput as excess:
        raise ComposerFailed(f"{file} returned too much: {excess}") from None
    except ValidationError:
        raise ComposerFailed(f"{file} must return a list of messages, each with a role and its content") from None
