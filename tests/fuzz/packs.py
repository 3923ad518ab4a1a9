"""A commit is refused, or is one that Git reads as we do and whose changes we see in full.

An input is a commit, its tree and a subtree, which are packed as they are. One that begins with `!` also damages
the pack. Names in angle brackets stand for ids.
"""

import hashlib
import random
import struct
import subprocess
import zlib
from contextlib import contextmanager

from appliance.errors import BadInput
from appliance.repos import packing, rules
from appliance.repos.store import STORE, Store
from graders.archive import FILE, Entry

FILES = [Entry(name, FILE, b"old") for name in ("a", "b.py", "b/c", "b/d", "z")]
COMMIT = b"tree <tree>\nparent <seed>\nauthor a <a@b> 1 +0000\ncommitter a <a@b> 1 +0000\n\ntitle\n"
APART = b"\n--\n"
SEEDS = [
    damage + APART.join((COMMIT, *trees))
    for damage in (b"", b"", b"!")
    for trees in (
        (b"100644 a\0<new>100644 b.py\0<old>40000 b\0<sub>100644 z\0<old>", b"100644 c\0<old>100755 d\0<new>"),
        (b"40000 a\0<sub>120000 git\0<new>100644 z\0<new>", b"100644 gitmodules\0<new>100644 z\0<old>"),
    )
]


def name_of(kind, content):
    return hashlib.sha1(b"%s %d\0%s" % ({1: b"commit", 2: b"tree", 3: b"blob"}[kind], len(content), content)).digest()


def pack_and_index(objects):
    pack, rows = b"PACK" + struct.pack("!II", 2, len(objects)), []
    for kind, content in objects:
        packed = packing.entry(kind, content)
        rows.append((name_of(kind, content), struct.pack("!I", zlib.crc32(packed)), struct.pack("!I", len(pack))))
        pack += packed
    pack += hashlib.sha1(pack).digest()
    counts = struct.pack("!256I", *(sum(row[0][0] <= first for row in rows) for first in range(256)))
    index = b"\xfftOc\0\0\0\2" + counts + b"".join(map(b"".join, zip(*sorted(rows), strict=True))) + pack[-20:]
    return pack, index + hashlib.sha1(index).digest()


@contextmanager
def checker(folder):
    store = Store(folder / "git")
    seed = store.seed(FILES)

    def send(data):
        commit, tree, subtree, *_ = *data.removeprefix(b"!").split(APART), b"", b""
        subtree, tree = (
            each.replace(b"<old>", name_of(3, b"old")).replace(b"<new>", name_of(3, b"new")) for each in (subtree, tree)
        )
        tree = tree.replace(b"<sub>", name_of(2, subtree))
        commit = commit.replace(b"<tree>", name_of(2, tree).hex().encode()).replace(b"<seed>", seed.encode())
        files = list(
            map(bytearray, pack_and_index(list(dict.fromkeys([(1, commit), (2, tree), (2, subtree), (3, b"new")]))))
        )
        if data.startswith(b"!"):
            file = (chance := random.Random(data)).choice(files)
            file[-chance.randint(1, min(len(file), 300))] = chance.randrange(256)
        with store.incoming() as packs:
            for suffix, content in zip(("pack", "idx"), files, strict=True):
                (packs / f"pack-1.{suffix}").write_bytes(content)
            store.receive(packs, tip := name_of(1, commit).hex(), seed)
        return tip

    def check(data):
        try:
            tip = send(data)
        except BadInput as refusal:
            assert "more time or memory" not in str(refusal)
            return
        files = list(store.files(tip))
        assert not any(
            rules.why_refused(part.encode(errors="surrogateescape"), FILE)
            for each in files
            for part in each.path.split("/")
        )
        assert set(store.changed(seed, tip)) == {each.path for each in set(files) ^ set(FILES)}
        argv = [
            "git",
            f"--git-dir={folder / 'git' / STORE}",
            "ls-tree",
            "-rz",
            "--format=%(objectmode) %(objectname)",
            tip,
        ]
        listed = subprocess.run(argv, capture_output=True, check=True).stdout.split(b"\0")[:-1]
        assert listed == [b"%o %s" % (each.mode, name_of(3, each.content).hex().encode()) for each in files]
        store.patch(seed, tip)

    yield check
