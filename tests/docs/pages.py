"""The README and the manual, as far as they hold commands."""

import re

from tests.support.appliance import ROOT

PAGES = {path.stem: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.S | re.M)


def blocks(page, language):
    return [text for kind, text in FENCED.findall(PAGES[page].read_text()) if kind == language]


def commands(page):
    return [command for block in blocks(page, "sh") for command in commands_in(block)]


def commands_in(block):
    """Each line, with its continuations and without its comment."""
    lines = block.replace("\\\n", "").splitlines()
    return [command for line in lines if (command := re.sub(r"(^|\s+)# .*", "", line).strip())]


def prose(page):
    return FENCED.sub("", PAGES[page].read_text())
