"""Where things are in a grader's or a candidate's sandbox."""

JOB = "/input/job.json"
ARCHIVE = "/input/checkout"
PRIVATE = "/input/private"
GRADER = "/input/grader"
GRADER_PATH = (f"{GRADER}/src", GRADER, f"{PRIVATE}/eval")
ENVIRONMENT = "/env"
LINK = "/run/sandbox/link"

SCRATCH = "/tmp"
CHECKOUT = "/tmp/checkout"
START = "/tmp/cwd"
EVAL_LOGS = "/tmp/eval_logs"

# Outside SCRATCH, which is the only place where a file from the candidate can land.
OWN = "/dev/shm/grader"
PYTHON = f"{OWN}/bin/python"
NOTES = f"{OWN}/notes"


def is_below(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder}/")
