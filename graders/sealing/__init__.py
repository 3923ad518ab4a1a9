"""Lets a grader import, call and run a candidate that lives in another sandbox.

In the grader's sandbox, which must trust nothing that arrives:
    view      the checkout, with stand-ins for its Python files
    guards    what its Pythons may not do; imports, source: two of those guards
    standin   what a stand-in does when it is imported or run
    remote    calls and their replies; handles: the candidate's objects; lending: the grader's
    programs  scripts and other programs
In the candidate's: server. In both: wire, codec, libraries, files.
"""


class Unsealable(RuntimeError):
    """The grader did something that would run the candidate's code beside its own, or score a stand-in."""


class CandidateError(RuntimeError):
    """The candidate ended, broke the protocol, or raised something that must not arrive as itself."""

    from_candidate = True
