import csv
import hashlib
import io
import json
import sqlite3
import textwrap
import threading
from contextlib import closing

import pytest

from tests.support.appliance import Appliance, eventually
from tests.support.model import USAGE, ModelServer

PATHS = {"/v1/messages": "claude-sonnet-4-5", "/v1/chat/completions": "gpt-5", "/v1/responses": "gpt-5"}
CLIENT = """
import http.client, json, sys, concurrent.futures
def start(path, body, headers={}, method="POST"):
    door = http.client.HTTPConnection("localhost", 4000)
    door.request(method, path, json.dumps(body), {"x-api-key": "theirs", **headers})
    return door.getresponse()
def call(*request):
    answer = start(*request)
    return answer.status, answer.read().decode()
"""


def calls(appliance, *requests, at_once=1, **harness):
    """Make requests from a new sandbox. Returns the answers, and the sandbox's calls in the ledger."""
    program = f"{CLIENT}print(json.dumps(list(concurrent.futures.ThreadPoolExecutor({at_once}).map(lambda r: call(*r), {requests!r}))))"
    return json.loads(appliance.exec(program, **harness).stdout), recorded(appliance)


def recorded(appliance):
    return list(appliance.ledger().calls(agent=appliance.events("sandbox.started")[-1]["actor"]))


@pytest.fixture
def own_model(fresh):
    with ModelServer() as server:
        fresh.add_providers(server)
        yield server


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", PATHS)
def test_a_call_gets_the_key_and_is_recorded_against_its_caller(appliance, model, path, stream):
    conversation = "input" if path == "/v1/responses" else "messages"
    body = {"model": PATHS[path], "stream": stream, conversation: [{"role": "user", "content": "a question"}]}
    [(status, text)], [call] = calls(appliance, (path, body, {"cookie": "theirs", "x-principal": "other"}))
    [seen] = model.seen
    assert status == 200
    assert "answer" in text
    assert model.key in str(seen.headers)
    assert "theirs" not in str(seen.headers)
    assert (call["verdict"], call["usage"], call["estimated"]) == ("allowed", USAGE, False)
    assert call["usd"] > 0
    assert appliance.ledger().blobs_of(call["id"])["request"] == seen.raw
    shown = appliance.cli("show", call["id"]).stdout
    assert "user:\n  | a question" in shown
    assert "answer:\n  | scripted answer" in shown
    assert '"choices": []' not in text  # the usage that we asked for and the client did not


def test_a_model_off_the_list_is_refused_in_the_apis_own_shape(appliance, model):
    answers, found = calls(
        appliance, *((path, {"model": name}) for path, name in PATHS.items()), models={"allow": ["gpt-4o"]}
    )
    assert [status for status, _ in answers] == [403] * 3
    assert not model.seen
    assert json.loads(answers[0][1])["type"] == "error"
    assert 'allow: ["gpt-5"]' in json.loads(answers[1][1])["error"]["message"]
    assert sum(call["count"] for call in found if call["verdict"] == "denied") == 3


def test_every_other_path_and_any_encoded_body_is_refused(appliance, model):
    paths = ["/v1/files", "/v1/messages/batches", "/v1/messages/../files", "/v1/responses/resp_1", "/v1/embeddings"]
    body = {"model": "gpt-5"}
    extra = [("/v1/responses", body, {}, "GET"), ("/v1/responses", body, {"content-encoding": "gzip"})]
    answers, _ = calls(appliance, *((path, body) for path in paths), *extra)
    assert [status for status, _ in answers] == [403] * 6 + [400]
    assert not model.seen


def test_tokens_are_counted_and_the_model_list_is_filtered(appliance, model):
    count = ("/v1/messages/count_tokens", {"model": "claude-sonnet-4-5"})
    answers, _ = calls(
        appliance, count, ("/v1/models", None, {}, "GET"), models={"allow": ["gpt-4*", "claude-*", "other"]}
    )
    assert json.loads(answers[0][1]) == {"input_tokens": 7}
    assert [each["id"] for each in json.loads(answers[1][1])["data"]] == ["gpt-4o"]


