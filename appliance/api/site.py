"""The dashboard's port: its files, its logins, and the way from a session to the API.

A session is a header that the page adds, not a cookie, which every other port of localhost would be sent too.
"""

import asyncio
import socket
from contextlib import AsyncExitStack, suppress
from functools import cache
from pathlib import Path
from urllib.parse import quote

from starlette.datastructures import Headers, MutableHeaders, QueryParams
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from appliance import dashboard
from appliance.api.accounts import Gate, note
from appliance.api.events import DashboardEntered
from appliance.api.listening import listening
from appliance.dashboard import rules
from appliance.dashboard.tickets import Tickets
from appliance.errors import Failure
from appliance.ids import new_id
from appliance.ledger.writer import Fact, Ledger
from appliance.network import Listeners

STATIC = Path(dashboard.__file__).with_name("static")
MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
LINK_SECONDS = 10 * 60
SESSION_SECONDS = 12 * 3600


@cache
def _files() -> dict[str, tuple[bytes, str]]:
    """Return the static files by path. Their folder is named anew at each start, so no cached one is ever stale."""
    folder = f"/{new_id('static')}/"
    found = (path for path in STATIC.rglob("*") if path.suffix in MEDIA_TYPES)
    files = {f"{folder}{path.relative_to(STATIC)}": (path.read_bytes(), MEDIA_TYPES[path.suffix]) for path in found}
    return files | {"/": ((STATIC / "index.html").read_bytes().replace(b"/static/", folder.encode()), "text/html")}


def _file(path: str) -> Response:
    if not (found := _files().get(path)):
        return JSONResponse({"error": "there is no such page"}, 404)
    return Response(found[0], 200, None if path == "/" else {"cache-control": "max-age=86400, immutable"}, found[1])


class Site:
    """The dashboard's web server. It does not listen until someone asks for a link."""

    def __init__(self, gate: Gate, ledger: Ledger, listeners: Listeners) -> None:
        self._gate = gate
        self._ledger = ledger
        self._listeners = listeners
        self._links = Tickets[int](LINK_SECONDS, 16)
        self._sessions = Tickets[int](SESSION_SECONDS, 16)
        self._frames = Tickets[tuple[str, str]](SESSION_SECONDS, 64)
        """Each stands for a session, and the route of one plugin's view."""
        self._port: int | None = None
        self._opening = asyncio.Lock()
        self._stack = AsyncExitStack()

    async def link(self, uid: int, port: int | None) -> str:
        """Return a login link. Its secret is in the fragment, which a browser sends to nobody."""
        async with self._opening:
            self._port = self._port or await self._open(port or 0)
        if port not in (None, self._port):
            raise Failure(f"the dashboard is already on port {self._port}, until the supervisor stops")
        return f"http://127.0.0.1:{self._port}/#login={self._links.issue(uid, uid)}"

    async def close(self) -> None:
        await self._stack.aclose()

    async def _open(self, port: int) -> int:
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise Failure(f"the dashboard cannot listen on port {port}: {error.strerror}") from None
        port = int(listener.getsockname()[1])
        self._listeners.ports.add(port)
        await self._stack.enter_async_context(listening(self, [listener]))
        return port

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        policy = rules.policy_for(scope["path"], Headers(scope=scope).get("host", ""))

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(rules.COMMON_HEADERS | {"content-security-policy": policy})
                headers.setdefault("cache-control", "no-store")
            await send(message)

        scope["state"]["via"] = "dashboard"
        answer = await self._route(scope)
        await answer(scope, receive, send_guarded)

    async def _route(self, scope: Scope) -> ASGIApp:
        method, path = scope["method"], scope["path"]
        headers = Headers(scope=scope)
        ticket = headers.get("authorization", "").removeprefix("Bearer ")

        def refuse(reason: str, status: int) -> Response:
            return self._gate.refusals.answer("stranger/browser", reason, status, scope)

        if reason := rules.why_refused(method, path, headers):
            return refuse(reason, 403)
        if frame := rules.FRAME.fullmatch(path):
            ticket, view = self._frames.get(frame["ticket"]) or ("", "")
            scope["path"] = f"{view}/{frame['action']}".rstrip("/")
        elif method == "GET" and not path.startswith("/v1/"):
            return _file(path)
        if (method, path) == ("POST", "/session"):
            if (uid := self._links.take(ticket)) is None:
                return refuse("this link has been used or has expired", 401)
            note(self._ledger, Fact(DashboardEntered(), (await self._gate.account(uid)).actor))
            with suppress(Failure):  # a full disk must not keep an operator from the halt button
                await self._ledger.settled()
            return JSONResponse({"session": self._sessions.issue(uid, uid)})
        if (uid := self._sessions.get(ticket)) is None:
            return refuse("the browser is not signed in", 401)
        if (method, path) == ("DELETE", "/session"):
            self._sessions.take(ticket)
            return JSONResponse(None)
        if (method, path) == ("POST", "/frames"):
            query = QueryParams(scope["query_string"])
            view = "/v1/ui/frames/" + "/".join(quote(query.get(name, ""), safe="") for name in ("swarm", "plugin"))
            return JSONResponse(f"/frames/{self._frames.issue(uid, (ticket, view))}/")
        if not frame and not rules.may_relay(method, path):
            actor = (await self._gate.account(uid)).actor
            return self._gate.refusals.answer(actor, "only the command line can do that", 403, scope)
        scope["state"]["uid"] = uid
        return self._gate
