"""Runs inside a swarm's sandboxes: the `coral` command, and the hosts of composers and plugins."""
