"""Environments, the ready-made graders, the examples and receipts."""

import asyncio
import base64
import hashlib
import json
import subprocess

import pytest

from appliance.grading import receipts
from appliance.grading.queue import FairQueue
from appliance.ledger import keys
from tests.support.appliance import EXAMPLES, Appliance, grader_source, write_files
from tests.support.index import Index


def test_environments_are_cached_read_only_and_kept_apart(tmp_path):
    body = "import only_grader, tiny; return self.candidate.load('solution.py').value() + tiny.VERSION"
    solution = """
        import importlib.util, os, tiny
        def value(): return tiny.VERSION + 10 * bool(importlib.util.find_spec("only_grader")) + 100 * os.access("/env/venv", os.W_OK)
    """
    with Index("tiny==1.0", "only_grader==1.0") as index, Appliance(tmp_path, "--index", index.url) as appliance:
        setup = {
            "workspace": {"setup": ["pip install tiny", "test ! -e /input/private"]},
            "grader": {"setup": ["pip install only_grader"]},
        }
        task = appliance.task(body, solution, **setup)
        assert [appliance.json("validate", task)["score"] for _ in "12"] == [2, 2]
        changed = write_files(
            appliance.new_folder(), {"solution.py": solution, "pyproject.toml": "[project]\ndependencies = ['x']"}
        )
        assert appliance.json("validate", task, "--candidate", changed)["score"] == 2
        assert [event["data"]["side"] for event in appliance.events("environment.built")] == ["workspace", "grader"]
        refused = appliance.cli("validate", task, "--policy", appliance.policy(setup={"packages": ["tiny"]}), code=1)
        assert 'setup: {packages: ["only-grader"]}' in refused.stderr


@pytest.mark.full
def test_a_packaged_grader_and_a_seeds_pyproject(appliance):
    project = '[project]\nname = "{}"\nversion = "1"\ndependencies = {}\n'
    files = {
        "seed/pyproject.toml": project.format("seed", '["six"]'),
        "grader/pyproject.toml": project.format("mine", '["coral", "idna"]'),
        "grader/src/mine/__init__.py": grader_source(
            "import idna, six; return self.candidate.load('solution.py').value()"
        ),
    }
    config = {"entrypoint": "mine:Grader", "setup": ["uv pip install -e ./grader"]}
    assert appliance.grade("return 0", "import six\ndef value(): return 1", files, grader=config)["score"] == 1
    assert "coral" not in {event["data"]["package"] for event in appliance.events("package.served")}


def ready_made(appliance, entrypoint, solution, files, /, options=(), **args):
    return appliance.grade(
        "", solution, files, grader={"entrypoint": f"graders.{entrypoint}", "args": args}, options=options
    )


def test_the_command_grader(appliance):
    check = {"eval/check.py": "print('doubled'); print(2 * int(input()))"}
    assert (
        ready_made(
            appliance, "command:CommandGrader", "print(4)", check, command="python3 solution.py", check="check.py"
        )["score"]
        == 8
    )
    assert (
        ready_made(appliance, "command:CommandGrader", "exit(3)", {}, command=["python3", "solution.py"])["score"]
        is None
    )


def test_the_cases_grader(appliance):
    cases = {"eval/cases.json": json.dumps([{"input": n, "expected": n * n} for n in range(4)])}
    assert (
        ready_made(
            appliance, "cases:CasesGrader", "def f(n): return n and 4 / (3 - n)", cases, function="solution.py:f"
        )["score"]
        == 0.5
    )
    assert (
        ready_made(appliance, "cases:CasesGrader", "print(int(input()) * 3)", cases, command="python3 solution.py")[
            "score"
        ]
        == 0.5
    )


def test_the_speed_grader(appliance):
    reference = {
        "eval/reference.py": "import time\nmake_input = lambda rng: [rng.random()]\nsolve = lambda x: time.sleep(0.05) or x"
    }
    assert (
        ready_made(appliance, "speed:SpeedGrader", "f = lambda x: x", reference, function="solution.py:f", rounds=2)[
            "score"
        ]
        > 1
    )
    assert (
        ready_made(appliance, "speed:SpeedGrader", "f = lambda x: x.clear() or x", reference, function="solution.py:f")[
            "score"
        ]
        is None
    )


