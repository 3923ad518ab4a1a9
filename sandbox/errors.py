"""Failures of the isolation machinery. A command that fails is an `Outcome`, never one of these."""


class SandboxError(Exception):
    """The sandbox could not be made or kept. This says nothing about the code meant to run in it."""


class EngineError(SandboxError):
    """The container engine refused a call, or did not answer in time."""


class SandboxLost(SandboxError):
    """The sandbox went away before it reported how its command ended."""


class LaunchRefused(SandboxError):
    """This host cannot give what the specification asks for. Trying again will not help."""
