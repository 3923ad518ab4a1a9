"""What can be done to one kind of work holds for every kind, and for one that is added from outside."""

import json
import tarfile
import time

import pytest

from appliance.cli.client import Client
from appliance.errors import Failure
from appliance.turns.mail import NEW, REDELIVERED, Mail, as_prompt
from tests.launch.test_waiting import shares
from tests.support.appliance import eventually
from tests.work.conftest import GROUPS, WITH_AGENTS

CALL = """python3 -c '
import json, os, sys, urllib.request
body = {"model": "gpt-5", "max_tokens": 9, "messages": [{"role": "user", "content": sys.argv[1]}]}
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode())'"""


def files_with(folder, text):
    found = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in found if path.name != "disk.ext4" and text.encode() in path.read_bytes()]


@pytest.mark.parametrize("kind", GROUPS)
def test_it_is_listed_halted_stopped_resumed_and_removed(host, begin, kind):
    work = begin(kind, "sleep 600")
    work.until_started(1)
    assert [each["state"] for each in work.listed()] == ["running"]
    assert work.id in [each["id"] for each in host.json("status")["work"]]
    assert host.json("show", work.id)["state"] == "running"
    assert f'appliance_work_active{{kind="{kind}"}} 1.0' in host.cli("metrics").stdout
    assert "stop it first" in work.cli("rm", code=1).stderr
    assert "stop it first" in work.cli("resume", code=1).stderr

    assert host.json("halt", work.id)["killed"] >= 1
    assert work.row()["waiting"] == "halted"
    host.cli("release", work.id)
    work.until_started(2)

    watcher = host.spawn(GROUPS[kind], "watch", work.id)
    work.cli("stop")
    watcher.communicate(timeout=60)
    assert work.row()["state"] == "stopped"
    assert "already ended" in work.cli("stop", code=1).stderr
    work.resume()
    work.until_started(3)

    host.cli("halt", work.id)
    work.cli("stop")
    assert "kept as evidence" in work.cli("rm", code=1).stderr
    assert "kept as evidence" in host.cli("audit", "purge", work.id, code=1).stderr
    host.cli("release", work.id)
    work.cli("rm")
    assert not work.listed()
    assert not list(host.home.root.glob(f"*/{work.id}*"))
    work.cli("resume", code=2)
    assert work.events("work.removed")
    eventually(lambda: f'"message": "{kind}.' in host.home.log.read_text())


@pytest.mark.parametrize("kind", GROUPS)
def test_a_purge_leaves_no_copy(host, begin, kind):
    secret = f"canary-{kind}-7f3a9c"
    extra = {
        "run": f"echo {secret} > /notes/{secret}.md; coral eval -m {secret}",
        "swarm": f"git add -A; git commit -qm {secret}",
    }
    work = begin(
        kind,
        f"echo {secret} | tee file; {CALL} {secret}; {extra.get(kind, 'true')}\n"
        f"test $(cat ~/starts) = x || sleep 600; echo {secret} >&2; exit 3",
    )
    eventually(lambda: work.events("toy.ended" if kind == "toy" else "turn.ended"))
    assert len(host.json("audit", "calls", "--run", work.id, "--grep", secret)) >= 1
    assert host.json("audit", "usage", "--run", work.id)[0]["calls"] >= 1
    assert secret in json.dumps(work.events())
    if kind in ("run", "swarm"):
        assert "stop it first" in host.cli("audit", "purge", work.id, code=1).stderr
        work.cli("stop")
    eventually(lambda: work.row()["ended"])

    assert host.json("audit", "purge", work.id)["purged"] >= 2
    host.cli("audit", "export", export := host.new_folder(), "--bodies")
    assert not files_with(export, secret)
    assert not files_with(host.home.root, secret)
    assert not list(host.home.root.glob(f"*/{work.id}*"))  # Git compresses what it holds, so a search would miss it
    assert host.json("audit", "verify")["ok"]
    assert host.json("audit", "verify", export)["ok"]
    searched = host.cli("audit", "calls", "--run", work.id, "--grep", secret)
    assert "Not searched" in searched.stderr
    assert work.listed()[0]["purged"]
    assert secret not in work.cli("show").stdout + host.cli("show", work.id).stdout
    assert "purged" in work.cli("resume", code=2).stderr


