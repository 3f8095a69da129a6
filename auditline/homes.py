"""Which home a command uses when none is named."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from auditline.settings import Settings
from pipeline.errors import InputError

ROOT = Path(".auditline")
_LIVE = "live"
_KEPT = 3
_PASSING_HOMES = "run-*"


def prepared(home: Path) -> Path:
    """The evidence is personal data, so a home that we make is private."""
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the home {home}: {error.strerror}. Name a folder that you can write to "
            "with --home."
        ) from None
    if not os.access(home, os.W_OK):
        raise InputError(f"Cannot write to the home {home}. Name another with --home.")
    return home.resolve()


def live_home(settings: Settings) -> Path:
    if settings.home:
        return prepared(settings.home)
    home = prepared(_root() / _LIVE)
    mark_started(settings, home)
    return home


@contextmanager
def passing_home(settings: Settings) -> Iterator[Path]:
    """The named home, or else a new and empty one."""
    if settings.home:
        yield prepared(settings.home)
        return
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    home = Path(tempfile.mkdtemp(prefix=f"run-{stamp}-", dir=_root())).resolve()
    with (home / "in-use").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        try:
            yield home
        finally:
            # A scan that was refused must not push out the home of one that ran.
            if not any((home / kept).exists() for kept in ("started", "rejects")):
                shutil.rmtree(home, ignore_errors=True)


def mark_started(settings: Settings, home: Path) -> None:
    """Make an unnamed home the one that questions go to, and drop the oldest passing ones."""
    if settings.home:
        return
    (home / "started").touch()
    (ROOT / "last").write_text(home.name)
    locks = sorted(ROOT.glob(f"{_PASSING_HOMES}/in-use"), key=lambda lock: lock.stat().st_mtime_ns)
    for old in locks[:-_KEPT]:
        with suppress(OSError), old.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(old.parent)


def asked_home(settings: Settings) -> Path:
    """Where a question goes. It may not exist, and is not made."""
    if settings.home:
        return settings.home
    try:
        return ROOT / (ROOT / "last").read_text().strip()
    except OSError:
        return ROOT / _LIVE


def _root() -> Path:
    root = prepared(ROOT)
    (root / ".gitignore").write_text("*\n")
    return root
