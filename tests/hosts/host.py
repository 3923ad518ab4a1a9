"""Drives the appliance in a virtual machine, and scripts the model that its harnesses talk to."""

import json
import os
import shlex

from tests.docs.pages import blocks, commands_in
from tests.hosts.machine import CHECKOUT, has_virtualization
from tests.support.model import HARNESSES

SINE = "printf 'from math import sin as approximate\\n' > solution.py && coral eval -m DONE-MARK"
EDIT = "echo DONE-MARK > fixed.txt"
UNTRUSTED = """
git init -q untrusted
cd untrusted
echo 'all: ; false' > Makefile
git add Makefile
git -c user.name=test -c user.email=test@example.invalid commit -qm Start
"""


def documented(page, containing):
    """The commands of the one `sh` block on a page that has this text."""
    [block] = (each for each in blocks(page, "sh") if containing in each)
    return commands_in(block)


def images_first(program, cache, *names):
    """Commands that build images before the boot, where emulation would take a quarter of an hour over each.

    The machine's own mmdebstrap, npm and Podman still do the work. With KVM or BUILD_IN_MACHINE=1, there are none.
    """
    if has_virtualization() or os.environ.get("BUILD_IN_MACHINE"):
        return []
    appliance = f"APPLIANCE_HOME=/tmp/builder XDG_CACHE_HOME={cache} {program}"
    return [
        "mount -t tmpfs none /run && mount -t tmpfs none /dev/shm && mount -t tmpfs none /sys && mkdir -p /sys/fs/cgroup",
        f"{appliance} start --detach",
        *(f"{appliance} image build {name}" for name in names),
        f"{appliance} stop",
        "rm -rf /tmp/builder /var/lib/containers/storage/{libpod,db.sql}",
    ]


def runs_once(script):
    """A model that has Claude Code or Codex run a script, which must say DONE-MARK, and then answers."""

    def reply(request):
        if b"DONE-MARK" in request.raw or not request.body.get("tools"):
            return "It is fixed."
        return HARNESSES["claude_code" if request.path == "/v1/messages" else "codex"][1](script)

    return reply


class Host:
    """One account on a machine. `prelude` starts each of its shells."""

    def __init__(self, machine, user="root", prelude=""):
        self.machine, self._user, self._prelude = machine, user, prelude

    def shell(self, script, **options):
        return self.machine.shell(f"cd {CHECKOUT}\n{self._prelude}\n{script}", self._user, **options)

    def json(self, *words, **options):
        done = self.shell(shlex.join(["appliance", *map(str, words), "--json"]), **options)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def events(self, kind, *filters):
        return [event["data"] for event in self.json("audit", "events", "--type", kind, *filters)]

    def add_providers(self, model):
        for api, models in (("anthropic", "claude-*"), ("openai", "gpt-*")):
            options = ("--api", api, "--models", models, "--url", model.url, "--key-stdin")
            self.json("provider", "add", api, *options, stdin=model.key)

    def assert_conforms(self, runtime):
        report = self.json("doctor", code=None)
        failed = [check for check in report["checks"] if not check["passed"]]
        assert not failed, failed
        assert report["runtime"] == runtime
        return report
