"""Grades a small grader against a small candidate, and checks how that ended."""

import textwrap

LOAD = "solution = self.candidate.load('solution.py')\n"
SCRIPT = "script = [sys.executable, self.codebase_path + '/solution.py']\n"
SHOW = {"show_candidate_output": True}


def grade(appliance, body, solution, files=None, **grader):
    return appliance.grade(textwrap.dedent(body), solution, files, grader=SHOW | grader)


def works(appliance, body, solution, files=None, **grader):
    found = grade(appliance, textwrap.dedent(body) + "\nreturn 1", solution, files, **grader)
    assert found["score"] == 1, (found["feedback"], found["logs"].get("grader"))


def refused(found, cause):
    assert found["score"] is None
    assert cause in found["feedback"], found


# Follows a grader's own code, and gives the cause of each refusal without leaving the attempt marked.
CAUSE = """
from graders.sealing import Unsealable, notes
notes.mark = lambda *_, **__: None
def cause(function, *arguments):
    try: function(*arguments)
    except Unsealable as error: return str(error)
    return ""
"""
