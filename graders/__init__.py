"""Runs inside grader and candidate sandboxes, on the image's Python (3.9 or later).

`task_grader` is what a task's author writes against. `command`, `cases`, `speed` and `rubric` are
ready-made graders. `sealing` lets a grader use a candidate that lives in another sandbox.
"""
