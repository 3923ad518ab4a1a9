"""Graded runs: agents improve a task's seed, attempt by attempt."""
