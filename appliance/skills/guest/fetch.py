"""Fetches one commit of a library, and sends its files through the door."""

from __future__ import annotations

import os
import subprocess
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

from . import bundle

CLONE = "/tmp/library"


def git(*arguments: str) -> str:
    done = subprocess.run(["git", "-C", CLONE, *arguments], stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, text=True)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout.strip()


def main() -> None:
    source, ref = sys.argv[1:]
    os.environ["GIT_TERMINAL_PROMPT"] = "0"
    os.mkdir(CLONE)
    git("init", "--quiet", "--initial-branch=main")
    with open(f"{CLONE}/.git/info/attributes", "w") as attributes:  # files exactly as they were committed
        attributes.write("* -text -ident -filter -working-tree-encoding\n")
    git("fetch", "--quiet", "--depth=1", "--", source, ref)
    git("checkout", "--quiet", "FETCH_HEAD")
    door = HTTPConnection(urlsplit(os.environ["http_proxy"]).netloc)
    door.request("POST", f"/coral/files?commit={git('rev-parse', 'HEAD')}", bundle.pack(CLONE))
    if (answer := door.getresponse()).status != 200:
        sys.exit(answer.read().decode())
