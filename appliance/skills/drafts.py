"""What Creators write. A draft is fixed by its digests, checked in sandboxes, and live only once it is approved."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from aiohttp import web

from appliance import workers
from appliance.door.serving import save_body
from appliance.errors import Failure, NotFound
from appliance.ids import new_id
from appliance.launch.launcher import Job
from appliance.ledger.reader import Reader, where
from appliance.ledger.writer import Fact
from appliance.policy.model import Policy
from appliance.skills import examining, staging
from appliance.skills.events import CheckResult, DraftApproved, DraftChecked, DraftRejected, DraftSubmitted
from appliance.skills.graphs import Reading, Skill
from appliance.skills.reports import Draft, DraftReview, DraftState
from appliance.skills.staging import Staged
from appliance.skills.store import SkillChange, Skills, clashes
from appliance.workers import scratch
from sandbox.live import Capture
from sandbox.spec import INPUTS, Command

CHECK_SECONDS = 600
MAX_LOG = 64 << 10
IN_A_COPY = f'cp -R {INPUTS}/skills /tmp/skills && cd "/tmp/skills/$0" && exec "$@"'
OPEN = ("unchecked", "failed", "ready")
JSON_COLUMNS = ("skills", "faults", "checks")


@dataclass(frozen=True)
class CheckSetup:
    """Where a draft's checks run."""

    policy: Policy
    image: str
    source: Path
    """The repository that it was distilled from, in a folder that no sandbox can write."""


async def examine(store: Skills, request: web.BaseRequest, *, keep: bool) -> Staged:
    """Examine the files that a Creator sends. With `keep`, sound ones go on the disk, without being live."""
    async with scratch.folder(store.home) as folder:
        await save_body(request, folder / "received", examining.MAX_BYTES)
        staged = await workers.run(staging.from_draft, folder / "received", folder if keep else None)
        if keep and not staged.faults:
            await store.store_versions(folder, staged.skills)
    return staged


async def stage(store: Skills, request: web.BaseRequest, author: str, run: str) -> list[Fact]:
    """Keep the files, and return the fact that makes them a draft, unless they are the author's last one."""
    staged = await examine(store, request, keep=True)
    sound = [] if staged.faults else staged.skills
    last = last_of(store, author)
    if last and (last.skills, last.faults) == (sound, staged.faults):
        return []
    return [Fact(DraftSubmitted(id=new_id("draft", 4), skills=sound, faults=staged.faults), author, run)]


def last_of(store: Skills, author: str) -> Draft | None:
    name = store.ledger.value("SELECT id FROM drafts WHERE author = ? ORDER BY seq DESC", author)
    return named(store, name) if name else None


def listing(store: Skills, name: str | None = None) -> list[Draft]:
    """Return every draft, oldest first, or the one that is named."""
    clause, parameters = where({"id = ?": name})
    rows = store.ledger.rows(f"SELECT * FROM drafts{clause} ORDER BY seq", *parameters)
    return [Draft(**row | {key: json.loads(row[key]) for key in JSON_COLUMNS}) for row in rows]


def named(store: Skills, name: str, *states: str) -> Draft:
    """Return a draft. Raises: NotFound. Failure, if `states` are given and it is in none of them."""
    if not (found := listing(store, name)):
        raise NotFound(f"there is no draft {name}; `appliance skills drafts` lists them")
    [draft] = found
    if states and draft.state not in states:
        raise Failure(f"{name} is {draft.state}, and this needs a draft that is {' or '.join(states)}")
    return draft


async def check(store: Skills, name: str, setup: CheckSetup, actor: str) -> None:
    """Run a draft's checks and record the results. Each has its own sandbox, so none can affect another."""
    draft = named(store, name, *OPEN)
    inputs = {f"skills/{skill.name}": store.folder_of(skill) for skill in draft.skills}
    command = Command((), {"SOURCE": f"{INPUTS}/source"}, inputs=inputs | {"source": setup.source})
    results = []
    logs = {}
    for skill in draft.skills:
        checks = await workers.run(examining.checks_in, store.folder_of(skill))
        for path, argv in checks.items():
            each = replace(command, argv=["sh", "-c", IN_A_COPY, skill.name, *argv])
            job = Job(f"{draft.run}/{name}", "script", setup.policy, setup.image, each, draft.run)
            label = f"{skill.name}/{path}"
            result, logs[label] = await _run(store, job, label)
            results.append(result)
    checked = DraftChecked(id=name, checks=results, passed=all(each.passed for each in results))
    kept = await store.ledger.keep_all(logs)
    await store.ledger.append(Fact(checked, actor, draft.run, kept))


