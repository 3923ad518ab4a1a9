"""Backups read folders that a sandbox writes, and restores read a file from anywhere."""

import io
import os
import tarfile

import pytest

from appliance.errors import BadInput
from appliance.home import Home
from appliance.upkeep import archive, backup
from tests.support.appliance import write_files


def pack(folder):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        (packer := archive.Packer(tar, lambda name: True)).add(folder, "top")
    return buffer.getvalue(), packer.left_out


def unpack(packed, root):
    root.mkdir()
    with tarfile.open(fileobj=io.BytesIO(packed), mode="r|") as tar:
        archive.unpack(tar, archive.members(tar), root, lambda member: True)
    return root / "top"


def test_a_tree_comes_back_with_its_owners_and_links_and_without_its_traps(tmp_path):
    write_files(tmp_path, {"outside/canary": "secret", "in/a/file": "text", os.fsdecode(b"in/\xff\n"): "odd"})
    top = tmp_path / "in"
    (top / "link").symlink_to(tmp_path / "outside")
    os.link(top / "a/file", top / "twin")
    os.chown(top / "a/file", 0x7000_0001, 0x7000_0001)
    (top / "a/file").chmod(0o4750)
    os.mkfifo(top / "pipe")
    (top / "sparse").touch()
    os.truncate(top / "sparse", 1 << 40)
    (top / ("deep/" * 150)).mkdir(parents=True)

    packed, left_out = pack(top)
    copy = unpack(packed, tmp_path / "out")
    assert b"secret" not in packed
    assert [each.split(": ")[1] for each in left_out] == [
        "its path is too long",
        "it is a large sparse file",
    ]
    assert sorted(os.listdir(bytes(copy))) == [b"a", b"deep", b"link", b"twin", b"\xff\n"]
    assert (copy / "link").readlink() == tmp_path / "outside"
    assert (copy / "twin").samefile(copy / "a/file")
    found = (copy / "a/file").stat()
    assert (found.st_uid, found.st_mode & 0o7777, (copy / "twin").read_text()) == (0x7000_0001, 0o750, "text")


def test_holes_stay_holes_and_a_folder_keeps_its_mode(tmp_path):
    (shared := tmp_path / "in/shared").mkdir(parents=True)
    shared.chmod(0o3775)
    with (shared / "sparse").open("wb") as file:
        file.seek(3_000_001)
        file.write(b"data")
        file.truncate(8 << 20)
    copy = unpack(pack(tmp_path / "in")[0], tmp_path / "out") / "shared"
    assert (copy / "sparse").read_bytes() == (shared / "sparse").read_bytes()
    assert (copy / "sparse").stat().st_blocks <= (shared / "sparse").stat().st_blocks
    assert copy.stat().st_mode == shared.stat().st_mode


def test_a_folder_that_becomes_a_link_while_it_is_read_is_not_followed(tmp_path, monkeypatch):
    write_files(tmp_path, {"outside/canary": "secret", "in/work/swapped/file": ""})
    look, swapped = os.stat, tmp_path / "in/work/swapped"

    def look_and_swap(entry, **options):
        found = look(entry, **options)
        if entry == "swapped":
            swapped.rename(tmp_path / "away")
            swapped.symlink_to(tmp_path / "outside")
        return found

    monkeypatch.setattr(os, "stat", look_and_swap)
    assert b"secret" not in pack(tmp_path / "in")[0]
    assert swapped.is_symlink()


def test_git_objects_are_read_after_what_refers_to_them(tmp_path):
    write_files(tmp_path, {f".git/{name}/x": "" for name in ("objects", "refs", "index")})
    with tarfile.open(fileobj=io.BytesIO(pack(tmp_path)[0])) as tar:
        assert tar.getnames()[-1] == "top/.git/objects/x"


FOLDERS = [(name, tarfile.DIRTYPE, "") for name in ("volumes", "volumes/v", "volumes/v/work")]


@pytest.mark.parametrize(
    ("entries", "problem"),
    [
        ([("volumes/../../../outside/new", tarfile.REGTYPE, "")], "leads out"),
        ([("volumes/v/work/x", tarfile.LNKTYPE, "OUTSIDE/canary")], "leads out"),
        (
            [("volumes/v/work/x", tarfile.SYMTYPE, "OUTSIDE"), ("volumes/v/work/x/new", tarfile.REGTYPE, "")],
            "not in a folder",
        ),
        ([("volumes/v/./disk.ext4", tarfile.REGTYPE, "")], "does not belong"),
        ([("volumes/v/home", tarfile.SYMTYPE, "OUTSIDE")], "does not belong"),
        ([("volumes/v/./././home", tarfile.SYMTYPE, "OUTSIDE")], "does not belong"),
        ([("engine", tarfile.DIRTYPE, "")], "does not belong"),
        ([], "no ledger"),
    ],
)
def test_a_crafted_backup_writes_nothing_outside_the_home(tmp_path, entries, problem):
    outside = write_files(tmp_path / "outside", {"canary": "secret"})
    with tarfile.open(tmp_path / "crafted", "w:gz") as tar:
        for name, kind, link in FOLDERS + entries:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, link.replace("OUTSIDE", str(outside))
            tar.addfile(member)
    with pytest.raises(BadInput, match=problem):
        backup.restore(tmp_path / "crafted", Home(tmp_path / "home"), "test", None)
    assert os.listdir(outside) == ["canary"]
    assert os.listdir(tmp_path / "home") == ["supervisor.lock"]
