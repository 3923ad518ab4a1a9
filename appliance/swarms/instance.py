"""The appliance's side of one sandbox of a plugin."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal

from aiohttp import web
from pydantic import BaseModel, JsonValue

from appliance.caller import Caller
from appliance.documents import Document
from appliance.door.door import Routes
from appliance.door.serving import body_of, one_at_a_time, parsed
from appliance.errors import BadInput, Failure
from appliance.swarms.definition import Binding, Message
from appliance.swarms.events import IngressRefused
from sandbox.live import Stream

MAX_ANSWER = 8 << 20
MAX_LOG = 16 << 10
MAX_EVENT = 1 << 20
ANSWER_SECONDS = 120
MAX_PENDING = 32

Emit = Callable[[Message], Awaitable[None]]


def scrubbed(value: Any, secrets: Mapping[str, str]) -> Any:
    """Return `value` with each secret replaced by its name, in case a plugin quotes one by accident."""
    if not secrets:
        return value
    if isinstance(value, dict):
        return {key: scrubbed(each, secrets) for key, each in value.items()}
    if isinstance(value, list):
        return [scrubbed(each, secrets) for each in value]
    for name, secret in secrets.items():
        if isinstance(value, str) and len(secret) >= 8:
            value = value.replace(secret, f"[{name}]")
    return value


class Answer(BaseModel):
    number: int
    result: JsonValue = None
    error: str | None = None


class Draft(BaseModel):
    type: Literal["communication.sent"]
    actor: str
    data: dict[str, JsonValue]


class Instance:
    """A plugin's sandbox. Nothing can connect to a sandbox, so the plugin polls its door for requests."""

    def __init__(self, binding: Binding, mode: str, secrets: Mapping[str, str], emit: Emit | None) -> None:
        """With no `emit`, as in a Fork, its runtime is not started and only its command runs."""
        self._binding = binding
        self.mode = mode
        self.secrets = secrets
        self._deliver = emit
        self.log = bytearray()
        self._numbers = itertools.count()
        self._requests: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
        self._answers: dict[int, asyncio.Future[Answer]] = {}
        self.ended: str | None = None

    async def ask(self, **request: Any) -> Any:
        if self.ended or len(self._answers) >= MAX_PENDING:
            raise Failure(f"the plugin {self._binding.id} is not answering: {self.ended or 'it is busy'}")
        number = next(self._numbers)
        self._answers[number] = asyncio.get_running_loop().create_future()
        self._requests.put_nowait({"number": number, **request})
        try:
            answer = await asyncio.wait_for(self._answers[number], ANSWER_SECONDS)
        except TimeoutError:
            raise Failure(f"the plugin {self._binding.id} did not answer in {ANSWER_SECONDS} s") from None
        finally:
            del self._answers[number]
        if answer.error is not None:
            raise Failure(f"{self._binding.id}: {scrubbed(answer.error, self.secrets)[:2000]}")
        return scrubbed(answer.result, self.secrets)

    def end(self, reason: str) -> None:
        self.ended = self.ended or reason
        for number, answer in self._answers.items():
            if not answer.done():
                answer.set_result(Answer(number=number, error=self.ended))

    async def on_output(self, _stream: Stream, data: bytes) -> None:
        self.log += data
        del self.log[:-MAX_LOG]

    def routes(self) -> Routes:
        quick = {"GET start": self._start, "POST answer": self._answer, "POST emit": self._emit}
        return {**one_at_a_time(quick), "GET /coral/next": self._next}

    async def _start(self, _caller: Caller, _request: web.BaseRequest) -> dict[str, Any]:
        given = {"mode": self.mode, "env": self.secrets, "runtime": self._deliver is not None}
        return {"id": self._binding.id, "command": self._binding.command, **given}

    async def _next(self, _caller: Caller, _request: web.BaseRequest) -> web.Response:
        while (request := await self._requests.get())["number"] not in self._answers:
            pass  # whoever asked has given up
        return web.json_response(request)

    async def _answer(self, _caller: Caller, request: web.BaseRequest) -> None:
        answer = parsed(Answer, request, await body_of(request, MAX_ANSWER))
        if (awaited := self._answers.get(answer.number)) and not awaited.done():
            awaited.set_result(answer)

    async def _emit(self, caller: Caller, request: web.BaseRequest) -> None:
        try:
            if not self._deliver:
                raise BadInput("a plugin sends nothing in a Fork")
            draft = parsed(Draft, request, await body_of(request, MAX_EVENT))
            data = scrubbed({"from": draft.actor, **draft.data}, self.secrets)
            await self._deliver(Document(data, {(): "the event"}).validate(Message))
        except Failure as refusal:
            await caller.refuse(IngressRefused(reason=str(refusal)[:300]))
            raise
