"""Which skills a mode may see."""

import hashlib
import json
from collections.abc import Iterable
from functools import cached_property
from typing import Literal

from appliance.skills.graphs import ROUTER, Skill
from appliance.skills.manifest import Role

Mode = Literal["researcher", "creator"]
ROLES: dict[Mode, tuple[Role, ...]] = {"researcher": ("operating", "shared"), "creator": ("meta", "shared")}
MAX_LISTED = 100
"""The most skills to list. More would crowd the model's prompt. The rest are found through the router and by search."""


class Selection:
    """An immutable set of skills, so that its holder never sees part of an import."""

    def __init__(self, skills: Iterable[Skill], *, routed: bool) -> None:
        self.skills = {skill.name: skill for skill in sorted(skills, key=lambda each: each.name)}
        self.digests = {name: skill.digest for name, skill in self.skills.items()}
        self.routed = routed and bool(self.skills)

    @cached_property
    def id(self) -> str:
        return "skills-" + hashlib.sha256(json.dumps([self.digests, self.routed]).encode()).hexdigest()[:32]

    @cached_property
    def listed(self) -> list[str]:
        """Return what goes in the harness's own folder: all that ask to, or else the local ones, or else the router
        alone.
        """
        listed_skills = [skill for skill in self.skills.values() if skill.listed]
        local = [skill for skill in listed_skills if not skill.library]
        chosen = next(group for group in (listed_skills, local, []) if len(group) <= MAX_LISTED)
        names = [skill.name for skill in chosen]
        if self.routed:
            names.append(ROUTER)
        return names
