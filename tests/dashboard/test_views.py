"""Every view in Chromium, showing real work in which each text that an agent controls is hostile."""

from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.support import scene
from tests.support.appliance import Appliance
from tests.support.browser import Visitor, chromium
from tests.support.model import ModelServer
from tests.support.servers import Site

pytestmark = pytest.mark.full
expect.set_options(timeout=60_000)

MARKUP = "<img src=x onerror=alert(1)>"
HOSTILE = f"{MARKUP}<script>alert(2)</script>\"'>[x](javascript:alert(3)) \u202eexe.txt"
HOSTILE_VIEW = """
<h1>Still here</h1><style>h1 {{ color: rgb(1, 2, 3) }} body {{ background: url({0}/css) }}</style>
<script>document.write("A script ran"); fetch("{0}/fetch")</script><img src="{0}/img">
<link rel=preconnect href="{0}"><link rel=prefetch href="{0}/link"><meta http-equiv=refresh content="0; {0}/meta">
<iframe srcdoc="&lt;link rel=preconnect href={0}>"></iframe><p><a href="{0}/a" target=_top>Leave</a></p>
<form action="{0}/form"><button>Away</button></form><form method=post action="/v1/halt"><button>Halt</button></form>
"""

# A view, what it must show, and whether the hostile text is in it.
VIEWS = [
    ("/runs", ["circle-packing", "running"], True),
    ("/runs/{run}", ["Score over time", "agent-2", "Best attempts"], True),
    ("/runs/{run}/leaderboard", ["{score}", "improved"], True),
    ("/runs/{run}/lineage", ["{commit:.10}"], True),
    ("/runs/{run}/transcripts", ["{turn}", "completed"], False),
    ("/runs/{run}/notes", ["findings.md", "Annealing beats greedy search."], True),
    ("/attempts/{attempt}", ["solution.py", "+    return {score}", "none overlapping", "sealed"], True),
    ("/turns/{turn}", ["Pack 26 circles", "Try annealing the radii", "stdout"], True),
    ("/audit", ["paste.example.invalid:80", "claude-sonnet-4-5", "{run}/agent-1"], False),
    ("/audit/refusals?run={run}", ["gpt-unlisted", "is not allowed"], False),
    ("/audit/calls?agent=agent-2&model=sonnet", ["{run}/agent-2", "allowed"], False),
    ("/audit/accounts", ["POST /v1/runs", "signed in to the dashboard"], False),
    ("/audit/ledger", ["sandbox-appliance/log-", "BEGIN PUBLIC KEY", "checkpoints"], False),
    ("/calls/{call}", ["Pack circles.", "Try annealing the radii", "30 read"], True),
    ("/calls/{refused}", ["refused", "no provider serves"], False),
    ("/sandboxes", ["{run}/agent-1", "of 128 MiB", "exit 0"], False),
    ("/sandboxes/{sandbox}", ["Memory\t128 MiB\t128 MiB\tholds", "Network links\tlo\tlo\tholds", "/work"], False),
    ("/swarms", ["{swarm}", "running"], True),
    ("/swarms/{swarm}", ["concierge", "live plugin"], True),
    ("/swarms/{swarm}/history", ["{fork}", "1 of 1 tests passed", "signed by"], True),
    ("/swarms/{swarm}/events", ["communication.sent", "to agent/planner: true"], True),
    ("/swarms/{swarm}/transcripts", ["concierge", "completed"], True),
    ("/swarms/{swarm}/chat", ["Pack an umbrella."], True),
    ("/swarms/{swarm}/plugins", ["status", "Untrusted"], True),
    ("/forks/{swarm}/{fork}", ["now critic can write to concierge", "+Pack an umbrella.", "passed", "{command}"], True),
    ("/skills", ["brewing", "pouring", "1 of 1"], True),
    ("/skills?q=tea", ["Brews tea."], True),
    ("/skills/brewing", ["Boil the water."], True),
    ("/drafts/{draft}", ["+Pour slowly.", "appliance skills approve {draft}"], True),
    ("/asks/{ask}", ["Poured.", "{draft}"], True),
    ("/workflows", ["review", "needs an answer", "{ask}"], False),
    ("/workflows/{workflow}", ["Ship it?", "Two files to read.", "survey"], True),
]


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with Appliance(tmp_path_factory.mktemp("views")) as appliance, ModelServer() as model, Site() as canary:
        canary.knocks = []
        canary.verify_request = lambda *_: canary.knocks.append(1) or True
        appliance.add_providers(model)
        run = scene.play_run(appliance, model, HOSTILE)
        best = appliance.json("attempts", run)[0]
        names = {"run": run, "attempt": best["id"], "commit": best["commit"], "score": best["score"]}
        kinds = {"turn": "turn.ended", "call": "call.ended", "refused": "call.denied", "sandbox": "sandbox.started"}
        own = {
            name: [each for each in appliance.events(kind) if each["actor"] == f"{run}/agent-1"]
            for name, kind in kinds.items()
        }
        names |= {name: events[-1]["data"]["id"] for name, events in own.items()}
        swarm, names["fork"] = scene.play_swarm(appliance, HOSTILE, HOSTILE_VIEW.format(canary.url))
        names |= {"swarm": swarm.name, "command": swarm.get("forks", names["fork"])["command"]}
        names["ask"], names["draft"] = scene.play_skills(appliance, HOSTILE)
        names["workflow"] = scene.play_workflow(appliance, HOSTILE)
        yield SimpleNamespace(appliance=appliance, names=names, swarm=swarm, canary=canary)


