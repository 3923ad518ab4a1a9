"""The kinds of response, and the models that several routes share."""

from typing import Any, Generic, TypeVar

from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import RootModel

from appliance.documents import Model

T = TypeVar("T")


class Json(StreamingResponse, JSONResponse):
    """JSON that is already encoded. FastAPI documents a `response_model` only for a kind of JSONResponse."""

    media_type = "application/json"


class Lines(Json):
    """JSON lines. The route's `response_model` describes one line."""

    media_type = "application/x-ndjson"


class Nothing(RootModel[None]):
    """The operation has been done, and has nothing to report."""


class Files(RootModel[dict[str, str]]):
    """The content of each file, by its name."""


class Removed(Model):
    removed: str


class Refused(Model):
    error: str


class ProgressLine(Model):
    progress: str


class ResultLine(Model, Generic[T]):
    """The last line of a job that succeeded."""

    result: T


class ErrorLine(Refused):
    """The last line of a job that failed."""

    status: int
    """The HTTP status that the failure would have had before the stream began."""


def job_line(result: Any) -> Any:
    """Return the `response_model` of a job, given the type of its result."""
    return ProgressLine | ResultLine[result] | ErrorLine


REFUSALS: dict[int | str, dict[str, Any]] = {
    "default": {
        "description": "The request was refused, or it failed.",
        "content": {"application/json": {"schema": Refused.model_json_schema()}},
    }
}
