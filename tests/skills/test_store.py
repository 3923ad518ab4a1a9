"""The store, its libraries and export, through the command line."""

import json
import os
import shutil
import subprocess
from http.server import ThreadingHTTPServer

import pytest

from appliance.cli.client import Client
from tests.support.appliance import eventually, write_files
from tests.support.servers import Handler, Running
from tests.support.skills import commit, git, page, skill


def live(appliance, prefix=""):
    listing = Client(appliance.home).ask("GET", "skills")
    return {each["name"]: each["digest"] for each in listing if each["name"].startswith(prefix)}


def imported(appliance, files, *options, code=0):
    return appliance.cli("skills", "import", write_files(appliance.new_folder(), files), *options, code=code)


def test_an_import_reports_every_fault_and_changes_nothing(appliance):
    files = skill("all-good") | skill("all-linked", "d", "[x](gone.md)") | skill("all-odd", role="odd")
    said = imported(appliance, files, code=2).stderr
    assert "all-linked/SKILL.md:5: the link" in said
    assert "all-odd/SKILL.md:5: the role" in said
    assert not live(appliance, "all-")


@pytest.mark.full
def test_versions_are_kept_and_replaced_only_when_asked(appliance):
    imported(appliance, skill("kept", "Kneads sourdough."))
    first = live(appliance)["kept"]
    imported(appliance, skill("kept", "Kneads sourdough."))
    assert "--overwrite" in imported(appliance, skill("kept", "Shapes baguettes."), code=2).stderr
    imported(appliance, skill("kept", "Shapes baguettes."), "--overwrite")
    assert appliance.json("skills", "search", "sourdough") == []
    appliance.cli("skills", "remove", "kept")
    appliance.cli("skills", "restore", "kept", first[:8])
    [found] = appliance.json("skills", "search", "sourdough")
    assert found["digest"] == first
    assert "Kneads" in appliance.cli("skills", "show", "kept").stdout
    assert [bool(each["digest"]) for each in appliance.json("skills", "history", "kept")] == [True, True, False, True]


def test_a_meta_skill_is_never_replaced(appliance):
    imported(appliance, skill("steady", role="meta"))
    assert "never replaced" in imported(appliance, skill("steady"), "--overwrite", code=2).stderr


def test_nothing_is_taken_from_the_home_or_twice(appliance):
    folder = write_files(appliance.new_folder(), skill("twice"))
    planted = write_files(appliance.home.scratch / "planted", skill("planted"))
    (folder / "link").symlink_to(planted)
    for folders, reason in (
        ([folder, folder / "twice"], "overlaps"),
        ([folder / "link"], "inside the appliance's home"),
    ):
        assert reason in appliance.cli("skills", "import", *folders, code=2).stderr


@pytest.mark.full
def test_an_import_is_whole_or_absent_for_readers_and_after_a_crash(fresh):
    def generation(word):
        return write_files(fresh.new_folder(), {f"s{n}/SKILL.md": page(f"s{n}", word) for n in range(1500)})

    fresh.cli("skills", "import", generation("older"))
    old, newer = live(fresh), generation("newer")
    with fresh.spawn("skills", "import", newer, "--overwrite"):
        eventually(lambda: len(os.listdir(fresh.home.skills)) > 1500)  # it is writing
        fresh.crash()
    shutil.rmtree(fresh.home.cache)
    fresh.start()
    kept = len(old.items() & live(fresh).items())
    assert kept in (0, 1500)
    assert len(fresh.json("skills", "search", "older" if kept else "newer")) == 10

    before, seen = live(fresh), set()
    with fresh.spawn("skills", "import", generation("newest"), "--overwrite") as importing:
        while importing.poll() is None:
            seen.add(len(before.items() & live(fresh).items()))
    assert seen <= {0, 1500}
    assert not before.items() & live(fresh).items()