def test_a_call_is_durable_before_the_provider_sees_it(appliance, model):
    model.reply = lambda request: str([call["status"] for call in recorded(appliance)])
    [(_, text)], _ = calls(appliance, ("/v1/responses", {"model": "gpt-5"}))
    assert "[None]" in text


def test_a_call_that_cannot_be_recorded_is_not_forwarded(fresh, own_model):
    fresh.exec(["true"])
    with closing(sqlite3.connect(fresh.home.ledger / "ledger.db")) as database:
        database.executescript("CREATE TRIGGER broken BEFORE INSERT ON calls BEGIN SELECT raise(FAIL, 'no'); END")
    [(status, _)], _ = calls(fresh, ("/v1/responses", {"model": "gpt-5"}))
    assert status == 503
    assert not own_model.seen


def test_the_key_is_in_no_sandbox_log_or_ledger(tmp_path):
    with ModelServer() as model, Appliance(tmp_path, env={"OPENAI_API_KEY": model.key}) as appliance:
        assert appliance.json("provider", "list") == []
        appliance.add_providers(model)
        replies = iter(
            [(400, f"bad key {model.key}"), (401, f"bad key {model.key[:14]}***"), (307, "moved"), f"echo {model.key}"]
        )
        model.reply = lambda request: next(replies)
        answers, found = calls(appliance, *[("/v1/responses", {"model": "gpt-5", "stream": True})] * 4)
        assert [status for status, _ in answers] == [400, 401, 307, 200]
        assert len(model.seen) == 4
        assert [call["usage"]["input"] for call in found] == [0, 0, 0, 10]
        inside = appliance.exec(["sh", "-c", "env; grep -rs . /input /etc/passwd /proc/self/environ"], code=None).stdout
        wrong = appliance.cli(
            "provider", "add", "bad name", "--api", "openai", "--models", "*", "--key-stdin", stdin=model.key, code=2
        )
        appliance.cli("audit", "export", tmp_path / "out", "--bodies")
    assert model.key[:14] not in f"{answers}{inside}{wrong.stderr}"
    holders = [path for path in tmp_path.rglob("*") if path.is_file() and model.key.encode() in path.read_bytes()]
    assert {(path.name, path.stat().st_mode & 0o777) for path in holders} == {
        ("anthropic.key", 0o600),
        ("openai.key", 0o600),
    }


def test_rotation_and_removal_take_effect_at_once(fresh, own_model):
    running = fresh.spawn_exec(f"{CLIENT}for _ in sys.stdin: print(call('/v1/responses', {{'model': 'gpt-5'}})[0])")

    def status():
        print(file=running.stdin, flush=True)
        return int(running.stdout.readline())

    assert status() == 200
    assert fresh.json("provider", "test", "openai")["models"] == ["gpt-5", "gpt-4o"]
    fresh.cli("provider", "rotate", "openai", "--key-stdin", stdin="the-second-key\r\n")
    assert status() == 200
    assert own_model.seen[-1].headers["authorization"] == "Bearer the-second-key"
    assert fresh.last("call.started")["key"] == hashlib.sha256(b"the-second-key").hexdigest()[:16]
    assert "rejected the key" in fresh.cli("provider", "test", "openai", code=1).stderr
    fresh.cli("provider", "remove", "openai")
    assert status() == 403
    assert not (fresh.home.providers / "openai.key").exists()
    running.communicate()


def test_a_key_can_be_a_systemd_credential(tmp_path):
    with ModelServer() as model, Appliance(tmp_path, env={"CREDENTIALS_DIRECTORY": str(tmp_path)}) as appliance:
        (tmp_path / "token").write_text(model.key)
        appliance.cli(
            "provider",
            "add",
            "p",
            "--api",
            "openai",
            "--url",
            f"{model.url}/v1/",
            "--models",
            "gpt-5",
            "--credential",
            "token",
        )
        assert appliance.json("provider", "test", "p")["models"] == ["gpt-5"]
        assert not list(appliance.home.providers.glob("*.key"))


