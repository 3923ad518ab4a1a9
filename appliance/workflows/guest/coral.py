"""`coral` for an ask or a workflow's child: what runs around the harness, and `coral skills`."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
from contextlib import suppress
from typing import NoReturn

from appliance.skills.guest import bundle
from appliance.turns.coral_cli import door, turn, worktree
from appliance.workflows.guest import requirements

SKILLS = "/skills"
DRAFTS = "/drafts"


class RequestTurn(turn.Turn):
    def prepare(self) -> None:
        request = turn.read_input("request.json")
        worktree.ensure(self.plan["base"], self.plan["agent"])
        if request["environment"] and (unmet := requirements.problem(**request["environment"])):
            give_up(unmet)
        link_skills(request["listed"], self.skills_folder)

    def hand_over(self) -> None:
        try:
            if os.path.isdir(DRAFTS) and os.listdir(DRAFTS):
                door.ask("POST", "draft", bundle.pack(DRAFTS))
            worktree.ensure(self.plan["base"], self.plan["agent"])
            send_changes(self.plan["base"])
        except (door.Refused, OSError) as problem:
            give_up(f"its work could not be handed over: {problem}")


def give_up(reason: str) -> NoReturn:
    door.ask("POST", "problem", text=reason[:500])
    sys.exit(f"coral: {reason}")


def link_skills(names: list[str], folder: str) -> None:
    """Link skills into the harness's folder, so that it loads the read-only originals."""
    os.makedirs(folder, exist_ok=True)
    for entry in list(os.scandir(folder)):
        if entry.is_symlink():
            os.unlink(entry)
        elif entry.name in names:
            if entry.is_dir():
                shutil.rmtree(entry.path)
            else:
                os.unlink(entry.path)
    for name in names:
        os.symlink(f"{SKILLS}/{name}", f"{folder}/{name}")


def send_changes(base: str) -> None:
    """Send one commit on `base` of all that is in the worktree. The agent's own index and branch stay as they are."""
    os.environ["GIT_INDEX_FILE"] = f"{worktree.ROOT}/.git/coral-index"
    for leftover in ("", ".lock"):
        with suppress(FileNotFoundError):
            os.unlink(os.environ["GIT_INDEX_FILE"] + leftover)
    with suppress(FileNotFoundError):
        shutil.copy2(f"{worktree.ROOT}/.git/index", os.environ["GIT_INDEX_FILE"])
    worktree.git("add", "--all")
    tree = worktree.git("write-tree")
    if tree == worktree.git("rev-parse", f"{base}^{{tree}}"):
        door.ask("POST", "changes", commit=base, index=0)
        return
    commit = worktree.git("commit-tree", tree, "-p", base, "-m", "Changes")
    parts = worktree.pack(commit, base)
    door.ask("POST", "changes", parts, commit=commit, index=len(parts[0]))


def search(options: argparse.Namespace) -> None:
    found = door.ask("GET", "skills", query=" ".join(options.words)[:500], limit=options.limit)
    lines = [f"{SKILLS}/{each['path']}: {each['description']}" for each in found]
    print(json.dumps(found) if options.json else "\n".join(lines) or "No skill matches.")


def check(_options: argparse.Namespace) -> None:
    if not os.path.isdir(DRAFTS):
        raise door.Refused("only a Creator writes skills")
    found = door.ask("POST", "faults", bundle.pack(DRAFTS))
    print("\n".join([*found["faults"], *(f"warning: {each}" for each in found["warnings"])]) or "No faults.")
    sys.exit(bool(found["faults"]))


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(prog="coral")
    skills = root.add_subparsers(required=True, metavar="COMMAND").add_parser("skills", help="find and check skills")
    verbs = skills.add_subparsers(required=True, metavar="VERB")
    each = verbs.add_parser("search", help=f"find skills in {SKILLS}, best first")
    each.add_argument("words", nargs="+")
    each.add_argument("--limit", type=int, default=10)
    each.add_argument("--json", action="store_true", help="print JSON")
    each.set_defaults(action=search)
    verbs.add_parser("check", help=f"list every fault in {DRAFTS}").set_defaults(action=check)
    return root


def run_command() -> None:
    options = parser().parse_args()
    options.action(options)


def main() -> None:
    turn.main(RequestTurn, run_command)
