"""The command of a setup sandbox: build a virtual environment at /env from the operator's task."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from graders import archive, places

VENV = Path(places.ENVIRONMENT, "venv")
TEMPORARY = Path(places.ENVIRONMENT, "tmp")  # on the volume, since scratch space counts as memory
UV = "uv>=0.9,<1"


def run(command: str, cwd: str | Path) -> None:
    print(f"$ {command}", flush=True)
    if code := subprocess.run(command, shell=True, cwd=cwd, stdin=subprocess.DEVNULL).returncode:
        sys.exit(f"`{command}` exited with {code}")


def claim_coral() -> None:
    """Mark `coral` as installed. Graders depend on it and we supply it, so it must not be fetched from the index."""
    record = next(VENV.glob("lib/python*/site-packages")) / "coral-1.0.dist-info"
    record.mkdir(exist_ok=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: coral\nVersion: 1.0\n")
    (record / "RECORD").touch()


def main() -> None:
    job = json.loads(Path(places.JOB).read_text())
    archive.unpack(archive.read(places.ARCHIVE), places.CHECKOUT)
    TEMPORARY.mkdir()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", VENV], check=True)
    for name in ("pip", "pip3"):
        (VENV / "bin" / name).write_text(f'#!/bin/sh\nexec {VENV}/bin/python -m pip "$@"\n')
        (VENV / "bin" / name).chmod(0o755)
    os.environ.update(
        PATH=f"{VENV}/bin:{TEMPORARY}/uv/bin:{os.environ['PATH']}",
        TMPDIR=str(TEMPORARY),
        XDG_CACHE_HOME=str(TEMPORARY / "cache"),
        VIRTUAL_ENV=str(VENV),
        UV_PROJECT_ENVIRONMENT=str(VENV),
        UV_PYTHON=f"{VENV}/bin/python",
        UV_COMPILE_BYTECODE="1",
        UV_HTTP_TIMEOUT="600",
    )
    if not shutil.which("uv") and any("uv" in command.split() for command in job["workspace"] + job["grader"]):
        run(f"pip install --quiet --no-compile --target {TEMPORARY}/uv '{UV}'", places.SCRATCH)
    for command in job["workspace"]:
        run(command, places.CHECKOUT)
    if job["grader"]:
        task = Path(places.ENVIRONMENT, "task")  # editable installs will point here
        shutil.copytree(places.GRADER, task / "grader")
        claim_coral()
        for command in job["grader"]:
            run(command, task)
    shutil.rmtree(TEMPORARY)
    # Under a rootless engine /env itself is the host user's, and already open.
    subprocess.run(
        ["find", places.ENVIRONMENT, "-uid", str(os.getuid()), "!", "-type", "l", "-exec", "chmod", "a+rX", "{}", "+"],
        check=True,
    )
