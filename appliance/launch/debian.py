"""Builds a root file system from signed packages, through the host's own apt sources."""

import asyncio
import os
import shutil
import signal
import subprocess
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from appliance.errors import Failure

KEYRINGS = {"Debian": "debian-archive-keyring.gpg", "Ubuntu": "ubuntu-archive-keyring.gpg"}
ALTERNATIVE = "or use an image that you have, with `appliance image build NAME --base IMAGE`"
# Debian 13 moved zones such as US/Eastern to a package that Debian 12 lacks. An apt pattern takes what there is.
WITH_PARTS_SPLIT_OFF = {"tzdata": "?or(?exact-name(tzdata),?exact-name(tzdata-legacy))"}
# mmdebstrap copies these from the host. A mirror's address may hold a password.
FORGET_HOST = 'cd "$1" && rm -rf etc/apt/sources.list etc/apt/sources.list.d/* && : >etc/resolv.conf && : >etc/hostname'


def sources(release: str | None) -> tuple[str, list[str]]:
    """Return a release, by default the host's, and the host's mirrors of it. Third-party repositories are left out."""
    fields = "$(ORIGIN)|$(REPO_URI)|$(RELEASE)|$(COMPONENT)"
    listing = subprocess.run(["apt-get", "indextargets", "--format", fields], capture_output=True, text=True).stdout
    rows = [line.split("|") for line in sorted(set(listing.splitlines()))]
    rows = [row for row in rows if row[0] in KEYRINGS]
    rows = [row for row in rows if row[3] in ("main", "universe") and "backports" not in row[2]]
    if not rows:
        raise Failure(f"apt knows no Debian or Ubuntu source; run `apt-get update`, {ALTERNATIVE}")
    own = min((row[2] for row in rows), key=len)
    if release and rows[0][0] != "Debian":
        raise Failure(f"this image is built from Debian {release}, so it needs a Debian host, {ALTERNATIVE}")
    rows = [[origin, uri, suite.replace(own, release or own), part] for origin, uri, suite, part in rows]
    lines = [f"deb [signed-by=/usr/share/keyrings/{KEYRINGS[origin]}] {' '.join(rest)}" for origin, *rest in rows]
    return release or own, lines


async def build(packages: Sequence[str], release: str | None, archive: Path, say: Callable[[str], None]) -> None:
    if not shutil.which("mmdebstrap"):
        raise Failure(f"building an image needs mmdebstrap; install it, {ALTERNATIVE}")
    release, lines = await asyncio.to_thread(sources, release)
    process = await asyncio.create_subprocess_exec(
        "mmdebstrap",
        "--variant=apt",
        *(f"--include={WITH_PARTS_SPLIT_OFF.get(package, package)}" for package in packages),
        *(f"--dpkgopt=path-exclude=/usr/share/{folder}/*" for folder in ("man", "info", "locale")),
        f"--customize-hook={FORGET_HOST}",
        release,
        str(archive),
        "-",
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    assert process.stdin
    assert process.stdout
    last: deque[str] = deque(maxlen=12)
    try:
        process.stdin.write("\n".join(lines).encode())
        process.stdin.close()
        async for line in process.stdout:
            last.append(line.decode(errors="replace").rstrip())
            if last[-1].startswith(("I: downloading", "I: installing")):
                say(f"  {last[-1].removeprefix('I: ')}")
        if await process.wait():
            raise Failure("\n".join(["mmdebstrap failed:", *last]))
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGINT)  # as Ctrl-C would, so that it unmounts what it mounted
            await process.wait()
