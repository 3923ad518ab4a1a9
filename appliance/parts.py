"""What every driver works with."""

from dataclasses import dataclass

from appliance.background import Background
from appliance.grading.grader import Grading
from appliance.launch.images import Images
from appliance.launch.launcher import Launcher
from appliance.skills.store import Skills
from appliance.turns.loop import Turns


@dataclass(frozen=True)
class Parts:
    launcher: Launcher
    images: Images
    grading: Grading
    turns: Turns
    skills: Skills
    background: Background
