"""The skill store."""

from appliance.home import Home
from appliance.launch.images import Images
from appliance.launch.launcher import Launcher


class Skills:
    def __init__(self, home: Home, launcher: Launcher, images: Images) -> None:
        self._home, self._launcher, self._images = home, launcher, images
