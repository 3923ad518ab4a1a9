task:
  name: Circle packing
  description: |
    Place 26 circles in the unit square, with no overlap, so that the sum of their radii is as large as it can be.
    `pack()` in packing.py returns them as a list of (x, y, radius).
    The score is that sum over the best known, 2.635977.
  tips: Circles may overlap each other or the edge by 1e-9 at most. search.py is a plain search to start from.

grader:
  timeout: 120

agents:
  count: 2
  runtime: command
  runtime_options:
    command: python3 search.py

run:
  stop:
    score_threshold: 0.99
    max_real_attempts: 40
