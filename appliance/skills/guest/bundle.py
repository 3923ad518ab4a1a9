"""A folder as the body of a request, so that the host never has to look in one that a sandbox wrote."""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Iterator

HEADER = struct.Struct("!HIQ")
FILE = 0o100644
EXECUTABLE = 0o100755


def pack(root: str) -> Iterator[bytes]:
    """Yield a folder's files as a bundle.

    Links and special files go without their content, for the host to refuse by name.
    """
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name not in (".git", "__pycache__")]
        for path in (f"{folder}/{name}" for name in sorted(folders + names)):
            mode = os.lstat(path).st_mode
            content = b""
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    mode = EXECUTABLE if mode & 0o100 else FILE
                    content = file.read()
            elif stat.S_ISDIR(mode):
                continue
            else:
                mode = stat.S_IFMT(mode)
            name = os.fsencode(os.path.relpath(path, root))
            yield HEADER.pack(len(name), mode, len(content)) + name + content
