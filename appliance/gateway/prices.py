"""What a call costs: by the operator's own price, or else by the list in `genai-prices`.

That library takes longer to price a call than we take to serve one. Between two tiers its prices are
linear, so it is asked for the rate of each unit, once a minute, and the sums are done here.
"""

import time
from bisect import bisect_left
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING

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
    "output_tokens": (),
    "web_searches": (),
}


def price(provider: Provider, model: str, usage: Usage, extras: Mapping[str, int] | None = None) -> float | None:
    """In dollars, or None if the model has no known price."""
    sent = usage.tokens - usage.output
    if provider.price:
        return (sent * provider.price.input + usage.output * provider.price.output) / 1e6
    if not (tariff := _tariff(provider.url, model, int(time.time() / 60))):
        return None
    counts = {"input_tokens": sent, "cache_read_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write}
    return tariff.cost({**counts, "output_tokens": usage.output, **(extras or {})})


class Tariff:
    def __init__(self, listed: "ModelPrice") -> None:
        self._listed = listed
        self._starts = sorted({tier.start for each in vars(listed).values() for tier in getattr(each, "tiers", ())})
        self._tiers = [self._rates(start + 1) for start in (-1, *self._starts)]

    def cost(self, counts: Mapping[str, int]) -> float:
        fee, rates = self._tiers[bisect_left(self._starts, counts["input_tokens"])]
        return float(fee + sum(rates[unit] * count for unit, count in counts.items() if count))

    def _rates(self, least: int) -> tuple[Decimal, dict[str, Decimal]]:
        """For calls that send `least` tokens or more: the fee for one, and what one more of each unit adds."""
        from genai_prices import Usage as Counts

        def total(*units: str) -> Decimal:
            counts = dict.fromkeys(units, 1) | {"input_tokens": least + ("input_tokens" in units)}
            return self._listed.calc_price(Counts(**counts))["total_price"]

        rates = {unit: total(*outer, unit) - total(*outer) for unit, outer in WITHIN.items()}
        return total() - least * rates["input_tokens"], rates


@lru_cache(256)
def _tariff(url: str, model: str, _minute: int) -> Tariff | None:
    import genai_prices  # large, and of no use to an appliance that calls no model

    for address in (url, None):  # the provider's own prices, or else the model maker's
        try:
            return Tariff(genai_prices.calc_price(genai_prices.Usage(), model, provider_api_url=address).model_price)
        except (LookupError, ValueError):
            continue
    return None
