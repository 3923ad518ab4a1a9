"""Drives a real appliance through its command line."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import suppress
from pathlib import Path

from appliance.cli.client import Client
from appliance.cli.ledger import Records
from appliance.errors import Failure
from appliance.home import Home
from sandbox.engines import docker

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
COMMAND = [sys.executable, "-m", "appliance.cli"]
VALUE_GRADER = "return self.candidate.load('solution.py').value()"


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return found


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
    return folder


def grader_source(body):
    return (
        "import json, os, subprocess, sys\nfrom coral.grader import TaskGrader\nfrom coral.types import Score, ScoreBundle\n"
        f"class Grader(TaskGrader):\n    def evaluate(self):\n{textwrap.indent(textwrap.dedent(body), ' ' * 8)}\n"
    )


class Appliance:
    def __init__(self, folder, *options, env=None):
        self.folder, self.options = folder, options
        self.home = Home(folder / "home")
        self.env = {**os.environ, "APPLIANCE_HOME": str(self.home.root), **(env or {})}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.cli("stop")
        assert not self.containers()
        assert self.json("audit", "verify")["ok"]
        assert "Traceback" not in self.home.log.read_text()

    def start(self):
        self.pid = self.json("start", "--detach", *self.options)["pid"]

    @property
    def engine(self):
        return self.last("supervisor.started")["engine"]

    def crash(self):
        os.kill(self.pid, signal.SIGKILL)
        eventually(lambda: self.cli("status", code=None).returncode == 1)

    def cli(self, *words, stdin="", code=0):
        done = subprocess.run(
            [*COMMAND, *map(str, words)], env=self.env, input=stdin, capture_output=True, text=isinstance(stdin, str)
        )
        assert code is None or done.returncode == code, f"{done.stdout}\n{done.stderr}"
        return done

    def spawn(self, *words, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([*COMMAND, *map(str, words)], env=self.env, text=True, **pipes | options)

    def json(self, *words, **options):
        done = self.cli(*words, "--json", **options)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def ledger(self):
        return Records.snapshot(self.home.ledger)

    def events(self, kind=None, **filters):
        return list(self.ledger().events(kind=kind, **filters))

    def last(self, kind):
        return self.events(kind)[-1]["data"]

    def containers(self):
        with suppress(Failure, OSError):  # `exec` keeps a spare, which is no leak
            Client(self.home).ask("DELETE", "exec", "spares")
        owner = hashlib.sha256(bytes(self.home.engine)).hexdigest()[:12]
        engine = [self.engine]
        if self.engine == "docker":
            if not (shared := docker.running_daemon()):
                # A private daemon stops with its supervisor, and all that is in its storage is this appliance's.
                return [path.name for path in (self.home.engine / "docker/containers").glob("*")]
            engine.append(f"--host=unix://{shared}")
        listing = [*engine, "ps", "--all", "--format={{.Names}}", f"--filter=label=sandbox.owner={owner}"]
        return subprocess.run(listing, capture_output=True, text=True, check=True).stdout.split()

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def policy(self, **content):
        path = self.new_folder() / "policy.yaml"
        path.write_text(json.dumps(content))
        return path

    def _exec_words(self, program, harness, image):
        argv = ["python3", "-uc", textwrap.dedent(program)] if isinstance(program, str) else program
        return ["exec", *(["--policy", self.policy(harness=harness)] if harness else []), "--image", image, "--", *argv]

    def exec(self, program, image="base", stdin="", code=0, **harness):
        """Python source, or a list of words. Keywords change the harness's envelope."""
        return self.cli(*self._exec_words(program, harness, image), stdin=stdin, code=code)

    def spawn_exec(self, program, **harness):
        return self.spawn(*self._exec_words(program, harness, "base"))

    def add_providers(self, server):
        for api, models in (("anthropic", "claude-*,mine-*"), ("openai", "gpt-*,mine-*")):
            self.cli(
                "provider",
                "add",
                api,
                "--api",
                api,
                "--url",
                server.url,
                "--models",
                models,
                "--key-stdin",
                stdin=server.key,
            )

    def task(self, body=VALUE_GRADER, solution="def value(): return 1", files=None, **config):
        config["task"] = {"name": "test", "description": "A test.", **config.get("task", {})}
        standard = {
            "task.yaml": json.dumps(config),
            "eval/grader.py": grader_source(body),
            "seed/solution.py": solution,
        }
        return write_files(self.new_folder(), standard | (files or {}))

    def grade(self, *arguments, options=(), **keywords):
        return self.json("validate", self.task(*arguments, **keywords), *options, code=None)

    def scripted(self, script, stop=1, agents=None, **keywords):
        """A task whose agents run a shell script, in which `try N` submits a solution worth N."""
        prelude = 'try() { n=$1; shift; echo "def value(): return $n" > solution.py; coral eval -m "try $n" "$@"; }\n'
        agents = {
            "runtime": "command",
            "runtime_options": {"command": prelude + textwrap.dedent(script)},
            **(agents or {}),
        }
        return self.task(agents=agents, **{"run": {"stop": {"max_real_attempts": stop}}, **keywords})

    def run(self, task, *options):
        return self.json("run", task, *options)["run"]

    def attempts(self, run):
        return self.ledger().attempts(run, recent=True)[::-1]

    def printed(self, run, agent="agent-1"):
        """What each of an agent's turns wrote, stdout and then stderr."""
        turns = [each["data"]["id"] for each in self.events("turn.ended", run=run) if each["actor"].endswith(agent)]
        return [
            b"".join(log for _, log in sorted(self.ledger().blobs_of(turn).items(), reverse=True)).decode()
            for turn in turns
        ]

    def first_turn(self, script, *options, **keywords):
        """Run a script as one turn, and return the run and what the turn printed."""
        run = self.run(
            self.scripted(
                f"test -e ~/ran && exec sleep 600; touch ~/ran\n{textwrap.dedent(script)}", stop=None, **keywords
            ),
            "--detach",
            *options,
        )
        count = (keywords.get("agents") or {}).get("count", 1)
        eventually(lambda: len(self.events("turn.ended", run=run)) >= count)
        self.cli("runs", "stop", run)
        return run, self.printed(run)[0]
