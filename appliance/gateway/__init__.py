"""The only path from a sandbox to a model: admit, record, add the key, relay, account."""
