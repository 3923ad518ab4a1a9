"""Each target is a module with SEEDS, which are valid inputs, and `checker`, which yields a function of one input."""

TARGETS = ("replies", "frames", "door", "requests", "usage", "packs", "checkpoints")
