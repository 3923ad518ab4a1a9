"""Serves a sandbox's model calls.

1. Read the body, within limits.            4. Reserve its cost against every budget.
2. Parse it strictly and check the policy.  5. Record it. If that fails, it goes no further.
3. Find the provider.                       6. Relay it with the key, then record how it ended.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, cast
from weakref import WeakSet

import aiohttp
from aiohttp import web
from yarl import URL

from appliance.caller import Caller
from appliance.errors import Failure
from appliance.gateway import admission, bodies, dialects, prices, stored
from appliance.gateway.admission import Refused, Request
from appliance.gateway.budgets import Budgets, Hold, OutOfBudget
from appliance.gateway.costs import FREE, Charge, Quote
from appliance.gateway.dialects import Dialect
from appliance.gateway.events import CallDenied, CallEnded, CallStarted
from appliance.gateway.exchange import Exchange, error_response
from appliance.gateway.prompts import Counts
from appliance.gateway.providers import Provider, Providers
from appliance.gateway.schema import headers as known_headers
from appliance.gateway.schema.rules import Malformed, Need
from appliance.ids import within
from appliance.ledger.writer import Blobs, Ledger, LedgerError
from appliance.network import Network
from appliance.policy.host import HostPolicy

LEAST_HELD = 1 << 20
MAX_HELD_BYTES = 128 << 20
BYTES_PER_REQUEST = 64 << 10
MAX_ORPHANS = 256
ORPHAN_SECONDS = 600
# A model may think for many minutes without a byte, so only silence is timed, and generously.
TIMEOUT = aiohttp.ClientTimeout(sock_connect=30, sock_read=1800)
log = logging.getLogger(__name__)


@dataclass
class Call:
    """A model call that the policy allows."""

    caller: Caller
    client: web.BaseRequest
    provider: Provider
    request: Request
    needs: frozenset[Need]
    """What its body and its headers need the policy to grant."""
    headers: dict[str, str]
    body: bytes
    id: str = ""
    hold: Hold | None = None
    """Its reservation against the budgets. None for a free call."""
    charge: Charge = FREE
    """What it cost, once it has ended."""

    def note_cut_off(self) -> None:
        self.caller.cut_off_by_budget = self.hold.why_lowered() if self.hold else None

    @property
    def owner(self) -> str:
        """Return the key under which its token count is remembered.

        Another provider may count the same prompt differently.
        """
        return f"{self.caller.principal} {self.provider.url} {self.request.dialect.name}"


class KeptBody(NamedTuple):
    """What an event holds of a request or an answer."""

    size: int
    digest: str | None
    """The body's SHA-256, if the body is not kept."""
    blobs: Blobs


class Orphan(NamedTuple):
    principal: str
    timer: asyncio.Task[None]
    """The task that cancels the call at a halt or a deadline."""


def _log_if_unexpected(task: asyncio.Task[Any]) -> None:
    """Take a call's error, since its client may no longer be there to be given it."""
    error = None if task.cancelled() else task.exception()
    if error and not isinstance(error, ConnectionError | Refused | Failure):
        log.error("a model call failed", exc_info=error)


