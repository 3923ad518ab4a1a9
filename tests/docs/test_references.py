"""Whatever a page mentions exists: commands, their options, files and headings."""

import re

import pytest
import typer

from appliance.cli.main import application
from tests.docs.pages import PAGES, commands, prose


def fault_in(mention):
    """`mention` is what follows `appliance`, and may be a synopsis or only a command's name."""
    words = re.sub(r"""'[^']*'|"[^"]*"|\s(--|\||>)\s.*""", " ", mention + " ").split()
    command = typer.main.get_command(application(words))
    for word in words:
        if not hasattr(command, "commands") or not re.fullmatch("[a-z]+", word):
            break
        if word not in command.commands:
            return f"{mention}: there is no command {word}"
        command = command.commands[word]
    known = {"--help", *(name for each in command.params for name in (*each.opts, *each.secondary_opts))}
    unknown = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", " ".join(words))) - known
    return unknown and f"{mention}: there is no option {min(unknown)}"


def test_a_wrong_mention_is_noticed():
    assert not fault_in("audit verify [DIR] --key 'a --b' | head -n 1")
    assert "no command check" in fault_in("audit check")
    assert "no option --force" in fault_in("gc [--force]")


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_options_exist(page):
    inline = re.findall(r"`([^`]+)`", prose(page))
    mentions = [" ".join(text.split()[1:]) for text in (*inline, *commands(page)) if text.startswith("appliance ")]
    assert not list(filter(None, map(fault_in, mentions)))


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    broken = []
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = PAGES[page].parent / name if name else PAGES[page]
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert not broken
