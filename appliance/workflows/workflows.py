"""Starts, stops and resumes requests and workflows."""

from appliance.home import Home
from appliance.parts import Parts


class Workflows:
    def __init__(self, home: Home, parts: Parts) -> None:
        self._home, self._parts = home, parts

    def resume_interrupted(self) -> None: ...

    async def close(self) -> None: ...
