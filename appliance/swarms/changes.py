"""What approving a Fork would change, for the person who signs it. Wider access comes first."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from appliance.policy import compare
from appliance.swarms.definition import Binding, Definition, Member
from appliance.swarms.resources import Setup

T = TypeVar("T")
Secrets = Callable[[str], Collection[str]]


@dataclass(frozen=True)
class ForkChange:
    wider: bool
    text: str


def between(before: Setup, after: Setup, secrets: Secrets) -> list[ForkChange]:
    old = before.definition
    new = after.definition
    found = [
        *(
            ForkChange(each.direction == "wider", f"policy: {each}")
            for each in compare.changes(before.policy, after.policy)
        ),
        *(change for pair in _differing(old.bindings, new.bindings) for change in _plugin(*pair, secrets)),
        *(change for pair in _differing(old.members, new.members) for change in _agent(*pair)),
        *(ForkChange(True, f"now {edge}") for edge in sorted(_edges(new) - _edges(old))),
        *(ForkChange(False, f"no longer {edge}") for edge in sorted(_edges(old) - _edges(new))),
    ]
    for name, was, now in _differing(*({each.id: each for each in side.tests} for side in (old, new))):
        if not was:
            found.append(ForkChange(False, f"adds the test {name}"))
        elif now:
            found.append(ForkChange(True, f"rewrites the test {name}"))
        else:
            found.append(ForkChange(True, f"drops the test {name}"))
    for name, had, has in _differing(before.images, after.images):
        if had and has:
            found.append(ForkChange(False, f"the image {name} moves from {had[:19]} to {has[:19]}"))
    return sorted(found, key=lambda change: not change.wider)


def _differing(before: Mapping[str, T], after: Mapping[str, T]) -> Iterator[tuple[str, T | None, T | None]]:
    return ((key, before.get(key), after.get(key)) for key in {**before, **after} if before.get(key) != after.get(key))


def _edges(definition: Definition) -> set[str]:
    return {
        *(f"{route.sender} can write to {route.to}" for route in definition.routes),
        *(f"the plugin {each.plugin} can write to {each.ingress_to}" for each in definition.plugin_ingress),
        *(f"{agent} can use and edit the plugin {each.id}" for each in definition.plugins for agent in each.exposed_to),
    }


def _plugin(name: str, was: Binding | None, now: Binding | None, secrets: Secrets) -> Iterator[ForkChange]:
    if not now:
        yield ForkChange(False, f"drops the plugin {name}")
        return
    is_live = now.mode == "live"
    held = ", ".join(sorted(secrets(name)))
    access = ""
    if is_live:
        access = ", with the plugin envelope's network"
        if held:
            access += f" and the secrets {held}"
    if not was:
        yield ForkChange(True, f"adds the plugin {name} in {now.mode} mode{access}")
    elif (was.commit, was.command) != (now.commit, now.command):
        yield ForkChange(is_live, f"the plugin {name} runs new code, {now.commit[:12]} as `{now.command}`{access}")
    if was and was.mode != now.mode:
        yield ForkChange(is_live, f"the plugin {name} goes from {was.mode} to {now.mode} mode{access}")


def _agent(name: str, was: Member | None, now: Member | None) -> Iterator[ForkChange]:
    if not now:
        yield ForkChange(False, f"removes the agent {name}")
    elif not was:
        options = f", {json.dumps(now.options)}" if now.options else ""
        yield ForkChange(True, f"adds the agent {name}: {now.harness}, {now.model}{options}")
    else:
        for key, old, new in _differing(was.as_json(), now.as_json()):
            yield ForkChange(key in ("harness", "options"), f"{name}'s {key}: {json.dumps(old)} -> {json.dumps(new)}")
