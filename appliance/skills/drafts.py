"""What Creators write. A draft is fixed by its digests, checked in sandboxes, and live only once it is approved."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from aiohttp import web

from appliance import workers
from appliance.door.serving import save_body
from appliance.errors import Failure, NotFound
from appliance.ids import new_id
from appliance.launch.launcher import Job
from appliance.ledger.reader import Row, where
from appliance.ledger.writer import Fact
from appliance.policy.model import Policy
from appliance.skills import examining, staging
from appliance.skills.graphs import Reading, Skill
from appliance.skills.staging import Staged
from appliance.skills.store import Change, Skills, clashes
from appliance.workers import scratch
from sandbox.live import Capture
from sandbox.spec import INPUTS, Command

CHECK_SECONDS, MAX_LOG = 600, 64 << 10
IN_A_COPY = f'cp -R {INPUTS}/skills /tmp/skills && cd "/tmp/skills/$0" && exec "$@"'
OPEN = ("unchecked", "failed", "ready")


@dataclass(frozen=True)
class Bench:
    """Where a draft's checks run."""

    policy: Policy
    image: str
    source: Path
    """The repository that it was distilled from, in a folder that no sandbox can write."""


async def examine(store: Skills, request: web.BaseRequest, *, keep: bool) -> Staged:
    """Of the files that a Creator sends. With `keep`, sound ones go on the disk, without being live."""
    async with scratch.folder(store.home) as folder:
        await save_body(request, folder / "received", examining.MAX_BYTES)
        staged = await workers.run(staging.from_draft, folder / "received", folder if keep else None)
        if keep and not staged.faults:
            await store.shelve(folder, staged.skills)
    return staged


async def stage(store: Skills, request: web.BaseRequest, author: str, run: str) -> list[Fact]:
    """Keep the files, and return the fact that makes them a draft, unless they are the author's last one."""
    staged = await examine(store, request, keep=True)
    sound = [] if staged.faults else staged.skills
    data = {"skills": [each.model_dump(mode="json") for each in sound], "faults": staged.faults}
    if (last := last_of(store, author)) and data.items() <= last.items():
        return []
    return [Fact("draft.submitted", author, {"id": new_id("draft", 4), **data}, run)]


def last_of(store: Skills, author: str) -> Row | None:
    name = store.ledger.value("SELECT id FROM drafts WHERE author = ? ORDER BY seq DESC", author)
    return named(store, name) if name else None


def listing(store: Skills, name: str | None = None) -> list[Row]:
    clause, parameters = where({"id = ?": name})
    rows = store.ledger.rows(f"SELECT * FROM drafts{clause} ORDER BY seq", *parameters)
    return [row | {key: json.loads(row[key]) for key in ("skills", "faults", "checks")} for row in rows]


def named(store: Skills, name: str, *states: str) -> Row:
    if not (found := listing(store, name)):
        raise NotFound(f"there is no draft {name}; `appliance skills drafts` lists them")
    if states and found[0]["state"] not in states:
        raise Failure(f"{name} is {found[0]['state']}, and this needs a draft that is {' or '.join(states)}")
    return found[0]


def _skills(draft: Row) -> list[Skill]:
    return [Skill.model_validate(each) for each in draft["skills"]]


async def check(store: Skills, name: str, bench: Bench, actor: str) -> None:
    """Each check gets a sandbox to itself, so that none can speak for another."""
    draft = named(store, name, *OPEN)
    inputs = {f"skills/{skill.name}": store.folder_of(skill) for skill in _skills(draft)}
    command = Command((), {"SOURCE": f"{INPUTS}/source"}, inputs=inputs | {"source": bench.source})
    results, logs = [], {}
    for skill in _skills(draft):
        checks = await workers.run(examining.checks_in, store.folder_of(skill))
        for path, argv in checks.items():
            each = replace(command, argv=["sh", "-c", IN_A_COPY, skill.name, *argv])
            job = Job(f"{draft['run']}/{name}", "script", bench.policy, bench.image, each, draft["run"])
            result, logs[f"{skill.name}/{path}"] = await _run(store, job)
            results.append({"name": f"{skill.name}/{path}", **result})
    data = {"id": name, "checks": results, "passed": all(each["passed"] for each in results)}
    kept = await store.ledger.keep_all(logs)
    await store.ledger.append(Fact("draft.checked", actor, data, draft["run"], kept))


async def _run(store: Skills, job: Job) -> tuple[dict[str, Any], bytes]:
    async with store.launcher.launch(job, output := Capture()) as session:
        await session.sandbox.close_stdin()
        deadline = asyncio.get_running_loop().call_later(CHECK_SECONDS, session.end, "time")
        try:
            outcome = await session.wait()
        finally:
            deadline.cancel()
    result = {"passed": outcome.succeeded, "detail": f"it {outcome}", "sandbox": session.sandbox.name}
    return result, bytes(output.stdout[-MAX_LOG:] + output.stderr[-MAX_LOG:])


async def approve(store: Skills, name: str, actor: str, *, overwrite: bool) -> None:
    def decide(live: Mapping[str, Skill]) -> Change:
        draft = named(store, name, "ready")
        Reading(faults=clashes(live, _skills(draft), overwrite=overwrite)).sound()
        data = {"id": name, "skills": {each["name"]: each["digest"] for each in draft["skills"]}}
        return Change(_skills(draft), along_with=[Fact("draft.approved", actor, data, draft["run"])])

    await store.change(decide, actor)


async def reject(store: Skills, name: str, reason: str, actor: str) -> None:
    def decide(_live: Mapping[str, Skill]) -> Change:
        run = named(store, name, "invalid", *OPEN)["run"]
        return Change(along_with=[Fact("draft.rejected", actor, {"id": name, "reason": reason}, run)])

    await store.change(decide, actor)


async def describe(store: Skills, name: str) -> Row:
    """With all that approving it would change."""
    draft, live = named(store, name), store.select().skills

    versions = [
        (each.name, store.folder_of(live[each.name]) if each.name in live else None, store.folder_of(each))
        for each in _skills(draft)
    ]
    return draft | {
        "replaces": [each.name for each in _skills(draft) if live.get(each.name, each).digest != each.digest],
        "diff": (await workers.run(examining.diff, versions)).decode(errors="replace"),
        "logs": {check: log.decode(errors="replace") for check, log in store.ledger.blobs_of(name).items()},
    }
