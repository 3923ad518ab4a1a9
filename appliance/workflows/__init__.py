"""Single requests, and scripts that direct many agents."""

from appliance.kinds import Kind

ASK = Kind("ask", "asks", "asks", "workflows", "ask.ended", "List and steer asks.")
WORKFLOW = Kind("workflow", "workflow", "workflows", "workflows", "workflow.ended", "Scripts that direct many agents.")
KINDS = [ASK, WORKFLOW]
