"""Refuses what an operation does not take, so that a misspelt restriction is never ignored.

`check` is a dependency of the whole application, so no route can leave it out. Within a body, the models refuse.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fastapi import Request
from fastapi.dependencies.models import Dependant
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute

from appliance import field_errors
from appliance.api.bounds import has_body
from appliance.errors import BadInput

ANY_QUERY = {"x-any-query": True}
"""The `openapi_extra` of a route that passes its query on to a plugin."""


def raw_body(media_type: str) -> dict[str, Any]:
    """Return the `openapi_extra` of a route that reads a body which is not JSON."""
    return {"requestBody": {"content": {media_type: {}}}}


async def check(request: Request) -> None:
    """Raises: BadInput, for an unknown query parameter, or for a body where the operation takes none."""
    route: APIRoute = request.scope["route"]
    declared = route.openapi_extra or {}
    if request.query_params and not ANY_QUERY.keys() & declared:
        known = list(_query_parameters(route.dependant))
        for name in request.query_params:
            if name not in known:
                raise BadInput(field_errors.unknown((name,), known, "query parameter"))
    if not route.body_field and "requestBody" not in declared and has_body(request.scope):
        _check_empty(await request.body())


def _query_parameters(dependant: Dependant) -> Iterator[str]:
    for parameter in dependant.query_params:
        yield parameter.alias
    for dependency in dependant.dependencies:
        yield from _query_parameters(dependency)


def _check_empty(body: bytes) -> None:
    with suppress(ValueError):
        content = json.loads(body.strip() or b"null")
        if content in (None, {}):
            return
        if isinstance(content, dict):
            raise BadInput(field_errors.unknown((next(iter(content)),), []))
    raise BadInput("this operation takes no body")


def refusal(request: Request, invalid: RequestValidationError) -> BadInput:
    """Describe what FastAPI found wrong. Its own answer quotes the input, and that may be a key."""
    body = request.scope["route"].body_field
    # A location starts with `body`, `query` or `path`, which is shown only if no field follows it.
    errors = [error | {"loc": error["loc"][1:] or error["loc"]} for error in invalid.errors()]
    return field_errors.refusal(body.field_info.annotation if body else None, errors)
