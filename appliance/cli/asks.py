"""`appliance ask` and `appliance asks`, and what they share with workflows."""

import os
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from appliance.cli import output, verbs, waiting
from appliance.cli.client import Client
from appliance.cli.options import Json, PolicyName, policy_choice
from appliance.cli.verbs import Event, Id
from appliance.errors import BadInput, Failure
from appliance.workflows import ASK

Mode = Annotated[
    Literal["researcher", "creator"] | None,
    typer.Option(help="A Researcher, the default, uses skills. A Creator drafts them."),
]
Repo = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Work on a copy of this repository's last commit, or of this folder.")
]
Commit = Annotated[str | None, typer.Option(metavar="REV", help="Another commit of --repo.")]
Harness = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="claude_code, codex, pi, opencode, acp or command. By default, what suits your provider."
    ),
]
ModelName = Annotated[str | None, typer.Option("--model", metavar="NAME")]
Effort = Annotated[str | None, typer.Option(metavar="LEVEL")]
Api = Annotated[
    Literal["messages", "chat", "responses"] | None,
    typer.Option(help="For Pi and OpenCode. By default, what suits the model."),
]
Shell = Annotated[
    str | None,
    typer.Option("--command", metavar="CMD", help="Your own harness: it reads the prompt and prints the answer."),
]
Image = Annotated[str | None, typer.Option(metavar="I", help="By default, the harness's own.")]
Detach = Annotated[bool, typer.Option("--detach", "-d", help="Return once it has started.")]
PatchFile = Annotated[Path | None, typer.Option("--patch", metavar="FILE", help="Write the patch here.")]


def agent_options(repo: Path | None, policy: str | None, **others: str | None) -> dict[str, Any]:
    given = others | policy_choice(policy) | {"repo": os.path.abspath(repo) if repo else None}
    return {key: value for key, value in given.items() if value is not None}


def ask(
    prompt: Annotated[str | None, typer.Argument(metavar="PROMPT", help="With -, it is read from stdin.")] = None,
    mode: Mode = None,
    repo: Repo = None,
    commit: Commit = None,
    resume: Annotated[str | None, typer.Option(metavar="ID", help="Go on with an earlier ask.")] = None,
    harness: Harness = None,
    model: ModelName = None,
    effort: Effort = None,
    api: Api = None,
    command: Shell = None,
    image: Image = None,
    policy: PolicyName = None,
    patch_file: PatchFile = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Give one request to one sandboxed agent. Get its answer, and a patch of what it changed."""
    if prompt == "-":
        prompt = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    body = agent_options(
        repo,
        policy,
        mode=mode,
        commit=commit,
        harness=harness,
        model=model,
        effort=effort,
        api=api,
        command=command,
        image=image,
        prompt=(prompt or "").strip() or None,
    )
    if resume and (fixed := body.keys() - {"prompt", "policy", "model"}):
        raise BadInput(f"--{min(fixed)} is fixed when an ask starts, so it cannot go with --resume")
    if not resume and "prompt" not in body:
        raise BadInput("give a prompt")
    check_patch_option(patch_file, detach)
    client = Client()
    started = client.resume("asks", resume, body) if resume else client.job("POST", "asks", body=body)
    if detach:
        output.report(as_json, started, started["id"])
        return
    verbs.follow_until_end(client, ASK, started["id"], started.get("after", 0), print_progress)
    _give_answer(started["id"], patch_file, as_json)


def _give_answer(name: str, patch_file: Path | None, as_json: bool) -> None:
    found = Client().ask("GET", "asks", name)
    output.report(as_json, found, found["answer"] or "")
    conclude(found, "asks", patch_file, quiet=as_json)


def check_patch_option(patch_file: Path | None, detach: bool) -> None:
    if patch_file and (detach or not patch_file.parent.is_dir()):
        raise BadInput("--patch cannot go with --detach" if detach else f"there is no folder {patch_file.parent}")


def print_progress(event: Event) -> None:
    if event["type"].endswith((".denied", ".refused")):
        output.note(f"refused: {output.cell(event['data'].get('reason'), 300)}")
    elif event["type"] == "sandbox.queued":
        output.note(f"{event['actor']} is {waiting.of_event(event)}")


def conclude(found: dict[str, Any], kind: str, patch_file: Path | None, *, quiet: bool) -> None:
    """Write the patch, print next steps to stderr, and raise unless the work completed."""
    name = found["id"]
    count = len(found["changed"])
    group = "asks" if kind == "asks" else "workflow"
    if patch_file:
        with closing(Client().open("GET", kind, name, "patch")) as response:
            patch_file.write_bytes(response.read())
    notes = [f"{each['id']} is {each['state']}: `appliance skills review {each['id']}`" for each in found["drafts"]]
    if count:
        files = "files" if count > 1 else "file"
        where = patch_file or f"`appliance {group} patch {name}`"
        notes.append(f"It changed {count} {files}: {where}")
    if kind == "asks":
        notes.append(f"To go on: `appliance ask --resume {name} PROMPT`")
    if not quiet:
        for note in notes:
            output.note(note)
    if found["state"] != "completed":
        reason = ": ".join(filter(None, (found.get("code"), found["detail"])))
        failure = BadInput if found.get("code") == "INVALID_SCRIPT" else Failure
        message = f"{name} failed" if found["state"] == "failed" else f"{name} was {found['state']}"
        raise failure(f"{message}: {reason}" if reason else message)


def print_patch(kind: str, name: str, child: int | None = None) -> None:
    """Print the patch: as raw bytes to a file or pipe, and escaped to a terminal."""
    with closing(Client().open("GET", kind, name, "patch", child=child)) as response:
        for line in response:
            sys.stdout.buffer.write(
                output.safe(line.decode(errors="replace")).encode() if sys.stdout.isatty() else line
            )


def list_(as_json: Json = False) -> None:
    """List asks."""
    verbs.show_list(ASK, ("id", "mode", "state", "started", "prompt"), as_json)


def show(name: Id, as_json: Json = False) -> None:
    """Describe an ask, with its last answer."""
    found = verbs.describe(ASK, name)
    if as_json:
        output.emit(found)
        return
    shown = ("id", "mode", "harness", "state", "detail", "tokens", "draft", "prompt", "answer")
    output.fields(
        {key: found[key] for key in shown} | {"state": output.state(found), "changed": "\n".join(found["changed"])}
    )
    waiting.show(found["queue"])


def patch(name: Id) -> None:
    """Print all that the agent has changed, for `git apply`. Read it first."""
    print_patch("asks", name)


def watch(name: Id, patch_file: PatchFile = None, as_json: Json = False) -> None:
    """Wait for an ask's answer. Ctrl-C leaves it running."""
    check_patch_option(patch_file, detach=False)
    found = Client().ask("GET", "asks", name)
    if not found["ended"]:
        for event in verbs.events(Client(), ASK, found["id"], found["planned"]):
            print_progress(event)
    _give_answer(found["id"], patch_file, as_json)


def resume(
    name: Id,
    prompt: Annotated[str | None, typer.Argument(metavar="[PROMPT]", help="By default, the last one.")] = None,
    model: ModelName = None,
    policy: PolicyName = None,
    patch_file: PatchFile = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Go on with an ask, in the same conversation and worktree."""
    ask(prompt, resume=name, model=model, policy=policy, patch_file=patch_file, detach=detach, as_json=as_json)
