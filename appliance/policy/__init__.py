"""What untrusted code may do: the model, its files, and pure functions that decide and compare."""
