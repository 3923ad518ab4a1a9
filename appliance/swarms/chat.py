"""How a person talks to a swarm. Any plugin called `chat` will do whose view takes `send` and serves `messages`."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, TypeAdapter

from appliance.errors import Failure
from appliance.swarms.definition import Message
from appliance.swarms.journal import MAIN
from appliance.swarms.plugins import Plugin
from appliance.swarms.scope import Scope
from appliance.workers import jsontext

PLUGIN = "chat"


class Line(BaseModel):
    id: str
    direction: Literal["in", "out"]
    text: str
    at: str


async def send(scope: Scope, text: str, agents: Sequence[str], actor: str) -> list[str]:
    """Return the agents that it goes to."""
    definition = scope.setup.definition
    if not agents and scope.journal.scope == MAIN and definition.ingress_of(PLUGIN):
        await scope.plugins[PLUGIN].ask(op="handle", given=["send", {"conversationId": "main", "text": text}])
        return list(definition.ingress_of(PLUGIN))
    recipients = list(agents or [definition.agents[0].id])
    await scope.post(actor, [Message.saying(text, f"human/{actor.partition('/')[2]}", recipients)])
    return recipients


async def read(plugin: Plugin) -> list[Line]:
    answer = await plugin.ask(op="read", given=["messages", {}])
    try:
        await jsontext.check(answer["body"].encode())
        return TypeAdapter(list[Line]).validate_json(answer["body"])
    except (ValueError, TypeError, KeyError, AttributeError):
        raise Failure("the chat plugin's `messages` is not a list of messages") from None
