"""The most that a call can cost before it is sent, and what to record when it has ended."""

from dataclasses import dataclass
from functools import lru_cache

from appliance.gateway.admission import LEAST_THINKING, Request
from appliance.gateway.dialects import CHAT, SEARCH
from appliance.gateway.prices import SEARCH_USD, STANDARD, STANDARD_TIERS, TIER_FACTORS, Terms, context_window, price
from appliance.gateway.providers import Provider
from appliance.gateway.usage import Meter, Usage

LONGEST_ANSWER = 128_000
SHORTER_ANSWERS = {"gpt-3.5": 4096, "gpt-4-turbo": 4096, "gpt-4o-2024-05": 4096, "gpt-4o": 16_384, "gpt-4.1": 32_768}
"""The most that models with these prefixes can write. They reject a higher cap."""
SHORTEST_ANSWER = 16
USUAL_ANSWER = 16_000
"""A cap that ordinary answers do not reach, and that is not too high for a Chat Completions model to accept."""
TOOL_RESULT_TOKENS = 128_000
"""An allowance for what one use of a provider's tool adds to the prompt."""

UNSIZED = frozenset({("tool", "stored_state"), ("tool", "remote_url")})
CALLS_WITH_NO_PRICE = frozenset({"code_interpreter_call", "image_generation_call"})
LONG_CACHES = {"ttl=1h": "cache_write_1h_tokens", "ttl=12h": "cache_write_12h_tokens"}


@dataclass(frozen=True)
class Charge:
    usage: Usage
    usd: float | None


FREE = Charge(Usage(), 0)


