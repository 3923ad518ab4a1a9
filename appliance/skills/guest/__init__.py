"""Runs inside sandboxes, on the standard library of Python 3.9 or later."""
