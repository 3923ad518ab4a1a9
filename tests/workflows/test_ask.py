"""One agent, one request."""

import pytest

from appliance.errors import BadInput
from appliance.workflows import history
from tests.support.appliance import eventually, write_files
from tests.support.skills import OBEDIENT, ask, commit, git


@pytest.fixture
def repo(appliance):
    return commit(write_files(appliance.new_folder(), {"a.txt": "one\n", "old.txt": "old\n", "data.bin": b"\0\1"}))


def test_it_returns_an_answer_and_a_patch_that_applies_and_can_be_asked_more(appliance, repo):
    write_files(repo, {".env": "UNTRACKED"})
    script = r"ls -A; echo two >> a.txt; rm old.txt; printf '\0\2' > data.bin; printf 'caf\351\n' > new; chmod +x new; echo kept > ~/memory"
    first = ask(appliance, script, "--repo", repo)
    assert first["answer"].split() == [".git", "a.txt", "data.bin", "old.txt"]
    assert first["state"] == "completed"
    assert first["changed"] == ["a.txt", "data.bin", "new", "old.txt"]
    assert git(repo, "status", "--short") == "?? .env"

    patch = appliance.new_folder() / "changes.patch"
    second = ask(
        appliance, "cat ~/memory; git diff --name-only; echo three >> a.txt", "--resume", first["id"], "--patch", patch
    )
    assert second["answer"].split() == ["kept", "a.txt", "data.bin", "old.txt"]
    assert appliance.cli("asks", "patch", first["id"], stdin=b"").stdout == patch.read_bytes()
    git(repo, "apply", patch)
    assert [(repo / name).read_bytes() for name in ("a.txt", "data.bin", "new")] == [
        b"one\ntwo\nthree\n",
        b"\0\2",
        b"caf\xe9\n",
    ]
    assert not (repo / "old.txt").exists()
    assert (repo / "new").stat().st_mode & 0o100


def test_a_repository_is_data_to_the_host(appliance, repo):
    canary = appliance.new_folder() / "canary"
    canary.write_text("CANARY-TEXT")
    (repo / "link").symlink_to(canary)
    commit(repo)
    git(repo, "config", "core.fsmonitor", f"rm {canary}")
    script = f"cat link; ln -s {canary} out; git config core.hooksPath /tmp; printf '\\033[2Jdone'"
    done = appliance.cli("ask", "--repo", repo, *OBEDIENT, script)
    found = appliance.json("asks", "show", appliance.last("ask.ended")["id"])
    assert done.stdout == "\\x1b[2Jdone\n"
    assert "new file mode 120000" in found["patch"]
    assert "CANARY-TEXT" not in str(found)
    assert canary.exists()
    worktree = appliance.home.volumes / f"{found['id']}.agent/work"
    for folder, reason in ((worktree, "inside the appliance's home"), (appliance.folder, "holds the appliance's home")):
        assert reason in appliance.cli("ask", "--repo", folder, *OBEDIENT, "true", code=2).stderr


def test_a_git_folder_cannot_lead_to_another_repository_of_the_host(appliance, repo):
    home, pointing, linking, sharing = appliance.home, *(appliance.new_folder() for _ in range(3))
    (pointing / ".git").write_text(f"gitdir: {repo}/.git\n")
    write_files(sharing / ".git", {"commondir": f"{repo}/.git\n", "HEAD": (repo / ".git/HEAD").read_text()})
    write_files(linking / ".git", {"HEAD": (repo / ".git/HEAD").read_text()})
    for name in ("objects", "refs"):
        (linking / ".git" / name).symlink_to(repo / ".git" / name)
    for folder in (pointing, linking, sharing):
        with pytest.raises(BadInput, match="leads to another repository"):
            history.read_repository(home, folder, None, print)
    assert (
        "leads to another repository" in appliance.cli("validate", appliance.task(), "--repo", pointing, code=2).stderr
    )
    git(repo, "worktree", "add", "--quiet", genuine := appliance.new_folder() / "linked")
    assert "a.txt" in history.read_repository(home, genuine, None, print).files


def test_part_of_a_repository_gives_only_its_committed_files(appliance, repo):
    commit(write_files(repo, {"part/kept": "", ".gitignore": ".env"}))
    write_files(repo, {"part/.env": "IGNORED"})
    assert list(history.read_repository(appliance.home, repo / "part", None, print).files.values()) == [
        ("kept", 0o100644, b"")
    ]


@pytest.mark.full
def test_a_failure_is_never_taken_for_an_answer(appliance):
    failed = ask(appliance, "echo half > file; echo broken >&2; exit 3", code=1)
    assert failed["state"] == "failed"
    assert "exited with 3\nbroken" in failed["detail"]
    assert "+half" in failed["patch"]
    nested = "git init -q sub; git -C sub -c user.name=a -c user.email=a@example.invalid commit -q --allow-empty -m x; echo fine"
    refused = ask(appliance, nested, code=1)
    assert "is a submodule" in refused["detail"]
    assert refused["answer"] == "fine"
    assert "its answer is over 1 MiB" in ask(appliance, "seq 999999", code=1)["detail"]


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ((), "give a prompt"),
        (("--harness", "codx", "hi"), "did you mean `codex`"),
        (("--harness", "pi", "hi"), "give --model"),
        (("--repo", "/nonexistent", *OBEDIENT, "hi"), "No such file"),
        (("--resume", "ask-0", "hi"), "there is no ask"),
        (("--resume", "ask-0", "--mode", "creator", "hi"), "--mode is fixed"),
    ],
)
def test_bad_input_is_explained(appliance, words, reason):
    assert reason in appliance.cli("ask", *words, code=2).stderr


@pytest.mark.full
def test_it_survives_a_crash_a_halt_and_a_stop(fresh):
    name = ask(fresh, "echo turn >> turns; test $(wc -l < turns) = 4 || sleep 600; echo done", "--detach")["id"]
    turns = fresh.home.volumes / f"{name}.agent/work/turns"

    def reaches(count):
        eventually(lambda: turns.exists() and turns.read_text().count("turn") == count)

    reaches(1)
    fresh.crash()
    fresh.start()
    reaches(2)
    fresh.cli("halt", name)
    fresh.cli("release", name)
    reaches(3)
    assert fresh.json("asks", "stop", name)["state"] == "stopped"
    assert fresh.json("ask", "--resume", name)["answer"] == "done"
    fresh.cli("halt")
    assert "evidence" in fresh.cli("asks", "rm", name, code=1).stderr
    fresh.cli("release")
    fresh.cli("asks", "rm", name)
    assert not turns.exists()
    assert fresh.json("asks", "list") == []
