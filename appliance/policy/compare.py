"""Policies are ordered by what they permit: find what two have in common, and how one differs from another."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from appliance.policy import globs
from appliance.policy.host import Approver
from appliance.policy.model import Destination, Package, Policy

M = TypeVar("M", bound=BaseModel)
PLACES = ("runtime_class", "node_selector", "kubernetes", "gpu_kind")
NOT_LIMITS = (*PLACES, "checkpoints_to", "metrics_port")


@dataclass(frozen=True)
class PolicyChange:
    key: str
    direction: Literal["wider", "narrower"]
    before: Any
    after: Any

    def __str__(self) -> str:
        before, after = (json.dumps(value) for value in (self.before, self.after))
        if self.key.endswith("[]"):
            return f"{self.key[:-2]}: " + (f"adds {after}" if self.before is None else f"drops {before}")
        return f"{self.key}: {before} -> {after}".replace(
            "null", "none" if self.key.rpartition(".")[2] in NOT_LIMITS else "no limit"
        )


def meet(first: M, second: M) -> M:
    """Return the policy that permits only what both do."""
    return type(first).model_construct(
        **{name: _meet(name, getattr(first, name), getattr(second, name)) for name in type(first).model_fields}
    )


def _meet(name: str, first: Any, second: Any) -> Any:
    if name in PLACES:  # these have no order, so the second, which is the ceiling, decides
        return first | second if isinstance(first, dict) else second or first
    if isinstance(first, BaseModel):
        return meet(first, second)
    if isinstance(first, tuple):
        ceiling = _Rules(second)
        common = list(dict.fromkeys(rule for a in first for b in ceiling.near(a) for rule in _overlap(a, b)))
        others = _Rules(common)
        return tuple(rule for rule in common if not others.cover(rule, besides=rule))
    if isinstance(first, dict):  # forwards: the same place, under whatever name
        places = _Rules(list(second.values()))
        return {name: rule for name, rule in first.items() if places.cover(rule)}
    return min(first, second, key=_width)


def _width(value: Any) -> float:
    if isinstance(value, str):
        return value in ("runc", "digests")
    return float("inf") if value is None else float(value)


def _overlap(a: Any, b: Any) -> list[Any]:
    """Return the rules that permit exactly what both of these do."""
    if isinstance(a, Destination):
        shared = globs.intersect(a.host, b.host) if a.port == b.port else []
        return [a.model_copy(update={"host": host, "private": a.private and b.private}) for host in shared]
    if isinstance(a, Package):
        hashes = tuple(h for h in a.hashes if h in b.hashes) if a.hashes and b.hashes else a.hashes or b.hashes
        if (a.version and b.version and a.version != b.version) or (a.hashes and not hashes):
            return []
        shared = globs.intersect(a.name, b.name)
        return [Package.model_construct(name=n, version=a.version or b.version, hashes=hashes) for n in shared]
    if isinstance(a, Approver):
        return [a] if a == b else []
    if a.startswith("/"):
        return [max(a, b, key=len)] if PurePosixPath(max(a, b, key=len)).is_relative_to(min(a, b, key=len)) else []
    return globs.intersect(a, b)


def _name(rule: Any) -> str:
    """Return what a rule's pattern is matched against. A folder or an approver may overlap any other."""
    if isinstance(rule, Destination):
        return rule.host
    if isinstance(rule, Package):
        return rule.name
    return rule if isinstance(rule, str) and not rule.startswith("/") else "*"


class _Rules:
    """A list indexed by name, so that comparing two long ones does not try every pair."""

    def __init__(self, rules: Sequence[Any]) -> None:
        self._rules = rules
        self._patterns: list[tuple[int, str]] = []
        self._exact = defaultdict[str, list[int]](list)
        for at, name in enumerate(map(_name, rules)):
            if "*" in name:
                self._patterns.append((at, name))
            else:
                self._exact[name].append(at)

    def above(self, rule: Any) -> list[Any]:
        """Return the rules whose names match all that `rule`'s name does, in their order."""
        name = _name(rule)
        found = [at for at, pattern in self._patterns if globs.matches(pattern, name)]
        return [self._rules[at] for at in sorted(found + self._exact.get(name, []))]

    def near(self, rule: Any) -> Sequence[Any]:
        """Return the rules that may overlap `rule`."""
        return self._rules if "*" in _name(rule) else self.above(rule)

    def cover(self, rule: Any, besides: Any = None) -> bool:
        return any(_overlap(rule, each) == [rule] for each in self.above(rule) if each is not besides)


def changes(before: Policy, after: Policy) -> list[PolicyChange]:
    return list(_changes("", before, after))


def _changes(prefix: str, before: BaseModel, after: BaseModel) -> Iterator[PolicyChange]:
    for name in type(after).model_fields:
        key = prefix + name
        old = getattr(before, name)
        new = getattr(after, name)
        if old == new:
            continue
        if isinstance(new, BaseModel) and name not in PLACES:
            yield from _changes(f"{key}.", old, new)
            continue
        old_text, new_text = (_as_written(side, name) for side in (before, after))
        if isinstance(new, tuple | dict) and name not in PLACES:
            yield from (PolicyChange(f"{key}[]", "wider", None, text) for text in _beyond(new, new_text, old))
            yield from (PolicyChange(f"{key}[]", "narrower", text, None) for text in _beyond(old, old_text, new))
        else:
            yield PolicyChange(key, "wider" if _is_wider(name, old, new) else "narrower", old_text, new_text)


def _as_written(model: BaseModel, name: str) -> Any:
    """Return a field as a file would have it. One that has its default may be left out of the dump."""
    return model.model_dump(mode="json", include={name}).get(name, getattr(model, name))


def _is_wider(name: str, old: Any, new: Any) -> bool:
    if name in PLACES:
        return not (name == "node_selector" and new.items() >= old.items())
    if name == "approvals":
        return bool(new < old)
    if name == "checkpoints_to":  # the witness that had them no longer does
        return old is not None
    if name == "metrics_port":
        return new is not None
    return _width(new) > _width(old)


def _beyond(rules: Any, texts: Any, others: Any) -> list[Any]:
    """Return the written form of each of `rules` that `others` do not cover."""
    if isinstance(rules, dict):
        rules = list(rules.values())
        texts = [{k: v} for k, v in texts.items()]
        others = list(others.values())
    known = _Rules(others)
    return [text for rule, text in zip(rules, texts, strict=True) if not known.cover(rule)]
