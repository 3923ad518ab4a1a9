"""What a call costs: by the operator's own price, or else by the list in `genai-prices`.

That library takes longer to price a call than we take to serve one. Between two tiers its prices are
linear, so it is asked for the rate of each unit, once a minute, and the sums are done here.
"""

import re
import time
from bisect import bisect_left
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from appliance.gateway.providers import Provider
from appliance.gateway.usage import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

# The list's names for what we count. Each is counted within the ones before it here.
WITHIN = {
    "input_tokens": (),
    "cache_read_tokens": ("input_tokens",),
    "cache_write_tokens": ("input_tokens",),
    "cache_write_1h_tokens": ("input_tokens", "cache_write_tokens"),
    "input_audio_tokens": ("input_tokens",),
    "output_tokens": (),
    "output_audio_tokens": ("output_tokens",),
    "web_searches": (),
    "storage_searches": (),
}
STANDARD_TIERS = ("auto", "default", "standard")
LISTED_AS = {"priority": ("priority", "fast"), "fast": ("fast", "priority")}
CLOSED_MODEL = re.compile(r"(?<![^/.:])(?:claude-|gemini-|grok-|gpt-\d|o[134](?![a-z0-9]))[a-z0-9.-]*")
"""Proprietary models. Their maker's price holds however a proxy or a cloud spells the name."""
FINE_TUNED_FACTOR = 2.0

# For what the list does not price, we take the most that Anthropic or OpenAI has charged.
TIER_FACTORS = {"flex": 1.0, "scale": 2.5, "priority": 2.5, "fast": 2.5, "ultrafast": 6.0}
HIGHEST_FACTOR = 6.0
REGIONAL_FACTOR = 1.1
SEARCH_USD = 0.025
LONGEST_CONTEXT = 1_050_000


class Terms(NamedTuple):
    """How a call is served, where that changes its price."""

    tier: str | None = None
    """OpenAI's `service_tier`, unless it is the standard one."""
    fast: bool = False
    """Anthropic's `speed`."""
    regional: bool = False


STANDARD = Terms()


def price(
    provider: Provider, model: str, usage: Usage, extras: Mapping[str, int] | None = None, terms: Terms = STANDARD
) -> float | None:
    """Return the cost in dollars, or None if the model has no known price."""
    sent = usage.tokens - usage.output
    extras = extras or {}
    if provider.price:
        usd = (sent * provider.price.input + usage.output * provider.price.output) / 1e6
        return usd * _factor(terms) + extras.get("web_searches", 0) * SEARCH_USD
    if not (table := _price_table(provider.url, model, terms, int(time.time() / 60))):
        return None
    counts = {"input_tokens": sent, "cache_read_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write}
    return table.cost({**counts, "output_tokens": usage.output, **extras})


def load() -> None:
    """Read the list, which takes long enough to be done in a thread."""
    _price_table("", "gpt-5", STANDARD, 0)


def longest_prompt(provider: Provider, model: str) -> int | None:
    """Return the longest prompt that a model may take: at least LONGEST_CONTEXT, as the list may be out of date."""
    table = _price_table(provider.url, model, STANDARD, int(time.time() / 60))
    return max(table.context_window, LONGEST_CONTEXT) if table and table.context_window else None


def context_window(provider: Provider, model: str) -> int:
    table = _price_table(provider.url, model, STANDARD, int(time.time() / 60))
    return (table and table.context_window) or LONGEST_CONTEXT


def _factor(terms: Terms) -> float:
    """Return the multiple of the standard price to assume where the list has none."""
    factor = TIER_FACTORS.get(terms.tier, HIGHEST_FACTOR) if terms.tier else 1.0
    if terms.fast:
        factor = HIGHEST_FACTOR
    return factor * REGIONAL_FACTOR if terms.regional else factor


class PriceTable:
    def __init__(self, listed: "ModelPrice", context_window: int | None, factor: float) -> None:
        self.context_window = context_window
        self._listed = listed
        self._factor = factor
        self._starts = sorted({tier.start for each in vars(listed).values() for tier in getattr(each, "tiers", ())})
        self._tiers = [self._rates(start + 1) for start in (-1, *self._starts)]

    def cost(self, counts: Mapping[str, int]) -> float:
        fee, rates = self._tiers[bisect_left(self._starts, counts["input_tokens"])]
        return fee + sum([rates[unit] * count for unit, count in counts.items()])

    def _rates(self, least: int) -> tuple[float, dict[str, float]]:
        """Return the fee per call and the rate of each unit, for calls that send `least` tokens or more."""
        from genai_prices import Usage as Counts

        def total(*units: str) -> Decimal:
            input_tokens = least + 1 if "input_tokens" in units else least
            counts = dict.fromkeys(units, 1) | {"input_tokens": input_tokens}
            return self._listed.calc_price(Counts(**counts))["total_price"]

        exact = {unit: total(*outer, unit) - total(*outer) for unit, outer in WITHIN.items()}
        fee = float(total() - least * exact["input_tokens"])
        rates = {unit: float(rate) * (self._factor if "tokens" in unit else 1) for unit, rate in exact.items()}
        # A write that is kept for 12 hours costs twice the input rate. The list has no unit for it.
        rates["cache_write_12h_tokens"] = max(0.0, rates["input_tokens"] - rates["cache_write_tokens"])
        if not rates["web_searches"] and not fee:
            rates["web_searches"] = SEARCH_USD
        return fee, rates


@lru_cache(256)
def _price_table(url: str, model: str, terms: Terms, _minute: int) -> PriceTable | None:
    import genai_prices  # imported late: it is large, and only model calls need it

    def look_up(name: str, address: str | None, **context: str) -> "genai_prices.types.PriceCalculation":
        return genai_prices.calc_price(genai_prices.Usage(), name, provider_api_url=address, price_context=context)

    variants = [{"service_tier": name} for name in LISTED_AS.get(terms.tier, (terms.tier,))] if terms.tier else []
    # The provider's own prices, or else the model maker's
    for name, address in [(model, url), *((name, None) for name in _spellings(model))]:
        try:
            standard = look_up(name, address)
        except (LookupError, ValueError):
            continue
        window = standard.model.context_window
        tuned = FINE_TUNED_FACTOR if model.startswith("ft:") and name != model else 1.0
        for context in [{"speed": "fast"}] if terms.fast else variants:
            listed = look_up(name, address, **context).model_price
            if vars(listed) != vars(standard.model_price):
                return PriceTable(listed, window, tuned * _factor(Terms(regional=terms.regional)))
        return PriceTable(standard.model_price, window, tuned * _factor(terms))
    return None


def _spellings(model: str) -> list[str]:
    if not (found := CLOSED_MODEL.search(model.lower())):
        return [model]
    name = re.sub(r"-v\d+$", "", found[0])
    return [model, name.replace(".", "-") if name.startswith("claude") else name]
