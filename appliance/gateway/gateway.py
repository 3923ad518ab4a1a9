"""Serves a sandbox's model calls.

1. Read the body, within limits.            4. Reserve its cost against every budget.
2. Parse it strictly and check the policy.  5. Record it. If that fails, it goes no further.
3. Find the provider.                       6. Relay it with the key, then record how it ended.
"""

import asyncio
import hashlib
import time
from collections.abc import Callable
from typing import Any

import aiohttp
from aiohttp import web
from yarl import URL

from appliance.caller import Caller
from appliance.errors import Failure
from appliance.gateway import admission, dialects
from appliance.gateway.admission import Refused, Request
from appliance.gateway.budgets import NO_BUDGET, Budgets, Charge, OutOfBudget
from appliance.gateway.dialects import Dialect
from appliance.gateway.exchange import Exchange, error_response
from appliance.gateway.prices import price
from appliance.gateway.providers import Provider, Providers
from appliance.gateway.usage import Usage
from appliance.ledger.writer import Ledger, LedgerError
from appliance.network import Network
from appliance.policy.host import HostPolicy

LARGE_BODY = 1 << 20
MAX_HELD_BYTES = 128 << 20
BYTES_PER_REQUEST = 64 << 10
# A model may think for many minutes without a byte, so only silence is timed, and generously.
TIMEOUT = aiohttp.ClientTimeout(sock_connect=30, sock_read=1800)