async def _run(store: Skills, job: Job, label: str) -> tuple[CheckResult, bytes]:
    async with store.launcher.launch(job, output := Capture()) as session:
        await session.sandbox.close_stdin()
        deadline = asyncio.get_running_loop().call_later(CHECK_SECONDS, session.end, "time")
        try:
            outcome = await session.wait()
        finally:
            deadline.cancel()
    result = CheckResult(name=label, passed=outcome.succeeded, detail=f"it {outcome}", sandbox=session.sandbox.name)
    return result, bytes(output.stdout[-MAX_LOG:] + output.stderr[-MAX_LOG:])


def check_reviewable(ledger: Reader, name: str, as_of: int) -> None:
    """Refuse a number that no review can have shown, since a mistyped one would approve what nobody saw."""
    if not ledger.value("SELECT 1 FROM skill_versions WHERE seq = ?", as_of):
        raise Failure(f"no review was as of {as_of}; take the command from `appliance skills review {name}`")


async def approve(store: Skills, name: str, actor: str, *, overwrite: bool, as_of: int | None) -> None:
    """Make a draft's skills live, unless one would replace a skill that changed after `as_of` (or else the draft)."""

    def decide(live: Mapping[str, Skill]) -> SkillChange:
        draft = named(store, name, "ready")
        skills = draft.skills
        Reading(faults=clashes(live, skills, overwrite=overwrite)).validated()
        query = "SELECT 1 FROM skill_versions WHERE name = ? AND seq > ?"
        for replaced in _replaced(live, skills):
            if store.ledger.value(query, replaced, draft.seq if as_of is None else as_of):
                since = "this draft was made" if as_of is None else "your review"
                raise Failure(f"{replaced} has changed since {since}; see `appliance skills review {name}`")
        approved = DraftApproved(id=name, skills={each.name: each.digest for each in skills})
        return SkillChange(skills, along_with=[Fact(approved, actor, draft.run)])

    await store.change(decide, actor)


async def reject(store: Skills, name: str, reason: str, actor: str) -> None:
    def decide(_live: Mapping[str, Skill]) -> SkillChange:
        run = named(store, name, "invalid", *OPEN).run
        return SkillChange(along_with=[Fact(DraftRejected(id=name, reason=reason), actor, run)])

    await store.change(decide, actor)


def _replaced(live: Mapping[str, Skill], skills: list[Skill]) -> list[str]:
    return [each.name for each in skills if live.get(each.name, each).digest != each.digest]


async def discard(store: Skills, run: str) -> None:
    """Remove the files of the drafts of work that has been purged."""
    submitted = store.ledger.events(run=run, kind=DraftSubmitted.TYPE)
    await store.remove_versions([skill["digest"] for event in submitted for skill in event["data"]["skills"]])


def of_work(ledger: Reader, run: str) -> list[DraftState]:
    rows = ledger.rows("SELECT id, state FROM drafts WHERE run = ? AND state != 'superseded' ORDER BY seq", run)
    return [DraftState(**row) for row in rows]


async def describe(store: Skills, name: str) -> DraftReview:
    """Return a draft, with all that approving it would change."""
    draft = named(store, name)
    live = store.select().skills
    as_of = store.ledger.value("SELECT coalesce(max(seq), 0) FROM skill_versions")
    replaces = _replaced(live, draft.skills)
    command = f"appliance skills approve {name}"
    if replaces:
        command += f" --overwrite --as-of {as_of}"
    versions = [
        (each.name, store.folder_of(live[each.name]) if each.name in live else None, store.folder_of(each))
        for each in draft.skills
    ]
    return DraftReview(
        **dict(draft),
        replaces=replaces,
        as_of=as_of,
        command=command,
        diff=(await workers.run(examining.diff, versions)).decode(errors="replace"),
        logs={check: log.decode(errors="replace") for check, log in store.ledger.blobs_of(name).items()},
    )
