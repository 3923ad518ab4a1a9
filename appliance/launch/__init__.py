"""Joins a policy, a sandbox, a door and the ledger. All untrusted code starts here."""
