"""Graded runs: agents improve a task's seed, attempt by attempt."""

from appliance.kinds import Kind

RUN = Kind("run", "runs", "runs", "runs", "run.ended", "List and steer runs.")
KINDS = [RUN]
