"""What an operator does in Chromium, and what anyone else is refused."""

import pytest
from playwright.sync_api import expect

from tests.support import scene
from tests.support.accounts import AUDITOR, OPERATOR, shared_appliance
from tests.support.appliance import eventually
from tests.support.browser import Visitor, chromium
from tests.support.servers import Site

pytestmark = pytest.mark.full
expect.set_options(timeout=60_000)

OBEY = "grep -o 'try [0-9]*$' | while read -r line; do $line; done"
POST = """([url, session]) => fetch(url, {method: "POST", body: "{}", headers: {
    authorization: `Bearer ${session ?? localStorage.session}`, "content-type": "application/json"}})
    .then((response) => response.status, () => "blocked")"""


@pytest.fixture(scope="module")
def running():
    with chromium() as browser:
        yield browser


@pytest.fixture
def browser(running):
    yield running
    for context in running.contexts:
        context.close()


@pytest.fixture(scope="module")
def host():
    with shared_appliance() as appliance:
        appliance.admit()
        yield appliance


@pytest.fixture
def run(host):
    name = host.run(host.scripted(OBEY, stop=None), "--detach")
    yield name
    host.cli("runs", "stop", name, code=None)


def state(visitor):
    return visitor.page.locator("header .badge").first


def test_an_operator_sends_stops_resumes_and_rewinds(browser, host, run):
    visitor = Visitor(browser, host.operator.json("ui")["url"])
    page = visitor.page
    visitor.open(f"/runs/{run}")
    visitor.press("Send a message")
    page.get_by_label("Message", exact=True).fill("try 41")
    visitor.press("Send")
    expect(page.locator(".tile strong").first).to_have_text("41")
    eventually(lambda: not host.ledger().value("SELECT 1 FROM mail WHERE text LIKE '%try 41'"))  # or it comes again

    visitor.press("Stop")
    visitor.press("Stop the run")
    expect(state(visitor)).to_have_text("stopped")
    visitor.press("Resume")
    page.get_by_label("Instruction").fill("try 42")
    page.get_by_label("New limits").fill("policy.harness.packages=[numpy]")
    visitor.press("Resume the run")
    expect(page.get_by_role("alert")).to_contain_text("can change only keys under run.stop")
    page.get_by_label("New limits").fill(" run.stop.max_real_attempts=50 \n\n")
    visitor.press("Resume the run")
    expect(page.locator(".tile strong").first).to_have_text("42")

    page.get_by_role("link", name="try 41").click()
    visitor.press("Rewind to here")
    visitor.press("Rewind and resume")
    expect(page.locator("#toast")).to_have_text("Rewound and resumed.")
    assert host.last("run.resumed")["commit"] == host.attempts(run)[0]["commit"]
    assert "rewound" in visitor.open(f"/runs/{run}/lineage")

    actors = {event["actor"] for kind in ("run.ended", "run.resumed") for event in host.events(kind, run=run)}
    assert actors == {f"operator/{OPERATOR}"}
    assert host.last("change.requested")["via"] == "dashboard"
    assert visitor.faults == []


def test_a_view_follows_the_run_without_disturbing_what_is_being_typed(browser, host, run):
    visitor = Visitor(browser, host.json("ui")["url"])
    visitor.open(f"/runs/{run}/leaderboard")
    box = visitor.page.get_by_role("searchbox")
    box.press_sequentially("try 7")
    for score in (8, 7):
        host.cli("runs", "send", run, f"try {score}")
        eventually(lambda score=score: score in [each["score"] for each in host.attempts(run)])
    expect(visitor.page.locator("tbody a")).to_have_text(["try 7"])
    expect(box).to_be_focused()
    expect(box).to_have_value("try 7")


