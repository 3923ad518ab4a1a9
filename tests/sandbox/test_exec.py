import json
import os
import pty
import random
import signal

import pytest

from tests.support.appliance import eventually


def test_stdio_and_the_exit_code_pass_through(appliance):
    data = random.Random(1).randbytes(5 << 20)
    done = appliance.exec(["sh", "-c", "cat; echo problem >&2; exit 7"], stdin=data, code=7)
    assert (done.stdout, done.stderr) == (data, b"problem\n")
    assert not appliance.containers()


def test_the_next_command_gets_a_sandbox_that_is_ready_and_unused(appliance):
    assert not appliance.containers()
    assert appliance.exec(["sh", "-c", "touch /tmp/left; ls /tmp"]).stdout == "left\n"
    used = appliance.last("sandbox.started")["id"]
    waiting = eventually(lambda: {each.name for each in (appliance.home.engine / "live").iterdir()} - {used})
    assert appliance.exec(["ls", "/tmp"]).stdout == ""
    assert appliance.last("sandbox.started")["id"] in waiting


def test_a_command_may_ignore_its_input(appliance):
    assert appliance.exec(["echo", "done"], stdin=bytes(20 << 20)).stdout == b"done\n"


def test_a_missing_program_is_named(appliance):
    assert "cannot run 'nonesuch'" in appliance.exec(["nonesuch"], code=127).stderr


def test_what_a_command_leaves_running_ends_with_it(appliance):
    assert appliance.exec(["sh", "-c", "setsid sleep 600 & echo left"]).stdout == "left\n"


def test_a_command_cannot_end_init(appliance):
    assert appliance.exec(["sh", "-c", "kill -INT 1; kill -KILL 1; sleep 0.1; echo alive"]).stdout == "alive\n"


def test_interrupting_the_client_removes_the_sandbox(appliance):
    client = appliance.spawn_exec("import time; print('up'); time.sleep(600)")
    assert client.stdout.readline() == "up\n"
    client.send_signal(signal.SIGINT)
    client.communicate()
    eventually(lambda: not appliance.containers())


def test_output_cannot_drive_a_terminal(appliance):
    reader, terminal = pty.openpty()
    appliance.spawn("exec", "--", "printf", r"\033]0;title\007text", stdout=terminal).communicate()
    assert os.read(reader, 100) == rb"\x1b]0;title\x07text"


@pytest.mark.parametrize(
    ("limit", "written", "observed"),
    [
        ("cpus", 0.5, lambda seen: seen["cpus"] == 0.5),
        ("memory", "96MiB", lambda seen: seen["memory"] == 96 << 20),
        ("pids", 21, lambda seen: seen["pids"] == 21),
        ("disk", "3m", lambda seen: f"size={3 << 20}" in seen["mounts"]["/tmp"]),
        ("inodes", 321, lambda seen: "inodes=321" in seen["mounts"]["/tmp"]),
    ],
)
def test_editing_a_limit_changes_what_is_observed(appliance, limit, written, observed):
    appliance.exec(["true"])
    before = appliance.last("sandbox.started")
    appliance.exec(["true"], limits={limit: written})
    after = appliance.last("sandbox.started")
    assert observed(after["observed"])
    assert not observed(before["observed"])
    assert after["policy"] != before["policy"]
    assert json.loads(appliance.ledger().setting(f"policy/{after['policy']}"))["harness"]["limits"][limit]


@pytest.mark.parametrize(
    ("cause", "limits", "program"),
    [
        ("memory", {"memory": "64MiB"}, "kept = b'x' * (256 << 20)"),
        ("processes", {"pids": 16}, "import os, time\nfor _ in range(40): os.fork() or time.sleep(30)"),
        ("disk", {"disk": "2MiB"}, "open('/tmp/big', 'wb').write(bytes(4 << 20))"),
        ("output", {"output": "1KiB"}, "print('x' * 5000)"),
        ("time", {"time": "1s"}, "import time; time.sleep(30)"),
        (
            "requests",
            {"requests": 20},
            "import os\nos.system('for n in $(seq 99); do curl -s $OPENAI_BASE_URL/x; done')",
        ),
    ],
)
def test_exhausting_a_limit_names_it_and_spares_a_neighbour(appliance, cause, limits, program):
    neighbour = appliance.spawn_exec("print('up'); print(input())")
    neighbour.stdout.readline()
    assert f"limit on {cause}" in appliance.exec(program, limits=limits, code=1).stderr
    assert appliance.last("sandbox.ended")["cause"] == cause
    assert (neighbour.communicate("fine\n")[0], neighbour.returncode) == ("fine\n", 0)


def test_a_flood_neither_starves_a_neighbour_nor_fills_the_ledger(appliance, model):
    flood = """
        import http.client, itertools, sys, threading
        counts, done = [], threading.Event()
        def knock():
            door = http.client.HTTPConnection("localhost", 4000)
            while not done.is_set() or len(counts) < 3000:
                door.request("GET", f"http://name-{len(counts)}.invalid/")
                counts.append(door.getresponse().read())
        threads = [threading.Thread(target=knock) for _ in range(32)]
        [thread.start() for thread in threads]; print("flooding"); input(); done.set()
        [thread.join() for thread in threads]; print(len(counts))
    """
    flooder = appliance.spawn_exec(flood)
    flooder.stdout.readline()
    call = ["sh", "-c", """curl -sf -m 10 $OPENAI_BASE_URL/chat/completions -d '{"model": "gpt-5"}'"""]
    assert "scripted answer" in appliance.exec(call).stdout
    sent = int(flooder.communicate("\n")[0])
    sandbox = appliance.last("egress.denied")["sandbox"]
    counts = [
        event["data"]["count"] for event in appliance.events("egress.denied") if event["data"]["sandbox"] == sandbox
    ]
    assert sum(counts) == sent
    assert len(counts) < 500
