"""The dashboard's port, over plain HTTP."""

import json
import re
import socket
from contextlib import closing
from http.client import HTTPConnection

import psutil
import pytest

from appliance.cli.client import Client
from appliance.dashboard import audit
from appliance.gateway.tables import USAGE
from tests.support.scene import play_run
from tests.support.servers import Site


class Browser:
    def __init__(self, appliance):
        link = appliance.json("ui")
        self.port, self.link = link["port"], link["url"].partition("#login=")[2]

    def ask(self, method, path, ticket="", **headers):
        own = {"origin": f"http://127.0.0.1:{self.port}", "authorization": f"Bearer {ticket}"}
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, headers=own | headers)
            response = connection.getresponse()
            response.content = response.read()
        return response

    def sign_in(self):
        return json.loads(self.ask("POST", "/session", self.link).content)["session"]


@pytest.fixture
def browser(appliance):
    return Browser(appliance)


def listening(appliance):
    return [each.laddr for each in psutil.Process(appliance.pid).net_connections() if each.status == "LISTEN"]


def test_the_port_opens_on_loopback_when_it_is_first_asked_for(fresh):
    assert listening(fresh) == []
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "cannot listen" in fresh.cli("ui", "--port", port, code=1).stderr
    assert fresh.cli("ui", "--port", port).stdout.startswith(f"http://127.0.0.1:{port}/#login=")
    assert listening(fresh) == [("127.0.0.1", port)]
    assert "already on port" in fresh.cli("ui", "--port", port - 1, code=1).stderr


def test_a_link_signs_in_once_and_nothing_is_served_without_it(appliance, browser):
    assert [browser.ask("GET", "/v1/runs", ticket).status for ticket in ("", "guess", browser.link)] == [401] * 3
    session = browser.sign_in()
    assert browser.ask("GET", "/v1/runs", session).status == 200
    assert [browser.ask("POST", "/session", ticket).status for ticket in (browser.link, session)] == [401] * 2
    browser.ask("DELETE", "/session", session)
    assert browser.ask("GET", "/v1/runs", session).status == 401

    assert appliance.events("dashboard.entered")[-1]["actor"].startswith("operator/")
    on_record = b"".join(appliance.ledger().lines()).decode() + appliance.home.log.read_text()
    assert session not in on_record
    assert browser.link not in on_record


def test_another_host_or_origin_is_refused_even_with_a_session(browser):
    session = browser.sign_in()
    for path in ("/", "/v1/runs"):
        assert browser.ask("GET", path, session, host="rebound.example", origin="http://rebound.example").status == 403
        assert browser.ask("GET", path, session, origin="http://127.0.0.1:1").status == 403


def test_a_session_can_steer_but_can_start_nothing_and_name_no_path(browser):
    session = browser.sign_in()
    assert browser.ask("POST", "/v1/runs/none/stop", session).status == 404
    for request in (
        "POST /v1/exec",
        "POST /v1/runs",
        "PUT /v1/policy",
        "POST /v1/stop",
        "POST /v1/runs/none/resume",
        "POST /v1/workflows/none/resume",
        "POST /v1/ui/links",
        "DELETE /v1/hold",
    ):
        assert browser.ask(*request.split(), session).status == 403


def test_every_answer_has_a_strict_policy_and_only_the_dashboards_files_are_served(browser):
    folder = re.search(r'"(/static.*)/js/', browser.ask("GET", "/").content.decode())[1]
    paths = "/", f"{folder}/js/main.js", "/v1/runs", f"{folder}/../rules.py", "/frames/guess"
    answers = [browser.ask("GET", path) for path in paths]
    assert [each.status for each in answers] == [200, 200, 401, 404, 404]
    for each in answers:
        policy = each.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert each.headers["x-content-type-options"] == "nosniff"


def test_no_sandbox_reaches_the_dashboard_whatever_the_policy_says(appliance, browser):
    program = """
        import http.client, os, socket, urllib.parse
        door = urllib.parse.urlsplit(os.environ["HTTP_PROXY"]).netloc
        for port, forward in ((%d, 5001), (%d, 5002)):
            for host in ("127.0.0.1", "localhost", "[::ffff:127.0.0.1]"):
                for method, target in (("GET", f"http://{host}:{port}/"), ("CONNECT", f"{host}:{port}")):
                    connection = http.client.HTTPConnection(door)
                    connection.request(method, target)
                    print(connection.getresponse().status, end=" ")
            try:
                connection = http.client.HTTPConnection("127.0.0.1", forward)
                connection.request("GET", "/")
                print(connection.getresponse().status)
            except OSError:
                print("cut")
    """
    with Site() as other:
        ports = other.port, browser.port
        done = appliance.exec(
            program % ports,
            egress=[
                {"host": host, "port": port, "private": True} for port in ports for host in ("127.0.0.1", "localhost")
            ],
            forwards={
                f"to{at}": {"host": "127.0.0.1", "port": port, "private": True, "listen": 5001 + at}
                for at, port in enumerate(ports)
            },
        )
    assert done.stdout.splitlines() == ["200 " * 6 + "200", "403 " * 6 + "cut"]
    assert "the appliance's own" in done.stderr


def test_the_running_totals_are_those_of_the_calls(appliance, model):
    run = play_run(appliance, model, agents=1)
    appliance.cli("runs", "stop", run)
    ledger, keys = appliance.ledger(), ("calls", "denied", "unpriced", *USAGE, "usd")
    for scope in (run, None):
        rows, totals = ledger.usage(["model"], run=scope), audit.totals(ledger, scope)
        assert [getattr(totals, key) for key in keys] == pytest.approx(
            [sum(row[key] or 0 for row in rows) for key in keys]
        )
    shown = Client(appliance.home).ask("GET", "ui", "audit", run=run)
    assert [event["type"] for event in shown["refusals"]] == ["egress.denied", "call.denied"]
    assert shown["totals"]["usd"] > 0
