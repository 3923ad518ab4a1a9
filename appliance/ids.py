"""Names for things in the ledger."""

import secrets


def new_id(kind: str, size: int = 6) -> str:
    return f"{kind}-{secrets.token_hex(size)}"


def within(principal: str, scope: str) -> bool:
    """Return whether a principal, such as `run-1a2b/agent-1/grader`, is in a scope: a prefix of that path, or `*`."""
    return scope in ("*", principal) or principal.startswith(f"{scope}/")


def volume_of(principal: str) -> str:
    return principal.replace("/", ".")