class Quote:
    """The most that a call can cost: a fixed part, and so much for each token of its cap on output.

    The prompt is taken to miss the cache and be written to it, because the provider promises no hit.
    """

    def __init__(self, provider: Provider, request: Request, prompt: int) -> None:
        """`prompt` is the most tokens that the model will read."""
        self.provider = provider
        self.request = request
        self.prompt = 0 if request.dialect == SEARCH else prompt
        self.terms = _terms_asked(request)
        # A model is run once more to compact the conversation, and each other model may be run too.
        own_runs = (request.model, request.model) if "compaction" in request.choices else (request.model,)
        self._runs = own_runs + request.other_models

        self.cap = _longest_answer(request.model) if request.output_cap is None else request.output_cap
        if request.dialect == SEARCH:
            self.cap = 0
        self.least_cap = min(self.cap, LEAST_THINKING + 1 if request.thinking else SHORTEST_ANSWER)
        if not request.dialect.output_caps:
            self.least_cap = self.cap
        self.usual_cap = min(self.cap, max(USUAL_ANSWER, request.thinking + 1))

        self.tokens_per_token = request.answers * len(self._runs)
        self.fixed = Charge(Usage(self.prompt * len(self._runs), request.other_output), self._usd(self.prompt, 0))
        whole = self._usd(self.prompt, LONGEST_ANSWER)
        self.usd_per_token = ((whole or 0) - (self.fixed.usd or 0)) / LONGEST_ANSWER

    def at(self, cap: int) -> Charge:
        usage = self.fixed.usage
        usd = self.fixed.usd
        usage = Usage(usage.input, usage.output + cap * self.tokens_per_token)
        return Charge(usage, None if usd is None else usd + cap * self.usd_per_token)

    def lowered(self, fits: int) -> int:
        """Return the cap to send, when at most `fits` tokens can be paid for."""
        if fits >= self.cap:
            return self.cap
        if self.request.dialect == CHAT and self.request.output_cap is None:
            return min(fits, USUAL_ANSWER)
        return fits

    def charge(self, meter: Meter, cap: int) -> tuple[Charge, bool]:
        """Return what the call that `meter` followed cost, and whether that is an estimate."""
        request = self.request
        usage = meter.usage
        extras = meter.billed_extras
        if request.dialect in (CHAT, SEARCH) and request.searches:  # their answers do not count searches
            extras.setdefault("web_searches", request.searches)
        if "cache_creation" not in meter.report and "cache_write_12h_tokens" not in extras:
            extras |= {unit: usage.cache_write for choice, unit in LONG_CACHES.items() if choice in request.choices}
        if not meter.final:
            return self._could_be_billed(meter, usage, extras, cap), True
        has_unknown_fees = not CALLS_WITH_NO_PRICE.isdisjoint(meter.provider_calls.values())
        return Charge(usage, self._reported_usd(meter, usage, extras)), has_unknown_fees

    def _usd(self, prompt: int, cap: int) -> float | None:
        request = self.request
        extras = {unit: prompt for choice, unit in LONG_CACHES.items() if choice in request.choices}
        output = cap * request.answers + request.other_output
        if "audio" in request.choices or "modalities=audio" in request.choices:
            extras |= {"input_audio_tokens": prompt, "output_audio_tokens": output}
        extras["web_searches"] = request.searches
        total = 0.0
        for model in self._runs:
            if (usd := self._price(model, Usage(output=output, cache_write=prompt), extras, self.terms)) is None:
                return None
            total += usd
        return total

    def _price(self, model: str, usage: Usage, extras: dict[str, int], terms: Terms) -> float | None:
        searches = extras.get("web_searches", 0)
        if searches and model.startswith("gpt-4") and any("_preview" in name for _, name in self.request.needs):
            usd = price(self.provider, model, usage, extras | {"web_searches": 0}, terms)
            return None if usd is None else usd + searches * SEARCH_USD  # the list has only the newer tool's fee
        return price(self.provider, model, usage, extras, terms)

    def _reported_usd(self, meter: Meter, usage: Usage, extras: dict[str, int]) -> float | None:
        request = self.request
        terms = _terms_served(self.terms, meter)
        for_other_models = 0.0
        candidates = [request.model]
        if request.other_models:
            for model, step in meter.steps:
                is_other = isinstance(model, str) and model != request.model
                if is_other and (cost := self._price(model, step, {}, terms)) is not None:
                    usage -= step
                    for_other_models += cost
            if not meter.steps and meter.model != request.model:
                candidates += [meter.model] if meter.model in request.other_models else request.other_models
        if self.fixed.usd is None and meter.model:  # an alias, which the answer resolves
            candidates.append(meter.model)
        costs = [cost for model in candidates if (cost := self._price(model, usage, extras, terms)) is not None]
        usd = for_other_models + max(costs) if costs else None
        if not self.provider.price and (stated := meter.stated_usd):
            return max(stated, usd or 0)
        return usd

    def _could_be_billed(self, meter: Meter, reported: Usage, extras: dict[str, int], cap: int) -> Charge:
        """Return the most that an unfinished call may cost.

        Reasoning is not streamed, so only the cap bounds the output.
        """
        request = self.request
        most = self.at(cap)
        if request.dialect == SEARCH:
            return most
        sent = reported.tokens - reported.output
        if sent and len(self._runs) == 1 and not meter.provider_calls:
            usage = reported.at_least(Usage(output=most.usage.output))
            if "modalities=audio" in request.choices:
                extras = extras | {"output_audio_tokens": usage.output}
            return Charge(usage, self._price(request.model, usage, extras, self.terms))
        window = context_window(self.provider, request.model)
        prompt = max(sent, self.prompt)
        if not sent and not UNSIZED.isdisjoint(request.needs):
            prompt = max(prompt, window)
        elif meter.provider_calls:
            prompt = max(prompt, min(window, prompt + TOOL_RESULT_TOKENS * len(meter.provider_calls)))
        output = max(most.usage.output, reported.output)
        usd = self._usd(prompt, max(cap, reported.output))
        if usd is not None:
            usd += SEARCH_USD * max(0, extras.get("web_searches", 0) - request.searches)
        return Charge(Usage(prompt * len(self._runs), output), usd)


@lru_cache(256)
def _longest_answer(model: str) -> int:
    return next((most for prefix, most in SHORTER_ANSWERS.items() if model.startswith(prefix)), LONGEST_ANSWER)


def _terms_asked(request: Request) -> Terms:
    if not request.choices:
        return STANDARD
    chosen = dict(choice.split("=", 1) for choice in request.choices if "=" in choice)
    tier = chosen.get("service_tier")
    return Terms(
        tier=None if tier in (*STANDARD_TIERS, "flex") else tier,  # a discount counts only once it is given
        fast=any(choice.startswith("speed=") and choice != "speed=standard" for choice in request.choices),
        regional=chosen.get("inference_geo", "global") != "global",
    )


def _terms_served(asked: Terms, meter: Meter) -> Terms:
    """Return the terms that the provider says it served, which may differ from those asked for."""
    tier = asked.tier
    if meter.tier in TIER_FACTORS:
        tier = meter.tier
    elif meter.tier in ("default", "standard"):
        tier = None
    speed = meter.report.get("speed")
    fast = speed == "fast" or (asked.fast and speed != "standard")
    return Terms(tier, fast, asked.regional or meter.report.get("inference_geo") == "us")
