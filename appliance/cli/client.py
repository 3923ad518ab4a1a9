"""Talks to the supervisor."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

from appliance.cli import output
from appliance.errors import BadInput, Failure
from appliance.home import Home
from sandbox import sockets

if TYPE_CHECKING:
    from http.client import HTTPResponse


class NotRunning(Failure):
    pass


def _failure(message: str, status: int) -> Failure:
    return BadInput(message) if status in (400, 404) else Failure(message)


class Client:
    def __init__(self, home: Home | None = None) -> None:
        self.home = home or Home()

    def open(
        self, method: str, *path: str, body: Any = None, upload: Iterable[bytes] | None = None, **query: Any
    ) -> "HTTPResponse":
        from http.client import HTTPConnection
        from urllib.parse import quote, urlencode

        connection = HTTPConnection("appliance")
        try:
            connection.sock = sockets.connect(self.home.socket)
        except (FileNotFoundError, ConnectionRefusedError):
            if self.home.is_shared:  # `appliance start` would make a second appliance, which hides the service
                raise NotRunning(
                    f"no supervisor is running at {self.home.socket}; run `systemctl start appliance`, "
                    "or set APPLIANCE_HOME to the service's home to read it while it is stopped"
                ) from None
            raise NotRunning(f"no supervisor is running in {self.home.root}; run `appliance start --detach`") from None
        target = "/v1/" + "/".join(quote(part, safe="", errors="replace") for part in path)
        target += "?" + urlencode({name: value for name, value in query.items() if value is not None})
        content = upload if body is None else json.dumps(body).encode()
        with suppress(BrokenPipeError):  # a refusal may come before the whole body has gone
            connection.request(method, target, content, {"content-type": "application/json", "connection": "close"})
        response = connection.getresponse()
        if response.status != 200:
            with closing(response):
                is_ours = response.headers.get_content_type() == "application/json"
                message = json.load(response).get("error") if is_ours else None
            raise _failure(
                message or f"the supervisor answered {response.status}; see {self.home.log}", response.status
            )
        return response

    def ask(self, method: str, *path: str, **options: Any) -> Any:
        with closing(self.open(method, *path, **options)) as response:
            return json.load(response)

    def resume(self, kind: str, name: str, body: Any = None) -> Any:
        """Resume work of any kind, and show what the supervisor says of its model and budget."""
        answer = self.ask("POST", kind, name, "resume", body=body)
        for note in answer.pop("notes"):
            output.note(note)
        return answer

    def lines(self, method: str, *path: str, **options: Any) -> Iterator[dict[str, Any]]:
        """Yield each line of an endless JSON stream. Raises: NotRunning, if the stream ends."""
        with closing(self.open(method, *path, **options)) as response:
            yield from (json.loads(line) for line in response if line.endswith(b"\n"))
        raise NotRunning("the supervisor has stopped. Work that had not ended resumes when it starts again")

    def job(
        self, method: str, *path: str, on_message: Callable[[dict[str, Any]], None] | None = None, **options: Any
    ) -> Any:
        for message in self.lines(method, *path, **options):
            if "result" in message:
                return message["result"]
            if "error" in message:
                raise _failure(message["error"], message["status"])
            if on_message:
                on_message(message)
            else:
                output.note(message["progress"])
        return None
