"""A sandbox's one way out."""
