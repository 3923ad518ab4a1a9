"""What is settled and said before work starts or resumes: which model it will call, and what it may spend."""

from collections.abc import Iterator

from appliance.errors import BadInput
from appliance.gateway.providers import Api, Providers
from appliance.launch.controls import Controls
from appliance.launch.images import Say
from appliance.policy import ceiling
from appliance.policy.decide import Grant
from appliance.policy.model import Policy
from appliance.turns.harnesses import ADAPTERS
from appliance.turns.harnesses.adapter import HarnessConfig, Options


def show_budget(controls: Controls, policy: Policy, advice: str, say: Say) -> None:
    """Tell the user the budget. `advice` says how to change it, and follows the notice of the default one."""
    effective = controls.effective(policy)
    if notice := effective.budget_notice():
        is_default = effective.work_usd != effective.run_budget.usd
        say(f"{notice} {advice}" if is_default else notice)


class Models:
    def __init__(self, providers: Providers, controls: Controls) -> None:
        self._providers = providers
        self._controls = controls

    def choose(self, harness: str, named: str | None, policy: Policy, say: Say) -> str | None:
        """Return the model to give the harness, or None to leave it with its own default.

        A model that was named is never replaced. Raises: BadInput, if the harness could call no model at all.
        """
        adapter = ADAPTERS[harness]
        if named or not adapter.default_api:
            return named
        grant = self._grant(policy)
        default = adapter.known_models[0]
        obstacle = self._obstacle(grant, adapter.default_api, default)
        if not obstacle:
            return None
        if not (model := next(self._usable(harness, grant), None)):
            raise BadInput(
                f"{harness} has no model to call; name one with --model or agents.model. "
                f"Its default is {default}, and {obstacle}"
            )
        cause = "no provider serves" if grant.model(default).allowed else "the policy does not allow"
        say(f"Model: {model}, because {cause} {harness}'s default, {default}.")
        return model

    def check(self, harness: str, model: str | None, options: Options, policy: Policy) -> None:
        """Raises: BadInput, if the policy would refuse the model that was named."""
        name = ADAPTERS[harness](HarnessConfig("", options, model)).requested_model
        if name and not (verdict := self._grant(policy).model(name)).allowed:
            raise BadInput(str(verdict))

    @property
    def apis(self) -> set[Api]:
        """Return the APIs of the configured providers."""
        return {provider.api for provider in self._providers.all.values()}

    def has_model(self, harness: str, policy: Policy) -> bool:
        """Return whether `choose` would find one."""
        return any(self._usable(harness, self._grant(policy)))

    def _grant(self, policy: Policy) -> Grant:
        return ceiling.grant(self._controls.effective(policy), "harness", self._controls.host)

    def _usable(self, harness: str, grant: Grant) -> Iterator[str]:
        """Yield the models that the harness may call: first the models that the harness knows, and then any that the
        policy or a provider names in full.
        """
        adapter = ADAPTERS[harness]
        candidates = [*adapter.known_models, *grant.envelope.models.allow]
        for provider in self._providers.all.values():
            candidates += provider.models
        for model in candidates:
            if adapter.default_api and "*" not in model and not self._obstacle(grant, adapter.default_api, model):
                yield model

    def _obstacle(self, grant: Grant, api: Api, model: str) -> str | None:
        if not (verdict := grant.model(model)).allowed:
            return str(verdict)
        if not self._providers.serving(api, model):
            return f"no provider serves it; add one with `appliance provider add NAME --api {api} --models {model}`"
        return None
