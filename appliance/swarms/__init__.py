"""Self-evolving swarms, and the signed Revisions that change them."""

from appliance.kinds import Kind

SWARM = Kind("swarm", "swarm", "swarms", "swarms", "swarm.stopped", "Self-evolving swarms, and their signed Revisions.")
KINDS = [SWARM]
