"""Making sure that a JVM does not outlive the process that started it."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def process_guard() -> Iterator[int]:
    """A new process group that is killed when the block is left or this process dies.

    Its leader waits for the end of a pipe that only we hold, which also comes with a SIGKILL.
    """
    with subprocess.Popen(
        ["/bin/sh", "-c", "read _; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0
    ) as leader:
        try:
            yield leader.pid
        finally:
            # A forked child may hold the pipe open, so closing it would not be enough.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(leader.pid, signal.SIGKILL)
