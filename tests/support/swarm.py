"""Swarms whose agents run the text of each message as a shell script."""

import json

from cryptography.hazmat.primitives import serialization as formats
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from appliance.cli.approver import Key
from appliance.cli.client import Client
from appliance.ids import new_id
from tests.support.appliance import write_files

OBEY = """\
cat > /tmp/prompt
python3 -c '
import json
for event in json.load(open("/input/events.json")):
    print(event["data"]["content"][0].get("text") or event["data"]["content"][0]["note"])
' > /tmp/script
save() { echo "$2" > "$1"; git add -A; git commit -qm "Write $1"; }
. /tmp/script 2>&1"""


def agent(name, policy="single-event", **more):
    return {"id": name, "harness": "command", "model": "m", "turnPolicy": policy, "options": {"command": OBEY}} | more


def a_test(script="true", to="a", expect="agent.turn.recorded", name="works", **more):
    data = {"to": [f"agent/{to}"], "content": [{"type": "text", "text": script}]}
    inputs = [{"type": "communication.sent", "data": data}]
    return {"id": name, "inputEvents": inputs, "expect": {"eventType": expect}, **more}


def snapshot(folder, files=None, manifest=None, **definition):
    """By default, the agents a and b, with a route from a to b."""
    definition = {
        "agents": [agent("a"), agent("b")],
        "routes": [{"from": "a", "to": "b"}],
        "tests": [a_test()],
    } | definition
    names = [each["id"] for each in definition["agents"]]
    whole = {
        "formatVersion": 1,
        "name": "test",
        "definition": definition,
        "workspaces": {name: name for name in names},
        "pluginBundles": {each["id"]: each["id"] for each in definition.get("plugins", ())},
        **(manifest or {}),
    }
    roles = {f"{name}/AGENTS.md": f"You are {name}.\n" for name in names}
    return write_files(folder, {"snapshot.json": json.dumps(whole), **roles, **(files or {})})


def new_key(folder):
    path = folder / new_id("key")
    path.write_bytes(
        Ed25519PrivateKey.generate().private_bytes(
            formats.Encoding.PEM, formats.PrivateFormat.OpenSSH, formats.NoEncryption()
        )
    )
    return Key.open(path)


class Swarm:
    def __init__(self, appliance, folder=None, options=(), key=None, **contents):
        self.appliance, self.client, self.name = appliance, Client(appliance.home), new_id("s", 4)
        self.id, self.key = f"swarm-{self.name}", key or new_key(appliance.folder)
        folder = folder or snapshot(appliance.new_folder(), **contents)
        self.created = appliance.json("swarm", "create", folder, "--name", self.name, "--key", self.key.path, *options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cli("stop", code=None)

    def cli(self, verb, *words, **options):
        return self.appliance.cli("swarm", verb, self.name, *words, **options)

    def json(self, verb, *words, **options):
        return self.appliance.json("swarm", verb, self.name, *words, **options)

    def get(self, *path, **query):
        return self.client.ask("GET", "swarms", self.name, *path, **query)

    def job(self, *path, **body):
        return self.client.job("POST", "swarms", self.name, *path, body=body, on_message=lambda _: None)

    def events(self, kind=None, **query):
        return [each for each in self.get("events", limit=1000, **query) if kind in (None, each["type"])]

    def post(self, script, to="a", fork=None):
        return self.client.ask("POST", "swarms", self.name, "messages", body={"text": script, "to": [to], "fork": fork})

    def settle(self, fork=None):
        self.client.job("GET", "swarms", self.name, "idle", fork=fork)

    def do(self, script, to="a", fork=None):
        """Returns the turn that took the message, with what it `printed`, once all that followed has ended."""
        after = self.post(script, to, fork)["after"]
        self.settle(fork)
        turn = self.events("agent.turn.recorded", after=after, scope=fork or "main")[0]["data"]
        return turn | {"printed": self.printed(turn["turnId"])}

    def printed(self, turn):
        return self.appliance.ledger().blobs_of(turn).get("stdout", b"").decode()

    def definition(self):
        return self.get()["definition"]

    def propose(self, **changes):
        return self.job("proposals", proposal=self.definition() | changes)["proposal"]

    def fork(self, source=None, **options):
        return self.job("forks", source=source, **options)["fork"]

    def signed(self, fork, key=None):
        statement = self.get("forks", fork)["statement"]
        return {"statement": statement, "signature": (key or self.key).sign(statement)}

    def approve(self, fork, key=None):
        return self.job("forks", fork, "approvals", **self.signed(fork, key))

    def main(self):
        """All that a refused approval must leave as it was."""
        shown = self.get()
        return shown["revision"], shown["definition"], {each["id"]: each["head"] for each in shown["agents"]}
