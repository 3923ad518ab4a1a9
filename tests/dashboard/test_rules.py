"""The dashboard's decisions, as pure functions."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.dashboard import frames, prose, rules, runs, sandboxes
from appliance.dashboard.tickets import Tickets

HOST = "127.0.0.1:8000"


@pytest.mark.parametrize(
    ("method", "path", "host", "origin", "is_allowed"),
    [
        ("GET", "/", HOST, None, True),
        ("POST", "/session", "localhost:9", "http://localhost:9", True),
        ("POST", "/frames/ticket/send", HOST, "null", True),
        ("GET", "/", "", None, False),
        ("GET", "/", "rebound.example:8000", None, False),
        ("GET", "/", "localhost.example", None, False),
        ("GET", "/", "127.0.0.1:80@example", None, False),
        ("POST", "/session", "rebound.example", "http://rebound.example", False),
        ("POST", "/session", HOST, None, False),
        ("POST", "/session", HOST, "null", False),
        ("GET", "/v1/runs", HOST, "http://127.0.0.1:8001", False),
        ("POST", "/frames/ticket/send", HOST, "http://127.0.0.1:8001", False),
    ],
)
def test_host_and_origin_must_be_the_dashboards_own(method, path, host, origin, is_allowed):
    headers = {"host": host} | ({"origin": origin} if origin else {})
    assert (rules.why_refused(method, path, headers) is None) == is_allowed


def test_a_ticket_expires_and_one_account_cannot_crowd_out_anothers():
    now = [0]
    tickets = Tickets(10, 2, lambda: now[0])
    theirs, *mine = (tickets.issue(uid, f"of {uid}") for uid in (1, 2, 2, 2))
    assert [tickets.get(each) for each in (theirs, *mine, "")] == ["of 1", None, "of 2", "of 2", None]
    assert [tickets.take(mine[1]), tickets.take(mine[1])] == ["of 2", None]
    now[0] = 10
    assert tickets.get(theirs) is None


PIECES = [
    *("<link href=//e>", "<a href=//e>", "<iframe srcdoc='", "<meta content=//e>", "<img src=//e srcset=//e>", "<![x"),
    *("<form action=//e>", "<button formaction='\\\\e'>", "<svg>", "<style>", "</style>", "<textarea>", "<script>"),
    *("<p title='", "<", ">", "'", '"', "&lt;", "<!--", "-->"),
    *("<select>", "<math>", "<desc>", "<foreignObject>", "<noscript>", "</svg>", "</p>", "\ud800"),
]


@given(st.lists(st.sampled_from(PIECES)))
def test_nothing_that_names_another_place_reaches_a_frame(pieces):
    """Every `<` of the result must begin a plain tag, so no parser can find another in it."""
    for rest in frames.disarm("".join(pieces)).removeprefix(frames.START).split("<")[1:]:
        assert re.match(r'/?(img|form|button|svg|style|textarea|p|select)( title="[^"<>]*")*>', rest)


@pytest.mark.parametrize(
    ("html", "cleaned"),
    [
        ("<style><link href=//e></style>", r"<style>\3c link href=//e></style>"),
        ('<img src="data:text/html,x" alt="a">', '<img alt="a">'),
        ('<form action="../other"><a href="send">x</a></form>', "<form>x</form>"),
        ("<title>t</title><script>s</script><p onclick=s>x", "<p>x</p>"),
    ],
)
def test_a_frame_drops_addresses_and_scripts(html, cleaned):
    assert frames.disarm(html) == frames.START + cleaned


@pytest.mark.parametrize(
    "html",
    [
        '<style>p > b { color: red }</style><form method="post" action="send">Q&amp;A <button>Go</button></form>',
        '<img src="data:image/png;base64,AAAA" aria-label="A chart" style="width: 50%">',
        '<svg viewBox="0 0 9 9"><circle cx="1" cy="2" r="3" fill="red"></circle><text x="1">a</text></svg>',
    ],
)
def test_a_frame_keeps_an_ordinary_view(html):
    assert frames.disarm(html) == f"{frames.START}{html}"


def flattened(tree):
    for node in tree:
        yield from [(None, node)] if isinstance(node, str) else [(node[0], ""), *flattened(node[1:])]


@given(
    st.lists(
        st.sampled_from(["*", "**", "> ", "- ", "\n", "[x](javascript:1)", "![i](//e)", "<b>", "`", "# ", "|-|", "a"])
    )
)
def test_markdown_becomes_plain_tags_with_no_attributes(pieces):
    tags = {tag for tag, _ in flattened(prose.parse("".join(pieces)))}
    assert tags <= prose.TAGS | {None, "br", "code", "pre", "h3", "h4"}


def test_markdown_keeps_html_and_addresses_as_text():
    tree = prose.parse("\ufeff---\r\nname: x\r\n---\r\n# Hi\r\n<b>x</b> [docs](http://example.org)")
    assert tree[:2] == [["pre", "name: x"], ["h3", "Hi"]]
    assert "".join(text for _, text in flattened(tree[2:])) == "<b>x</b> docs (http://example.org)"


def test_markdown_that_nests_without_end_is_shown_as_it_is():
    text = "*a " * 3000 + "b" + " a*" * 3000
    assert json.loads(json.dumps(prose.parse(text))) == [["pre", text]]


@given(st.integers(0, 300), st.integers(2, 50))
def test_thinning_keeps_the_first_and_the_last(count, most):
    items = list(range(count))
    kept = runs.thinned(items, most)
    assert (kept[:1], kept[-1:], len(set(kept))) == (items[:1], items[-1:], min(count, most))


def test_an_observation_beyond_its_envelope_is_marked():
    seen = {"runtime": "runc", "uid": 7, "capabilities": 0, "no_new_privs": True, "seccomp": True, "swap": 0}
    seen |= {"shared_namespaces": [], "links": ["lo", "eth0"], "routes": [], "self_reported": ["uid"]}
    seen |= {"cpus": 1, "memory": 2 << 20, "pids": None}
    checks = sandboxes.side_by_side("runc", {"limits": {"cpus": 1, "memory": "1MiB", "pids": 8}}, seen)
    assert [each.field for each in checks if not each.holds] == ["links", "memory", "pids"]
    assert [each.field for each in checks if each.self_reported] == ["uid"]

    in_a_pod = seen | {"runtime": "runsc", "pod": {"open_ways": []}}
    checks = sandboxes.side_by_side("runc", {"limits": {"cpus": 1, "memory": "2MiB", "pids": 8}}, in_a_pod)
    assert [each.field for each in checks if not each.holds] == ["pids"]