class Gateway:
    def __init__(
        self, ledger: Ledger, providers: Providers, network: Network, host: Callable[[], HostPolicy | None]
    ) -> None:
        self._ledger, self.providers, self._network, self._host = ledger, providers, network, host
        self._budgets, self._last_call = Budgets(ledger), 0
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=network.tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=TIMEOUT,
        )

    async def close(self) -> None:
        await self._session.close()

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
            await caller.refuse("call.denied", model=refusal.model, status=refusal.status, reason=str(refusal))
            return error_response(dialect or guess, refusal.status, str(refusal))
        except Failure as failure:
            return error_response(dialect or guess, 503, str(failure))

    async def _call(self, caller: Caller, client: web.BaseRequest, dialect: Dialect) -> web.StreamResponse:
        caller.has_called = True
        # 1.
        size = admission.MAX_BODY if client.content_length is None else client.content_length
        if client.headers.get("content-encoding", "identity") != "identity":
            raise Refused(400, "the request must not be compressed or encoded")
        if size > admission.MAX_BODY:
            raise Refused(413, f"the request is larger than {admission.MAX_BODY >> 20} MiB")
        held = max(size, LARGE_BODY)
        if caller.held_bytes + held > MAX_HELD_BYTES:
            raise Refused(429, "too many calls at once from this sandbox")
        caller.held_bytes += held

        def release(_: object) -> None:
            caller.held_bytes -= held

        # A task of its own, because an answer is paid for whether or not the client waits for it.
        task = caller.spawn(self._admit(caller, client, dialect))
        task.add_done_callback(release)
        return await asyncio.shield(task)

    async def _admit(self, caller: Caller, client: web.BaseRequest, dialect: Dialect) -> web.StreamResponse:
        try:
            raw = await client.read()
        except web.HTTPRequestEntityTooLarge:
            raise Refused(413, f"the request is larger than {admission.MAX_BODY >> 20} MiB") from None
        if not caller.count_requests(len(raw) // BYTES_PER_REQUEST):
            raise Refused(429, "this sandbox has made all the requests that it may")
        # 2.
        large = len(raw) > LARGE_BODY
        request = await asyncio.to_thread(admission.parse, dialect, raw) if large else admission.parse(dialect, raw)
        if objection := request.objection(caller.grant) or self._foreign_reference(caller, request):
            raise Refused(403, objection, request.model)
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
        with caller.only_while(lambda grant: not request.objection(grant)):
            return await self._forward(caller, client, provider, request, raw)

    def _foreign_reference(self, caller: Caller, request: Request) -> str | None:
        """Every caller shares the provider's account, so only we know whose stored answer is whose."""
        for kind, name in request.needs:
            if (
                kind == "reference"
                and self._ledger.value("SELECT principal FROM stored WHERE id = ?", name) != caller.principal
            ):
                verdict = caller.grant.provider_tool("stored_state")
                return None if verdict.allowed else f"{name} is not an answer to this caller, and {verdict}"
        return None

    async def _forward(
        self, caller: Caller, client: web.BaseRequest, provider: Provider, request: Request, raw: bytes
    ) -> web.StreamResponse:
        call, dialect, host = self._new_call(), request.dialect, self._host()
        key = self.providers.key(provider)
        # 4.
        reserved, cap, costs = Charge(Usage(), 0), None, bool(dialect.output_caps)
        if costs:
            daily = host.daily_spend if host else NO_BUDGET
            reserved, cap = await self._budgets.reserve(call, caller, daily, provider, request, len(raw))
        raw, hide_usage = admission.amend(request, raw, cap)
        exchange = Exchange(dialect, key, hide_usage=hide_usage)

        def record(kind: str, data: dict[str, Any], charge: Charge, name: str, body: bytes) -> asyncio.Future[None]:
            keep = not host or host.bodies == "keep"
            digest = {} if keep else {f"{name}_sha256": hashlib.sha256(body).hexdigest()}
            data |= {"id": call, "usage": vars(charge.usage), "usd": charge.usd, "bytes": len(body), **digest}
            return caller.record(kind, data, {name: body} if keep else {})

        # 5.
        route = {"api": dialect.name, "model": request.model, "provider": provider.name, "key": key.fingerprint}
        started = record(
            "call.started", route | {"rule": caller.grant.model(request.model).reason}, reserved, "request", raw
        )
        sent = False
        try:
            await started
            # 6.
            headers = {name: client.headers[name] for name in dialects.REQUEST_HEADERS if name in client.headers}
            headers |= {"content-type": "application/json", **dialect.authorization(key.secret)}
            query = "?beta=true" if client.query.get("beta") == "true" else ""
            sent = True
            return await exchange.relay(client, self._request("POST", provider, client.path + query, headers, raw))
        finally:
            meter, billable = exchange.meter, sent and costs and exchange.billable
            usage = meter.usage(len(raw)) if billable else Usage()
            actual = Charge(usage, price(provider, request.model, usage, meter.billed_extras))
            ending = {
                "status": exchange.status,
                "problem": exchange.problem or (None if exchange.received else "the call was cut off"),
                "estimated": billable and not meter.final,
                "reported": meter.report,
                "stored": meter.stored,
            }
            if costs:
                self._budgets.settle(call, reserved, actual)
            if started.cancelled() or not started.exception():
                await record("call.ended", ending, actual, "response", bytes(exchange.received))

    def _new_call(self) -> str:
        """Ids ascend, so that each of the ledger's indexes on them grows at one page and not all over."""
        self._last_call = max(self._last_call + 1, time.time_ns())
        return f"call-{self._last_call:016x}"

    def _request(
        self, method: str, provider: Provider, path: str, headers: dict[str, str], body: bytes | None = None
    ) -> "aiohttp.client._RequestContextManager":
        url = URL(provider.url + path)
        proxy = self._network.proxy_for(url.host or "")
        return self._session.request(method, url, headers=headers, data=body, proxy=proxy, allow_redirects=False)

    async def models_of(self, provider: Provider) -> list[str]:
        """The models that the provider offers and the operator named. Raises: Failure."""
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
        if dialect.api == "openai":
            return {
                "object": "list",
                "data": [{"id": n, "object": "model", "created": 0, "owned_by": by} for n, by in names.items()],
            }
        models = [{"id": n, "type": "model", "display_name": n, "created_at": "1970-01-01T00:00:00Z"} for n in names]
        return {
            "data": models,
            "has_more": False,
            "first_id": next(iter(names), None),
            "last_id": next(reversed(names), None),
        }
