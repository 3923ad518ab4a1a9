"""Connections and packages that the policy lets out through a door."""
