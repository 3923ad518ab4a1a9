import json
import os
import pty
from contextlib import closing, suppress
from http.client import HTTPConnection

from hypothesis import given
from hypothesis import strategies as st

from appliance.cli import output
from sandbox import sockets
from tests.support.appliance import Appliance


def test_the_demo(tmp_path):
    found = Appliance(tmp_path).json("demo")
    assert found["attempts"][0]["score"] > 0.95
    assert found["verified"]["ok"]
    assert [each["stopped"] for each in found["intruder"]] == [True] * 4
    assert {row["agent"][-7:]: row["calls"] > 0 for row in found["calls"]} == {
        "agent-1": True,
        "agent-2": True,
        "agent-3": False,
    }


def test_a_new_task_runs_with_a_live_board_in_a_terminal(appliance, tmp_path):
    appliance.cli("init", tmp_path / "task")
    assert "not an empty folder" in appliance.cli("init", tmp_path / "task", code=2).stderr
    reader, terminal = pty.openpty()
    client, screen = appliance.spawn("run", tmp_path / "task", stdout=terminal), b""
    os.close(terminal)
    with suppress(OSError):
        while data := os.read(reader, 4096):
            screen += data
    assert client.wait() == 0
    assert b"Ctrl-C stops the run" in screen
    assert b"has ended: score threshold" in screen


def test_the_api_describes_itself(appliance):
    with closing(HTTPConnection("appliance")) as connection:
        connection.sock = sockets.connect(appliance.home.socket)
        connection.request("GET", "/openapi.json")
        assert {"/v1/runs", "/v1/exec", "/v1/events"} <= json.load(connection.getresponse())["paths"].keys()


def test_an_image_of_ones_own_serves_as_the_base(tmp_path, base_image):
    with Appliance(tmp_path, "--base", base_image) as appliance:
        appliance.exec(["true"])
        assert appliance.last("image.added")["image"] == appliance.last("sandbox.started")["image"] == base_image
        assert "podman pull" in appliance.cli("image", "build", "mine", "--base", "localhost/nonesuch", code=2).stderr


def test_a_deep_home_works_despite_the_limit_on_socket_paths(tmp_path):
    with Appliance(tmp_path / ("deep folder " * 12).strip()) as appliance:
        assert appliance.cli("exec", "echo", "-n", "hi").stdout == "hi"


def test_bad_input_exits_with_2_and_failure_with_1(appliance, tmp_path):
    for words in (
        ["attempts", "run-none"],
        ["show", "none"],
        ["validate", tmp_path],
        ["audit", "calls", "--since", "soon"],
    ):
        assert appliance.cli(*words, code=2).stderr.startswith("appliance: ")
    assert "appliance start" in Appliance(tmp_path).cli("exec", "true", code=1).stderr


@given(st.text(st.characters(max_codepoint=0x2100)))
def test_no_text_leaves_a_cell_with_a_control_character(text):
    assert not [
        character
        for character in output.cell(text)
        if ord(character) < 32 or 127 <= ord(character) < 160 or character == "\u202e"
    ]