def test_an_operator_halts_and_releases_everything(browser, host):
    visitor = Visitor(browser, host.json("ui")["url"])
    visitor.press("Halt everything")
    visitor.press("Halt")
    expect(visitor.page.locator(".banner")).to_contain_text("Everything is halted")
    assert host.json("status")["halted"] == ["*"]
    visitor.press("Release")
    expect(visitor.page.locator(".banner")).to_have_count(0)
    assert host.json("status")["halted"] == []


def test_an_auditor_is_offered_no_change_and_is_refused_one(browser, host, run):
    visitor = Visitor(browser, host.auditor.json("ui")["url"])
    assert "running" in visitor.open(f"/runs/{run}")
    assert visitor.page.get_by_role("button").all_inner_texts() == ["Sign out"]
    assert visitor.page.evaluate(POST, [f"/v1/runs/{run}/stop", None]) == 403
    assert f"auditor/{AUDITOR}" in visitor.open("/audit/refusals")
    assert run in host.json("status")["runs"]

    host.admit(auditors=[])
    expect(visitor.page.locator("h1")).to_have_text("Not allowed")
    host.admit()


def test_an_auditor_sees_swarms_skills_and_workflows_but_cannot_use_a_plugins_form(browser, host):
    swarm, fork = scene.play_swarm(host)
    ask, draft = scene.play_skills(host)
    for words in (("swarm", "show", swarm.name), ("skills", "list"), ("skills", "review", draft), ("show", ask)):
        assert host.auditor.json(*words) == host.json(*words)
    visitor = Visitor(browser, host.auditor.json("ui")["url"])
    assert "appliance swarm approve" in visitor.open(f"/forks/{swarm.name}/{fork}")
    visitor.open(f"/swarms/{swarm.name}/plugins")
    expect(visitor.page.frame_locator("iframe").locator("body")).to_contain_text("Pack an umbrella.")
    action = f"{visitor.origin}{visitor.page.get_attribute('iframe', 'src')}send"
    answer = visitor.page.request.post(action, form={"text": "true"}, headers={"origin": "null"})
    assert (answer.status, answer.json()) == (403, {"error": f"{AUDITOR} is an auditor, and may only read"})
    visitor.press("Sign out")
    expect(visitor.page.locator("h1")).to_have_text("Sign in")
    assert visitor.page.request.get(action.removesuffix("send")).status == 401
    swarm.cli("stop")


def test_a_link_works_once_and_signing_out_ends_the_session(browser, host):
    link = host.json("ui")["url"]
    first, second = Visitor(browser, link), Visitor(browser, link)
    assert "login" not in first.page.url
    assert first.page.inner_text("h1") == "Runs"
    assert "has been used" in second.page.inner_text("#view")
    assert "appliance ui" in second.open("/audit")
    first.page.reload()
    first.press("Sign out")
    expect(first.page.locator("h1")).to_have_text("Sign in")


def test_another_page_on_this_host_can_neither_frame_the_dashboard_nor_use_it(browser, host, run):
    visitor = Visitor(browser, host.json("ui")["url"])
    session = visitor.page.evaluate("localStorage.session")
    with Site({"/": f'<iframe src="{visitor.origin}/"></iframe>'.encode()}) as other:
        visitor.page.goto(other.url)
        assert visitor.page.frames[1].locator("#view").count() == 0
        assert visitor.page.evaluate(POST, [f"{visitor.origin}/v1/runs/{run}/stop", session]) == "blocked"
        assert session not in str([headers.items() for _, headers, _ in other.seen])
    assert run in host.json("status")["runs"]


def test_the_page_says_when_the_supervisor_is_away_and_a_restart_signs_it_out(browser, fresh):
    link = fresh.json("ui")
    visitor = Visitor(browser, link["url"])
    fresh.cli("stop")
    expect(visitor.page.locator(".banner")).to_contain_text("does not answer")
    assert visitor.page.inner_text("h1") == "Runs"
    fresh.start()
    fresh.cli("ui", "--port", link["port"])
    expect(visitor.page.locator("h1")).to_have_text("Sign in")
