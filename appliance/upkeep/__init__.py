"""Keeping an appliance running: backups, clean-up, health and published checkpoints."""
