"""Budgets and rates.

A call is recorded at the most that it could cost before it is sent, and corrected when it ends. So
concurrent calls cannot overshoot a budget, and one that a crash cuts short is not forgotten.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

from appliance.caller import Caller
from appliance.gateway.admission import Refused
from appliance.gateway.costs import Charge, Quote
from appliance.ledger.reader import Reader
from appliance.policy.host import HostPolicy

MAX_TALLIES = 4096
LARGE_SHARE = 0.02

Scope = tuple[str, str]
"""A table with a condition on its rows, and the condition's parameter."""


class OutOfBudget(Refused):
    pass


@dataclass
class Amount:
    tokens: int = 0
    usd: float = 0

    def add(self, charge: Charge, sign: int = 1) -> None:
        self.tokens += sign * charge.usage.tokens
        self.usd += sign * (charge.usd or 0)


@dataclass(eq=False)
class Tally:
    """What has been spent and reserved by the calls of one agent, one piece of work or one day."""

    spent: Amount
    held: Amount = field(default_factory=Amount)
    in_flight: int = 0
    waiting: int = 0
    settled: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class Limit:
    name: str
    tally: Tally
    usd: float | None
    tokens: int | None
    remedy: str
    needs_price: bool = True

    @property
    def is_spent(self) -> bool:
        return self.usd is not None and self.tally.spent.usd >= self.usd

    def fits(self, quote: Quote, *, held: bool, shares: int = 1) -> int:
        """Return the highest cap that fits in one of `shares` equal parts of what is left. Negative if none does."""
        spent = self.tally.spent
        taken = self.tally.held if held else Amount()
        cap: float = quote.cap
        if self.tokens is not None:
            left = (self.tokens - spent.tokens - taken.tokens) / shares - quote.fixed.usage.tokens
            cap = min(cap, left // quote.tokens_per_token)
        if self.usd is not None and quote.fixed.usd is not None:
            left = (self.usd - spent.usd - taken.usd) / shares - quote.fixed.usd
            if quote.usd_per_token:
                cap = min(cap, left // quote.usd_per_token)
            elif left < 0 < quote.fixed.usd:
                cap = -1
        return int(cap)

    def shortfall(self, quote: Quote) -> str | None:
        """Return why the call would not fit even if those in flight cost nothing."""
        if self.usd is not None and quote.fixed.usd is None and self.needs_price:
            return f"{self.name} is in dollars and this model has no known price; give one with `provider add --price`"
        if self.fits(quote, held=False) >= quote.least_cap:
            return None
        return self.explain(quote.at(quote.least_cap))

    def explain(self, charge: Charge) -> str:
        """Return why there is no room for this charge."""
        spent = self.tally.spent
        held = self.tally.held
        lacks_tokens = self.tokens is not None and spent.tokens + held.tokens + charge.usage.tokens > self.tokens
        if lacks_tokens or self.usd is None or charge.usd is None:
            figures = f"{self.tokens} tokens, {spent.tokens} are spent, and this call could take {charge.usage.tokens}"
        else:
            figures = f"${self.usd:g}, ${spent.usd:.4f} is spent, and this call could cost ${charge.usd:.4f}"
        return f"{self.name} is {figures}. {self.remedy}"

    def offer(self, quote: Quote) -> int | None:
        """Return the cap that the call may have now. None if it would do much better to wait for those in flight."""
        others = self.tally.in_flight + self.tally.waiting
        if not others:
            return self.fits(quote, held=True)
        # Where several calls draw on one budget, each leaves room for as many again.
        share = self.fits(quote, held=True, shares=2 * (others + 1))
        if share >= quote.usual_cap:
            return share
        now = self.fits(quote, held=True)
        worth_sending = max(quote.least_cap, min(quote.usual_cap, self.fits(quote, held=False) // 2))
        if self.tally.in_flight and now < worth_sending:
            return None
        return min(now, quote.usual_cap)


@dataclass
class Hold:
    quote: Quote
    cap: int
    charge: Charge
    tallies: list[Tally]
    has_waited: bool
    lowered_by: Limit | None

    @property
    def lowered_cap(self) -> int | None:
        return self.cap if self.lowered_by else None

    def why_lowered(self) -> str | None:
        return self.lowered_by.explain(self.quote.at(self.quote.cap)) if self.lowered_by else None


class Budgets:
    def __init__(self, ledger: Reader, host: Callable[[], HostPolicy | None]) -> None:
        self._ledger = ledger
        self._host = host
        self._tallies: dict[Scope, Tally] = {}
        self._billed: set[tuple[str, str]] = set()
        """Each provider and model with no price whose answers have shown what they cost."""
        self._recent: dict[str, deque[float]] = {}

    def check_rate(self, caller: Caller, model: str) -> None:
        if limit := caller.grant.envelope.models.calls_per_minute:
            recent = self._recent.setdefault(caller.principal, deque())
            now = time.monotonic()
            while recent and recent[0] <= now - 60:
                recent.popleft()
            if len(recent) >= limit:
                raise Refused(
                    429, f"more than {limit} calls a minute ({caller.grant.role}.models.calls_per_minute)", model
                )
            recent.append(now)

    def is_large(self, caller: Caller, quote: Quote) -> bool:
        """Return whether the prompt takes enough of a budget for a closer bound on it to matter."""
        for limit in self._limits(caller)[0]:
            spent = limit.tally.spent
            if limit.tokens is not None and quote.prompt > LARGE_SHARE * (limit.tokens - spent.tokens):
                return True
            if limit.usd is not None and (quote.fixed.usd or 0) > LARGE_SHARE * (limit.usd - spent.usd):
                return True
        return False

    async def reserve(self, caller: Caller, quote: Quote) -> Hold:
        """Hold the most that the call can cost, until `settle`. Raises: OutOfBudget."""
        has_waited = False
        while True:
            limits, tallies = self._limits(caller)
            for limit in limits:
                if shortfall := limit.shortfall(quote):
                    raise OutOfBudget(403, shortfall, quote.request.model)
                if limit.is_spent and (quote.provider.name, quote.request.model) in self._billed:
                    spent = f"{limit.name} is ${limit.usd:g}, and ${limit.tally.spent.usd:.4f} is spent"
                    raise OutOfBudget(403, f"{spent}. {limit.remedy}", quote.request.model)
            cap = quote.cap
            lowered_by = None
            for limit in limits:
                if (offer := limit.offer(quote)) is None:
                    await _until_one_settles(limit.tally)
                    has_waited = True
                    break
                if offer < cap:
                    cap = offer
                    lowered_by = limit
            else:
                cap = quote.lowered(cap)
                hold = Hold(quote, cap, quote.at(cap), tallies, has_waited, lowered_by)
                for tally in tallies:
                    tally.in_flight += 1
                    tally.held.add(hold.charge)
                return hold

    def settle(self, hold: Hold, actual: Charge) -> None:
        if actual.usd and hold.charge.usd is None:
            self._billed.add((hold.quote.provider.name, hold.quote.request.model))
        for tally in hold.tallies:
            tally.in_flight -= 1
            tally.held.add(hold.charge, -1)
            tally.spent.add(actual)
            if not tally.in_flight:
                tally.held = Amount()  # so that rounding errors do not add up
            tally.settled.set()
            tally.settled.clear()

    def _limits(self, caller: Caller) -> tuple[list[Limit], list[Tally]]:
        """Return the budgets that bind the caller, and every tally that its calls count towards."""
        if len(self._tallies) > MAX_TALLIES:
            self._forget_idle_tallies()
        grant = caller.grant
        host = self._host()
        agent = self._tally(("spend WHERE principal = ?", caller.principal))
        work = self._tally(("spend WHERE run = ?", caller.run)) if caller.run else agent
        day = self._tally(("calls WHERE substr(time, 1, 10) = ?", _utc_day(int(time.time()) // 86400)))
        named = [(f"{grant.role}.models.budget", agent, grant.envelope.models.budget, "Raise it in the policy.")]
        named.append(("run_budget", work, grant.run_budget, "Raise it in the policy."))
        if host:
            named.append(("daily_spend", day, host.daily_spend, "Wait for the next UTC day, or raise it."))
        limits = [
            Limit(name, tally, budget.usd, budget.tokens, remedy)
            for name, tally, budget, remedy in named
            if budget.usd is not None or budget.tokens is not None
        ]
        if grant.default_budget.usd is not None:
            remedy = "To raise it, set `run_budget: {usd: N}` in a policy."
            limits.append(Limit("default_budget", work, grant.default_budget.usd, None, remedy, needs_price=False))
        return limits, [agent, work, day] if caller.run else [agent, day]

    def _tally(self, scope: Scope) -> Tally:
        """Return the scope's tally, loading it if need be. The dictionary is kept in order of use."""
        tally = self._tallies.pop(scope, None)
        if not tally:
            totals = "total(input + output + cache_read + cache_write), total(usd)"
            tokens, usd = self._ledger.database.execute(f"SELECT {totals} FROM {scope[0]}", scope[1:]).fetchone()
            tally = Tally(Amount(int(tokens), usd))
        self._tallies[scope] = tally
        return tally

    def _forget_idle_tallies(self) -> None:
        for scope, tally in list(self._tallies.items())[: MAX_TALLIES // 2]:
            if not tally.in_flight and not tally.waiting:
                del self._tallies[scope]


@lru_cache(1)
def _utc_day(number: int) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(number * 86400))


async def _until_one_settles(tally: Tally) -> None:
    """Wait for a call in flight to end. Most cost less than they reserved."""
    tally.waiting += 1
    try:
        await tally.settled.wait()
    finally:
        tally.waiting -= 1
