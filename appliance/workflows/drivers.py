"""The drivers of this package."""

from appliance.parts import Parts
from appliance.work.driver import Driver
from appliance.workflows.agents import Agents
from appliance.workflows.asks import Asks
from appliance.workflows.workflows import Workflows


def create(parts: Parts) -> list[Driver]:
    agents = Agents(parts)
    return [Asks(parts, agents), Workflows(parts, agents)]
