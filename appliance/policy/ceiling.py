"""The host policy, as a ceiling over the policy that work asks for."""

from typing import Protocol

from appliance.policy import compare, files
from appliance.policy.decide import Grant
from appliance.policy.host import HostPolicy
from appliance.policy.model import Policy, Role


class Settings(Protocol):
    def setting(self, name: str) -> str | None: ...


def stored(ledger: Settings) -> HostPolicy | None:
    text = ledger.setting("host-policy")
    return HostPolicy.model_validate_json(text) if text else None


def requested(name: str | None, host: HostPolicy | None) -> Policy:
    """Work that names no policy gets the host's, or else the default preset."""
    return host.ceiling if host and not name else files.load(name or "default")


def effective(policy: Policy, host: HostPolicy | None) -> Policy:
    """Return the policy narrowed to the host's ceiling.

    The default budget is the work's own. A host's `run_budget` bounds it and does not replace it.
    """
    met = compare.meet(policy, host.ceiling) if host else policy
    default = policy.default_budget_in_force
    return met if met.default_budget == default else met.having(default_budget=default)


def grant(policy: Policy, role: Role, host: HostPolicy | None) -> Grant:
    """Return a role's grant under a policy that is already effective."""
    ceiling = host.envelope(role) if host else None
    return Grant(role, policy.envelope(role), ceiling, policy.run_budget, policy.default_budget)
