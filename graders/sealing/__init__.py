"""Lets a grader import, call and run a candidate that lives in another sandbox.

The rule: the candidate gets copies of what the grader passes, and the grader gets back only answers and the
outputs that it chose. Where that could change a verdict, there is no score and the cause is named.

In the grader's sandbox, which must trust nothing that arrives:
    view      the checkout, with stand-ins for its Python files; standin: what one does when it is run
    guards    what its Pythons may not do; imports, source, pickles, dropped, meters: five of those guards
    remote    calls and their replies; handles: the candidate's objects; lending: the grader's
    programs  scripts and other programs
    sharing   which files cross
    feedback  what the agent may be told
    notes     what its processes know in common; callers: whose code is running
In the candidate's: server, objects. In both: wire, codec, records, libraries, copies, files, errors, streams.
"""


class Unsealable(RuntimeError):
    """Sealing cannot do what was asked without changing its meaning, so the attempt gets no score."""


class CandidateError(RuntimeError):
    """The candidate ended, broke the protocol, or raised something that must not arrive as itself."""

    from_candidate = True
