"""Completion in the real shells, and the lazy imports that it must see through."""

import os
import shlex
import subprocess
import sys

import pytest

from appliance.cli import main
from tests.support.appliance import COMMAND

# zsh completes only in its line editor, so this stands in for the two functions that the script calls there.
ASK = {
    "bash": """eval "$(appliance completion bash)"; read -ra COMP_WORDS <<< "$LINE."; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        COMP_WORDS[-1]=${COMP_WORDS[-1]%.}; $(complete -p appliance | cut -d' ' -f5) appliance; echo "${COMPREPLY[@]}" """,
    "zsh": """compdef() { own=$1 }; _arguments() { print -r $1 }; eval "$(appliance completion zsh)"
        words=("${(@s/ /)LINE}"); CURRENT=$#words; $own""",
    "fish": 'appliance completion fish | source; complete --do-complete "$LINE"',
}


@pytest.mark.parametrize("shell", ["bash", *(pytest.param(name, marks=pytest.mark.full) for name in ("zsh", "fish"))])
def test_a_shell_completes_commands_options_and_runs(appliance, tmp_path, shell):
    (program := tmp_path / "appliance").write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
    program.chmod(0o755)
    run = appliance.run(appliance.scripted("try 1"))

    def offered(line):
        env = appliance.env | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path), "LINE": line}
        return subprocess.run([shell, "-c", ASK[shell]], env=env, capture_output=True, text=True, check=True).stdout

    assert "runs" in offered("appliance run")
    assert "stop" not in offered("appliance run")
    assert "verify" in offered("appliance audit ")
    assert "--detach" in offered("appliance runs resume --de")
    assert run in offered("appliance attempts ")


def test_no_two_commands_have_one_name_and_each_has_help():
    offers = list(main.offers())
    names = [name for commands, groups in offers for name in (*map(main.name_of, commands), *groups)]
    assert len(names) == len(set(names))
    for commands, groups in offers:
        assert all(each.__doc__ for each in [*commands, *(each for _, group in groups.values() for each in group)])


@pytest.mark.parametrize("words", [["--help"], ["status"], ["attempts", "run-none"]])
def test_a_quick_command_imports_nothing_heavy(appliance, words):
    argv = [sys.executable, "-X", "importtime", *COMMAND[1:], *words]
    lines = subprocess.run(argv, env=appliance.env, capture_output=True, text=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported
    assert not imported & {"pydantic", "asyncio", "rich", "cryptography", "aiohttp", "pygit2"}
