"""P7: packs made by real Git, from objects that no honest client would send."""

import functools
import hashlib
import os
import random
import re
import resource
import subprocess

import pytest

from appliance.errors import BadInput
from appliance.repos import checkers, diffs, quarantine, rules
from appliance.repos.store import Store
from graders import archive
from graders.archive import EXECUTABLE, FILE, LINK, Entry


class Sender:
    def __init__(self, folder):
        self.folder, self.store = folder / "clone", Store(folder / "host", folder / "scratch")
        self.seed = self.store.seed([Entry("kept.txt", FILE, b"kept")])
        subprocess.run(["git", "init", "-q", self.folder], check=True)
        self.git("index-pack", "--stdin", stdin=b"".join(self.store.stream(self.seed, None)))

    def git(self, *words, stdin=b""):
        return (
            subprocess.run(["git", "-C", self.folder, *words], input=stdin, capture_output=True, check=True)
            .stdout.decode()
            .strip()
        )

    def write(self, kind, content):
        return self.git("hash-object", "-w", "--literally", "-t", kind, "--stdin", stdin=content)

    def tree(self, *entries):
        return self.write(
            "tree", b"".join(b"%o %s\0%s" % (mode, name.encode(), bytes.fromhex(oid)) for mode, name, oid in entries)
        )

    def commit(self, tree, parent=None):
        return self.write(
            "commit",
            f"tree {tree}\nparent {parent or self.seed}\nauthor a <a> 1 +0000\ncommitter a <a> 1 +0000\n\nm\n".encode(),
        )

    def send(self, tip, *objects, base=None, room=None, damage=lambda suffix, data: data):
        name = self.git("pack-objects", "out", stdin="\n".join((tip, *objects)).encode())
        with self.store.incoming() as packs:
            for suffix in ("pack", "idx"):
                (packs / f"pack-1.{suffix}").write_bytes(
                    damage(suffix, (self.folder / f"out-{name}.{suffix}").read_bytes())
                )
            return self.store.receive(packs, tip, base or self.seed, room)

    def send_one_file(self, content, name="file", mode=FILE, **options):
        tree = self.tree((mode, name, blob := self.write("blob", content)))
        self.send(commit := self.commit(tree), tree, blob, **options)
        return commit, tree, blob


@pytest.fixture
def sender(tmp_path):
    return Sender(tmp_path)


def test_a_commit_may_reuse_what_its_base_has(sender):
    kept, new = sender.write("blob", b"kept"), sender.write("blob", b"new")
    tree = sender.tree((FILE, "moved.txt", kept), (EXECUTABLE, "new", new))
    sender.send(commit := sender.commit(tree), tree, new)
    assert list(sender.store.files(commit)) == [("moved.txt", FILE, b"kept"), ("new", EXECUTABLE, b"new")]


@pytest.mark.parametrize("name", [".git", ".GIT", ".git.", "git~1", ".g\u200cit", "..", ".", "a/b", "/etc"])
def test_dangerous_names_are_refused(sender, name):
    with pytest.raises(BadInput, match=r"\.git|plain file name"):
        sender.send_one_file(b"x", name)


def test_submodules_are_refused(sender):
    with pytest.raises(BadInput, match="submodule"):
        sender.send_one_file(b"x", mode=rules.SUBMODULE)


def test_a_link_and_a_folder_cannot_share_a_name(sender):
    blob = sender.write("blob", b"/etc")
    inner = sender.tree((FILE, "x", blob))
    tree = sender.tree((LINK, "a", blob), (rules.FOLDER, "a", inner))
    with pytest.raises(BadInput, match=r"appears twice|damaged"):
        sender.send(sender.commit(tree), tree, inner, blob)


def test_objects_that_the_sender_may_not_see_cannot_be_named(sender):
    others, tree, blob = sender.send_one_file(b"another agent's work")
    own = sender.tree((FILE, "stolen", blob))
    for tip, *objects in ((sender.commit(own), own), (sender.commit(tree, others), tree, blob)):
        with pytest.raises(BadInput, match="neither in the pack nor"):
            sender.send(tip, *objects)
    sender.send(sender.commit(own, others), own, base=others)


def test_an_index_cannot_pass_one_object_off_as_another(sender):
    secret = sender.send_one_file(b"secret")[2]
    decoy = next(oid for n in range(9999) if (oid := sender.write("blob", b"%d" % n))[:2] == secret[:2])
    tree = sender.tree((FILE, "stolen", secret))
    with pytest.raises(BadInput, match="damaged"):
        sender.send(
            sender.commit(tree),
            tree,
            decoy,
            damage=lambda _, data: data.replace(bytes.fromhex(decoy), bytes.fromhex(secret)),
        )


