"""Single requests, and scripts that direct many agents."""
