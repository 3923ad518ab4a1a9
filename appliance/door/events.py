"""Events of a door itself."""

from appliance.caller import Refusal


class DoorDenied(Refusal):
    TYPE = "door.denied"
