"""`appliance workflow`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from appliance.cli import asks, output, verbs, waiting
from appliance.cli.asks import Detach, PatchFile
from appliance.cli.client import Client
from appliance.cli.options import Command, Groups, Json, PolicyName, policy_choice
from appliance.cli.verbs import Event, Id
from appliance.errors import BadInput
from appliance.workflows import ASK, WORKFLOW

Source = Annotated[str, typer.Argument(metavar="FILE", help="A script, a saved workflow's name or a workflow's id.")]
Args = Annotated[str | None, typer.Option("--args", metavar="JSON", help="The script's `args`.")]
Concurrency = Annotated[int | None, typer.Option(metavar="N", help="Children at once, up to 16.")]
MaxCalls = Annotated[int | None, typer.Option(metavar="N", help="Children in all, up to 1,000.")]
Budget = Annotated[int | None, typer.Option(metavar="TOKENS", help="For all its model calls.")]
Unattended = Annotated[bool, typer.Option("--unattended", help="Abort at a checkpoint, and do not wait.")]


def _script(source: str) -> dict[str, str]:
    path = Path(source)
    if not path.is_file() and not path.suffix and "/" not in source:
        return dict(Client().ask("GET", "scripts", source))
    try:
        with path.open(encoding="utf-8-sig") as file:
            return {"name": path.stem[:200], "script": file.read(1 << 20)}
    except (OSError, UnicodeDecodeError) as error:
        raise BadInput(f"{source}: {getattr(error, 'strerror', 'this is not UTF-8; save it as that')}") from None


def _settings(args: str | None, unattended: bool, **limits: int | None) -> dict[str, Any]:
    settings = {"unattended": unattended, "limits": {key: value for key, value in limits.items() if value is not None}}
    try:
        return settings if args is None else settings | {"args": json.loads(args)}
    except (ValueError, RecursionError) as error:
        raise BadInput(f"--args is not JSON: {error}") from None


def run(
    source: Source,
    args: Args = None,
    mode: asks.Mode = None,
    repo: asks.Repo = None,
    commit: asks.Commit = None,
    harness: asks.Harness = None,
    model: asks.ModelName = None,
    tier: Annotated[list[str] | None, typer.Option(metavar="TIER=MODEL", help="For small, medium or big.")] = None,
    effort: asks.Effort = None,
    api: asks.Api = None,
    command: asks.Shell = None,
    image: asks.Image = None,
    policy: PolicyName = None,
    concurrency: Concurrency = None,
    max_calls: MaxCalls = None,
    budget: Budget = None,
    unattended: Unattended = False,
    patch_file: PatchFile = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Run a script that directs agents, in a sandbox. Ctrl-C stops it."""
    body = asks.agent_options(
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
    )
    body |= _script(source) | _settings(args, unattended, concurrency=concurrency, calls=max_calls, tokens=budget)
    body["tiers"] = dict(each.partition("=")[::2] for each in tier or ())
    if unknown := body["tiers"].keys() - {"small", "medium", "big"}:
        raise BadInput(f"--tier {min(unknown)}: write small=MODEL, medium=MODEL or big=MODEL")
    asks.check_patch_option(patch_file, detach)
    _follow(Client().job("POST", "workflows", body=body), patch_file, detach, as_json)


