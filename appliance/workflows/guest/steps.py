"""The steps that a script is made of.

Each thread follows one branch of the script. A branch knows the journal entry of its last step, which the
next step's key includes, and the commit that its next agent starts from.
"""

from __future__ import annotations

import hashlib
import json
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from appliance.turns.coral_cli import door

TIERS = ("small", "medium", "big")
_spare_threads = threading.Semaphore(64)  # well over the most children that may run, and under the limit on processes
_here = threading.local()


class WorkflowError(Exception):
    def __init__(self, message: str, code: str = "SCRIPT_ERROR") -> None:
        super().__init__(message)
        self.code = code


@dataclass
class Branch:
    after: str
    commit: str
    tiers: dict[str, str]
    """The operator's, which outrank the script's."""
    meta: dict[str, Any] = field(default_factory=dict)
    phase: str | None = None
    phase_budget: float = math.inf
    nested: bool = False


def follow(branch: Branch) -> None:
    _here.branch = branch


def current() -> Branch:
    branch: Branch | None = getattr(_here, "branch", None)
    if not branch:
        raise WorkflowError("a thread of your own cannot be resumed; use parallel or pipeline")
    return branch


def request(route: str, on_refusal: str = "SCRIPT_ERROR", /, **content: Any) -> Any:
    try:
        return door.ask("POST", route, [json.dumps(content, allow_nan=False, ensure_ascii=False).encode()])
    except door.Refused as refusal:
        raise WorkflowError(f"{route}: {refusal}", on_refusal) from None


class Budget:
    """The tokens that a script has spent.

    Replayed calls count as they come, so a loop on `remaining()` takes the same path when it resumes.
    """

    def __init__(self) -> None:
        self.total: int | None = None
        self._by_phase: Counter[str | None] = Counter()
        self._lock = threading.Lock()

    def spend(self, phase: str | None, tokens: int) -> None:
        with self._lock:
            self._by_phase[phase] += tokens

    def spent(self, phase: str | None = None) -> int:
        with self._lock:
            return self._by_phase[phase] if phase else sum(self._by_phase.values())

    def remaining(self) -> float:
        return math.inf if self.total is None else max(0, self.total - self.spent())


budget = Budget()


def log(*words: object) -> None:
    request("log", text=" ".join(map(str, words))[:2000].encode(errors="replace").decode())


def phase(title: str, budget: int | None = None) -> None:
    branch = current()
    branch.phase = title
    branch.phase_budget = math.inf if budget is None else budget
    request("log", text=title, is_phase=True)


def _model(branch: Branch, phase: str | None, tier: str | None) -> str | None:
    if tier not in (None, *TIERS):
        raise WorkflowError(f"a tier is one of {', '.join(TIERS)}, not {tier!r}")
    tiers = {**branch.meta.get("tiers", {}), **branch.tiers}
    phases = branch.meta.get("phases", ())
    of_phase = next((each.get("model") for each in phases if isinstance(each, dict) and each["title"] == phase), None)
    model: str | None = tiers.get(tier) or of_phase or branch.meta.get("model") or tiers.get("medium")
    return model


def agent(
    prompt: str,
    *,
    label: str | None = None,
    phase: str | None = None,
    schema: dict[str, Any] | None = None,
    model: str | None = None,
    tier: str | None = None,
    agent_type: str | None = None,
    isolation: str | None = None,
    timeout: float | None = None,
    retries: int | None = None,
    skill: str | None = None,
    environment: dict[str, str] | None = None,
) -> Any:
    """Return a fresh agent's answer: text, or a value that fits `schema`. None if it failed or timed out."""
    branch = current()
    kinds = current().meta.get("agent_types", {})
    phase = phase or branch.phase
    kind = kinds.get(agent_type, {})
    if agent_type and agent_type not in kinds:
        raise WorkflowError(f"meta['agent_types'] has no {agent_type!r}")
    if isolation not in (None, "worktree"):
        raise WorkflowError(f"isolation is 'worktree' or None, not {isolation!r}")
    if phase == branch.phase and budget.spent(phase) >= branch.phase_budget:
        raise WorkflowError(f"the phase {phase!r} has spent its {branch.phase_budget} tokens", "PHASE_BUDGET")
    if label is not None:
        label = " ".join(str(label).split())[:200] or None
    entry = request(
        "agent",
        after=branch.after,
        base=branch.commit,
        prompt=f"{kind['prompt']}\n\n{prompt}" if "prompt" in kind else prompt,
        label=label,
        phase=phase,
        model=model or kind.get("model") or _model(branch, phase, tier),
        skill=skill,
        schema=schema,
        environment=environment,
        timeout=timeout,
        retries=int(timeout is not None) if retries is None else retries,
    )
    branch.after = entry["id"]
    if not isolation:
        branch.commit = entry["commit"]
    budget.spend(phase, entry["tokens"])
    return entry["result"]


def checkpoint(
    prompt: str,
    *,
    kind: str = "confirm",
    choices: Iterable[str] = (),
    default: bool | str | None = None,
    timeout: float | None = None,
) -> Any:
    """Return the operator's answer. If none comes, the workflow is aborted: `default` is only a suggestion."""
    branch = current()
    asked = {"prompt": prompt, "kind": kind, "choices": list(choices), "default": default, "timeout": timeout}
    entry = request("checkpoint", after=branch.after, **asked)
    branch.after = entry["id"]
    return entry["result"]


def _link(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def parallel(functions: Iterable[Callable[[], Any]]) -> list[Any]:
    """Run functions at once, and return their results in order.

    Their agents start from the same files, and what they change is merged.
    """
    work = list(functions)
    trunk = current()
    if not all(map(callable, work)):
        raise WorkflowError("parallel takes functions, such as `lambda: agent(...)`, and not their results")
    branches = [replace(trunk, after=_link(trunk.after, number)) for number in range(len(work))]
    results: list[Any] = [None] * len(work)
    errors: dict[int, BaseException] = {}
    numbers = iter(range(len(work)))

    def run_branches() -> None:
        for number in numbers:
            if errors:
                return
            follow(branches[number])
            try:
                results[number] = work[number]()
            except BaseException as error:
                errors[number] = error

    def run_in_thread() -> None:
        try:
            run_branches()
        finally:
            _spare_threads.release()

    helpers: list[threading.Thread] = []
    while len(helpers) < len(work) - 1 and _spare_threads.acquire(blocking=False):
        helpers.append(threading.Thread(target=run_in_thread, daemon=True))
        helpers[-1].start()
    run_branches()
    for helper in helpers:
        helper.join()
    follow(trunk)
    trunk.after = _link(trunk.after, [branch.after for branch in branches])
    if errors:
        raise errors[min(errors)]
    tips = [branch.commit for branch in branches if branch.commit != trunk.commit]
    if tips:
        trunk.commit = tips[0] if len(tips) == 1 else request("merge", "MERGE_CONFLICT", base=trunk.commit, tips=tips)
    return results
