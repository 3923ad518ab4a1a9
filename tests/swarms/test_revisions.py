"""Proposals, Forks, and what it takes to change Main."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import rfc8785

from appliance.errors import Failure
from appliance.ledger import sshsig
from tests.support.appliance import eventually, grader_source
from tests.support.swarm import Swarm, a_test, agent, new_key, snapshot

BACK = [{"from": "b", "to": "a"}]


@pytest.fixture
def swarm(appliance):
    with Swarm(appliance) as running:
        yield running


def refused(swarm, why, fork, **signed):
    before = swarm.main(), swarm.get("revisions")
    with pytest.raises(Failure, match=why):
        swarm.job("forks", fork, "approvals", **signed)
    assert (swarm.main(), swarm.get("revisions")) == before
    assert swarm.appliance.last("approval.refused")["fork"] == fork


def test_an_agent_corrects_a_refused_proposal_that_adds_one_agent_and_removes_another(swarm):
    new = swarm.definition() | {"agents": [agent("a"), agent("c")], "routes": [{"from": "a", "to": "c"}]}
    files = {"bad": new | {"routes": BACK}, "untested": new | {"tests": []}, "good": new}
    script = "".join(f"cat > /tmp/{name} <<'END'\n{json.dumps(each)}\nEND\n" for name, each in files.items())
    script += "mkdir /tmp/c; echo 'I am c' > /tmp/c/AGENTS.md; for f in bad untested good; do coral propose --file /tmp/$f; done\n"
    printed = swarm.do(script + "coral propose --file /tmp/good --workspace c=/tmp/c\n" * 2)["printed"].splitlines()
    for line, words in zip(
        printed, ("unknown agent b", "one test", "--workspace c=", "recorded as", "once in a turn"), strict=True
    ):
        assert words in line
    assert list(swarm.main()[2]) == ["a", "b"]

    fork = swarm.json("fork")["fork"]
    shown = swarm.cli("approve", fork, "--key", swarm.key.path, stdin="n\n", code=1).stdout
    assert (
        shown.index("WIDER")
        < shown.index("adds the agent c")
        < shown.index("Other changes")
        < shown.index("removes the agent b")
        < shown.index("+I am c")
    )
    first, second = swarm.main()[0], swarm.json("approve", "--key", swarm.key.path, stdin="y\n")["revision"]
    assert [(each["id"], each["parent"]) for each in swarm.json("revisions")] == [(first, None), (second, first)]
    assert swarm.do("cat AGENTS.md; ls /peers", to="c")["printed"] == "I am c\na\n"
    assert "no agent b" in swarm.cli("send", "true", "--to", "b", code=2).stderr


def test_activation_reapplies_mains_later_commits_and_a_conflict_changes_nothing(swarm):
    good, clashing = swarm.fork(proposal := swarm.propose(routes=BACK)), swarm.fork(proposal)
    forked = swarm.do("save of-fork 1", fork=good)["workspaceCommit"]
    swarm.do("save of-main 2", fork=clashing)
    later = swarm.do("save of-main 1")["workspaceCommit"]
    untouched = swarm.do("save b-only 1", to="b")["workspaceCommit"]

    refused(swarm, "conflicts with the Fork in of-main", clashing, **swarm.signed(clashing))
    swarm.approve(good)
    [reapplied] = [each["data"] for each in swarm.events("agent.workspace.reapplied")]
    assert (reapplied["sourceCommit"], reapplied["parentCommit"]) == (later, forked)
    assert swarm.main()[2] == {"a": reapplied["commit"], "b": untouched}
    assert swarm.events("swarm.revision.activated")[-1]["data"]["statement"]["agentHeads"]["a"] == forked
    assert swarm.do("cat of-*")["printed"] == "1\n1\n"


def test_only_a_listed_key_over_the_exact_state_activates_and_only_once(swarm):
    fork, sibling = swarm.fork(proposal := swarm.propose(routes=BACK)), swarm.fork(proposal)
    stale, of_sibling = swarm.signed(fork), swarm.signed(sibling)
    swarm.do("true", fork=fork)
    refused(swarm, "has moved on", fork, **stale)
    assert (
        "has moved on"
        in swarm.cli(
            "approve", fork, "--frontier", stale["statement"]["frontier"], "--yes", "--key", swarm.key.path, code=1
        ).stderr
    )
    assert "has moved on" in swarm.cli("deny", fork, "--frontier", stale["statement"]["frontier"], code=1).stderr

    signed = swarm.signed(fork)
    refused(swarm, "not the key of an approver", fork, **swarm.signed(fork, new_key(swarm.appliance.folder)))
    refused(swarm, "not an Ed25519 signature of this statement", fork, **signed | {"signature": stale["signature"]})
    for key, value in (("definition", {"agents": []}), ("checkpoint", stale["statement"]["checkpoint"])):
        other = signed["statement"] | {key: value}
        refused(swarm, key, fork, statement=other, signature=swarm.key.sign(other))

    swarm.job("forks", fork, "approvals", **signed)
    refused(swarm, "already been approved", fork, **signed)
    refused(swarm, "moved on", sibling, **signed)
    refused(swarm, "or what it would replace, has moved on", sibling, **of_sibling)
    swarm.cli("deny", sibling)
    refused(swarm, "already been denied", sibling, **swarm.signed(sibling))


def test_the_host_policy_says_who_signs_and_how_many_must(fresh):
    owner, ada, ada_again, bo = (new_key(fresh.folder) for _ in range(4))
    listed = [
        {"name": name, "key": f"{key.public} a comment"} for name, key in (("ada", ada), ("ada", ada_again), ("bo", bo))
    ]
    assert (
        "fewer different approvers"
        in fresh.cli("policy", "apply", fresh.policy(approvers=listed, approvals=3), code=2).stderr
    )
    fresh.cli("policy", "apply", fresh.policy(approvers=listed, approvals=2))
    swarm = Swarm(fresh, key=owner)
    swarm.cli("deny", swarm.created["fork"])
    fork = swarm.fork()
    assert swarm.created["revision"] is None
    assert "no Revision yet" in swarm.cli("send", "true", code=1).stderr
    refused(swarm, "not the key of an approver", fork, **swarm.signed(fork, owner))

    assert swarm.approve(fork, ada) == {"fork": fork, "revision": None, "signed": ["ada"], "needed": 2}
    refused(swarm, "ada has already signed", fork, **swarm.signed(fork, ada_again))
    swarm.do("true", fork=fork)  # which voids her signature
    assert swarm.approve(fork, bo)["signed"] == ["bo"]
    assert swarm.main()[0] is None
    assert swarm.approve(fork, ada)["revision"]
    assert swarm.get("revisions")[0]["approvers"] == ["bo", "ada"]
    with pytest.raises(Failure, match="approvals: unknown key"):
        swarm.propose(approvals=1)


def test_a_single_operator_needs_no_set_up(appliance, monkeypatch):
    monkeypatch.setitem(appliance.env, "XDG_CONFIG_HOME", str(config := appliance.new_folder()))
    appliance.cli("swarm", "create", snapshot(appliance.new_folder()), "--name", "solo")
    assert (config / "appliance/approver_ed25519").stat().st_mode & 0o777 == 0o600
    appliance.cli("swarm", "fork", "solo")
    appliance.cli("swarm", "approve", "solo", "--yes")
    assert appliance.cli("swarm", "revisions", "solo").stdout.count("on the supervisor's account") == 2


def test_a_fork_sees_neither_its_siblings_nor_mains_later_events(swarm):
    one, two = swarm.fork(), swarm.fork()
    hidden = [swarm.do("touch ~/mark; save mark 1", fork=fork) for fork in (one, None)]
    script = "".join(f"coral review --event {each['turnId']}\n" for each in hidden)
    printed = swarm.do(script + "ls ~/mark mark; coral propose --file AGENTS.md; echo @; coral review", fork=two)[
        "printed"
    ]
    refusals, listed = printed.split("@\n")
    assert refusals.count("you can see no event") == refusals.count("No such file") == 2
    assert "not in a Fork" in refusals
    assert {each["scope"].get("forkId") for each in json.loads(listed)} == {None, two}
    assert json.loads(swarm.do(f"coral review --event {hidden[0]['turnId']}")["printed"])["scope"]["forkId"] == one


def test_tests_share_a_fork_a_failed_turn_passes_none_and_a_grader_scores_them(appliance, model):
    call = """curl -s $OPENAI_BASE_URL/chat/completions -d '{"model": "gpt-5", "messages": []}'"""
    tests = [
        a_test(f"{call}; save solution.py 'def value(): return 7'", expect="agent.workspace.committed", name="writes"),
        a_test("test -e solution.py", name="shares", grader={"task": "value", "agent": "a"}),
        a_test("exit 1", name="fails"),
        a_test("coral send --to b --text true; exit 1", expect="communication.sent", name="sends and fails"),
        a_test("true", expect="communication.sent", name="silent"),
    ]
    grader = "assert json.load(open(f'{self.codebase_path}/.swarm/events.json')); return self.candidate.load('solution.py').value()"
    files = {"value/task.yaml": "task: {name: v, description: v}", "value/eval/grader.py": grader_source(grader)}
    with Swarm(appliance, tests=tests, files=files, manifest={"graders": {"value": "value"}}) as swarm:
        before, fork = swarm.main(), swarm.fork()
        results = swarm.json("test", code=1)
        assert [(each["passed"], each["score"]) for each in results] == [(True, None), (True, 7), *[(False, None)] * 3]
        compared = swarm.json("show")["forks"][-1]
        assert (compared["passed"], compared["score"]) == (2, 7)
        assert compared["usd"] > 0
        assert compared["tokens"] == results[0]["tokens"] > 0
        assert swarm.get("forks", fork)["statement"]["tests"] == results
        assert swarm.main() == before


def test_approving_a_fork_of_an_earlier_revision_rolls_back(swarm):
    first, definition, heads = swarm.main()
    swarm.do("save AGENTS.md spoiled")
    swarm.approve(swarm.fork(swarm.propose(routes=BACK)))
    assert swarm.get("forks", swarm.fork(first, keep_edits=True))["diffs"] == {}
    fork = swarm.fork(first)
    assert "-spoiled" in swarm.get("forks", fork)["diffs"]["agent/a"]
    swarm.approve(fork)
    assert swarm.main()[1:] == (definition, heads)
    assert len(swarm.get("revisions")) == 3
    assert swarm.do("cat AGENTS.md")["printed"] == "You are a.\n"


def test_a_wider_policy_is_shown_first_and_applies_only_once_approved(swarm):
    wider = swarm.appliance.policy(harness={"egress": [{"host": "docs.example.org"}], "limits": {"pids": 100}})
    changes = swarm.get("forks", fork := swarm.fork(policy=str(wider)))["changes"]
    assert [(each["wider"], each["text"].split(":")[1]) for each in changes] == [
        (True, " harness.egress"),
        (False, " harness.limits.pids"),
    ]

    def policy_of_a_turn():
        swarm.do("true")
        return swarm.appliance.events("sandbox.started", run=swarm.id)[-1]["data"]["policy"]

    assert policy_of_a_turn() != (signed := swarm.get("forks", fork)["statement"]["policy"])
    swarm.approve(fork)
    assert policy_of_a_turn() == signed


def test_activation_waits_for_running_turns_keeps_mail_and_strands_none(swarm):
    fork = swarm.fork(swarm.propose(agents=[agent("a")], routes=[]))
    go = swarm.appliance.home.volumes / f"{swarm.id}.a/agent/go"
    swarm.post("touch ~/waiting; until rm ~/go; do sleep 0.05; done; save late 1; coral send --to b --text true")
    swarm.post("echo queued")
    eventually(go.with_name("waiting").exists)
    with ThreadPoolExecutor() as pool, pytest.raises(Failure, match="b would be removed, and has mail waiting"):
        approval = ("POST", "swarms", swarm.name, "forks", fork, "approvals")
        pool.submit(swarm.client.job, *approval, body=swarm.signed(fork), on_message=lambda _: go.touch()).result()
    swarm.settle()
    assert [each["data"]["agentId"] for each in swarm.events("agent.turn.recorded")].count("a") == 2
    swarm.approve(fork)
    assert swarm.do("cat late")["printed"] == "1\n"


@pytest.mark.full
def test_ssh_keygen_signs_and_checks_an_approval_and_cosign_verifies_the_revision(appliance, tmp_path):
    key, out = tmp_path / "key", tmp_path / "out"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    appliance.cli("swarm", "create", snapshot(appliance.new_folder()), "--name", "signed", "--key", f"{key}.pub")
    appliance.cli("swarm", "fork", "signed")
    revision = appliance.json("swarm", "approve", "signed", "--yes", "--key", key)["revision"]
    appliance.cli("attest", revision, "--out", out)

    subject = json.loads((out / "subject.json").read_text())
    (tmp_path / "signature").write_text(subject["approvals"][0]["signature"])
    (tmp_path / "signers").write_text(f"me {key.with_suffix('.pub').read_text()}")
    check = ["ssh-keygen", "-Y", "verify", "-f", "signers", "-I", "me", "-n", sshsig.NAMESPACE, "-s", "signature"]
    subprocess.run(check, input=rfc8785.dumps(subject["statement"]), cwd=tmp_path, check=True)

    cosign = ["cosign", "verify-blob-attestation", "--bundle=appliance.sigstore.json", "--key=appliance.pub"]
    cosign += ["--insecure-ignore-tlog", "--type=urn:sandbox-appliance:revision:v1", "subject.json"]
    subprocess.run(cosign, cwd=out, check=True)
    (out / "subject.json").write_text((out / "subject.json").read_text().replace("swarm-signed", "swarm-forged"))
    assert subprocess.run(cosign, cwd=out, capture_output=True).returncode


def test_the_command_on_a_forks_page_signs_nothing_once_another_fork_was_approved(appliance):
    with Swarm(appliance) as swarm:
        shown = swarm.get("forks", first := swarm.fork())
        swarm.approve(swarm.fork(swarm.propose(routes=[])))
        before = swarm.main()
        words = shown["command"].split()[1:]
        refused = appliance.cli(*words, "--yes", "--key", swarm.key.path, code=1)
        assert "inspect it again" in refused.stderr
        assert swarm.main() == before
        appliance.cli(*swarm.get("forks", first)["command"].split()[1:], "--yes", "--key", swarm.key.path)
        assert swarm.main() != before
