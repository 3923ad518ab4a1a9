"""What a tree may hold. The same rules apply to a task's seed and to an agent's commits."""

import re

from graders.archive import EXECUTABLE, FILE, LINK

MAX_PACK_BYTES = 256 << 20
MAX_CHECKOUT_BYTES = 1 << 30
MAX_FILES = 100_000
MAX_DEPTH = 64
MAX_COMMITS = 1000

FOLDER = 0o040000
SUBMODULE = 0o160000

# Code points that HFS+ ignores, and the spellings that NTFS folds to `.git`.
_IGNORED = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_DOT_GIT = re.compile(r"(^|\\)(\.git|git~1)[. ]*($|[:\\])", re.IGNORECASE)


def why_refused(name: bytes, mode: int) -> str | None:
    """Return why an entry of a tree is refused, if it is."""
    if name in (b"", b".", b"..") or b"/" in name or len(name) > 255:
        return "is not a plain file name"
    if _DOT_GIT.search(_IGNORED.sub("", name.decode(errors="replace"))):
        return "would overwrite a repository's .git"
    if mode == SUBMODULE:
        return "is a submodule; remove its .git and add its files instead"
    return None if mode in (FILE, EXECUTABLE, LINK, FOLDER) else f"has the unknown mode {mode:o}"