@pytest.mark.parametrize(("width", "depth", "message"), [(10, 9, "checks out to"), (1, 80, "nests deeper")])
def test_expansion_is_bounded(sender, width, depth, message):
    objects, mode = [sender.write("blob", b"x")], FILE
    for _ in range(depth):
        objects.append(sender.tree(*((mode, str(n), objects[-1]) for n in range(width))))
        mode = rules.FOLDER
    with pytest.raises(BadInput, match=message):
        sender.send(sender.commit(objects[-1]), *objects)


@pytest.mark.parametrize("seed", range(12))
def test_a_damaged_pack_is_refused_or_makes_no_difference(sender, seed):
    def damage(suffix, data):
        at = random.Random(seed).randrange(len(data))
        return data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :] if suffix == ("pack", "idx")[seed % 2] else data

    try:
        commit = sender.send_one_file(b"content", damage=damage)[0]
    except BadInput as refusal:
        assert "refused" in str(refusal)
    else:
        assert list(sender.store.files(commit)) == [("file", FILE, b"content")]


def test_the_checker_cannot_read_outside_its_run_or_write(sender, tmp_path, monkeypatch):
    (canary := tmp_path / "key").write_text("canary")

    def look_around(*_):
        raise quarantine.Refused((os.getuid(), canary.exists(), resource.getrlimit(resource.RLIMIT_FSIZE)))

    monkeypatch.setattr(quarantine, "check_index", look_around)
    monkeypatch.setattr(checkers, "_requests", functools.cache(checkers._requests.__wrapped__))
    with pytest.raises(BadInput, match=re.escape("(65534, False, (0, 0))")):
        sender.send_one_file(b"x")


def test_a_commit_that_needs_more_than_its_room_stores_nothing(sender):
    content = random.Random(1).randbytes(100_000)
    tree = sender.tree((FILE, "file", blob := sender.write("blob", content)))
    commit = sender.commit(tree)
    with pytest.raises(BadInput, match="limit on disk"):
        sender.send(commit, tree, blob, room=100_000)
    with pytest.raises(KeyError):
        sender.store.get(blob)
    assert 100_000 < sender.send(commit, tree, blob, room=200_000) < 200_000
    assert sender.send(commit, tree, blob, room=0) == 0


def test_a_file_of_very_many_lines_is_not_compared_and_its_patch_still_applies(sender):
    content = b"\n" * (diffs.MAX_LINES + 1)
    commit = sender.send_one_file(content)[0]
    shown = sender.store.patch(sender.seed, commit)
    assert "'file' differs, and is too long to compare" in shown
    assert "-kept" in shown
    sender.git("checkout", "-q", sender.seed)
    sender.git("apply", stdin=b"".join(sender.store.whole_patch(sender.seed, commit)))
    assert (sender.folder / "file").read_bytes() == content


def test_a_checkout_made_from_the_last_is_the_same_as_a_new_one(sender, tmp_path):
    kept, empty = sender.write("blob", b"kept"), sender.write("blob", b"")
    tree = sender.tree((FILE, "a", empty), (EXECUTABLE, "b", kept), (FILE, "c", kept))
    sender.send(commit := sender.commit(tree), tree, empty)
    for each in (sender.seed, commit, commit, sender.seed):
        digest = sender.store.check_out(each, tmp_path / "checkout")
        archive.write(sender.store.files(each), tmp_path / "whole")
        assert (tmp_path / "checkout").read_bytes() == (whole := (tmp_path / "whole").read_bytes())
        assert digest == hashlib.sha256(whole).hexdigest()


def test_a_blob_in_the_last_checkout_is_no_more_visible_for_that(sender, tmp_path):
    other, _, secret = sender.send_one_file(b"another agent's")
    sender.store.check_out(other, tmp_path / "checkout")
    tree = sender.tree((FILE, "stolen", secret))
    with pytest.raises(BadInput, match="neither in the pack"):
        sender.send(sender.commit(tree), tree)


def test_git_takes_a_streamed_pack_of_a_whole_history_of_part_of_one_or_of_nothing(sender, tmp_path):
    commit = sender.send_one_file(random.Random(1).randbytes(3 << 20))[0]
    for number, steps in enumerate(([(commit, None)], [(sender.seed, None), (commit, sender.seed), (commit, commit)])):
        sender.git("init", "-q", clone := tmp_path / str(number))
        for tip, have in steps:
            sender.git("-C", clone, "index-pack", "--stdin", stdin=b"".join(sender.store.stream(tip, have)))
        assert len(sender.git("-C", clone, "rev-list", "--objects", commit).splitlines()) == 6
