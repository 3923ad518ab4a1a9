"""Runs each page's `sh` blocks in order, in one shell, with real harnesses and a scripted model.

A page's stage makes what the page assumes, and swaps what is outside this machine for something of our own.
"""

import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from platformdirs import user_cache_path

from tests.docs.pages import PAGES, blocks, commands
from tests.support import skills as library
from tests.support.appliance import ROOT, Appliance, eventually, write_files
from tests.support.model import HARNESSES, ModelServer
from tests.support.servers import Site

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

NOT_RUN_HERE = {
    r"(sudo )?\./run ": "CI is these",
    r"apt-get |ln -s .* /usr/local/bin|systemctl |kubectl |.* /etc/systemd/": "they change the host",
    r"python3 -m venv /opt|/opt/appliance/bin/pip |docker ": "tests/upkeep/test_installs.py runs the Dockerfile",
}


class Stage:
    def __init__(self, appliance, model, site):
        self.appliance, self.model, self.site, self.folder = appliance, model, site, appliance.folder
        self.swaps = {
            r" \[[A-Z][^]]*\]": "",  # what is optional
            "appliance service install": "appliance service install --folder .",
        }
        (self.folder / "examples").symlink_to(ROOT / "examples")

    def newest(self, table):
        """A placeholder's value, once the command before it has made the thing."""
        return lambda: eventually(lambda: self.appliance.ledger().value(f"SELECT id FROM {table} ORDER BY rowid DESC"))

    def repository(self, name):
        return library.commit(write_files(self.folder / name, {"src/main.py": "print(1)\n"}))

    def agents_run(self, script):
        """Each harness runs this once, and then answers."""
        self.appliance.add_providers(self.model)
        shell = HARNESSES["claude_code"][1]
        self.model.reply = lambda request: "Done." if b"tool_result" in request.raw else shell(script)

    def a_run(self, script="try 1", stop=1, *options, **keywords):
        run = self.appliance.run(self.appliance.scripted(script, stop, **keywords), *options)
        attempt = eventually(lambda: [each for each in self.appliance.attempts(run) if each["score"]])[0]
        self.swaps |= {r"\bRUN\b": run, r"\bCOMMIT\b": attempt["commit"], r"\bATTEMPT\b": attempt["id"]}
        return attempt["id"]

    def README(self):
        self.appliance.cli("stop")
        self.repository("untrusted")
        self.swaps |= {"--key-stdin": f"--key-stdin --url {self.model.url}", r"\bRUN\b": self.newest("runs")}
        self.swaps |= {"^appliance run .*": r"\g<0> --detach"}

    def audit(self):
        self.appliance.cli("attest", self.a_run(), "--out", receipt := self.folder / "receipt")
        self.swaps["^cosign .*"] = rf"(cd {receipt} && \g<0>)"

    def backups(self):
        self.a_run()
        (self.folder / "appliance.pub").write_text(self.appliance.ledger().public_key())

    def dashboard(self):
        (self.folder / "host.yaml").write_text(blocks("dashboard", "yaml")[0])
        self.swaps["^appliance start (.*)/run/appliance/"] = r"appliance stop; appliance start \1./"

    def gateway(self):
        self.swaps["provider add .*--key-stdin"] = rf"\g<0> --url {self.model.url}"

    def operations(self):
        policy = blocks("operations", "yaml")[0].replace("https://witness.example.org", self.site.url)
        (self.folder / "host.yaml").write_text(policy.replace("9464", free_port()))
        self.swaps["^curl .*follow=true'"] = r"grep -q ledger.created < <(\g<0> --no-buffer 2> /dev/null)"

    def performance(self):
        self.swaps |= {r"^\.venv/bin/python": f"cd {ROOT} && python", "--count 100000": "--count 100"}

    def runs(self):
        self.repository("project")
        self.a_run("try 1; sleep 600", None, "--detach", agents={"count": 2})
        self.swaps["^appliance runs resume (run-\\w+).*"] = r"\g<0> --detach; appliance runs stop \1"

    def skills(self):
        draft = f"mkdir -p /drafts/faiss && echo {shlex.quote(library.page('faiss', role='operating'))} > /drafts/faiss/SKILL.md"
        self.agents_run(f"{draft} && mkdir /drafts/faiss/checks && echo true > /drafts/faiss/checks/it.sh")
        write_files(self.folder / ".claude/skills", library.skill("mine"))
        source = library.commit(write_files(self.folder / "library", library.skill("pdf", "Fill in a pdf form.")))
        self.swaps |= {r"https://github\S+": str(source), r"draft-1a2b3c4d": self.newest("drafts")}
        for name in ("forms", "faiss"):
            self.repository(name)

    def swarms(self):
        self.agents_run(
            "chat reply <<< Noted && coral send --to critic --text Look || coral send --to concierge --text Seen"
        )
        self.swaps |= {"8200": free_port(), "^appliance swarm approve .*": r"\g<0> <<< y"}

    def workflows(self):
        self.agents_run("echo fixed >> src/main.py")
        edit = self.model.reply
        self.model.reply = lambda request: "[]" if b"List the bugs" in request.raw else edit(request)
        self.repository("untrusted")
        (self.repository("project") / "audit.py").write_text(blocks("workflows", "python")[0])
        self.swaps |= {"ask-1a2b3c4d": self.newest("asks"), "^appliance workflow run": r"cd project && \g<0>"}

    def swapped(self, command):
        for pattern, value in self.swaps.items():
            if re.search(pattern, command):
                command = re.sub(pattern, value() if callable(value) else value, command)
        return command


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return str(taken.getsockname()[1])


def runnable(page):
    return [each for each in commands(page) if not re.match("|".join(NOT_RUN_HERE), each)]


@pytest.mark.parametrize("page", list(filter(runnable, PAGES)))
def test_the_commands_work(page, tmp_path):
    with ModelServer() as model, Site() as site, Appliance(tmp_path) as appliance:
        stage = Stage(appliance, model, site)
        getattr(stage, page, lambda: None)()
        env = appliance.env | {"HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{appliance.env['PATH']}"}
        env |= {"XDG_CONFIG_HOME": str(tmp_path / ".config"), "XDG_CACHE_HOME": str(user_cache_path())}
        exports = ["true"]
        try:
            for command in map(stage.swapped, runnable(page)):
                script = "\n".join([*exports, command])
                done = subprocess.run(
                    ["bash", "-ec", script], cwd=tmp_path, env=env, input=model.key, capture_output=True, text=True
                )
                assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
                exports += [command] * command.startswith("export ")
        finally:
            subprocess.run(["bash", "-ec", "\n".join([*exports, "appliance stop"])], cwd=tmp_path, env=env, check=True)
