"""Starts, stops and resumes swarms."""

from appliance.home import Home
from appliance.parts import Parts


class Swarms:
    def __init__(self, home: Home, parts: Parts) -> None:
        self._home, self._parts = home, parts

    def resume_interrupted(self) -> None: ...

    async def close(self) -> None: ...
