"""Runs inside every sandbox, on the image's Python (3.9 or later) and its standard library alone."""
