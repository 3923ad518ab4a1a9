"""The operator's API, on a Unix socket that its owner alone can open. /openapi.json describes it."""
