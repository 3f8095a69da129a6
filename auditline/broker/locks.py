"""File locks. The kernel drops them when their holder dies, so none is ever stale."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SHARED = fcntl.LOCK_SH
EXCLUSIVE = fcntl.LOCK_EX


def acquire(path: Path, kind: int) -> int:
    """Block until the lock is ours. It lasts until every copy of the descriptor is closed."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, kind)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def release(descriptor: int) -> None:
    """Drop the lock, even if a forked child still has a copy of the descriptor."""
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


@contextmanager
def held(path: Path, kind: int = EXCLUSIVE) -> Iterator[None]:
    descriptor = acquire(path, kind)
    try:
        yield
    finally:
        release(descriptor)


def available(path: Path, kind: int) -> bool:
    """Whether the lock could be taken now. Finding out holds it for an instant."""
    try:
        release(acquire(path, kind | fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    return True