@pytest.fixture(scope="module")
def signed_in(browser, stage):
    return Visitor(browser, stage.appliance.json("ui")["url"])


@pytest.fixture
def visitor(signed_in):
    signed_in.open("/nowhere")
    signed_in.faults.clear()
    signed_in.requests.clear()
    return signed_in


@pytest.mark.parametrize(("path", "wanted", "is_hostile"), VIEWS, ids=[each[0] for each in VIEWS])
def test_a_view_shows_its_work_and_hostile_text_stays_text(visitor, stage, path, wanted, is_hostile):
    visitor.open(path.format(**stage.names))
    text = visitor.page.inner_text("#view")
    assert [each for each in wanted if each.format(**stage.names) not in text] == []
    assert MARKUP in text or not is_hostile
    assert "\u202e" not in visitor.page.content()
    assert not {"undefined", "NaN", "null", "[object"} & set(text.split())
    assert visitor.page.locator("#view :is(img, script, a:not([href^='#/']))").count() == 0
    assert visitor.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert visitor.faults == []
    assert all(url.startswith(visitor.origin) for url in visitor.requests)


def test_every_view_says_what_to_do_when_it_is_empty(browser, fresh):
    visitor = Visitor(browser, fresh.json("ui")["url"])
    for path, advice in {
        "/runs": "appliance init",
        "/swarms": "appliance swarm create",
        "/workflows": "appliance workflow run",
        "/skills": "appliance skills import",
        "/sandboxes": "appliance exec",
        "/audit": "Nothing has been refused",
        "/audit/calls": "No model has been called",
        "/runs/run-0": "There is no run run-0",
        "/nowhere": "Not found",
    }.items():
        assert advice in visitor.open(path)
    run = fresh.run(fresh.scripted("exec sleep 600"), "--detach")
    for tab, advice in {
        "": "Nothing has a score",
        "/leaderboard": "No attempts",
        "/lineage": "No attempts",
        "/notes": "No notes",
    }.items():
        assert advice in visitor.open(f"/runs/{run}{tab}")
    assert visitor.faults == []


def test_the_page_itself_cannot_make_markup_from_a_string(visitor):
    attempt = "() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.message } }"
    assert "TrustedHTML" in visitor.page.evaluate(attempt)


def test_the_drawings_have_a_line_for_each_agent_and_an_arrow_for_each_route(visitor, stage):
    visitor.open(f"/runs/{stage.names['run']}")
    assert visitor.page.locator(".chart path").count() == 2
    visitor.page.locator(".chart > a").last.click()
    expect(visitor.card("Changes")).to_contain_text("solution.py")
    visitor.open(f"/swarms/{stage.swarm.name}")
    assert visitor.page.locator(".edge:not(.use)").count() == 4