class Gateway:
    def __init__(
        self, ledger: Ledger, providers: Providers, network: Network, host: Callable[[], HostPolicy | None]
    ) -> None:
        self.providers = providers
        self._ledger = ledger
        self._network = network
        self._budgets = Budgets(ledger, host)
        self._counts = Counts()
        self._counted: WeakSet[Caller] = WeakSet()
        """The callers whose prompts are large enough for the provider's counts to be worth keeping."""
        self._room = bodies.Room()
        self._relaying: dict[asyncio.Task[Any], Exchange] = {}
        self._orphans: dict[asyncio.Task[Any], Orphan] = {}
        """The calls whose sandbox has ended, by the task that relays each."""
        self._last_call = 0
        self._has_prices = False
        self._route = lru_cache(256)(self._find_route)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=network.tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=TIMEOUT,
        )

    async def close(self) -> None:
        for task in self._relaying:
            task.cancel()
        await asyncio.gather(*(orphan.timer for orphan in self._orphans.values()))
        await self._session.close()

    async def cut_off_orphans(self, scope: str) -> None:
        """End the calls that have outlived their sandboxes, and wait until they are recorded."""
        ending = {task: orphan for task, orphan in self._orphans.items() if within(orphan.principal, scope)}
        for task in ending:
            task.cancel()
        await asyncio.gather(*(orphan.timer for orphan in ending.values()))

    async def serve(self, caller: Caller, client: web.BaseRequest) -> web.StreamResponse:
        guess = dialects.MESSAGES if "anthropic-version" in client.headers else dialects.CHAT
        dialect = dialects.BY_PATH.get(client.path)
        try:
            if client.method == "GET" and client.path == "/v1/models":
                return web.json_response(await self._list_models(caller, guess))
            if dialect and client.headers.get("upgrade", "").lower() == "websocket":
                return error_response(dialect, 426, "use HTTP")  # the one status on which Codex falls back at once
            if not dialect or client.method != "POST":
                raise Refused(
                    403, f"the gateway does not serve {client.method} {client.raw_path.partition('?')[0][:100]!a}"
                )
            return await self._call(caller, client, dialect)
        except Refused as refusal:
            if isinstance(refusal, OutOfBudget):
                caller.out_of_budget = str(refusal)
            await caller.refuse(CallDenied(model=refusal.model, status=refusal.status, reason=str(refusal)))
            return error_response(dialect or guess, refusal.status, str(refusal))
        except Failure as failure:
            return error_response(dialect or guess, 503, str(failure))

    async def _call(self, caller: Caller, client: web.BaseRequest, dialect: Dialect) -> web.StreamResponse:
        caller.has_called = True
        size = bodies.announced_size(client)
        held = max(size, LEAST_HELD)
        if caller.held_bytes + held > MAX_HELD_BYTES:
            raise Refused(429, "too many calls at once from this sandbox")
        caller.held_bytes += held

        # A task of its own, because an answer is paid for whether or not the client waits for it.
        task = asyncio.create_task(self._handle_call(caller, client, dialect, size))
        door_is_open = task.get_loop().create_future()

        def release(_: object) -> None:
            caller.held_bytes -= held
            _log_if_unexpected(task)
            if not door_is_open.done():
                door_is_open.set_result(None)

        door_is_open.add_done_callback(lambda _: self._door_closed(caller, task))
        caller.adopt(door_is_open)
        task.add_done_callback(release)
        return await asyncio.shield(task)

    def _door_closed(self, caller: Caller, task: asyncio.Task[Any]) -> None:
        """Let a call that was sent outlive its sandbox, so that its cost is known. End any other."""
        if task.done():
            return
        exchange = self._relaying.get(task)
        is_unfinished = exchange is not None and not exchange.meter.final
        if is_unfinished and len(self._orphans) < MAX_ORPHANS and not self._is_halted(caller):
            timer = asyncio.create_task(self._cancel_at_deadline(caller, task))
            self._orphans[task] = Orphan(caller.principal, timer)
            timer.add_done_callback(lambda _: self._orphans.pop(task))
        else:
            caller.adopt(task)

    async def _cancel_at_deadline(self, caller: Caller, task: asyncio.Task[Any]) -> None:
        deadline = time.monotonic() + ORPHAN_SECONDS
        while not task.done() and time.monotonic() < deadline and not self._is_halted(caller):
            await asyncio.wait([task], timeout=1)
        task.cancel()
        await asyncio.wait([task])

    def _is_halted(self, caller: Caller) -> bool:
        return any(within(caller.principal, row["scope"]) for row in self._ledger.rows("SELECT scope FROM halts"))

    async def _handle_call(
        self, caller: Caller, client: web.BaseRequest, dialect: Dialect, size: int
    ) -> web.StreamResponse:
        with ExitStack() as cleanup:
            give_room_back = cleanup.callback(await self._room.take(caller, size))
            call = await self._admit(caller, client, dialect)
            if len(call.body) <= bodies.LARGE_BODY:  # a small body that announced no length
                give_room_back()
            admitted_under = caller.grant
            with caller.only_while(
                lambda grant: grant is admitted_under or not admission.why_refused(call.needs, grant)
            ):
                if not dialect.is_free:
                    await self._reserve(call, cleanup)
                return await self._forward(call, give_room_back)

    async def _admit(self, caller: Caller, client: web.BaseRequest, dialect: Dialect) -> Call:
        # 1.
        body = await bodies.read(client)
        if not caller.count_requests(len(body) // BYTES_PER_REQUEST):
            raise Refused(429, "this sandbox has made all the requests that it may")
        # 2.
        request = await bodies.inspect(dialect, body, with_prefixes=caller in self._counted)
        try:
            headers, header_needs = known_headers.select(client.headers.items())
        except Malformed as error:
            raise Refused(400, str(error), request.model) from None
        needs = request.needs | header_needs
        if reason := admission.why_refused(needs, caller.grant):
            raise Refused(403, reason, request.model)
        if name := stored.foreign(caller, request):
            needs |= {("tool", "stored_state")}
            if reason := admission.why_refused(needs, caller.grant):
                raise Refused(403, f"{name} is not an answer to this caller, and {reason}", request.model)
        # 3.
        if not (provider := self.providers.serving(dialect.api, request.model)):
            remedy = f"add one with `appliance provider add NAME --api {dialect.api} --models {request.model}`"
            raise Refused(403, f"no provider serves {request.model}; {remedy}", request.model)
        if caller.calls_left is not None and dialect.output_caps:
            caller.calls_left -= 1
            if caller.calls_left < 0:
                raise Refused(403, "this turn has made all its calls (agents.max_turns)", request.model)
        self._budgets.check_rate(caller, request.model)
        if not self._ledger.has_room():
            raise LedgerError("the disk is full, so the call cannot be recorded")
        return Call(caller, client, provider, request, needs, headers, body)

    async def _reserve(self, call: Call, cleanup: ExitStack) -> None:
        # 4.
        if not self._has_prices:
            await asyncio.to_thread(prices.load)
            self._has_prices = True
        quote = self._quote(call)
        if not call.request.prefixes and self._budgets.is_large(call.caller, quote):
            self._counted.add(call.caller)
            call.request = await bodies.inspect(call.request.dialect, call.body, with_prefixes=True)
            quote = self._quote(call)
        call.hold = hold = await self._budgets.reserve(call.caller, quote)
        cleanup.callback(lambda: self._budgets.settle(hold, call.charge))
        if hold.has_waited and call.client.transport is None:
            raise ConnectionResetError("the client left while its call waited")
        call.caller.out_of_budget = None
        call.caller.cut_off_by_budget = None
        call.body = await bodies.amend(call.request, call.body, hold.lowered_cap)

    def _quote(self, call: Call) -> Quote:
        request = call.request
        counted = self._counts.bound(call.owner, request.prefixes)
        prompt = min(request.prompt, counted or request.prompt)
        if prompt > prices.LONGEST_CONTEXT:
            prompt = min(prompt, prices.longest_prompt(call.provider, request.model) or prompt)
        if (added := stored.tokens(call.caller, request)) != 0:
            window = prices.context_window(call.provider, request.model)
            prompt = max(prompt, min(window, prompt + (added or window)))
        return Quote(call.provider, request, prompt)

    async def _forward(self, call: Call, when_sent: Callable[[], None]) -> web.StreamResponse:
        request = call.request
        hold = call.hold
        key = self.providers.key(call.provider)
        exchange = Exchange(request.dialect, key, hide_usage=request.must_ask_for_usage)
        task = cast(asyncio.Task[Any], asyncio.current_task())
        # 5.
        call.id = self._new_call()
        if hold and hold.lowered_cap is not None:
            exchange.on_reaching_cap = call.note_cut_off
        charge = hold.charge if hold else FREE
        kept = await self._keep("request", call.body)
        event = CallStarted(
            id=call.id,
            api=request.dialect.name,
            model=request.model,
            provider=call.provider.name,
            key=key.fingerprint,
            rule=call.caller.grant.model(request.model).reason,
            lowered_cap=hold.lowered_cap if hold else None,
            usage=charge.usage,
            usd=charge.usd,
            bytes=kept.size,
            request_sha256=kept.digest,
        )
        started = call.caller.record(event, kept.blobs)
        del kept  # so that a large body can be freed once it is sent
        try:
            await started
            # 6.
            headers = call.headers | {"content-type": "application/json", **request.dialect.authorization(key.secret)}
            path = call.client.path + ("?beta=true" if call.client.query.get("beta") == "true" else "")
            body: bytes | AsyncIterator[bytes] = call.body
            if len(call.body) > bodies.LARGE_BODY:
                headers["content-length"] = str(len(call.body))
                body = bodies.in_pieces(call.body, when_sent)
                call.body = b""
            self._relaying[task] = exchange
            return await exchange.relay(call.client, self._request("POST", call.provider, path, headers, body))
        finally:
            was_sent = self._relaying.pop(task, None) is not None
            if started.cancelled() or not started.exception():
                await self._record_end(call, exchange, billable=was_sent and exchange.billable)

    async def _record_end(self, call: Call, exchange: Exchange, *, billable: bool) -> None:
        meter = exchange.meter
        estimated = False
        if call.hold and billable:
            call.charge = call.hold.charge  # the reservation is charged if the answer cannot be priced
            call.charge, estimated = call.hold.quote.charge(meter, call.hold.cap)
            if not estimated:
                usage = call.charge.usage
                self._counts.remember(call.owner, call.request.prefixes, usage.tokens - usage.output)
        answer = b"".join(exchange.received)
        try:
            kept = await self._keep("response", answer)
        except asyncio.CancelledError:  # the call has ended, and must still be recorded
            kept = await self._keep("response", answer)
        event = CallEnded(
            id=call.id,
            status=exchange.status,
            problem=exchange.problem or (None if exchange.received else "the call was cut off"),
            estimated=estimated,
            reported=meter.report,
            stored=sorted(meter.stored),
            usage=call.charge.usage,
            usd=call.charge.usd,
            bytes=kept.size,
            response_sha256=kept.digest,
        )
        await call.caller.record(event, kept.blobs)

    async def _keep(self, name: str, body: bytes) -> KeptBody:
        if not self._ledger.keeps_bodies:
            return KeptBody(len(body), await bodies.digest(body), {})
        return KeptBody(len(body), None, {name: await self._ledger.keep(body)})

    def _new_call(self) -> str:
        """Return a new call id.

        Ids ascend, so that each of the ledger's indexes on them grows at one page and not all over.
        """
        self._last_call = max(self._last_call + 1, time.time_ns())
        return f"call-{self._last_call:016x}"

    def _request(
        self, method: str, provider: Provider, path: str, headers: dict[str, str], body: object = None
    ) -> "aiohttp.client._RequestContextManager":
        url, proxy = self._route(provider.url + path)
        return self._session.request(method, url, headers=headers, data=body, proxy=proxy, allow_redirects=False)

    def _find_route(self, address: str) -> tuple[URL, URL | str | None]:
        url = URL(address)
        return url, self._network.proxy_for(url.host or "")

    async def models_of(self, provider: Provider) -> list[str]:
        """Return the models that the provider offers and the operator named. Raises: Failure."""
        dialect = dialects.MESSAGES if provider.api == "anthropic" else dialects.CHAT
        headers = {"anthropic-version": "2023-06-01", **dialect.authorization(self.providers.key(provider).secret)}
        path = "/v1/models?limit=1000" if provider.api == "anthropic" else "/v1/models"
        try:
            async with asyncio.timeout(30), self._request("GET", provider, path, headers) as answer:
                if answer.status != 200:
                    cause = "rejected the key" if answer.status in (401, 403) else "did not list its models"
                    raise Failure(f"provider {provider.name} {cause} (HTTP {answer.status})")
                return [model["id"] for model in (await answer.json())["data"] if provider.serves(model["id"])]
        except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError) as error:
            raise Failure(
                f"provider {provider.name} did not answer at {provider.url} ({type(error).__name__})"
            ) from None

    async def _list_models(self, caller: Caller, dialect: Dialect) -> dict[str, Any]:
        names: dict[str, str] = {}
        for provider in list(self.providers.all.values()):
            if provider.api == dialect.api and caller.grant.envelope.models.allow:
                exact = [name for name in provider.models if "*" not in name]
                offered = exact if len(exact) == len(provider.models) else await self.models_of(provider)
                names |= {name: provider.name for name in offered if caller.grant.model(name).allowed}
        return dialect.model_list(names)
