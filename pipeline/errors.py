"""Errors that a user can act on. The command line prints their text and never a traceback."""


class AuditlineError(Exception):
    """A failure whose message names the cause and the remedy."""

    exit_status = 2


class InputError(AuditlineError):
    """Bad usage, policy or input. Trying again unchanged cannot help."""


class UnreachableError(AuditlineError):
    """A broker or outside service did not answer, or refused us. Trying again may help."""

    exit_status = 3


class StorageError(AuditlineError):
    """A disk or object store refused a write. Nothing was committed, so a rerun is safe."""

    exit_status = 3


class StaleWriterError(Exception):
    """Another worker has taken over and wrote first. Nothing of ours was committed."""
