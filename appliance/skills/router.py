"""The router: a generated skill that leads from areas to families to skills, so that a prompt need not list them."""

import re
from collections import defaultdict
from collections.abc import Iterable

from appliance.skills.graphs import PAGE, ROUTER, Skill

Taxonomy = dict[str, dict[str, list[Skill]]]
UNSORTED = "Unsorted"
TOP = f"""\
---
name: {ROUTER}
description: Finds the right skill among all that are installed. Use it before work that involves a library, \
tool, file format or method for which no listed skill fits.
---

# Skill router

Open the one or two areas that fit the task, then a family, then only the skills that you need. If nothing
fits, go on without a skill: no match is a valid answer.

"""


def taxonomy(skills: Iterable[Skill]) -> Taxonomy:
    areas: Taxonomy = defaultdict(lambda: defaultdict(list))
    for skill in sorted(skills, key=lambda each: each.name):
        for area, family in skill.routes or [("", "")]:
            areas[area or UNSORTED][family or skill.library or "General"].append(skill)
    return {area: dict(sorted(families.items())) for area, families in sorted(areas.items())}


def pages(skills: Iterable[Skill], root: str) -> dict[str, str]:
    """Return the router's files. `root` is the folder of all skills, as a family's page should spell it."""
    files = {PAGE: TOP}
    for at, (area, families) in enumerate(taxonomy(skills).items(), 1):
        folder = _slug(at, area)
        lines = [f"# {_text(area)}\n"]
        files[PAGE] += f"- [{_text(area)}](areas/{folder}.md): {_sample(families, 20)}\n"
        for number, (family, members) in enumerate(families.items(), 1):
            path = f"{folder}/{_slug(number, family)}.md"
            lines.append(f"- [{_text(family)}]({path}): {_sample([each.name for each in members], 8)}")
            entries = (f"- [{each.name}]({root}/{each.name}/{PAGE}): {_text(each.description)}\n" for each in members)
            files[f"areas/{path}"] = f"# {_text(area)}: {_text(family)}\n\n{''.join(entries)}"
        files[f"areas/{folder}.md"] = "\n".join(lines) + "\n"
    return files


def _slug(number: int, label: str) -> str:
    return "-".join([str(number), *re.findall("[a-z0-9]+", label.lower())])


def _text(untrusted: str) -> str:
    return re.sub(r"[\\\[\]<`]", r"\\\g<0>", " ".join(untrusted.split()))


def _sample(labels: Iterable[str], count: int) -> str:
    every = list(labels)
    shown = ", ".join(map(_text, every[:count]))
    return f"{shown} and {len(every) - count} more" if len(every) > count else shown
