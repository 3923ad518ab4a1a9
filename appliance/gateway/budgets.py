"""Budgets and rates.

A call is recorded at the most that it could cost before it is sent, and corrected when it ends. So
concurrent calls cannot overshoot a budget, and one that a crash cuts short is not forgotten.
"""

import asyncio
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from appliance.caller import Caller
from appliance.gateway.admission import Refused, Request
from appliance.gateway.prices import price
from appliance.gateway.providers import Provider
from appliance.gateway.usage import Usage
from appliance.ledger.reader import Reader
from appliance.ledger.writer import timestamp
from appliance.policy.model import Budget

LONGEST_ANSWER = 128_000
SHORTEST_ANSWER = 16
HIDDEN_PROMPT = 64
"""Tokens that a provider may put around a request's own. With tools it is a preamble, and longer."""
HIDDEN_TOOL_PROMPT = 1024

NO_BUDGET = Budget()

Scope = tuple[str, str]
"""A condition on the `calls` table, and its parameter."""


@dataclass(frozen=True)
class Charge:
    usage: Usage
    usd: float | None


@dataclass
class Tally:
    tokens: int
    usd: float


class OutOfBudget(Refused):
    pass


class Budgets:
    def __init__(self, ledger: Reader) -> None:
        self._ledger = ledger
        self._tallies: dict[Scope, Tally] = {}
        self._open: dict[str, list[Scope]] = {}
        self._settled = asyncio.Event()
        self._recent: dict[str, deque[float]] = {}

    def check_rate(self, caller: Caller, model: str) -> None:
        if limit := caller.grant.envelope.models.calls_per_minute:
            recent, now = self._recent.setdefault(caller.principal, deque()), time.monotonic()
            while recent and recent[0] <= now - 60:
                recent.popleft()
            if len(recent) >= limit:
                raise Refused(
                    429, f"more than {limit} calls a minute ({caller.grant.role}.models.calls_per_minute)", model
                )
            recent.append(now)

    async def reserve(
        self, call: str, caller: Caller, daily: Budget, provider: Provider, request: Request, size: int
    ) -> tuple[Charge, int | None]:
        """Returns the most that the call can cost, and the cap to put on it if it needs one and has none.

        The caller must record that charge before it next awaits anything, and `settle` it later.
        """
        while True:
            budgets = {
                ("principal = ?", caller.principal): (
                    f"{caller.grant.role}.models.budget",
                    caller.grant.envelope.models.budget,
                ),
                ("run = ?", caller.run or ""): ("run_budget", caller.grant.run_budget if caller.run else NO_BUDGET),
                ("substr(time, 1, 10) = ?", timestamp()[:10]): ("daily_spend", daily),
            }
            limited = {
                scope: entry for scope, entry in budgets.items() if (entry[1].usd, entry[1].tokens) != (None, None)
            }
            cap = request.output_cap or LONGEST_ANSWER
            busy = bool(limited) and any(scope in limited for scopes in self._open.values() for scope in scopes)
            charge = self._worst_case(provider, request, size, cap)
            while (
                (short := self._shortfall(limited, charge))
                and not (busy or request.output_cap)
                and cap > SHORTEST_ANSWER
            ):
                cap = max(SHORTEST_ANSWER, cap * 3 // 4)
                charge = self._worst_case(provider, request, size, cap)
            if not short:
                self._open[call] = list(budgets)
                self._add(self._open[call], charge, 1)
                return charge, cap if limited and not request.output_cap and cap < LONGEST_ANSWER else None
            if not busy:
                raise OutOfBudget(403, short, request.model)
            await self._settled.wait()  # calls in flight will mostly cost less than they hold

    def settle(self, call: str, reserved: Charge, actual: Charge) -> None:
        scopes = self._open.pop(call)
        self._add(scopes, reserved, -1)
        self._add(scopes, actual, 1)
        self._settled.set()
        self._settled = asyncio.Event()

    def _worst_case(self, provider: Provider, request: Request, size: int, cap: int) -> Charge:
        hidden = HIDDEN_TOOL_PROMPT if request.body.get("tools") else HIDDEN_PROMPT
        prompt = size + hidden  # a token is a byte or more
        if any(kind == "reference" for kind, _ in request.needs):
            prompt += LONGEST_ANSWER * 8  # a stored conversation can fill the longest context
        usage = Usage(input=prompt, output=cap * request.answers)
        dearest = Usage(cache_write=prompt, output=usage.output)
        extras = {"cache_write_1h_tokens": prompt} if provider.api == "anthropic" else {}
        return Charge(usage, price(provider, request.model, dearest, extras))

    def _shortfall(self, budgets: Mapping[Scope, tuple[str, Budget]], charge: Charge) -> str | None:
        for scope, (name, budget) in budgets.items():
            spent = self._tally(scope)
            if budget.tokens is not None and spent.tokens + charge.usage.tokens > budget.tokens:
                cost = charge.usage.tokens
                return f"{name} is {budget.tokens} tokens, {spent.tokens} are spent, and this call could take {cost}"
            if budget.usd is not None and charge.usd is None:
                return f"{name} is in dollars and this model has no known price; give one with `provider add --price`"
            if budget.usd is not None and spent.usd + (charge.usd or 0) > budget.usd:
                return (
                    f"{name} is ${budget.usd:g}, ${spent.usd:.4f} is spent, and this call could cost ${charge.usd:.4f}"
                )
        return None

    def _tally(self, scope: Scope) -> Tally:
        if scope not in self._tallies:
            totals = "total(input + output + cache_read + cache_write), total(usd)"
            tokens, usd = self._ledger.database.execute(
                f"SELECT {totals} FROM calls WHERE {scope[0]}", scope[1:]
            ).fetchone()
            self._tallies[scope] = Tally(int(tokens), usd)
        return self._tallies[scope]

    def _add(self, scopes: list[Scope], charge: Charge, sign: int) -> None:
        for tally in filter(None, map(self._tallies.get, scopes)):
            tally.tokens += sign * charge.usage.tokens
            tally.usd += sign * (charge.usd or 0)
