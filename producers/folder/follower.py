"""Following a folder whose files come, grow, are overwritten and go.

A changed file is sent whole. Its rows get the ids that a replay gives them, so the pipeline drops
those that it has already.
"""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl
import pyarrow as pa

from pipeline.model.errors import AuditlineError
from pipeline.model.rejects import Reject
from pipeline.model.times import iso, now_us
from producers.folder.file_copy import FileCopy
from producers.folder.listing import Tree, Version
from producers.folder.sent_files import Entry, SentFiles
from producers.formats.sources import Source
from producers.parsers.common.parsed import Parsed, ReadOptions
from producers.parsers.common.snapshot_rows import SnapshotRows
from producers.parsers.files import read_sources
from producers.parsers.lineage.dbt_target import MANIFEST, READ_TOGETHER, TargetFolders, is_artifact
from producers.publishing.feed import Feed
from producers.replay.sorting import EventSorter

log = logging.getLogger(__name__)

# A file that has not changed for this long is taken as it is, however unfinished it looks.
ABANDONED_S = 300
# Half a snapshot looks whole, and would end grants and memberships that still hold.
_SNAPSHOT_UNCHANGED_S = 2
_RETRY_S = 30
_ROUND_BYTES = 512 << 20
_ROUND_FILES = 2_000
# Listing takes at most this share of the time, however large the tree.
_LISTING_SHARE = 0.1
_SCIM = "SCIM resources"


class _BrokenError(Exception):
    """The readers refused a file's content."""


@dataclass
class _Round:
    """Files that are sent together, as one replay would send them."""

    options: ReadOptions
    sorter: EventSorter
    targets: TargetFolders
    facts: Parsed = field(default_factory=lambda: Parsed("", "", ""))
    lineage_and_runs: list[Parsed] = field(default_factory=list)
    entries: dict[str, Entry] = field(default_factory=dict)
    # The files that hold audit events.
    audited: set[str] = field(default_factory=set)