def resume(
    name: Id,
    source: Annotated[str | None, typer.Argument(metavar="[FILE]", help="The script, if you have changed it.")] = None,
    args: Args = None,
    model: asks.ModelName = None,
    policy: PolicyName = None,
    concurrency: Concurrency = None,
    max_calls: MaxCalls = None,
    budget: Budget = None,
    unattended: Unattended = False,
    patch_file: PatchFile = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Go through a workflow again. Whatever is unchanged and finished comes from its journal."""
    body = _settings(args, unattended, concurrency=concurrency, calls=max_calls, tokens=budget) | policy_choice(policy)
    if source:
        body |= {"script": _script(source)["script"]}
    if model:
        body |= {"model": model}
    asks.check_patch_option(patch_file, detach)
    _follow(Client().resume("workflows", name, body), patch_file, detach, as_json)


def watch(name: Id, patch_file: PatchFile = None, as_json: Json = False) -> None:
    """Follow a workflow to its end. Ctrl-C leaves it running."""
    found = Client().ask("GET", "workflows", name)
    if not found["ended"]:
        for event in verbs.events(Client(), WORKFLOW, found["id"], found["since"]):
            _print_progress(event)
    _conclude(name, patch_file, as_json)


def _follow(started: dict[str, Any], patch_file: Path | None, detach: bool, as_json: bool) -> None:
    if detach:
        output.report(as_json, started, started["id"])
        return
    output.note(f"{started['id']} is running")
    verbs.follow_until_end(Client(), WORKFLOW, started["id"], started.get("after", 0), _print_progress)
    _conclude(started["id"], patch_file, as_json)


def _print_progress(event: Event) -> None:
    asks.print_progress(event)
    kind = event["type"]
    data = event["data"]
    time = event["time"][11:19]
    if kind == "workflow.logged":
        prefix = "phase: " if data["is_phase"] else ""
        output.note(f"{time}  {prefix}{output.cell(data['text'], 300)}")
    elif kind in ("child.started", "child.ended"):
        what = ("started", data["label"]) if kind == "child.started" else (data["state"], data["detail"])
        output.note(f"{time}  {data['id'].rpartition('/')[2]} {output.cell(': '.join(filter(None, what)), 300)}")
    elif kind == "question.asked":
        output.note(f"{time}  {_question(data['id'], data['question'])}")


def _question(name: str, question: dict[str, Any]) -> str:
    choices = {"confirm": ["yes", "no"], "input": ["TEXT"]}.get(question["kind"], question["choices"])
    hint = "" if question["default"] is None else f" (it suggests {output.cell(question['default'])})"
    prompt = question["prompt"].rstrip().replace("\n", "\n  | ")
    return f"it asks{hint}:\n  | {prompt}\n  appliance workflow answer {name} {'|'.join(choices)}"


def _conclude(name: str, patch_file: Path | None, as_json: bool) -> None:
    found = Client().ask("GET", "workflows", name)
    if as_json:
        output.emit(found)
    else:
        if failed := sum(child["state"] == "failed" for child in found["children"]):
            output.note(f"{failed} of its {len(found['children'])} children failed: `appliance workflow status {name}`")
        if found["output"]:
            output.note(found["output"].rstrip())
        if (result := found["result"]) is not None:
            output.say(result if isinstance(result, str) else json.dumps(result, indent=2, ensure_ascii=False))
    asks.conclude(found, "workflows", patch_file, quiet=as_json)


def list_(as_json: Json = False) -> None:
    """List workflows."""
    verbs.show_list(WORKFLOW, ("id", "name", "state", "phase", "children", "started"), as_json)


def show(name: Id, as_json: Json = False) -> None:
    """Describe a workflow: its children, its result, and any question that it is waiting on."""
    found = verbs.describe(WORKFLOW, name)
    if as_json:
        output.emit(found)
        return
    shown = ("id", "name", "state", "code", "detail", "phase", "tokens", "result")
    output.fields({key: found[key] for key in shown} | {key: "\n".join(found[key]) for key in ("changed", "log")})
    output.say()
    output.table(found["children"], ("number", "label", "phase", "state", "tokens", "detail"), "No children yet.")
    waiting.show(found["queue"])
    for question in found["questions"]:
        if not question["answered"]:
            output.say(f"\n{_question(question['id'], question)}")


def status(name: Id, as_json: Json = False) -> None:
    """The same as `show`."""
    show(name, as_json)


def answer(
    question: Annotated[str, typer.Argument(help="Its id, from `workflow status`.")],
    text: Annotated[str, typer.Argument(metavar="ANSWER")],
    as_json: Json = False,
) -> None:
    """Answer a checkpoint."""
    done = Client().ask("POST", "questions", question, "answer", body={"answer": text})
    output.report(as_json, done, f"{done['workflow']} has its answer.")


def patch(name: Id, child: Annotated[int | None, typer.Option(metavar="N", help="Only this child's.")] = None) -> None:
    """Print all that a workflow changed, for `git apply`. Read it first."""
    asks.print_patch("workflows", name, child)


def pause(name: Id, as_json: Json = False) -> None:
    """Stop a workflow once the children that are at work have finished."""
    done = Client().ask("POST", "workflows", name, "pause")
    output.report(as_json, done, f"{name} is {done['state']}.")


def save(
    source: Source,
    name: Annotated[str | None, typer.Option(help="By default, the file's.")] = None,
    as_json: Json = False,
) -> None:
    """Keep a script under a name, by which it can be run or nested."""
    done = Client().ask("POST", "scripts", body=_script(source) | ({"name": name} if name else {}))
    output.report(as_json, done, f"Saved {done['name']}.")


COMMANDS: list[Command] = [asks.ask]
GROUPS: Groups = {
    **verbs.group(ASK, asks.list_, asks.show, asks.watch, asks.resume, asks.patch),
    **verbs.group(WORKFLOW, run, resume, list_, show, status, watch, answer, patch, pause, save),
}