def test_a_library_is_updated_unless_that_would_lose_something(appliance):
    files = skill("lib-a") | skill("lib-b") | skill("lib-c") | skill("lib-gone")
    source = commit(write_files(appliance.new_folder(), files))
    assert appliance.json("skills", "install", source, "--name", "lib")["commit"] == git(source, "rev-parse", "HEAD")
    events = len(appliance.events("library.*"))
    assert appliance.json("skills", "update", "lib")[0]["changed"] == []
    assert len(appliance.events("library.*")) == events

    imported(appliance, skill("lib-a", "Mine.") | skill("lib-new", "Mine.") | skill("lib-local"), "--overwrite")
    appliance.cli("skills", "remove", "lib-b")
    shutil.rmtree(source / "lib-gone")
    commit(write_files(source, skill("lib-c", "Better.") | skill("lib-new")))
    [status] = [each for each in appliance.json("skills", "status") if each["name"] == "lib"]
    assert (status["edited"], status["missing"]) == (["lib-a"], ["lib-b"])

    before, said = live(appliance, "lib-"), appliance.cli("skills", "update", "lib", code=1).stderr
    assert all(f"{name} " in said for name in ("lib-a", "lib-b", "lib-new"))
    assert live(appliance, "lib-") == before
    [done] = appliance.json("skills", "update", "lib", "--force")
    assert done["backup"] == {name: before[name] for name in ("lib-a", "lib-new")}
    assert done["removed"] == ["lib-gone"]
    assert list(live(appliance, "lib-")) == ["lib-a", "lib-b", "lib-c", "lib-local", "lib-new"]
    appliance.cli("skills", "restore", "lib-a", done["backup"]["lib-a"])
    appliance.cli("skills", "uninstall", "lib")
    assert live(appliance, "lib-") == {name: before[name] for name in ("lib-a", "lib-local")}


class GitServer(Running, ThreadingHTTPServer):
    def __init__(self, root):
        class Backend(Handler):
            def do_GET(self):
                path, _, query = self.path.partition("?")
                env = {"GIT_PROJECT_ROOT": root, "GIT_HTTP_EXPORT_ALL": "1", "REQUEST_METHOD": self.command}
                env |= {"PATH_INFO": path, "QUERY_STRING": query, "CONTENT_TYPE": self.headers.get("content-type", "")}
                said = subprocess.run(
                    ["git", "http-backend"], env=os.environ | env, input=self.body(), capture_output=True
                )
                head, _, content = said.stdout.partition(b"\r\n\r\n")
                headers = dict(line.split(": ") for line in head.decode().splitlines())
                self.answer(content, int(headers.get("Status", "200")[:3]), headers.get("Content-Type", "text/plain"))

            do_POST = do_GET

        super().__init__(("127.0.0.1", 0), Backend)


def test_a_remote_library_is_fetched_in_a_sandbox_and_checked_like_any_import(appliance):
    files = skill("far-away") | {".gitattributes": "* eol=crlf"}
    source = commit(write_files(appliance.new_folder() / "far", files))
    with GitServer(source.parent) as server:
        done = appliance.json("skills", "install", f"{server.url}/far")
        assert done["changed"] == ["far-away"]
        assert done["commit"] == git(source, "rev-parse", "HEAD")
        assert appliance.last("sandbox.started")["role"] == "setup"
        assert appliance.json("skills", "show", "far-away")["text"] == page("far-away")
        (source / "far-away/link").symlink_to("/etc/hostname")
        commit(source)
        assert "far/far-away/link: is a link" in appliance.cli("skills", "update", "far", code=2).stderr
        with_password = server.url.replace("//", "//me:hunter2@")
        assert "credentials" in appliance.cli("skills", "install", f"{with_password}/other", code=2).stderr
    assert "hunter2" not in json.dumps(appliance.events())


@pytest.mark.full
def test_export_replaces_only_what_it_wrote(appliance):
    project, source = appliance.new_folder(), write_files(appliance.new_folder(), skill("out") | {"out/run": "true"})
    (source / "out/run").chmod(0o755)
    appliance.cli("skills", "import", source, write_files(appliance.new_folder(), skill("out-meta", role="meta")))
    words, folder = ("skills", "export", "claude-code", "--project", project), project / ".claude/skills"
    assert {"out", "skill-router"} <= set(written := appliance.json(*words)["skills"])
    assert "out-meta" not in written
    assert os.access(folder / "out/run", os.X_OK)

    imported(appliance, skill("out", "Second."), "--overwrite")
    appliance.cli(*words)
    assert os.listdir(folder / "out") == ["SKILL.md"]
    assert "Second." in (folder / "out/SKILL.md").read_text()
    (folder / "out/SKILL.md").write_text("mine")
    assert "its own out" in appliance.cli(*words, code=1).stderr
    assert (folder / "out/SKILL.md").read_text() == "mine"
    appliance.cli(*words, "out", "--overwrite")
    assert "Second." in (folder / "out/SKILL.md").read_text()
