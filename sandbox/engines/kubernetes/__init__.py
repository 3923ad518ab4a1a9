"""Sandboxes as pods. Only `api` needs the official client, which is an optional extra."""
