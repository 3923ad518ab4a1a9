"""Runs a plugin's command for an agent, at most once however often the turn is taken.

A command takes effect at once, and its turn may then be cut short and taken again. So each is recorded before it
runs. When a later turn on the same mail runs the same command, it is given the recorded result instead.
"""

import json
import shlex
from hashlib import sha256

from pydantic import ValidationError

from appliance.caller import Caller
from appliance.documents import Model
from appliance.errors import Failure
from appliance.ids import new_id
from appliance.ledger.reader import Reader
from appliance.swarms.events import CommandResult, PluginAnswered, PluginCalled
from appliance.swarms.pending import PendingTurn
from appliance.swarms.plugins import Plugin

MAX_RECORDED = 64 << 10
MAX_LISTED = 20
NOTICE = """\
[That turn had already run these plugin commands, and their effects stand. Running one again exactly as it was gives
its earlier result and does nothing more.
{commands}]"""
UNKNOWN = "an earlier turn was cut short while it ran this, so it may have taken effect. Run it again to repeat it"


class Command(Model):
    plugin: str
    arguments: list[str]
    stdin: str


async def run(caller: Caller, plugin: Plugin, turn: PendingTurn, command: Command) -> CommandResult:
    digest = sha256(json.dumps(command.model_dump()).encode()).hexdigest()
    turn.commands[digest] += 1
    key = f"{digest}#{turn.commands[digest]}"  # a turn may mean to run one command twice
    query = "SELECT answered FROM plugin_calls WHERE principal = ? AND key = ?"
    if earlier := caller.ledger.row(query, caller.principal, key):
        if not earlier["answered"]:
            raise Failure(UNKNOWN)
        return CommandResult(**caller.ledger.event(earlier["answered"])["data"]["result"])

    name = new_id("command")
    arguments = [word[:200] for word in command.arguments[:32]]
    called = PluginCalled(id=name, plugin=command.plugin, arguments=arguments, stdin=command.stdin[:200], key=key)
    await caller.record(called)
    answer = await plugin.ask(op="run", agent=turn.member.id, arguments=command.arguments, stdin=command.stdin)
    try:
        result = CommandResult.model_validate(answer)
    except ValidationError:
        raise Failure(f"the plugin {command.plugin} gave no exit code and output") from None
    await caller.record(PluginAnswered(id=name, result=_shortened(result)))
    return result


def _shortened(result: CommandResult) -> CommandResult:
    stderr = result.stderr[:MAX_RECORDED]
    if max(len(result.stdout), len(result.stderr)) > MAX_RECORDED:
        stderr += "\ncoral: this is only the start of what the command printed in an earlier turn\n"
    return CommandResult(code=result.code, stdout=result.stdout[:MAX_RECORDED], stderr=stderr)


def already_run(ledger: Reader, principal: str) -> list[str]:
    """Return a line for each of the last commands that turns on its waiting mail have run."""
    latest = "SELECT seq FROM plugin_calls WHERE principal = ? ORDER BY seq DESC LIMIT ?"
    lines = []
    for event in ledger.events_where(f"WHERE seq IN ({latest}) ORDER BY seq", principal, MAX_LISTED):
        data = event["data"]
        line = f"- {data['plugin']}: {shlex.join(data['arguments'])}"
        lines.append(f"{line}, given {json.dumps(data['stdin'])}" if data["stdin"] else line)
    return lines
