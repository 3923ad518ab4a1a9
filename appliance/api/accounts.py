"""Who is asking, and whether they may. The kernel names the account; nothing in a request does."""

import asyncio
import grp
import os
import pwd
import socket
import struct
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from starlette.concurrency import run_in_threadpool
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from appliance import workers
from appliance.api.events import AccessDenied, ChangeRequested
from appliance.home import user_name
from appliance.ledger.writer import Fact, Ledger
from appliance.policy.host import HostPolicy
from appliance.supervisor import Supervisor

Role = Literal["operator", "auditor"]
CREDENTIALS = struct.Struct("iII")  # pid, uid, gid
PART_OF_READING = {("POST", "/v1/ui/links"), ("POST", "/v1/reads")}
MAX_RECORDED_PATH = 200


@dataclass(frozen=True)
class Account:
    uid: int
    name: str
    role: Role | None

    @property
    def actor(self) -> str:
        return f"{self.role or 'stranger'}/{self.name}"

    def why_refused(self, method: str, path: str) -> str | None:
        if self.role is None:
            return f"{self.name} is neither an operator nor an auditor here; the host policy lists those"
        if self.role == "auditor" and is_change(method, path):
            return f"{self.name} is an auditor, and may only read"
        return None


def is_change(method: str, path: str) -> bool:
    return method != "GET" and (method, path) not in PART_OF_READING


def role_of(aliases: Collection[str], host: HostPolicy | None) -> Role | None:
    """Return an account's role. One listed as both is an auditor, so that a member of a group can be held back."""
    if host and any(entry in aliases for entry in host.auditors):
        return "auditor"
    return "operator" if host and any(entry in aliases for entry in host.operators) else None


def aliases_of(uid: int) -> set[str]:
    """Return each name that a policy may use for an account. Groups are looked up now, so leaving counts at once."""
    aliases = {str(uid)}
    with suppress(KeyError):
        user = pwd.getpwuid(uid)
        if not user.pw_name.isdigit():  # a number always means a uid
            aliases.add(user.pw_name)
        for gid in os.getgrouplist(user.pw_name, user.pw_gid):
            with suppress(KeyError):
                aliases.add(f"@{grp.getgrgid(gid).gr_name}")
    return aliases


class PeerProtocol(HttpToolsProtocol):
    """HTTP on a Unix socket, where each request carries the uid of the process that connected."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        peer = transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
        self.app_state = {"uid": CREDENTIALS.unpack(peer)[1], "via": "socket"}
        super().connection_made(transport)


def note(ledger: Ledger, fact: Fact) -> None:
    """Record a fact ahead of whatever follows, without waiting: a halt must work on a full disk."""
    ledger.append(fact).add_done_callback(lambda recorded: recorded.exception())


class Refusals:
    """Records refused requests. Anyone on the host can send them, so repeats are recorded when their number doubles."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._made: Counter[tuple[str, str]] = Counter()
        self._recorded: Counter[tuple[str, str]] = Counter()

    def answer(self, actor: str, reason: str, status: int, scope: Scope) -> JSONResponse:
        key = actor, reason
        self._made[key] += 1
        if (made := self._made[key]) >= 2 * self._recorded[key]:
            denied = AccessDenied(reason=reason, count=made - self._recorded[key], **_describe(scope))
            self._recorded[key] = made
            note(self._ledger, Fact(denied, actor))
        return JSONResponse({"error": reason}, status, {"connection": "close"})


def _describe(scope: Scope) -> dict[str, Any]:
    return {"method": scope["method"], "path": scope["path"][:MAX_RECORDED_PATH], "via": scope["state"]["via"]}


class Revoked(Exception):
    pass


class Gate:
    """Checks the account of every request and records every change, so that no route has to."""

    def __init__(self, app: ASGIApp, supervisor: Supervisor) -> None:
        self._app = app
        self._ledger = supervisor.ledger
        self._controls = supervisor.controls
        self._owners = {uid: Account(uid, user_name(uid), "operator") for uid in (0, os.geteuid())}
        self.refusals = Refusals(supervisor.ledger)

    async def account(self, uid: int) -> Account:
        if owner := self._owners.get(uid):
            return owner
        name, aliases = await run_in_threadpool(lambda: (user_name(uid), aliases_of(uid)))  # LDAP may be slow
        return Account(uid, name, role_of(aliases, self._controls.host))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        method, path = scope["method"], scope["path"]
        judged_by = self._controls.host
        account = scope["state"]["account"] = await self.account(scope["state"]["uid"])
        if reason := account.why_refused(method, path):
            return await self.refusals.answer(account.actor, reason, 403, scope)(scope, receive, send)
        workers.charge_to(account.actor)
        if is_change(method, path):
            note(self._ledger, Fact(ChangeRequested(**_describe(scope)), account.actor))

        async def send_while_listed(message: Message) -> None:
            """Send a message, but end a stream whose reader the host policy no longer lists."""
            nonlocal judged_by
            if message.get("more_body") and judged_by is not self._controls.host:
                judged_by = self._controls.host
                if (await self.account(account.uid)).why_refused(method, path):
                    await send({"type": "http.response.body"})
                    raise Revoked
            await send(message)

        with suppress(Revoked):
            await self._app(scope, receive, send_while_listed)
