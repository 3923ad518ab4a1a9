task:
  name: Approximate the sine
  description: |
    Make `approximate(x)` in solution.py as close to sin(x) as you can, for x from -3 to 3.
    It returns a number. The score is the largest error, so lower is better.

grader: # eval/grader.py. Agents never see eval/.
  direction: minimize
  timeout: 60
  # The grader passes nothing secret, so agents may read what their code prints. Remove this if that changes.
  show_candidate_output: true

agents:
  count: 1
  # This agent is a script, so it needs no key. For a real one, run with agents.runtime=claude_code
  # or agents.runtime=codex.
  runtime: command
  runtime_options:
    command: python3 agent.py

run:
  stop:
    score_threshold: 1.0e-6
    max_real_attempts: 20