def leave_a_stream(appliance, model):
    """From a sandbox that then ends. Returns the event that lets the provider finish."""
    release = threading.Event()
    model.before_event = lambda number: number < 3 or release.wait(30)
    request = {"model": "claude-sonnet-4-5", "stream": True, "max_tokens": 8000}
    done = appliance.exec(
        f"{CLIENT}print(next(line for line in start('/v1/messages', {request}) if b'text_delta' in line))"
    )
    assert "scripte" in done.stdout
    return release


def test_a_stream_is_relayed_as_it_arrives_and_counted_after_its_sandbox_has_gone(appliance, model):
    release = leave_a_stream(appliance, model)
    assert recorded(appliance)[0]["usage"]["output"] == 8000
    release.set()
    [call] = eventually(lambda: [call for call in recorded(appliance) if call["status"]])
    assert (call["usage"], call["estimated"]) == (USAGE, False)


def test_a_halt_cuts_a_stream_off_and_what_it_could_cost_is_recorded(fresh, own_model):
    release = leave_a_stream(fresh, own_model)
    fresh.cli("halt")
    [call] = eventually(lambda: [call for call in recorded(fresh) if call["status"]])
    release.set()
    assert (call["usage"], call["estimated"]) == (USAGE | {"output": 8000}, True)


def test_what_is_not_understood_does_not_reach_the_provider(appliance, model):
    fetch = {"type": "tool_definition", "definition": {"type": "web_fetch_20260318", "name": "web_fetch"}}
    inline = {"messages": [{"role": "system", "content": [{"type": "tool_addition", "tool": fetch}]}]}
    plain = {"model": "claude-sonnet-4-5"}
    requests = {
        "web_fetch_20260318": (plain | inline,),
        "key:webhook": (plain | {"webhook": "https://a.invalid"},),
        "beta:new-2099-01-01": (plain, {"anthropic-beta": "new-2099-01-01"}),
    }
    answers, _ = calls(appliance, *(("/v1/messages", *request) for request in requests.values()))
    assert not model.seen
    for name, (status, text) in zip(requests, answers, strict=True):
        assert status == 403
        assert f'provider_tools: ["{name}"]' in json.loads(text)["error"]["message"]


def test_codex_may_compact_and_its_header_arrives(appliance, model):
    lite = {"x-openai-internal-codex-responses-lite": "true"}
    [(status, _)], [call] = calls(appliance, ("/v1/responses/compact", {"model": "gpt-5", "input": "a"}, lite))
    assert (status, call["usage"]) == (200, USAGE)
    assert lite.items() <= model.seen[0].headers.items()


def test_a_large_request_is_capped_and_a_large_answer_counted(appliance, model):
    model.reply = lambda request: "long " * 200_000
    request = "{'model': 'claude-sonnet-4-5', 'max_tokens': 64000, 'system': 'a' * 300_000, 'stream': stream}"
    program = f"{CLIENT}print([call('/v1/messages', {request})[0] for stream in (False, True)])"
    assert appliance.exec(program, models={"budget": {"tokens": 310_000}}).stdout == "[200, 200]\n"
    assert 9000 < model.seen[0].body["max_tokens"] < 10_000
    assert [call["usage"] for call in recorded(appliance)] == [USAGE] * 2


def test_a_large_body_holds_no_room_once_it_is_sent(appliance, model):
    both_arrived = threading.Barrier(2)
    model.reply = lambda request: str(both_arrived.wait(60))
    request = "('/v1/messages', {'model': 'claude-sonnet-4-5', 'max_tokens': 5, 'system': 'a' * (17 << 20)})"
    each = f"concurrent.futures.ThreadPoolExecutor().map(lambda _: call(*{request})[0], range(2))"
    assert appliance.exec(f"{CLIENT}print(list({each}))").stdout == "[200, 200]\n"


def test_a_request_that_cannot_be_sent_holds_no_budget(appliance, model):
    program = f"""{CLIENT}
door = http.client.HTTPConnection("localhost", 4000)
door.request("POST", "/v1/messages", '{{"model": "claude-sonnet-4-5", "max_tokens": 9000, "top_p": 1e999}}')
print(door.getresponse().status, call("/v1/messages", {{"model": "claude-sonnet-4-5", "max_tokens": 500}})[0])"""
    assert appliance.exec(program, models={"budget": {"tokens": 1000}}).stdout == "400 200\n"


