"""The pure parts: Definitions, what a change is, what passes a test, reapplying, and signatures."""

import json
import sqlite3
from contextlib import closing

import pygit2
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.errors import BadInput, Failure
from appliance.ledger import revisions, sshsig
from appliance.ledger.verify import verify_home
from appliance.ledger.writer import Fact, Ledger
from appliance.policy import files
from appliance.swarms import changes, written
from appliance.swarms.definition import Definition
from appliance.swarms.events import RevisionActivated
from appliance.swarms.resources import Setup
from appliance.swarms.workspaces import Workspaces
from graders.archive import FILE, Entry
from tests.support.swarm import Swarm, a_test, agent, new_key

PLUGIN = {"id": "p", "command": "p", "commit": "0" * 40, "exposedTo": [], "mode": "live"}
GOOD = {
    "agents": [agent("a"), agent("b")],
    "routes": [{"from": "a", "to": "b"}],
    "plugins": [PLUGIN],
    "tests": [a_test()],
}
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["id", "to", "command", "env"]), inner),
    max_leaves=4,
)


def read(data):
    return written.parse(json.dumps(data).encode(), "file").validate(Definition)


@pytest.mark.parametrize(
    ("why", "change"),
    [
        ("the agent a appears twice", {"agents": [agent("a"), agent("a"), agent("b")]}),
        ("the command coral appears twice", {"plugins": [PLUGIN | {"command": "coral"}]}),
        ("unknown agent z", {"plugins": [PLUGIN | {"exposedTo": ["z"]}]}),
        ("unknown plugin z", {"pluginIngress": [{"plugin": "z", "ingressTo": "a"}]}),
        ("unknown agent z", {"tests": [a_test(to="z")]}),
        ("cannot be called", {"agents": [agent("fork-1")]}),
        (r"agents\[0\].id", {"agents": [agent("../a")]}),
        ("did you mean `turnPolicy`", {"agents": [agent("a", turn_policy="x")]}),
        ("at most 128 KiB", {"tests": [a_test("x" * 140_000)]}),
    ],
)
def test_a_fault_in_a_definition_is_named(why, change):
    with pytest.raises(BadInput, match=why):
        read(GOOD | change)


@given(st.data())
def test_any_change_to_a_definition_is_refused_clearly_or_can_be_signed_and_read_back(data):
    place = whole = json.loads(json.dumps(GOOD))
    while True:
        key = data.draw(st.sampled_from(list(place) if isinstance(place, dict) else range(len(place))))
        if not place[key] or not isinstance(place[key], dict | list) or data.draw(st.integers(0, 4)) == 0:
            break
        place = place[key]
    place[key] = data.draw(VALUES)
    try:
        definition = read(whole)
    except BadInput:
        return
    assert revisions.digest(definition.as_json()) == revisions.digest(read(definition.as_json()).as_json())


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (
            {"plugins": [PLUGIN | {"commit": "1" * 40}]},
            "runs new code, 111111111111 as `p`, with the plugin envelope's network and the secrets KEY",
        ),
        ({"plugins": [PLUGIN | {"exposedTo": ["a"]}]}, "a can use and edit the plugin p"),
        ({"pluginIngress": [{"plugin": "p", "ingressTo": "a"}]}, "the plugin p can write to a"),
        ({"routes": [{"from": "b", "to": "a"}]}, "b can write to a"),
        ({"tests": [a_test(expect="other")]}, "rewrites the test works"),
        ({"tests": []}, "drops the test works"),
    ],
)
def test_wider_access_is_listed_first(change, text):
    narrower = {"agents": [agent("a", model="other"), agent("b")]}
    before, after = (Setup(read(each), files.load("default"), {}) for each in (GOOD, GOOD | narrower | change))
    first, *rest = changes.between(before, after, lambda _: ["KEY"])
    assert first.wider
    assert text in first.text
    assert rest
    assert not any(each.wider for each in rest)


EDITS = st.lists(st.tuples(st.sampled_from("wxyz"), st.sampled_from("12")), max_size=3)


@settings(max_examples=40)
@given(of_main=EDITS, of_fork=EDITS)
def test_reapplying_keeps_both_sides_or_refuses(tmp_path_factory, of_main, of_fork):
    workspaces = Workspaces(folder := tmp_path_factory.mktemp("git"))
    workspaces._flush = lambda _: None
    base = workspaces.seed([Entry("w", FILE, b"0")])
    repository, who = pygit2.Repository(folder / "objects.git"), pygit2.Signature("t", "t@example.org")

    def commit(edits, side):
        head = base
        for name, text in edits:
            tree = repository.TreeBuilder(repository[head].tree)
            tree.insert(name, repository.create_blob(text), FILE)
            head = str(repository.create_commit(None, who, who, side, tree.write(), [head]))
        return head

    main, fork = commit(of_main, "main"), commit(of_fork, "fork")
    try:
        head, _ = workspaces.reapply(base, main, fork)
    except Failure:
        assert dict(of_main).keys() & dict(of_fork).keys()
        return
    assert workspaces.descends(head, fork)
    assert {entry.path: entry.content.decode() for entry in workspaces.files(head)} == {"w": "0"} | dict(
        of_fork
    ) | dict(of_main)


@given(st.binary(), st.integers(0, 300), st.characters())
def test_a_signature_fits_only_its_message_and_names_only_its_key(message, at, character):
    signature = sshsig.sign(Ed25519PrivateKey.from_private_bytes(bytes(32)), message)
    signer = sshsig.signer(signature, message)
    with pytest.raises(ValueError, match="not an Ed25519 signature"):
        sshsig.signer(signature, message + b".")
    try:
        assert sshsig.signer(signature[:at] + character + signature[at + 1 :], message) == signer
    except ValueError as error:
        assert "not an Ed25519 signature" in str(error)


async def test_verification_refuses_a_revision_that_the_log_signed_and_approvers_did_not(appliance, tmp_path):
    """As whoever held the appliance's key, and no approver's, would forge one."""
    with Swarm(appliance) as swarm:
        first = appliance.events(revisions.ACTIVATED, run=swarm.id)[0]["data"]
        statement = swarm.get("forks", swarm.fork())["statement"]

    def approved(statement, key=swarm.key):
        return statement, [first["approvals"][0] | {"signature": key.sign(statement)}]

    cases = {
        None: approved(statement),
        "needs the signatures": (statement, []),
        "not the key of an approver": approved(statement, new_key(tmp_path)),
        "not an Ed25519 signature": (statement | {"policy": "wider"}, approved(statement)[1]),
        "its parent": (first["statement"], first["approvals"]),
        "had moved on": approved(statement | {"frontier": 1}),
        "does not cover": approved(statement | {"checkpoint": first["statement"]["checkpoint"]}),
        "did not countersign": approved(statement),
    }
    for number, (why, (claimed, approvals)) in enumerate(cases.items()):
        (copy := tmp_path / str(number)).mkdir()
        with closing(sqlite3.connect(copy / "ledger.db")) as database:
            appliance.ledger().database.backup(database)
        with closing(Ledger(copy, appliance.home.keys)) as ledger:
            data = first | {
                "id": revisions.name(claimed),
                "digest": revisions.digest(claimed),
                "statement": claimed,
                "approvals": approvals,
            }
            if why != "did not countersign":
                data["countersignature"] = revisions.attestation(data).signature(ledger.key)
            await ledger.append(Fact(RevisionActivated.model_validate(data), "swarm/runtime", swarm.id))
            report = verify_home(ledger)
        assert report.ok if why is None else why in report.problem