class FolderFollower:
    """Polls a folder, and publishes the files that are new or changed."""

    def __init__(
        self,
        feed: Feed,
        tree: Tree,
        sent_files: SentFiles,
        options: ReadOptions,
        scratch: Path,
        on_wait: Callable[[], None],
    ) -> None:
        """`on_wait` is called often. It may raise to stop us, which is safe at any moment."""
        self.files_read = 0
        self._feed = feed
        self._tree = tree
        self._sent_files = sent_files
        self._options = options
        self._scratch = scratch
        self._on_wait = on_wait
        self._listing_s = 0.0
        self._files: Mapping[str, Version] = {}
        # The version of each file with the name of a dbt manifest, and whether it is one.
        self._manifests: dict[str, tuple[Version, bool]] = {}
        # For each file that is not done: its version, and when we first saw that.
        self._seen: dict[str, tuple[Version, float]] = {}
        # For each file that could not be opened: its version, and when to try again.
        self._unreadable: dict[str, tuple[Version, float]] = {}

    def run(self, every_s: float) -> None:
        while True:
            self.poll()
            self._wait(max(every_s, self._listing_s / _LISTING_SHARE))

    def poll(self) -> None:
        """Send what is new or changed, oldest file first."""
        began = time.monotonic()
        files, is_whole = self._tree.list()
        now = time.monotonic()
        self._listing_s, self._files = now - began, files
        if is_whole:
            self._sent_files.keep_only(files)
        self._unreadable = {k: v for k, v in self._unreadable.items() if files.get(k) == v[0]}
        entries, seen = self._sent_files.entries, self._seen
        self._seen = {
            key: seen[key] if key in seen and seen[key][0] == version else (version, now)
            for key, version in files.items()
            if not ((entry := entries.get(key)) and entry.is_done and entry.version == version)
        }
        due = sorted(filter(self._is_due, self._seen), key=lambda k: (files[k].modified_ns, k))
        for keys in _rounds(due, files):
            self._send(keys)
        self._on_wait()

    def waiting(self) -> list[str]:
        """The files of the last poll that have not been sent in full."""
        entries = self._sent_files.entries
        return sorted(
            self._tree.name_of(key)
            for key, (version, _) in self._seen.items()
            if not (key in entries and entries[key].is_done and entries[key].version == version)
        )

    def _is_due(self, key: str) -> bool:
        if key in self._unreadable:
            return time.monotonic() >= self._unreadable[key][1]
        entry = self._sent_files.entries.get(key)
        is_new = entry is None or entry.version != self._seen[key][0]
        return is_new or self._unchanged_s(key) >= ABANDONED_S

    def _unchanged_s(self, key: str) -> float:
        """How long the file has not changed, by its time or, if that is ahead, by our own clock."""
        version, since = self._seen[key]
        return max(time.time() - version.modified_ns / 1e9, time.monotonic() - since)

    def _send(self, keys: Sequence[str]) -> None:
        options = replace(self._options, now_us=now_us())
        with closing(EventSorter(self._scratch)) as sorter:
            batch = _Round(options, sorter, self._targets_above(keys))
            for key in keys:
                if batch.targets.is_by_product(self._tree.name_of(key)):
                    batch.entries[key] = Entry(self._files[key])
                elif key not in batch.entries:
                    with closing(FileCopy(self._scratch)) as copy:
                        if entry := self._read(key, copy, batch):
                            batch.entries[key] = entry
            if any(entry.is_scim for entry in batch.entries.values()):
                self._read_scim(batch)
            known = self._sent_files.entries
            # A file that is only delivered again does not show that the source is alive.
            news = {
                key
                for key, entry in batch.entries.items()
                if entry.rows and (key not in known or known[key].rows != entry.rows)
            }
            self._feed.publish([batch.facts, *batch.lineage_and_runs], is_news=bool(news))
            for events in sorter.in_order():
                self._feed.publish([Parsed("", "", "", events)], is_news=False)
                self._on_wait()
        if news & batch.audited:
            self._feed.heard()
        self._feed.save()
        self._sent_files.record(batch.entries)
        self.files_read += len(batch.entries)

    def _targets_above(self, keys: Sequence[str]) -> TargetFolders:
        """The folders with a dbt manifest that these files are in or under."""
        folders = {key[: at + 1] for key in keys for at, char in enumerate(key) if char == "/"}
        manifests = (folder + MANIFEST for folder in {"", *folders})
        return TargetFolders(map(self._tree.name_of, filter(self._is_manifest, manifests)))

    def _is_manifest(self, key: str) -> bool:
        if (version := self._files.get(key)) is None:
            return False
        if key not in self._manifests or self._manifests[key][0] != version:
            if (source := self._in_memory(key, version)) is None:
                return False
            self._manifests[key] = version, is_artifact(source)
        return self._manifests[key][1]

    def _read_with(self, key: str) -> dict[str, Source]:
        """For one of dbt's artifacts, the others beside it, without which it says less."""
        name = key.rpartition("/")[2]
        folder = key.removesuffix(name)
        if name not in READ_TOGETHER or not self._is_manifest(folder + MANIFEST):
            return {}
        others = (folder + other for other in READ_TOGETHER if other != name)
        found = {k: self._in_memory(k, self._files[k]) for k in others if k in self._files}
        return {other: source for other, source in found.items() if source}

    def _in_memory(self, key: str, version: Version) -> Source | None:
        with closing(FileCopy(self._scratch)) as copy:
            is_filled = self._fill(copy, key, version)
            return copy.in_memory(self._tree.name_of(key)) if is_filled else None

    def _read(self, key: str, copy: FileCopy, batch: _Round) -> Entry | None:
        """Adds the file's rows to the round. None leaves the file for another poll."""
        version = self._seen[key][0]
        if not self._fill(copy, key, version):
            return None
        is_final = self._unchanged_s(key) >= ABANDONED_S and self._is_unchanged(key, version)
        is_done = is_final or not copy.drop_open_line()
        rows, listed, others = 0, SnapshotRows(), self._read_with(key)
        sources = [copy.source(self._tree.name_of(key)), *others.values()]
        try:
            for piece in _pieces(sources, batch):
                if piece.shape.startswith(_SCIM):
                    # Read alone, a group is also rejected for members that another file names.
                    cut = [r for r in piece.rejects if r.reason.startswith("not valid JSON")]
                    is_done = is_final or not any(copy.may_be_torn(r.line) for r in cut)
                    return Entry(version, is_done=is_done, is_scim=is_done)
                certain = [r for r in piece.rejects if is_final or not copy.may_be_torn(r.line)]
                is_done = is_done and len(certain) == len(piece.rejects)
                self._reject(certain)
                if piece.events.height:
                    batch.sorter.add(piece.source, piece.events)
                if piece.events.height or piece.statement_rows:
                    batch.audited.add(key)
                if (other_events := piece.other_events).height:
                    batch.sorter.add(piece.source, other_events)
                if piece.links.height or piece.runs.height:
                    stated = Parsed("", "", "", links=piece.links, runs=piece.runs)
                    batch.lineage_and_runs.append(stated)
                rows += piece.usable_rows - len(piece.listed)
                batch.facts.changes += piece.changes
                listed += piece.listed
                self._on_wait()
        except _BrokenError as error:
            if is_final:
                self._report(key, version, str(error))
            else:
                log.info("Waiting for a file that may be half written. %s", error)
            return Entry(version, rows, is_done=is_final)
        if listed and is_done:
            self._wait(_SNAPSHOT_UNCHANGED_S - self._unchanged_s(key))
            if not self._is_unchanged(key, version):
                return None
            batch.facts.listed += listed
        batch.entries |= {other: Entry(self._files[other], rows, is_done) for other in others}
        return Entry(version, rows, is_done)

    def _read_scim(self, batch: _Round) -> None:
        """Read every SCIM file, changed or not, because a group lists its members only by id."""
        sources = []
        for key, entry in (self._sent_files.entries | batch.entries).items():
            if not entry.is_scim:
                continue
            # There may be a file for each group, too many to hold open.
            if source := self._in_memory(key, entry.version):
                sources.append(source)
            else:
                batch.entries.pop(key, None)
        try:
            pieces = list(_pieces(sources, batch))
        except _BrokenError:
            # One of them has changed since it was read, so the next poll takes them up again.
            batch.entries = {k: v for k, v in batch.entries.items() if not v.is_scim}
            return
        changed = {self._tree.name_of(key) for key in batch.entries}
        has_users = any(p.kind != "groups" for p in pieces if p.source in changed)
        for piece in pieces:
            # New users may be the members that an unchanged group knew only by id.
            if has_users or piece.source in changed:
                batch.facts.listed += piece.listed
                self._reject(piece.rejects)

    def _fill(self, copy: FileCopy, key: str, version: Version) -> bool:
        try:
            with self._tree.open(key) as original:
                copy.fill(original, version.size, self._on_wait)
            if not self._is_unchanged(key, version):
                with self._tree.open(key) as original:
                    return copy.is_start_of(original)
        except FileNotFoundError:
            return False
        except (OSError, pa.ArrowException) as error:
            if key not in self._unreadable:
                cause = getattr(error, "strerror", None) or error
                self._report(key, version, f"cannot be read: {cause}. Check its rights.")
            self._unreadable[key] = (version, time.monotonic() + _RETRY_S)
            return False
        self._unreadable.pop(key, None)
        return True

    def _is_unchanged(self, key: str, version: Version) -> bool:
        try:
            return self._tree.version(key) == version
        except (OSError, pa.ArrowException):
            return False

    def _report(self, key: str, version: Version, reason: str) -> None:
        """Reject a whole file. The text names its version, so a repeat is the same reject."""
        name = self._tree.name_of(key)
        log.warning("%s", reason if reason.startswith(name) else f"{name}: {reason}")
        text = f"a file of {version.size:,} bytes, written at {iso(version.modified_ns // 1_000)}"
        self._reject([Reject(name, 0, reason.removeprefix(name).lstrip(":, "), text)])

    def _reject(self, rejects: list[Reject]) -> None:
        if rejects:
            self._feed.publish([Parsed("", "", "", rejects=rejects)])

    def _wait(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            time.sleep(min(left, 0.2))
            self._on_wait()


def _pieces(sources: Sequence[Source], batch: _Round) -> Iterator[Parsed]:
    """Parse the sources. Any failure becomes _BrokenError, so that it stops no other file."""
    try:
        yield from read_sources(sources, batch.options, batch.targets)
    except AuditlineError as error:
        raise _BrokenError(error) from None
    except (Exception, pl.exceptions.PanicException) as error:
        raise _BrokenError(f"{sources[0].name}: cannot be read: {error!r}") from None


def _rounds(keys: Sequence[str], versions: Mapping[str, Version]) -> Iterator[list[str]]:
    """Split the files into rounds, which bound memory and the work that a crash undoes."""
    taken: list[str] = []
    size = 0
    for key in keys:
        taken.append(key)
        size += versions[key].size
        if size >= _ROUND_BYTES or len(taken) >= _ROUND_FILES:
            yield taken
            taken, size = [], 0
    if taken:
        yield taken
