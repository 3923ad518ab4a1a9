"""May this role do that, and by which rule? The door, the gateway and `policy explain` all ask here."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from packaging.utils import canonicalize_version

from appliance.policy import globs
from appliance.policy.model import Budget, DefaultBudget, Envelope, Package, Role


@dataclass(frozen=True)
class Verdict:
    allowed: bool
    reason: str
    """The rule that allows it, or what is missing."""
    remedy: str | None = None
    """A policy line that would allow it."""

    def __str__(self) -> str:
        return f"{self.reason}. This policy line would allow it: {self.remedy}" if self.remedy else self.reason


@dataclass(frozen=True)
class Grant:
    """One role's envelope, already narrowed to the host's ceiling."""

    role: Role
    envelope: Envelope
    ceiling: Envelope | None = None
    run_budget: Budget = field(default_factory=Budget)
    default_budget: DefaultBudget = field(default_factory=DefaultBudget)

    def model(self, name: str) -> Verdict:
        return self._models(name)

    def provider_tool(self, name: str) -> Verdict:
        what = f"provider tool {name}"
        return self._decide(what, "models.provider_tools", name, lambda e: _matching(e.models.provider_tools, name))

    def host(self, host: str, port: int, *, private: bool = False) -> Verdict:
        """Decide on a canonical host name. Ask again with `private` once it is known to be a non-public address."""
        line = {"host": host, "port": port} | ({"private": True} if private else {})
        return self._decide(
            f"{host}:{port}" + (", a non-public address," if private else ""),
            "egress",
            line,
            lambda envelope: (
                rule.model_dump(exclude=None if rule.private else {"private"})
                for rule in envelope.egress
                if rule.port == port and globs.matches(rule.host, host) and rule.private >= private
            ),
        )

    def package(self, name: str) -> Verdict:
        """Decide whether any release of a package may be installed."""
        return self._decide(
            f"package {name}", "packages", name, lambda e: _matching([p.name for p in e.packages], name)
        )

    def package_file(self, name: str, version: str | None, sha256: str | None) -> bool:
        return any(_admits(rule, version, sha256) for rule in self._packages(name))

    @cached_property
    def _models(self) -> Callable[[str], Verdict]:
        """Return a cached decider: every call asks, and nearly always about the same model."""

        def decide(name: str) -> Verdict:
            return self._decide(f"model {name}", "models.allow", name, lambda e: _matching(e.models.allow, name))

        return lru_cache(16)(decide)

    @cached_property
    def _packages(self) -> Callable[[str], list[Package]]:
        """Return a cached look-up of a package's rules: a lock file has hundreds, and a project's page thousands of
        files.
        """
        return lru_cache(1)(lambda name: [rule for rule in self.envelope.packages if globs.matches(rule.name, name)])

    def _decide(self, what: str, key: str, line: Any, rules: Callable[[Envelope], Iterable[Any]]) -> Verdict:
        for rule in rules(self.envelope):
            return Verdict(True, f"{self.role}.{key}: {json.dumps(rule)}")
        remedy = f"[{json.dumps(line)}]"
        for part in reversed(key.split(".")):
            remedy = f"{{{part}: {remedy}}}"
        blame = " by the host policy" if self.ceiling and not any(rules(self.ceiling)) else ""
        return Verdict(False, f"{what} is not allowed for the {self.role} role{blame}", f"{self.role}: {remedy}")


def _matching(patterns: Iterable[str], name: str) -> Iterable[str]:
    return (pattern for pattern in patterns if globs.matches(pattern, name))


def _admits(rule: Package, version: str | None, sha256: str | None) -> bool:
    pinned = not rule.version or canonicalize_version(rule.version) == canonicalize_version(version or "")
    return pinned and (not rule.hashes or sha256 in rule.hashes)
