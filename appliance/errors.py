"""Failures that are reported to a person as a message, not as a traceback."""


class Failure(Exception):
    """The work could not be done."""

    status = 409


class BadInput(Failure):
    """The request or a file is wrong, and the message says where."""

    status = 400


class NotFound(BadInput):
    status = 404
