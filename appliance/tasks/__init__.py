"""A task is untrusted input: a `task.yaml` as CORAL's users write it, and the folder around it."""
