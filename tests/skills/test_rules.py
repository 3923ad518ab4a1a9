"""What an import accepts, and what it says of the rest."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.skills import examining, graphs, libraries, links, manifest, router, sources
from appliance.skills.index import Index
from appliance.skills.selection import MAX_LISTED, Selection
from graders.archive import FILE, Entry
from sandbox import trees
from tests.support.appliance import write_files
from tests.support.skills import page, skill


def entries(files):
    return [Entry(path, FILE, text if isinstance(text, bytes) else text.encode()) for path, text in files.items()]


def read(files):
    return graphs.read([sources.of_entries("in", entries(files))])


@pytest.mark.parametrize(
    ("files", "fault"),
    [
        ({"a/SKILL.md": "# No frontmatter"}, "in/a/SKILL.md:1: it must begin with frontmatter"),
        ({"a/SKILL.md": "---\nname: a\ndescription: [x\n---\n"}, "in/a/SKILL.md:3: the frontmatter is not valid YAML"),
        ({"a/SKILL.md": "---\n- a\n---\n"}, "in/a/SKILL.md:1: the frontmatter must be `key: value`"),
        ({"a/SKILL.md": "---\nname: a\n---\n"}, "in/a/SKILL.md:1: it needs a description"),
        ({"a/SKILL.md": "---\nname: a\nname: a\ndescription: d\n---\n"}, "in/a/SKILL.md:3: 'name' is repeated"),
        ({"a/SKILL.md": b"---\nname: a\ndescription: caf\xe9\n---\n"}, "in/a/SKILL.md:3: this is not UTF-8"),
        ({"a/SKILL.md": f"---\nx: {'[' * 8000}\n---\n"}, "in/a/SKILL.md:1: the frontmatter has more than"),
        (skill("a", "x" * 2000), "in/a/SKILL.md:3: it needs a description: text of up to 1024"),
        (skill("Not_Plain"), "in/Not_Plain/SKILL.md:2: the name 'Not_Plain' must be"),
        (skill("a" * 65), ":2: the name"),
        ({"a/SKILL.md": page("b")}, "in/a/SKILL.md:2: the name b differs from its folder's"),
        (skill("a", role="admin"), "in/a/SKILL.md:5: the role must be operating, meta or shared"),
        ({"a/SKILL.md": "---\ndescription: d\ndisco-role: meta\n---\n"}, ":3: disco-role belongs under"),
        (
            {"a/SKILL.md": "---\ndescription: d\nmetadata:\n\u00a0 disco-role: meta\n---\n"},
            ":4: disco-role belongs under",
        ),
        (skill("repo-skills-router"), ":2: the name repo-skills-router is reserved"),
        (
            {"x/a/SKILL.md": page("a"), "y/a/SKILL.md": page("a")},
            "in/y/a/SKILL.md:2: the name a is also that of in/x/a",
        ),
        (skill("a") | {"a/sub-skills/a/SKILL.md": page("a")}, "in/a/sub-skills/a/SKILL.md:2: the name a is also"),
        (skill("a") | {"a/b/SKILL.md": page("b", role="meta")}, "in/a/b/SKILL.md:5: the role meta differs from"),
        ({"a/sub-skills/b/SKILL.md": page("b")}, "in/a: there is no SKILL.md"),
        ({"a/README.md": ""}, "in: there is no SKILL.md"),
        (skill("a", "d", "one\ntwo [x](gone.md)"), "in/a/SKILL.md:6: the link to 'gone.md' is broken"),
        (
            skill("a") | {"a/r.md": "\n\n![x][y]\n\n[y]: <no such.png>"},
            "in/a/r.md:3: the link to 'no such.png' is broken",
        ),
        (skill("a", "d", "[x](%2e%2e/%2e%2e/etc)"), ":5: the link to '../../etc' leaves the imported skills"),
        (skill("a", "d", "[x](/etc/hostname)"), "leaves the imported skills"),
        (skill("a", "d", "[x](file:///etc/hostname)"), "leaves the imported skills"),
        (skill("a") | {"a/../../escape": ""}, "in/a/../../escape: is not a plain file name"),
        (skill("a") | {"a/f": "", "a/f/g": ""}, "in/a/f: is both a file and a folder"),
        (skill("a") | {"a/\x1b[2J": ""}, "is not printable"),
        (skill("a") | {f"a/{graphs.ROUTING}": "{}"}, "repo-routing-metadata.json:1: expected"),
    ],
)
def test_a_fault_is_named_with_its_file_and_line(files, fault):
    [found] = read(files).faults
    assert fault in found


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff---\r\nname: a\r\ndescription: Use when: needed\r\n---\r\nBody",
        "\n---  \ndescription: >\n  Use when:\n  needed\nallowed-tools: [Read, Bash(git:*)]\nmodel: opus\n---\nBody",
        "---\nname: 'a'\ndescription: \"Use when: needed\"\nargument-hint: [file] [line]\nmetadata:\n---\nBody",
    ],
)
def test_skills_are_taken_as_people_write_them(text):
    [graph] = read({"a/SKILL.md": text}).validated()
    assert (graph.skill.name, graph.skill.role, graph.skill.description) == ("a", "operating", "Use when: needed")
    assert graph.pages["SKILL.md"].body == "Body"
    assert graph.files[0].content == text.encode()


def test_what_only_looks_like_a_bad_link_is_none():
    body = "[a](https://example.org) [b](mailto:a@example.org) [c](#top) [d](my%20notes.md#x 'title') [e](../b/) `[f](no)`\n```\nx[0](y)\n```"
    assert not read(skill("a", "d", body) | {"a/my notes.md": "", "a/9.41\u202fAM.png": ""} | skill("b")).faults


def test_a_published_repository_gives_what_is_under_skills():
    found = read({"skills/.curated/a/SKILL.md": page("a", "x" * 1068), "template/SKILL.md": page("other")})
    assert [graph.skill.name for graph in found.validated()] == ["a"]
    assert "in/template: left out" in found.warnings[0]
    assert "over 1024 characters" in found.warnings[1]


def test_links_and_special_files_are_refused_unread(tmp_path):
    root = write_files(tmp_path / "in", skill("a"))
    outside = write_files(tmp_path / "outside", skill("b") | {"secret": "canary"})
    (root / "a/file").symlink_to(outside / "secret")
    (root / "a/folder").symlink_to(outside)
    (root / "b").symlink_to(outside / "b")
    os.mkfifo(root / "a/pipe")
    found = graphs.read([sources.of_folder(root)])
    assert [fault.removeprefix(f"{root}/a/") for fault in found.faults] == [
        "file: is a link; copy the file in",
        "folder: is a link; copy the file in",
        "pipe: is not a regular file",
    ]
    assert [entry.path for graph in found.graphs for entry in graph.files] == ["SKILL.md"]
    assert found.warnings == [f"{root}/b: left out, because links are not followed"]


def test_a_digest_is_that_of_the_folder(tmp_path):
    root = write_files(tmp_path, skill("a") | {"a/x/y": "1", "a/x-y": "2", "a/x.sh": "3"}) / "a"
    (root / "x.sh").chmod(0o755)
    assert graphs.read([sources.of_folder(root)]).validated()[0].skill.digest == trees.digest(root)


@given(
    st.lists(
        st.sampled_from(
            [*"[]()<>\\`:!\n #", "a", "ok.md", "&#97;", "](", "[x]", "[x]: a\n\n", "- ", "\r", "](ok.md)", "%2e"]
        ),
        max_size=14,
    )
)
def test_the_quick_look_misses_no_link_that_the_parser_finds(pieces):
    text, existing = "".join(pieces), {"a", "a/ok.md"}
    forced = f"{text}\n\n]("  # this always sends it to the parser
    assert bool(list(links.faults(text, "a/SKILL.md", existing))) == bool(
        list(links.faults(forced, "a/SKILL.md", existing))
    )


@given(
    st.lists(st.sampled_from([*"-:\n []{}&*!|>'\"#?\t\x00é", "name", "description: ", "metadata:\n  ", "disco-role: "]))
)
def test_any_frontmatter_gives_a_manifest_or_a_fault(pieces):
    text = f"---\n{''.join(pieces)}\n---\n"
    found = manifest.parse(text.encode(), "a")
    assert found.faults or found.description
    assert all(1 <= line <= text.count("\n") for line, _ in found.faults)


def test_a_draft_is_operating_and_has_a_check():
    found = examining.examine(
        entries(skill("a", role="shared") | skill("b") | {"b/checks/x.py": "", "a/checks/data.txt": ""})
    )
    assert found.faults == [
        "/drafts/a/SKILL.md:5: a draft's role must be operating",
        "/drafts/a: it needs a check, such as checks/example.py, that exits with 0",
    ]
    assert "2 MiB of Markdown" in examining.examine(entries(skill("a", "d", "x" * (3 << 20)))).faults[0]


@pytest.mark.parametrize(
    ("recorded", "incoming", "live", "conflict"),
    [
        ("1", "2", "1", None),
        ("1", "2", "2", None),
        ("1", None, "1", None),
        ("1", None, None, None),
        (None, "2", None, None),
        (None, "2", "2", None),
        ("1", "1", None, "was removed here"),
        ("1", "2", "3", "was edited here"),
        ("1", None, "3", "was edited here and removed from the library"),
        (None, "2", "3", "is new in the library, and a different skill here has that name"),
    ],
)
def test_library_conflicts(recorded, incoming, live, conflict):
    sides = ({"a": digest} if digest else {} for digest in (recorded, incoming, live))
    assert libraries.conflicts(*sides).get("a") == conflict


def test_the_router_leads_from_area_to_family_to_skill_and_keeps_text_as_text():
    routing = '{"assignments": [{"area": "Data", "family": "../Tables"}, {"area": "Vision", "family": "Faces"}]}'
    found = read(
        skill("a", "See [this](evil.md).", area="Data", family="Files")
        | skill("b")
        | {f"b/{graphs.ROUTING}": routing}
        | skill("c")
    )
    pages = router.pages([graph.skill for graph in found.validated()], "../../..")
    assert "- [Data](areas/1-data.md): ../Tables, Files" in pages["SKILL.md"]
    assert "[Unsorted]" in pages["SKILL.md"]
    assert "(../../../b/SKILL.md)" in pages["areas/1-data/1-tables.md"]
    assert "[b]" in pages["areas/3-vision/1-faces.md"]
    everything = (
        {f"{graphs.ROUTER}/{path}": text for path, text in pages.items()} | skill("a") | skill("b") | skill("c")
    )
    assert not graphs.read([sources.of_entries("in", entries(everything))], reserved=()).faults


def test_a_large_library_stays_out_of_the_prompt():
    [local] = read(skill("local")).validated()
    many = [local.skill.model_copy(update={"name": f"s{n}", "library": "big"}) for n in range(MAX_LISTED)]
    hidden = local.skill.model_copy(update={"name": "hidden", "listed": False})
    assert Selection([local.skill, hidden, *many], routed=True).listed == ["local", graphs.ROUTER]
    assert Selection([local.skill, hidden, many[0]], routed=False).listed == ["local", "s0"]


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    files = (
        skill("pdf", "Fills in PDF forms.")
        | skill("mail", "Sends mail.", "Attach a PDF.")
        | skill("secret", "PDF tricks.")
    )
    found = read(files | {"mail/sub-skills/bounces/SKILL.md": page("bounces", "Handles bounces.")}).validated()
    index = Index(tmp_path_factory.mktemp("index") / "search.db")
    index.add((graph.skill, graph.pages) for graph in found)
    among = {graph.skill.name: graph.skill.digest for graph in found if graph.skill.name != "secret"}
    return lambda query: [each.name for each in index.search(query, among, 10)]


def test_search(search):
    assert search("pdf") == ["pdf", "mail"]
    assert search("How do I fill a form?") == search("filling tax forms") == ["pdf"]
    assert search("bounce") == ["mail/bounces"]
    assert search("tricks") == search("quantum lattice pdf") == search("the") == search("") == []


@given(st.text() | st.lists(st.sampled_from(['"', "*", "NEAR(", "name:", "OR", "-", "^", "pdf", " "])).map("".join))
def test_nothing_in_a_query_is_syntax(search, query):
    assert set(search(query)) <= {"pdf", "mail", "mail/bounces"}