def test_an_answer_is_accounted_even_if_the_client_has_gone(appliance, model):
    release = threading.Event()
    model.reply = lambda request: release.wait(30) and "late"
    running = appliance.spawn_exec(
        ["sh", "-c", """curl -s -m 0.5 $OPENAI_BASE_URL/responses -d '{"model": "gpt-5"}'; echo gone; cat"""]
    )
    running.stdout.readline()
    release.set()
    assert eventually(lambda: [call["usage"] for call in recorded(appliance) if call["status"]]) == [USAGE]
    running.communicate()


@pytest.mark.parametrize("path", PATHS)
def test_a_cut_stream_ends_with_an_error(appliance, model, path):
    model.before_event = lambda number: number < 2
    [(_, text)], [call] = calls(appliance, (path, {"model": PATHS[path], "stream": True}))
    assert "ended early" in json.loads(text.split("data: ")[-1])["error"]["message"]
    assert call["estimated"]
    assert call["usage"]["input"] > 0


def test_only_its_own_stored_answers_are_open_to_a_caller(appliance, model):
    first = "name = json.loads(call('/v1/responses', {'model': 'gpt-5'})[1])['id']\n"
    again = "print(name, call('/v1/responses', {'model': 'gpt-5', 'previous_response_id': name})[0])"
    name, status = appliance.exec(CLIENT + first + again).stdout.split()
    theirs = [{"previous_response_id": name}, {"input": [{"type": "item_reference", "id": name}]}]
    answers, _ = calls(appliance, *(("/v1/responses", {"model": "gpt-5", **body}) for body in theirs))
    assert (status, [status for status, _ in answers]) == ("200", [403, 403])


def test_only_its_own_threads_are_open_to_a_caller(appliance, model):
    first = "name = json.loads(call('/v1/messages', {'model': 'claude-sonnet-4-5'})[1])['id']\n"
    thread = "{'model': 'claude-sonnet-4-5', 'thread': {'type': 'continue', 'previous_message_id': name}}"
    again = f"print(name, call('/v1/messages', {thread})[0])"
    name, status = appliance.exec(CLIENT + first + again).stdout.split()
    assert status == "200"
    assert appliance.exec(f"{CLIENT}name = {name!r}\n{again}").stdout.split()[1] == "403"


def test_by_default_spending_is_capped_and_a_model_with_no_price_is_served(appliance, model):
    model.prompt_tokens = lambda request: 20_000_000  # 25 dollars' worth
    answers, _ = calls(appliance, *(("/v1/responses", {"model": name}) for name in ("gpt-5", "gpt-5", "mine-1")))
    assert [status for status, _ in answers] == [200, 403, 200]
    assert "default_budget is $20" in answers[1][1]
    assert "run_budget: {usd: N}" in answers[1][1]


def test_a_prompt_is_bounded_by_the_providers_count_of_its_prefix(appliance, model):
    history = [{"role": "user", "content": "word" * 1000}] * 3
    requests = [{"model": "claude-sonnet-4-5", "max_tokens": 5, "messages": history[:n]} for n in (1, 2, 3)]
    answers, _ = calls(appliance, *(("/v1/messages", each) for each in requests), models={"budget": {"tokens": 5000}})
    assert [status for status, _ in answers] == [200] * 3


def test_concurrent_calls_cannot_overshoot_a_budget(appliance, model):
    request = ("/v1/messages", {"model": "claude-sonnet-4-5", "max_tokens": 5})
    answers, found = calls(appliance, *[request] * 40, at_once=40, models={"budget": {"tokens": 500}})
    assert 350 <= sum(sum(call["usage"].values()) for call in found) <= 500
    assert "budget is 500 tokens" in next(text for status, text in answers if status == 403)


def test_a_call_with_no_cap_is_given_one_that_fits(appliance, model):
    [(status, _)], _ = calls(appliance, ("/v1/chat/completions", {"model": "gpt-5"}), models={"budget": {"usd": 0.01}})
    assert status == 200
    assert 500 < model.seen[0].body["max_completion_tokens"] <= 1000


