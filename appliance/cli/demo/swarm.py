"""Takes the actor-refiner example from a message to a signed Revision, with a scripted model."""

import json
import shutil
import sys
from contextlib import redirect_stdout
from typing import Any

from appliance.cli import approver, output
from appliance.cli.client import Client
from appliance.cli.demo import script
from appliance.cli.demo.stage import stage
from appliance.cli.swarms import show_events
from appliance.errors import Failure
from appliance.home import BUNDLED
from appliance.ledger.reader import Reader
from appliance.ledger.verify import verify_home

NAME = "actor-refiner"


def run(start_options: list[str], as_json: bool) -> None:
    output.note(
        "An actor does a task, and a refiner improves the actor and then the swarm.\n"
        "The model is a script on this machine. The sandboxes, commits, grader, signatures and ledger are real."
    )
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        with stage(start_options, script.answer) as (client, _):
            found = _run_steps(client)
        report = verify_home(Reader.snapshot(client.home.ledger))
        if not report.ok or not found["refused"]:
            raise Failure(f"the demo did not go as it should: {report.problem or 'an unknown key was accepted'}")
        output.say(f"\n6. Ledger verified: {report.events} signed events, and {report.revisions} approved Revisions.")
        output.say(f"Look around with: APPLIANCE_HOME={client.home.root} appliance audit events")
    if as_json:
        output.emit(found | {"verified": vars(report), "home": str(client.home.root)})


def _create(client: Client, key: approver.Key) -> None:
    folder = shutil.copytree(
        BUNDLED / "examples" / "swarms" / NAME, client.home.root / NAME, copy_function=shutil.copyfile
    )
    manifest = json.loads((folder / "snapshot.json").read_text())
    for agent in manifest["definition"]["agents"]:
        agent |= {
            "harness": "command",
            "model": script.SMALL,
            "options": {"command": ["python3", "-c", script.HARNESS]},
        }
    (folder / "snapshot.json").write_text(json.dumps(manifest))
    made = client.job("POST", "swarms", body={"snapshot": str(folder), "owner": key.as_owner()})
    approver.sign(client, NAME, client.ask("GET", "swarms", NAME, "forks", made["fork"]), key)


def _run_steps(client: Client) -> dict[str, Any]:
    swarm = ("swarms", NAME)
    key = approver.Key.throwaway()
    _create(client, key)

    output.say("\n1. A message, a self-edit and a proposal")
    after = client.ask("POST", *swarm, "messages", body={"text": "Write slugify(title) in skills/slugs.py."})["after"]
    client.job("GET", *swarm, "idle")
    show_events(client.ask("GET", *swarm, "events", after=after))

    output.say("\n2. The pinned test, in a Fork of the first Revision and in a Fork of the proposal")
    shown = client.ask("GET", *swarm)
    for source in (shown["revision"], shown["proposals"][0]["id"]):
        fork = client.job("POST", *swarm, "forks", body={"source": source})["fork"]
        client.job("POST", *swarm, "forks", fork, "tests", on_message=lambda _: None)
    forks = client.ask("GET", *swarm)["forks"][1:]
    output.table(forks, ("id", "source", "passed", "score", "tokens"))

    output.say("\n3. What the approver sees")
    review = client.ask("GET", *swarm, "forks", fork)
    approver.present(review)

    output.say("\n4. A stranger signs it")
    refused = None
    try:
        approver.sign(client, NAME, review, approver.Key.throwaway())
    except Failure as refusal:
        refused = str(refusal)
        output.say(refused)

    output.say("\n5. The approver signs it")
    approver.sign(client, NAME, review, key)
    revisions = client.ask("GET", *swarm, "revisions")
    output.table(revisions, ("id", "parent", "source", "active"))
    return {"swarm": NAME, "forks": forks, "revisions": revisions, "refused": refused}
