"""Each kind of work, started so that one agent runs a shell script."""

import textwrap
from dataclasses import dataclass

import pytest

from appliance import kinds
from appliance.cli.client import Client
from tests.support.appliance import Appliance, eventually
from tests.support.model import ModelServer
from tests.support.skills import OBEDIENT, script_file
from tests.support.swarm import Swarm

WITH_TOY = {kinds.EXTRA_PACKAGES: "tests.work.toy"}
GROUPS = {"run": "runs", "swarm": "swarm", "ask": "asks", "workflow": "workflow", "toy": "toys"}
WITH_AGENTS = ("run", "swarm", "ask", "workflow")


@dataclass
class Work:
    host: Appliance
    kind: str
    id: str

    def cli(self, verb, *words, **options):
        return self.host.cli(GROUPS[self.kind], verb, self.id, *words, **options)

    def resume(self):
        self.cli("resume", *(["--detach"] if self.kind in ("run", "ask", "workflow") else []))

    def listed(self):
        return [each for each in self.host.json(GROUPS[self.kind], "list") if each["id"] == self.id]

    def row(self):
        return Client(self.host.home).ask("GET", "work", self.id)

    def events(self, kind=None):
        return self.host.json("audit", "events", "--run", self.id, *(["--type", kind] if kind else []))

    def read(self, name):
        """A file in its agent's HOME, or "" while there is none."""
        for path in self.host.home.volumes.glob(f"{self.id}.*/agent/{name}"):
            try:
                return path.read_text()
            except FileNotFoundError:  # the volume is being moved
                break
        return ""

    def until_started(self, times):
        eventually(lambda: self.read("starts").count("x") == times)


def start(host, kind, script, **policy):
    script = f"printf x >> ~/starts\n{textwrap.dedent(script)}"
    path = host.policy(**policy)
    options = ("--policy", path)
    if kind == "run":
        name = host.run(host.scripted(f"cat > ~/prompt\n{script}", stop=None), "--detach", *options)
    elif kind == "swarm":
        swarm = Swarm(host, options=options)
        swarm.post(f"cp /tmp/prompt ~/prompt\n{script}")
        name = swarm.id
    elif kind == "ask":
        name = host.json("ask", "--command", "tee ~/prompt | sh", script, "--detach", *options)["id"]
    elif kind == "workflow":
        source = script_file(host, f"log({script!r}); result = agent({script!r})")
        name = host.json("workflow", "run", source, OBEDIENT[0], "tee ~/prompt | sh", "--detach", *options)["id"]
    else:
        name = Client(host.home).job("POST", "toys", body={"script": script, "policy": str(path)})["id"]
    return Work(host, kind, name)


@pytest.fixture(scope="package")
def host(tmp_path_factory):
    with Appliance(tmp_path_factory.mktemp("work"), env=WITH_TOY) as running, ModelServer() as server:
        running.add_providers(server)
        yield running


@pytest.fixture
def begin(host):
    """Starts work, and stops it after the test."""
    started = []

    def begin(kind, script, **policy):
        started.append(start(host, kind, script, **policy))
        return started[-1]

    yield begin
    for work in started:
        work.cli("stop", code=None)