def test_a_model_with_no_price_cannot_escape_a_budget(appliance, model):
    [(status, text)], _ = calls(appliance, ("/v1/responses", {"model": "mine-1"}), models={"budget": {"usd": 100}})
    assert status == 403
    assert "no known price" in text
    assert not model.seen


def test_the_rate_limit(appliance, model):
    answers, _ = calls(appliance, *[("/v1/responses", {"model": "gpt-5"})] * 3, models={"calls_per_minute": 2})
    assert [status for status, _ in answers] == [200, 200, 429]


def test_daily_spend_spans_callers_and_restarts_and_digests_keep_no_body(fresh, own_model):
    fresh.cli("policy", "apply", fresh.policy(daily_spend={"tokens": 150}, bodies="digests"))
    request = ("/v1/responses", {"model": "gpt-5", "max_output_tokens": 20})
    [(first, _)], [call] = calls(fresh, request)
    fresh.cli("stop")
    fresh.start()
    [(second, text)], _ = calls(fresh, request)
    assert (first, second) == (200, 403)
    assert "daily_spend" in text
    assert not fresh.ledger().blobs_of(call["id"])
    assert fresh.last("call.started")["request_sha256"] == hashlib.sha256(own_model.seen[0].raw).hexdigest()


def test_an_auditor_can_filter_total_export_and_purge(fresh, own_model):
    follower = fresh.spawn("audit", "calls", "--follow", "--json", "--verdict", "denied")
    asked = ("/v1/messages", {"model": "claude-sonnet-4-5", "stream": True, "system": 'the "Needle"'})
    _, (kept, other, denied) = calls(
        fresh, asked, ("/v1/responses", {"model": "gpt-5"}), ("/v1/responses", {"model": "@evil"})
    )
    assert json.loads(follower.stdout.readline())["id"] == denied["id"]
    follower.kill()

    def ids(*words):
        return [call["id"] for call in fresh.json("audit", "calls", *words)]

    assert ids("--grep", '"needle"') == ids("--model", "claude-*") == [kept["id"]]
    assert ids("--grep", "scripted answer", "--since", "1h") == [kept["id"], other["id"]]
    assert ids("--until", "2020-01-01") == ids("--agent", "agent-1") == []
    assert [
        (row["verdict"], row["calls"], row["cache_read"]) for row in fresh.json("audit", "usage", "--by", "verdict")
    ] == [("allowed", 2, 60), ("denied", 0, 0)]
    rows = list(csv.DictReader(io.StringIO(fresh.cli("audit", "calls", "--format", "csv").stdout)))
    assert rows[2]["model"] == "'@evil"
    events = [json.loads(line) for line in fresh.cli("audit", "calls", "--format", "ocsf").stdout.splitlines()]
    assert [(event["type_uid"], event["status_id"]) for event in events] == [(600301, 1), (600301, 1), (600301, 2)]
    assert fresh.json("audit", "purge", kept["id"]) == {"purged": 2, "work": None, "kept": []}
    assert ids("--grep", "needle") == []
    assert fresh.json("show", kept["id"])["purged"] == ["request", "response"]


@pytest.mark.full
def test_the_official_clients_work(appliance, model):
    program = """
        import anthropic, openai
        ask = [{"role": "user", "content": "hi"}]
        claude, gpt = anthropic.Anthropic(), openai.OpenAI()
        with claude.messages.stream(model="claude-sonnet-4-5", max_tokens=9, messages=ask) as stream:
            print(stream.get_final_text())
        print("".join(c.choices[0].delta.content or "" for c in gpt.chat.completions.create(model="gpt-5", messages=ask, stream=True)))
        print(gpt.responses.create(model="gpt-5", input="hi").output_text)
        for refused in (lambda: claude.messages.create(model="x", max_tokens=9, messages=ask), lambda: gpt.responses.create(model="x")):
            try: refused()
            except (anthropic.PermissionDeniedError, openai.PermissionDeniedError): print("refused")
    """
    script = "pip install -q --target /tmp/lib anthropic openai && PYTHONPATH=/tmp/lib python3 -"
    done = appliance.exec(["sh", "-c", script], stdin=textwrap.dedent(program), packages=["*"])
    assert done.stdout.splitlines() == ["scripted answer"] * 3 + ["refused"] * 2
