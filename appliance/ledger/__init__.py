"""The append-only, signed log of every durable fact, and the query tables derived from it."""