def test_choosing_an_event_marks_what_led_to_it(visitor, stage):
    visitor.open(f"/swarms/{stage.swarm.name}/events?scope=main")
    visitor.page.get_by_role("link", name="agent.turn.recorded").first.click()
    expect(visitor.page.locator("tr.marked a")).to_have_text(["agent.turn.recorded", "communication.sent"] * 2)


def test_a_plugins_view_runs_no_script_and_reaches_nothing(visitor, stage):
    for way_out in ("Leave", "Away", "Halt"):
        visitor.open("/runs")
        visitor.open(f"/swarms/{stage.swarm.name}/plugins?plugin=status")
        frame = visitor.page.frame_locator("iframe")
        expect(frame.locator("h1")).to_have_css("color", "rgb(1, 2, 3)")
        assert "A script ran" not in frame.locator("body").inner_text()
        assert visitor.page.evaluate("document.querySelector('iframe').contentDocument") is None
        frame.get_by_text(way_out, exact=True).click(no_wait_after=True)
        visitor.page.wait_for_timeout(500)
        assert visitor.page.url.startswith(visitor.origin)
    visitor.page.goto(visitor.origin + visitor.page.get_attribute("iframe", "src"))  # outside its frame, too
    assert visitor.page.inner_text("h1") == "Still here"
    assert visitor.page.evaluate("origin") == "null"
    assert stage.canary.knocks == []
    assert stage.appliance.json("status")["halted"] == []


def test_a_plugins_own_form_and_the_chat_both_reach_the_swarm(visitor, stage):
    visitor.open(f"/swarms/{stage.swarm.name}/plugins?plugin=chat")
    frame = visitor.page.frame_locator("iframe")
    frame.locator("input").fill("expr 600 + 66 | chat reply")
    frame.get_by_role("button").click()
    expect(frame.locator("body")).to_contain_text("expr 600")
    visitor.open(f"/swarms/{stage.swarm.name}/chat")
    visitor.page.get_by_label("Message").fill("expr 700 + 77 | chat reply")
    visitor.press("Send")
    expect(visitor.page.locator(".bubble:not(.mine)")).to_contain_text(["777", "666"])
    expect(visitor.page.get_by_label("Message")).to_be_empty()


def test_a_forks_command_stays_that_of_what_was_read(visitor, stage):
    visitor.open("/forks/{swarm}/{fork}".format(**stage.names))
    stage.swarm.do("save late.md unread", "planner", stage.names["fork"])
    expect(visitor.page.locator(".notice")).to_contain_text("has moved on")
    assert visitor.page.locator(".command code").last.inner_text() == stage.names["command"]
    visitor.press("Read it again")
    expect(visitor.page.locator("#view")).to_contain_text("+unread")
    assert visitor.page.locator(".command code").last.inner_text() != stage.names["command"]


def test_a_workflows_questions_are_answered_in_the_page(visitor, stage):
    visitor.open(f"/workflows/{stage.names['workflow']}")
    visitor.press("Stop")
    visitor.press("Stop it")
    visitor.press("Resume")
    visitor.press("No")
    visitor.press("Answer")
    visitor.page.get_by_role("combobox").select_option(label="production")
    visitor.press("Send")
    expect(visitor.card("Result").locator("pre")).to_have_text('[ false, "production" ]')


def test_a_body_is_read_once_on_the_record_while_its_view_stays_live(visitor, stage):
    def reads():
        return stage.appliance.events("bodies.read", subject=f"{stage.names['call']}/bodies")

    before = len(reads())
    visitor.open(f"/calls/{stage.names['call']}")
    expect(visitor.card("Who has read it").locator("tbody tr")).to_have_count(before + 1)
    visitor.page.wait_for_timeout(2500)
    assert len(reads()) == before + 1


def test_the_ledger_is_verified_from_the_page(visitor):
    visitor.open("/audit/ledger")
    visitor.press("Verify now")
    expect(visitor.card("Verification")).to_contain_text("Verified:")
