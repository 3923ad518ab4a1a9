"""Operators and auditors, as real uids."""

import json
import os
import pwd
import re
import subprocess
from http.client import HTTPConnection

import pygit2
import pytest

from appliance.api.accounts import PART_OF_READING, aliases_of, role_of
from appliance.cli.client import Client
from appliance.errors import BadInput
from appliance.home import Home
from appliance.policy import files
from sandbox import sockets
from tests.support.accounts import AUDITOR, OPERATOR, STRANGER, shared_appliance
from tests.support.appliance import eventually
from tests.support.model import ModelServer
from tests.support.scene import play_run

ASK = """
import http.client, json, os, socket, sys
for method, path in json.loads(sys.argv[1]):
    connection = http.client.HTTPConnection("appliance")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(os.environ["APPLIANCE_SOCKET"])
    connection.request(method, path, headers={"x-forwarded-for": "0", "authorization": "Bearer 0"})
    print(connection.getresponse().status)
"""


@pytest.fixture(scope="module")
def host():
    with shared_appliance() as appliance, ModelServer() as model:
        appliance.add_providers(model)
        appliance.admit()
        appliance.name, appliance.key = play_run(appliance, model, agents=1, rounds=1), model.key
        appliance.cli("runs", "stop", appliance.name)
        appliance.call = appliance.last("call.ended")["id"]
        yield appliance


def operations(appliance):
    connection = HTTPConnection("appliance")
    connection.sock = sockets.connect(appliance.home.socket)
    connection.request("GET", "/openapi.json")
    paths = json.load(connection.getresponse())["paths"]
    return [(method.upper(), path, spec) for path, methods in paths.items() for method, spec in methods.items()]


def statuses(guest, requests):
    filled = [(method, re.sub(r"\{.*?\}", "x", path)) for method, path, *_ in requests]
    return set(guest.python("-c", ASK, json.dumps(filled)).stdout.split())


def reads(appliance):
    return [(event["actor"], event["data"]["id"]) for event in appliance.events("bodies.read")]


def host_policy(tmp_path, text):
    (path := tmp_path / "host.yaml").write_text(text)
    return files.load_host(str(path))


@pytest.mark.parametrize(
    ("aliases", "role"),
    [
        ({"7", "alice"}, "operator"),
        ({"1001"}, "operator"),
        ({"8", "carol", "@ops"}, "operator"),
        ({"9", "bob", "@ops"}, "auditor"),
        ({"10", "ops", "@alice", "Alice"}, None),
    ],
)
def test_the_host_policy_gives_roles_by_name_uid_and_group(tmp_path, aliases, role):
    assert role_of(aliases, host_policy(tmp_path, "operators: [alice, 1001, '@ops']\nauditors: [bob]")) == role
    assert role_of(aliases, None) is None


@pytest.mark.parametrize("entry", ["'*'", "''", "true", "-1", "1.5", "'a b'", "[x]"])
def test_what_is_no_account_is_refused(tmp_path, entry):
    with pytest.raises(BadInput, match="is not an account"):
        host_policy(tmp_path, f"auditors: [{entry}]")


def test_an_account_is_known_by_its_uid_name_and_groups():
    assert aliases_of(0) >= {"0", "root", "@root"}
    assert aliases_of(STRANGER) == {str(STRANGER)}


def test_a_home_that_is_named_wins_over_a_shared_socket(tmp_path, monkeypatch):
    monkeypatch.setenv("APPLIANCE_SOCKET", str(tmp_path / "shared.sock"))
    monkeypatch.setenv("APPLIANCE_HOME", str(tmp_path / "home"))
    assert not Home().is_shared
    monkeypatch.delenv("APPLIANCE_HOME")
    assert Home().socket == tmp_path / "shared.sock"
    assert not Home(tmp_path).is_shared


def test_other_accounts_can_open_no_file_of_the_home(host):
    paths = [host.home.ledger / "ledger.db", host.home.own_socket, *host.home.keys.iterdir()]
    program = "import os, sys; print([os.access(path, os.R_OK) for path in sys.argv[1:]])"
    found = host.operator.python("-c", program, host.folder / "run/api.sock", *paths, *host.home.providers.iterdir())
    assert found.stdout.startswith("[True, False")
    assert found.stdout.count("True") == 1


def test_a_stranger_is_refused_everything_and_cannot_fill_the_ledger(host):
    everything = [*operations(host), ("GET", "/openapi.json")]
    assert statuses(host.stranger, everything) == {"403"}
    assert "neither an operator nor an auditor" in host.stranger.cli("runs", "list", code=1).stderr
    recorded = [event for event in host.events("access.denied") if event["actor"] == f"stranger/{STRANGER}"]
    assert 0 < len(recorded) <= len(everything).bit_length() + 1


def test_an_auditor_is_refused_every_change(host):
    changes = [each for each in operations(host) if each[0] != "GET" and each[:2] not in PART_OF_READING]
    assert statuses(host.auditor, changes) == {"403"}
    assert "may only read" in host.auditor.cli("halt", code=1).stderr
    assert "only an operator" in host.auditor.cli("ui", "--port", 18420, code=1).stderr
    assert host.json("status")["halted"] == []
    assert f"auditor/{AUDITOR}" in {event["actor"] for event in host.events("access.denied")}


