"""What the supervisor gives to each package of drivers."""

from dataclasses import dataclass

from appliance.background import Background
from appliance.grading.grader import Grading
from appliance.home import Home
from appliance.launch.controls import Controls
from appliance.launch.images import Images
from appliance.launch.launcher import Launcher
from appliance.ledger.writer import Ledger
from appliance.network import Listeners
from appliance.skills.store import Skills
from appliance.turns.loop import Turns
from appliance.turns.mail import Mailboxes
from appliance.turns.preflight import Models
from appliance.work.manager import Manager
from sandbox.volumes import Volumes


@dataclass(frozen=True)
class Parts:
    home: Home
    ledger: Ledger
    controls: Controls
    launcher: Launcher
    volumes: Volumes
    images: Images
    listeners: Listeners
    background: Background
    mailboxes: Mailboxes
    models: Models
    turns: Turns
    grading: Grading
    skills: Skills
    work: Manager
