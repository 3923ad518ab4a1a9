"""Reads a task and its seed in workers. The seed's contents never come back to the supervisor."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from appliance import workers
from appliance.documents import Document
from appliance.policy import files
from appliance.policy.model import Policy
from appliance.repos.store import Commit, Store
from appliance.tasks import loading, snapshot
from appliance.tasks.loading import Task
from appliance.tasks.snapshot import Snapshot


@dataclass(frozen=True)
class Imported:
    snapshot: Snapshot
    left_out: list[str]
    origin: str | None
    paths: list[str]
    """The seed's files, unless it went into a store."""
    seed: Commit | None
    """The seed's commit, if it went into a store."""


async def load(path: Path, overrides: Sequence[str], policy: Policy) -> tuple[Task, Policy]:
    """Return the task, and `policy` as the task narrows it. The narrowing is not left to a worker."""
    task = await workers.run(loading.load, path, overrides)
    if task.config.policy:
        section = task.document.section("policy")
        policy = _within_default_budget(policy, files.narrow(policy, section), section)
    return task, policy


def _within_default_budget(given: Policy, narrowed: Policy, section: Document) -> Policy:
    """Keep a task's own budget from exceeding the default one that it replaces, unless the operator overrode it."""
    default = given.default_budget_in_force.usd
    keys = (("run_budget", "usd"), ("harness", "models", "budget", "usd"))
    if default is None or narrowed.default_budget_in_force.usd is not None:
        return narrowed
    if any(loading.is_overridden(section, key) for key in keys):
        return narrowed
    usd = default if narrowed.run_budget.usd is None else min(default, narrowed.run_budget.usd)
    return narrowed.having(run_budget=narrowed.run_budget.model_copy(update={"usd": usd}))


async def take(
    task: Task, folder: Path, repository: Path | None = None, commit: str = "HEAD", store: Store | None = None
) -> Imported:
    """Split the task into `folder`, and put its seed into `store` if that is given."""
    found = await workers.run(_take, task, folder, repository, commit, store, limits=workers.BULK)
    return replace(found, snapshot=found.snapshot.model_copy(update={"folder": folder, "config": task.config}))


def _take(task: Task, folder: Path, repository: Path | None, commit: str, store: Store | None) -> Imported:
    taken, seed = snapshot.take(task, folder, repository, commit)
    if store:
        return Imported(taken, seed.left_out, seed.origin, [], store.seed(seed.files.values()))
    return Imported(taken, seed.left_out, seed.origin, sorted(seed.files), None)


def copy(source: Path, target: Path) -> None:
    """Keep a whole task, once it is known to be sound. This is a job for a worker."""
    task = loading.load(source)
    with tempfile.TemporaryDirectory() as trial:
        snapshot.take(task, Path(trial))
    snapshot.Copier(task).copy(task.folder, target)
