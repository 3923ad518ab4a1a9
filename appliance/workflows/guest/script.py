"""Runs a workflow's script, and reports how it ended."""

from __future__ import annotations

import ast
import json
import linecache
import os
import sys
import traceback
from dataclasses import replace
from typing import Any

from appliance.workflows.guest import patterns, repeatable, steps
from appliance.workflows.guest.steps import Branch, WorkflowError

HELPERS = {
    steps: ("agent", "parallel", "checkpoint", "phase", "log", "budget", "WorkflowError"),
    patterns: (
        *("pipeline", "verify", "judge_panel", "completeness_check"),
        *("loop_until_dry", "retry", "gate", "recover_missing"),
    ),
}


def load(source: str, name: str) -> tuple[Any, dict[str, Any]]:
    """Compile a script, and return its code and its `meta`."""
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    try:
        tree = ast.parse(source, name)
        code = compile(tree, name, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        hint = "; set `result` instead" if "'return' outside" in str(error) else ""
        place = f"{name}:{getattr(error, 'lineno', None) or 1}"
        raise WorkflowError(f"{place}: {getattr(error, 'msg', error)}{hint}", "INVALID_SCRIPT") from None
    for node in tree.body:
        if isinstance(node, ast.Assign) and [getattr(target, "id", None) for target in node.targets] == ["meta"]:
            try:
                return code, dict(ast.literal_eval(node.value))
            except (ValueError, TypeError):
                raise WorkflowError(f"{name}:{node.lineno}: meta must be a literal dict", "INVALID_SCRIPT") from None
    return code, {}


def execute(code: Any, args: Any) -> Any:
    scope = {name: getattr(module, name) for module, names in HELPERS.items() for name in names}
    scope |= {"__name__": "__main__", "__builtins__": repeatable.BUILTINS}
    scope |= {"args": args, "cwd": os.getcwd(), "workflow": workflow}
    try:
        exec(code, scope)
    except SystemExit as leaving:
        if leaving.code:
            raise WorkflowError(f"the script exited with {leaving.code}") from None
    return scope.get("result")


def workflow(name_or_script: str, args: Any = None) -> Any:
    """Return the result of a saved workflow, or of the text of one. It shares this one's files, journal and limits."""
    outer = steps.current()
    if outer.nested:
        raise WorkflowError("workflows nest one level deep")
    is_name = name_or_script.replace("-", "_").isidentifier()
    source = steps.request("saved", name=name_or_script) if is_name else name_or_script
    code, meta = load(source, f"{name_or_script}.py" if is_name else "nested.py")
    inner = replace(outer, meta=meta, nested=True)
    steps.follow(inner)
    try:
        return execute(code, args)
    finally:
        outer.after = inner.after
        outer.commit = inner.commit
        steps.follow(outer)


def explain(error: BaseException) -> dict[str, str]:
    """Return the error's code and detail, with only the script's own lines in the traceback."""
    code = error.code if isinstance(error, WorkflowError) else "SCRIPT_ERROR"
    frames = [each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith("/")]
    what = str(error) if isinstance(error, WorkflowError) else f"{type(error).__name__}: {error}"
    detail = "\n".join([what[:2000], *(f"  {each.filename}:{each.lineno}: {each.line}"[:200] for each in frames[-8:])])
    return {"code": code, "detail": detail.encode(errors="replace").decode()}


def main() -> None:
    with open("/input/workflow.json") as file:
        given = json.load(file)
    steps.budget.total = given["tokens"]
    trunk = Branch(given["id"], given["seed"], given["tiers"])
    steps.follow(trunk)
    try:
        code, trunk.meta = load(given["script"], f"{given['name']}.py")
        steps.request("begin", "INVALID_SCRIPT", name=trunk.meta.get("name"))
        result = execute(code, given["args"])
        ending = {}
        if isinstance(result, dict) and result.get("complete") is False:
            ending = {"code": "WORKFLOW_INCOMPLETE", "detail": "its result says that it is not complete"}
        steps.request("finish", commit=trunk.commit, result=result, **ending)
    except Exception as error:
        steps.request("finish", commit=trunk.commit, **explain(error))
    sys.stdout.flush()
    os._exit(0)  # a thread that the script left running must not keep it open
