"""Self-evolving swarms, and the signed Revisions that change them."""
