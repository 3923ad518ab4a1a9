import random

import genai_prices
import pytest
from genai_prices.data import providers

from appliance.gateway.prices import CLOSED_MODEL, price
from appliance.gateway.providers import Provider
from appliance.gateway.usage import Usage

PROVIDER = Provider(name="p", api="openai", url="http://127.0.0.1:9", models=("*",))


def test_our_sums_are_the_price_lists_own_on_each_side_of_every_tier():
    chance, compared, tiered = random.Random(1), 0, 0
    for model in (m.id for p in providers if p.id in ("anthropic", "openai", "google", "deepseek") for m in p.models):
        try:
            listed = genai_prices.calc_price(genai_prices.Usage(), model).model_price
        except LookupError:
            assert price(PROVIDER, model, Usage(input=1)) is None or CLOSED_MODEL.search(model)
            continue
        starts = {tier.start for each in vars(listed).values() for tier in getattr(each, "tiers", ())}
        for sent in (0, 1000, 5_000_000, *starts, *(start + 1 for start in starts)):
            read, written, output = (chance.randint(0, sent // 2) for _ in range(3))
            searches = chance.randint(0, 3) if listed.web_searches_kcount else 0
            extras = {"cache_write_1h_tokens": chance.randint(0, written), "web_searches": searches}
            counts = genai_prices.Usage(
                input_tokens=sent, output_tokens=output, cache_read_tokens=read, cache_write_tokens=written, **extras
            )
            ours = price(PROVIDER, model, Usage(sent - read - written, output, read, written), extras)
            assert ours == pytest.approx(float(genai_prices.calc_price(counts, model).total_price), rel=1e-12), model
        compared, tiered = compared + 1, tiered + bool(starts)
    assert compared > 50
    assert tiered