@pytest.mark.parametrize(("api", "name"), [("anthropic", "claude-sonnet-4-5"), ("openai", "gpt-5")])
def test_the_rubric_judge_calls_the_gateway_as_itself(appliance, model, api, name):
    model.reply = lambda request: json.dumps({"reason": "because", "mark": 10 if b"Short?" in request.raw else 2})
    criteria = [{"name": "short", "question": "Short?", "weight": 3}, {"name": "clear", "question": "Clear?"}]
    policy = ["--policy", appliance.policy(grader={"models": {"allow": [name]}})]
    found = ready_made(
        appliance,
        "rubric:RubricGrader",
        "real_text = 1",
        {},
        policy,
        api=api,
        model=name,
        files=["*.py"],
        criteria=criteria,
    )
    assert found["score"] == pytest.approx(0.8)
    assert b"real_text" in model.seen[0].raw
    assert appliance.events("call.started")[-1]["actor"] == f"{found['id']}/grader"


def test_the_hidden_key_example(appliance):
    found = appliance.json("validate", EXAMPLES / "hidden-key")
    assert (found["score"], found["visible"], found["hidden"]) == (0.3, ["durations.py"], True)


@pytest.mark.full
def test_the_compiled_example(appliance):
    assert appliance.json("validate", EXAMPLES / "compiled")["score"] > 0
    wrong = write_files(appliance.new_folder(), {"primes.c": "int main(void) { return 0; }"})
    assert "wrong" in appliance.json("validate", EXAMPLES / "compiled", "--candidate", wrong, code=1)["feedback"]


async def test_agents_take_turns_in_the_queue():
    queue = FairQueue()
    for item in ("a1", "a2", "a3", "b1", "c1", "b2"):
        queue.put(item[0], item)
    assert [await asyncio.wait_for(queue.get(), 1) for _ in range(6)] == ["a1", "b1", "c1", "a2", "b2", "a3"]


@pytest.fixture
def receipt(appliance, model, tmp_path):
    run = appliance.run(appliance.scripted("""curl -s $OPENAI_BASE_URL/responses -d '{"model": "gpt-5"}'; try 7"""))
    [attempt] = appliance.attempts(run)
    appliance.cli("attest", attempt["id"], "--out", tmp_path)
    return attempt


def test_a_receipt_binds_the_score_to_what_made_it(appliance, receipt, tmp_path):
    subject = json.loads((tmp_path / "subject.json").read_text())
    assert (subject["score"], subject["commit"], subject["separation"]) == (7, receipt["commit"], "sealed")
    assert all(len(subject["digests"][name]) == 64 for name in ("grader", "private", "image", "policy"))
    assert subject["ledger"]["model_calls"] == {"count": 1, "last_event": appliance.events("call.started")[-1]["seq"]}
    (tmp_path / "checkpoint").write_text(subject["ledger"]["checkpoint"])
    assert appliance.json("audit", "verify", "--since", tmp_path / "checkpoint", "--key", tmp_path / "appliance.pub")[
        "ok"
    ]
    envelope = json.loads((tmp_path / "appliance.sigstore.json").read_text())["dsseEnvelope"]
    payload = base64.b64decode(envelope["payload"])
    signed = b"DSSEv1 28 application/vnd.in-toto+json %d %b" % (len(payload), payload)
    keys.from_pem(appliance.ledger().public_key()).verify(base64.b64decode(envelope["signatures"][0]["sig"]), signed)
    assert (
        json.loads(payload)["subject"][0]["digest"]["sha256"]
        == hashlib.sha256((tmp_path / "subject.json").read_bytes()).hexdigest()
    )


@pytest.mark.full
def test_cosign_accepts_a_receipt_and_rejects_one_changed_byte(receipt, tmp_path):
    options = [
        "--bundle",
        "appliance.sigstore.json",
        "--key",
        "appliance.pub",
        "--insecure-ignore-tlog",
        "--type",
        receipts.PREDICATE,
    ]

    def cosign():
        return subprocess.run(
            ["cosign", "verify-blob-attestation", *options, "subject.json"],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )

    assert "Verified OK" in cosign().stderr
    subject = tmp_path / "subject.json"
    subject.write_text(subject.read_text().replace('"score":7', '"score":8'))
    assert cosign().returncode
