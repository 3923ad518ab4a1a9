"""The command line: a thin client of the API. Commands import what they need when they run, so that it starts fast.

Commands that only read go to the ledger itself, so they work with no supervisor.
"""
