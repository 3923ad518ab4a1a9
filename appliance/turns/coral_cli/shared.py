"""Notes and skills: publishes the agent's own from /notes and /skills, and reads everyone's."""

from __future__ import annotations

import argparse
import json
import os
import sys
from binascii import a2b_base64, b2a_base64
from contextlib import suppress

from . import door

KINDS = ("notes", "skills")
MAX_FILE_BYTES = 256 << 10
STATE = "/home/agent/.coral-published"


def write(path: str, content: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(content)


def local_files() -> dict[str, bytes]:
    found = {}
    for kind in KINDS:
        for folder, folders, names in os.walk(f"/{kind}"):
            folders[:] = [name for name in folders if name not in (".git", "__pycache__")]
            for path in filter(os.path.isfile, (f"{folder}/{name}" for name in names)):
                with open(path, "rb") as file:
                    found[path[1:]] = file.read(MAX_FILE_BYTES + 1)
    return found


def blob_id(content: bytes) -> str:
    import hashlib

    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


def publish() -> None:
    files = local_files()
    state = None
    with suppress(OSError, ValueError), open(STATE) as file:
        state = json.load(file)
    if not files and not state:
        return
    remote = door.ask("GET", "published")
    if state and state["island"] != remote["island"]:
        # What was published stays on the old island. What is newer comes along, and so does an earlier stay's.
        for name in [name for name, content in files.items() if state["files"].get(name) == blob_id(content)]:
            os.unlink(f"/{name}")
        for name in remote["files"]:
            kind, _, path = name.partition("/")
            if not os.path.exists(f"/{name}"):
                [text] = door.ask(
                    "GET", "shared/files", kind=kind, name=f"{os.environ['CORAL_AGENT_ID']}/{path}"
                ).values()
                write(f"/{name}", a2b_base64(text))
        files = local_files()
    for name in [name for name, content in files.items() if len(content) > MAX_FILE_BYTES]:
        print(f"coral: /{name} is over {MAX_FILE_BYTES >> 10} KiB, so it is not shared", file=sys.stderr)
        del files[name]
    ids = {name: blob_id(content) for name, content in files.items()}
    once_here = state["files"].keys() if state else set()  # a restored volume may be older than the ledger
    changes: dict[str, str | None] = dict.fromkeys((remote["files"].keys() & once_here) - ids.keys())
    changes |= {name: b2a_base64(files[name]).decode() for name in ids if remote["files"].get(name) != ids[name]}
    if changes:
        door.ask("POST", "published", [json.dumps({"island": remote["island"], "files": changes}).encode()])
    write(f"{STATE}.draft", json.dumps({"island": remote["island"], "files": ids}).encode())
    os.replace(f"{STATE}.draft", STATE)


def publish_or_warn() -> None:
    try:
        publish()
    except (door.Refused, OSError) as problem:
        print(f"coral: your notes and skills were not published: {problem}", file=sys.stderr)


def browse(options: argparse.Namespace) -> None:
    publish_or_warn()
    kind = options.kind
    verb = options.verb
    subject = options.subject
    if verb in ("search", "show", "get") and not subject:
        raise door.Refused(f"`coral {kind} {verb}` needs {'some text' if verb == 'search' else 'AGENT/PATH'}")
    if verb in ("show", "get"):
        found = door.ask("GET", "shared/files", kind=kind, name=subject, version=options.version)
        for name, text in found.items():
            if verb == "get":  # a copy to run or adapt
                write(f"/tmp/{kind}/{name}", a2b_base64(text))
                print(f"/tmp/{kind}/{name}")
                continue
            if len(found) > 1:
                print(f"--- {name}")
            print(a2b_base64(text).decode(errors="replace").rstrip("\n"))
        return
    if verb == "history":
        rows = door.ask("GET", "shared/history", kind=kind, name=subject)
        lines = []
        for row in rows:
            line = f"{row['version']}  {row['time'][:19]}  {row['name']}"
            lines.append(line if row["blob"] else f"{line}  (removed)")
    else:
        rows = door.ask("GET", "shared", kind=kind, search=subject)
        lines = [f"{row['name']}  {row['line']}" for row in rows]
    print(json.dumps(rows) if options.json else "\n".join(lines) or f"No {kind} found.")
