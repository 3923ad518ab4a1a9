"""How much of a budget Claude Code and Codex can use, with their default models and their own requests."""

import random
import re
import struct
import zlib

import pytest

from tests.support.appliance import write_files
from tests.support.model import HARNESSES, Tool

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

LOOK = {
    "claude_code": Tool("Read", {"file_path": "/work/screen.png"}),
    "codex": Tool("view_image", {"path": "/work/screen.png"}),
}
WIDTH, HEIGHT, IMAGE_TOKENS = 1280, 800, 1300
BYTES_PER_TOKEN, ANSWER_TOKENS = 4, 3000


def screenshot():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    noise = random.Random(0)
    rows = b"".join(b"\0" + (bytes(3 * WIDTH) if row % 12 else noise.randbytes(3 * WIDTH)) for row in range(HEIGHT))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", WIDTH, HEIGHT, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def prompt_tokens(request):
    text, images = re.subn(rb"[A-Za-z0-9+/]{10000,}", b"", request.raw)
    return len(text) // BYTES_PER_TOKEN + images * IMAGE_TOKENS


def output_cap(request):
    return request.body.get("max_tokens") or request.body.get("max_output_tokens") or ANSWER_TOKENS


def bill_as_a_provider_does(model):
    """The last prompt is read from the cache, and an answer stops at its cap."""

    def usage(request):
        cached = prompt_tokens(model.seen[-2]) if len(model.seen) > 1 else 0
        total = prompt_tokens(request)
        return {"prompt": total, "cached": min(cached, total), "output": min(ANSWER_TOKENS, output_cap(request))}

    model.usage = usage
    model.is_cut_off = lambda request: output_cap(request) < ANSWER_TOKENS


def ask(appliance, harness, usd, *words, code=0):
    policy = appliance.policy(run_budget={"usd": usd})
    return appliance.json("ask", "--harness", harness, "--policy", policy, *words, code=code)


@pytest.mark.parametrize("harness", LOOK)
def test_one_dollar_is_enough_to_start(appliance, model, harness):
    bill_as_a_provider_does(model)
    found = ask(appliance, harness, 1, "hi")
    assert found["answer"] == "scripted answer"
    assert 0 < found["usd"] <= 1


@pytest.mark.parametrize("harness", LOOK)
def test_most_of_five_dollars_is_spent_before_a_refusal_and_the_work_is_kept(appliance, model, harness):
    def reply(request):
        if model.is_cut_off(request):
            return "Half an ans"
        return LOOK[harness] if len(model.seen) == 3 else HARNESSES[harness][1]("echo more >> work.txt; seq 1500")

    bill_as_a_provider_does(model)
    model.reply = reply
    repo = write_files(appliance.new_folder(), {"screen.png": screenshot()})
    found = ask(appliance, harness, 5, "--repo", repo, "Work on.", code=1)

    refusals = [each["seq"] for each in appliance.events("call.denied", run=found["id"])]
    ended = appliance.events("call.ended", run=found["id"])
    before_a_refusal = sum(each["data"]["usd"] for each in ended if not refusals or each["seq"] < refusals[0])
    print(f"{harness}: {before_a_refusal:.2f} USD before a refusal, {found['usd']:.2f} in all, in {len(ended)} calls")
    assert 4 <= before_a_refusal <= found["usd"] + 1e-9
    assert found["usd"] <= 5
    assert found["detail"].startswith("run_budget is $5")
    assert "+more" in found["patch"]
