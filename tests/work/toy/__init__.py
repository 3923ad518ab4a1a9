"""A kind of work from outside the appliance: one agent runs one script."""

from appliance.kinds import Kind

TOY = Kind("toy", "toys", "toys", "toys", "toy.ended", "Scripts that a test runs.")
KINDS = [TOY]
