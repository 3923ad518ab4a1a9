"""The names of the rooms that work keeps in the host's memory. `memory.py` explains rooms."""

GRADING = "grading"
"""The room of every grader, with its candidate."""
CHILDREN = "children"
"""The room of the agents that workflows' scripts call for."""
MEMBERS = "members"
"""The room of swarms' agents, which their plugins keep so as not to fill the host."""


def seat_of(run: str) -> str:
    """Return the room that a run keeps for one agent, so that it is not lost between turns."""
    return f"{run}/agents"