def test_nothing_that_an_auditor_may_call_takes_a_path_of_the_host(host):
    for method, path, spec in operations(host):
        if method == "GET" or (method, path) in PART_OF_READING:
            assert "requestBody" not in spec, path
            assert '"format": "path"' not in json.dumps(spec), path
            assert not {"policy", "task", "repo", "folder"} & {each["name"] for each in spec.get("parameters", ())}


def test_an_auditor_reads_what_the_supervisors_account_reads(host):
    for words in (
        ["attempts", host.name],
        ["show", host.call],
        ["audit", "calls", "--run", host.name, "--grep", "annealing"],
        ["audit", "usage"],
        ["audit", "events", "--type", "attempt.*"],
        ["runs", "list"],
        ["policy", "show"],
    ):
        assert host.auditor.json(*words) == host.json(*words) != []
    assert host.key not in host.auditor.cli("provider", "list", "--json").stdout


@pytest.mark.full
def test_an_auditor_exports_and_verifies_for_themselves(host):
    auditor = host.auditor
    (auditor.folder / "key").write_text(auditor.cli("audit", "key").stdout)
    (auditor.folder / "kept").write_text(auditor.cli("audit", "checkpoint").stdout)
    assert auditor.json("audit", "verify", "--key", "key", "--since", "kept")["ok"]
    auditor.cli("audit", "export", "copy", "--bodies")
    assert reads(host)[-1] == (f"auditor/{AUDITOR}", "*/bodies")
    assert auditor.json("audit", "verify", "copy", "--key", "key")["blobs"] == host.json("audit", "verify")["blobs"] > 0
    assert "agent-1" in auditor.cli("show", host.name).stdout


@pytest.mark.full
def test_another_account_exports_an_attempt_to_its_own_repository(host):
    host.operator.python("-c", "import pygit2; pygit2.init_repository('mine')")
    exported = host.operator.json("runs", "export", host.name, "--branch", "best", "--repo", "mine")
    [attempt] = host.attempts(host.name)
    assert exported["commit"] == attempt["commit"]
    assert attempt["commit"] in pygit2.Odb(str(host.operator.folder / "mine/.git/objects"))


def test_every_change_names_who_made_it(host):
    actor = f"operator/{OPERATOR}"
    assert host.operator.cli("exec", "echo", "hello").stdout == "hello\n"
    host.operator.cli("runs", "send", host.name, "Try harder")
    asked = [event["data"]["path"] for event in host.events("change.requested") if event["actor"] == actor]
    assert {"/v1/exec", f"/v1/runs/{host.name}/mail"} <= set(asked)
    assert [host.events(kind)[-1]["actor"] for kind in ("exec.requested", "mail.sent")] == [actor, actor]


def test_every_read_of_a_body_names_who_read_it(host):
    owner, auditor = f"operator/{pwd.getpwuid(os.geteuid()).pw_name}", f"auditor/{AUDITOR}"
    [attempt], before = host.attempts(host.name), len(reads(host))
    host.auditor.cli("audit", "calls")
    for account in (host, host.auditor):
        account.cli("show", host.call)
        account.cli("audit", "calls", "--grep", "annealing")
    Client(host.home).ask("GET", "attempts", attempt["id"])
    expected = [(actor, f"{name}/bodies") for actor in (owner, auditor) for name in (host.call, "*")]
    assert reads(host)[before:] == [*expected, (owner, f"{attempt['id']}/bodies")]


@pytest.mark.full
def test_a_read_while_no_supervisor_runs_is_recorded_by_the_next(host):
    host.operator.cli("stop")
    host.cli("stop")
    before = len(reads(host))
    assert "annealing" in host.cli("show", host.call).stdout
    assert "no supervisor is running" in host.auditor.cli("show", host.call, code=1).stderr
    host.start()
    assert [name for _, name in reads(host)[before:]] == [f"{host.call}/bodies"]


def test_an_account_that_is_taken_off_the_list_loses_even_an_open_stream(host):
    argv = host.auditor.argv("-m", "appliance.cli", "audit", "events", "--follow", "--type", "hold.*")
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as follower:
        try:
            host.cli("audit", "hold", "before")
            assert "before" in follower.stdout.readline()
            host.admit(auditors=[])
            host.cli("audit", "hold", "after")
            eventually(lambda: follower.poll() is not None, 20)
            assert "after" not in follower.stdout.read()
            host.auditor.cli("status", code=1)
        finally:
            follower.kill()
            host.admit()


def test_no_sandbox_may_mount_the_folder_of_the_socket(host):
    host.admit(mounts=[str(host.folder)])
    task = host.task(task={"mounts": [{"source": str(host.folder / "run"), "name": "run", "roles": ["candidate"]}]})
    assert "holds the appliance's own socket" in host.cli("validate", task, code=1).stderr
    host.admit()
