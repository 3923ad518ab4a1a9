"""The host's settings, which have defaults before any host policy is applied."""

from functools import cache

from appliance.launch.controls import Controls
from appliance.policy import files
from appliance.policy.host import HostPolicy


@cache
def _defaults() -> HostPolicy:
    return files.load_host("default")


def settings_of(controls: Controls) -> HostPolicy:
    return controls.host or _defaults()
