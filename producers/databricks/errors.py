"""What can go wrong with a workspace, sorted by what the caller can do about it."""

from pipeline.errors import UnreachableError


class WorkspaceError(UnreachableError):
    """A workspace did not give what was asked. The text holds no token and no signed URL."""


class DeniedError(WorkspaceError):
    """We are signed in, and lack a permission."""


class MissingError(WorkspaceError):
    """The workspace says that there is no such thing."""


class TooLargeError(WorkspaceError):
    """A result was cut short or refused for its size. A narrower question may succeed."""


class StoppedError(Exception):
    """We were told to stop while waiting."""
