"""A run of CORAL, started by its own command. Its harness is a script that notes each prompt and waits."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.peers import is_alive, running
from tests.support.appliance import eventually, write_files

NAME = "CORAL"
HARNESS = """\
#!/bin/sh
printf '%s %s\\0' "$(date +%s.%N)" "$2" >> "$HOME/prompts"
exec sleep 3600
"""
GIT = "[user]\nname = bench\nemail = bench@appliance.invalid\n[gc]\nauto = 0\n"


class Run:
    def __init__(self, program: Path, folder: Path) -> None:
        self._folder, self._attempts = folder, folder / "results/run/.coral/public/attempts"
        write_files(folder, {"bin/claude": HARNESS, ".gitconfig": GIT, "prompts": ""})
        (folder / "bin/claude").chmod(0o755)
        (folder / "bin/coral").symlink_to(program)
        self.env = {"HOME": str(folder), "PATH": f"{folder}/bin{os.pathsep}{os.defpath}", "LANG": "C.UTF-8"}

    def cli(self, *words: str, agent: int = 1) -> str:
        worktree = self._folder / f"results/run/agents/agent-{agent}"
        return subprocess.run(words, cwd=worktree, env=self.env, check=True, capture_output=True, text=True).stdout

    def shell(self, script: str, agent: int = 1) -> str:
        return self.cli("sh", "-c", script, agent=agent)

    def prompts(self) -> list[tuple[float, str]]:
        """When each harness was started, and with what. That is how CORAL delivers a heartbeat."""
        records = (self._folder / "prompts").read_text().split("\0")[:-1]
        return [(float(time), text) for time, _, text in (record.partition(" ") for record in records)]

    def scored(self) -> dict[str, float]:
        """When each commit's score was written."""
        return {path.stem: path.stat().st_mtime for path in self._attempts.glob("*.json")}

    def add_history(self, count: int) -> None:
        """Copies of the first real attempt's record."""
        real = json.loads(next(self._attempts.glob("*.json")).read_text())
        for number in range(count):
            record = real | {"commit_hash": f"{number:040x}", "score": number % 997}
            (self._attempts / f"{number:040x}.json").write_text(json.dumps(record, indent=2))


@contextmanager
def started(program: Path, task: Path, agents: int) -> Iterator[Run]:
    """`task` is a folder of its own, which becomes its home."""
    run = Run(program, task)
    settings = ["run.session=local", "workspace.repo_path=./seed", "workspace.run_dir=./results/run"]
    with running([program, "start", "-c", "task.yaml", *settings], task, run.env) as process:
        eventually(lambda: is_alive(process, task) and len(run.prompts()) >= agents, 120)
        yield run
