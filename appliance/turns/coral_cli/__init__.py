"""`coral`, the agent's command. It runs inside the sandbox, on the standard library of Python 3.9 or later."""
