"""The one lifecycle of runs, swarms, asks, workflows and any other kind of work."""