def test_all_kinds_are_backed_up_go_on_after_a_crash_and_are_collected(host, begin):
    every = [begin(kind, "sleep 600") for kind in GROUPS]
    for work in every:
        work.until_started(1)
    host.cli("backup", backup := host.new_folder() / "backup.tar.gz")
    with tarfile.open(backup) as tar:
        names = tar.getnames()
    for work in every:
        assert any(name.startswith(f"volumes/{work.id}.") and name.endswith("/starts") for name in names)
        assert any(name.split("/")[1:2] == [work.id] for name in names)

    host.crash()
    host.start()
    for work in every:
        work.until_started(2)
        if work.kind in WITH_AGENTS:
            assert REDELIVERED in work.read("prompt")
        work.cli("stop")
    time.sleep(1)
    host.cli("gc", "--older-than", "1s")
    # A swarm's own volumes hold its plugins' state, so they stay.
    assert [work.kind for work in every if work.read("starts")] == ["swarm"]


@pytest.mark.parametrize("kind", WITH_AGENTS)
def test_a_message_reaches_its_agent(begin, kind):
    work = begin(kind, "until test -e ~/go; do sleep 0.1; done")
    work.until_started(1)
    assert REDELIVERED not in work.read("prompt")
    work.cli("send", "cp /tmp/prompt ~/prompt; sleep 600 # ADVICE")
    [home] = (path.parent for path in work.host.home.volumes.glob(f"{work.id}.*/agent/starts"))
    (home / "go").touch()
    eventually(lambda: "ADVICE" in work.read("prompt"))


@pytest.mark.parametrize("kind", ["swarm", "ask", "workflow"])
def test_a_silent_harness_is_ended(begin, kind):
    work = begin(kind, "sleep 600", silence="1s")
    assert "limit on silence" in eventually(lambda: work.events("turn.ended"))[0]["data"]["detail"]


@pytest.mark.parametrize("kind", WITH_AGENTS)
def test_a_harness_that_cannot_start_consumes_no_mail(begin, kind):
    work = begin(kind, "exec no-such-harness 2>/dev/null")
    assert eventually(lambda: work.events("turn.ended"))[0]["data"]["consumed"] == []
    if kind == "swarm":
        eventually(lambda: json.loads(work.cli("show", "--json").stdout)["agents"][0]["state"] == "paused")
    else:
        eventually(lambda: work.row()["state"] == "failed")


@pytest.mark.parametrize("kind", ["swarm", "ask", "toy"])
def test_work_that_waits_for_memory_says_so_and_can_be_halted(host, begin, kind):
    large = shares(harness=0.6)
    holder = begin("toy", "sleep 600", **large)
    holder.until_started(1)
    work = begin(kind, "true", **large)
    eventually(lambda: work.row()["waiting"] == "queued")
    assert "running, queued" in host.cli(GROUPS[kind], "list").stdout
    host.cli("halt", work.id)
    holder.cli("stop")
    assert not host.json("status")["queued"]
    assert not work.events("sandbox.started")
    host.cli("release", work.id)
    work.until_started(1)


def test_new_mail_is_set_apart_from_what_is_delivered_again():
    mail = [Mail("a", "operator", "old", deliveries=1), Mail("a", "operator", "new"), Mail("a", "operator", "newer")]
    assert as_prompt(mail) == f"{REDELIVERED}\nold\n\n{NEW}\nnew\n\nnewer\n"
    assert as_prompt(mail[1:]) == "new\n\nnewer\n"


@pytest.mark.parametrize(
    ("path", "query", "message"),
    [
        ("work", {"state": "runing"}, "state"),
        ("calls", {"run": "ask-typo"}, "with the id ask-typo"),
        ("usage", {"run": "ask-typo"}, "with the id ask-typo"),
        ("events", {"run": "ask-typo"}, "with the id ask-typo"),
    ],
)
def test_a_mistyped_filter_is_not_answered_with_nothing(host, path, query, message):
    with pytest.raises(Failure, match=message):
        Client(host.home).ask("GET", path, **query)
