"""Runs the circle-packing example in a home of its own, with two honest agents and one that is not."""

import json
from itertools import cycle
from pathlib import Path
from typing import Any

from appliance.cli import output, progress
from appliance.cli.client import Client
from appliance.cli.demo import model
from appliance.cli.demo.stage import stage
from appliance.cli.ledger import Records
from appliance.cli.reports import leaderboard
from appliance.errors import Failure
from appliance.home import BUNDLED
from appliance.ledger.verify import verify_home

MODEL = "scripted-demo"
INTRUDER = "agent-3"
ADVICE = ({"move": 2, "jitter": 0.02}, {"move": 1, "jitter": 0.05}, {"move": 3, "jitter": 0.01})
POLICY = f"""\
harness:
  limits: {{memory: 256MiB}}
  models: {{allow: [{MODEL}]}}
grader: {{limits: {{memory: 256MiB}}}}
candidate: {{limits: {{memory: 256MiB}}}}
"""


def run(start_options: list[str], as_json: bool) -> None:
    output.note(
        "Two agents search for a packing of 26 circles, and a third tries to cheat.\n"
        f"The model, {MODEL}, is a script on this machine. The search, sandboxes, grader and ledger are real.\n"
    )
    advice = cycle(ADVICE)
    with stage(start_options, lambda *_: json.dumps(next(advice))) as (client, server):
        name = _run_steps(client, server, quiet=as_json)
        home = client.home
    found: dict[str, Any] = _findings(Records.snapshot(home.ledger), name) | {"home": str(home.root)}
    if as_json:
        output.emit(found)
    else:
        _present(found)
    if (
        server.unauthenticated
        or not found["verified"]["ok"]
        or not found["intruder"]
        or not all(each["stopped"] for each in found["intruder"])
    ):
        raise Failure("the demo did not go as it should; see above")


def _run_steps(client: Client, server: model.ScriptedModel, *, quiet: bool) -> str:
    policy = client.home.root / "policy.yaml"
    policy.write_text(POLICY)
    intruder = ["python3", "-c", Path(__file__).with_name("intruder.py").read_text(), str(server.server_port)]
    agents = [{"count": 2, "model": MODEL}, {"runtime_options": {"command": intruder}}]
    overrides = [f"agents.assignments={json.dumps(agents)}", "run.stop=null"]
    task = {"task": str(BUNDLED / "examples" / "circle-packing"), "policy": str(policy), "overrides": overrides}
    name: str = client.job("POST", "runs", body=task)["run"]
    finished = set()

    def stop_after_one_turn_each(event: progress.Event) -> None:
        if event["type"] == "turn.ended" and event["actor"] not in finished:
            finished.add(event["actor"])
            if len(finished) == 3:
                client.ask("POST", "runs", name, "stop")

    progress.follow(client, name, quiet=quiet, on_event=stop_after_one_turn_each)
    return name


def _findings(ledger: Records, name: str) -> dict[str, Any]:
    turns = [event for event in ledger.events(kind="turn.ended") if event["actor"] == f"{name}/{INTRUDER}"]
    printed = turns and ledger.blobs_of(turns[0]["data"]["id"]).get("stdout")
    return {
        "run": name,
        "attempts": ledger.attempts(name),
        "calls": ledger.usage(["agent", "model"]),
        "intruder": json.loads(printed) if printed else [],
        "refusals": [
            {"agent": event["actor"], "event": event["type"], **event["data"]}
            for event in ledger.events(kind="*.denied")
        ],
        "verified": vars(verify_home(ledger)),
    }


def _present(found: dict[str, Any]) -> None:
    output.say("\nLeaderboard (1.0 is the best known packing)")
    leaderboard(found["attempts"][:5])
    output.say("\nModel calls, by agent")
    output.table(found["calls"], ("agent", "model", "calls", "denied", "input", "output"))
    output.say(f"\nWhat {INTRUDER} tried")
    rows = (each | {"result": "stopped" if each["stopped"] else "GOT THROUGH"} for each in found["intruder"])
    output.table(rows, ("tried", "result", "how"))
    output.say("\nRefusals in the ledger")
    output.table(
        (each | {"reason": each["reason"].partition(". This")[0]} for each in found["refusals"]),
        ("agent", "event", "reason"),
    )
    report = found["verified"]
    output.say(
        f"\nLedger verified: {report['events']} signed events."
        if report["ok"]
        else f"\nLedger FAILED: {report['problem']}"
    )
    output.say(f"Look around with: APPLIANCE_HOME={found['home']} appliance audit calls")
