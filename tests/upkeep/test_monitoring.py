import json
import socket
import urllib.error
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from appliance.errors import Failure
from appliance.upkeep.publish import append_to
from tests.support.appliance import Appliance, eventually
from tests.support.model import ModelServer
from tests.support.servers import Site

CALLS = """
    for model in gpt-5 forbidden; do curl -s $OPENAI_BASE_URL/responses -d '{"model": "'$model'", "input": "hi"}'; done
    try 1
"""


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    with Appliance(tmp_path_factory.mktemp("watched")) as running:
        yield running


def configure(appliance, **settings):
    appliance.cli("policy", "apply", appliance.policy(**settings))


def failing(appliance):
    done = appliance.cli("health", "--json", code=None)
    found = {check["name"]: check["detail"] for check in json.loads(done.stdout)["checks"] if not check["ok"]}
    assert done.returncode == bool(found)
    return found


def samples(text):
    families = text_string_to_metric_families(text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def get(port, path):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}{path}"
        ) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as answer:
        return answer.code, answer.read().decode()
    except OSError:
        return None


def test_metrics_and_the_log_tell_of_a_run(watched):
    with ModelServer() as model:
        watched.add_providers(model)
        watched.cli("metrics")
        run = watched.run(watched.scripted(CALLS))
    for _ in range(2):  # asking counts nothing twice
        found = samples(watched.cli("metrics").stdout)
        assert found["appliance_model_calls_total", "openai", "200"] == 1
        assert found["appliance_model_tokens_total", "cache_read", "openai"] == 30
        assert found["appliance_refusals_total", "call.denied"] == found["appliance_attempts_total", "improved"] == 1
        assert found["appliance_healthy", "disk"] == 1
        assert found["process_resident_memory_bytes",] > 0
        assert found["appliance_healthy", "tasks"] == 1
        assert 0 < found["appliance_loop_lag_seconds",] <= found["appliance_loop_delay_seconds_total",]
    eventually(lambda: "run.ended" in watched.home.log.read_text())
    entries = [json.loads(line) for line in watched.home.log.read_text().splitlines()]
    assert [each["message"] for each in entries if each.get("id") == run] == ["run.started", "run.ended"]


def test_checkpoints_reach_a_file_and_a_failure_shows_until_it_is_mended(watched, tmp_path):
    configure(watched, checkpoints_to=str(file := tmp_path / "share/checkpoints"), checkpoints_every="1s")
    assert "No such file" in eventually(lambda: failing(watched))["checkpoints"]
    file.parent.mkdir()
    eventually(lambda: not failing(watched))
    watched.cli("halt")
    eventually(lambda: file.read_text().endswith(watched.ledger().checkpoint()))
    watched.cli("release")
    watched.cli("stop")
    assert file.read_text().endswith(watched.ledger().checkpoint())
    assert "supervisor" in failing(watched)
    assert watched.json("audit", "verify", "--since", file)["ok"]
    watched.start()


def test_checkpoints_are_posted_and_the_port_reports_a_receiver_that_is_gone(watched):
    with socket.create_server(("127.0.0.1", 0)) as taken, Site() as receiver:
        port = taken.getsockname()[1]
        configure(watched, metrics_port=port)
        assert "cannot listen" in eventually(lambda: failing(watched))["metrics"]
        configure(watched)
        taken.close()
        configure(watched, checkpoints_to=f"{receiver.url}/log", checkpoints_every="1s", metrics_port=port)
        eventually(lambda: [each for each in receiver.seen if each[2].decode() == watched.ledger().checkpoint()])
        assert get(port, "/health")[0] == 200
        assert get(port, "/v1/events")[0] == 404
        assert samples(get(port, "/metrics")[1])["appliance_ledger_published_events",] > 0
    watched.cli("audit", "hold")
    eventually(lambda: get(port, "/health") == (503, '{"ok": false, "failing": ["checkpoints"]}'))
    configure(watched)
    eventually(lambda: get(port, "/health") is None and not failing(watched))


def test_checkpoints_are_added_only_to_a_file_of_the_same_log(tmp_path):
    (other := tmp_path / "other").write_text("another/log\n")
    (tmp_path / "link").symlink_to(tmp_path / "absent")
    with pytest.raises(Failure, match="something other"):
        append_to(str(other), "this/log\n1\n")
    with pytest.raises(OSError, match="symbolic links"):
        append_to(str(tmp_path / "link"), "this/log\n1\n")
    assert other.read_text() == "another/log\n"
    assert not (tmp_path / "absent").exists()
