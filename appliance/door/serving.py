"""What a driver's routes at the door have in common."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from aiohttp import web
from pydantic import BaseModel, ValidationError

from appliance import field_errors
from appliance.caller import Caller
from appliance.door.door import Handler, Routes
from appliance.errors import BadInput
from appliance.workers import jsontext

Q = TypeVar("Q", bound=BaseModel)
Answerer = Callable[[Caller, web.BaseRequest], Awaitable[Any]]
"""Returns a response, or a value to send as JSON."""


def parsed(model: type[Q], request: web.BaseRequest, body: bytes | None = None) -> Q:
    """Validate a JSON body, or else the request's query. Raises: BadInput."""
    try:
        return model.model_validate(dict(request.query)) if body is None else model.model_validate_json(body)
    except ValidationError as invalid:
        raise field_errors.refusal(model, invalid.errors(include_url=False)) from None


async def body_of(request: web.BaseRequest, limit: int, max_values: int = jsontext.MAX_VALUES) -> bytes:
    """Return a JSON body that is small enough to parse on the event loop."""
    body = await bytes_of(request, limit)
    await jsontext.check(body, max_values)
    return body


async def bytes_of(request: web.BaseRequest, limit: int) -> bytes:
    if not 0 <= (request.content_length or 0) <= limit or (request.body_exists and request.content_length is None):
        raise BadInput(f"this takes at most {limit >> 10} KiB, with its length given")
    return await request.read()


async def save_body(request: web.BaseRequest, path: Path, limit: int) -> None:
    """Write the body to a file, for a worker to read."""
    with path.open("wb") as file:
        while chunk := await request.content.read(1 << 20):
            if file.tell() + len(chunk) > limit:
                raise BadInput(f"this is more than {limit >> 20} MiB")
            file.write(chunk)


def one_at_a_time(answerers: Mapping[str, Answerer], lock: asyncio.Lock | None = None) -> Routes:
    """Return routes below /coral, given by `METHOD name`, that serve one request at a time.

    One agent must not fill the supervisor's memory. If it hangs up, a read is cancelled and a change is finished.
    """
    queue = lock or asyncio.Lock()

    def queued(answerer: Answerer) -> Handler:
        async def answer(caller: Caller, request: web.BaseRequest) -> web.StreamResponse:
            result = await answerer(caller, request)
            return result if isinstance(result, web.StreamResponse) else web.json_response(result)

        async def serve(caller: Caller, request: web.BaseRequest) -> web.StreamResponse:
            if request.method == "GET":
                async with queue:
                    return await answer(caller, request)
            await queue.acquire()
            task = caller.spawn(answer(caller, request))
            task.add_done_callback(lambda _: queue.release())
            return await asyncio.shield(task)

        return serve

    return {name.replace(" ", " /coral/"): queued(answerer) for name, answerer in answerers.items()}
