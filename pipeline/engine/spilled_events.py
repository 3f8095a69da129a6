"""Events on local disk, for the few questions that a summary cannot answer.

It is a cache: the files have no names, and go when the process does. Principals, addresses and
other names are written as their codes, which mean nothing outside this process.
"""

import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from pipeline.model.columns import coded, from_codes, to_codes
from pipeline.model.errors import StorageError
from pipeline.model.events import (
    CHECK_SCHEMA,
    IDENTITY,
    TIME_US,
    identity_hashes,
    time_span,
    without_empty_columns,
)

_FILE_BYTES = 64 << 20
_WRITING = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


class _File:
    """A file that only grows. It is deleted with the last piece that lies in it."""

    def __init__(self) -> None:
        # A buffer would keep what a full disk refused, and fail again as the file is closed.
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.size = 0

    def append(self, data: memoryview) -> slice:
        self._file.seek(start := self.size)
        while self.size - start < data.nbytes:
            self.size += self._file.write(data.cast("B")[self.size - start :])
        return slice(start, self.size)

    def read(self, extent: slice) -> bytes:
        self._file.seek(extent.start)
        return self._file.read(extent.stop - extent.start)


class Piece(NamedTuple):
    """Some events in a file, with the sorted hashes of their identities."""

    first_us: int
    last_us: int
    height: int
    columns: list[str]
    file: _File
    events: slice
    hashes: slice


class SpilledEvents:
    """Pieces of coded events. Memory holds only where each piece is."""

    def __init__(self, codes: pl.Categorical) -> None:
        self.pieces: list[Piece] = []
        self.codes = codes
        self._nulls = coded(pl.DataFrame(schema=CHECK_SCHEMA), codes).clear(1).to_dict()

    def __len__(self) -> int:
        return sum(piece.height for piece in self.pieces)

    def add(self, events: pl.DataFrame) -> None:
        """Takes a frame that is not empty. Raises StorageError if the disk is full."""
        stored = to_codes(without_empty_columns(events)).rechunk()
        table = stored.to_arrow(compat_level=pl.CompatLevel.oldest())
        with pa.ipc.new_stream(
            sink := pa.BufferOutputStream(), table.schema, options=_WRITING
        ) as w:
            w.write_table(table)
        data = memoryview(sink.getvalue()), np.sort(identity_hashes(events)).data
        try:
            has_room = self.pieces and self.pieces[-1].file.size < _FILE_BYTES
            file = self.pieces[-1].file if has_room else _File()
            extents = list(map(file.append, data))
        except OSError as error:
            # Not `gettempdir`, which raises too if no folder takes a file.
            folder = tempfile.tempdir or "a temporary folder"
            raise StorageError(
                f"Cannot set events aside in {folder}: {error.strerror}. It needs "
                "about 60 bytes for each event of the open days. Free some space, or set TMPDIR."
            ) from None
        self.pieces.append(Piece(*time_span(events), events.height, stored.columns, file, *extents))

    def between(self, first_us: int, last_us: int) -> list[Piece]:
        """The pieces that may hold an event of this span, both ends included."""
        return [p for p in self.pieces if p.first_us <= last_us and first_us <= p.last_us]

    def read(self, piece: Piece, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """A piece's events, without the rare columns that it has no value for."""
        wanted = [n for n, name in enumerate(piece.columns) if name in (columns or piece.columns)]
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=wanted)
        table = pa.ipc.open_stream(piece.file.read(piece.events), options=options).read_all()
        return from_codes(pl.DataFrame(table), self.codes)

    def whole(self, events: pl.DataFrame) -> pl.DataFrame:
        """What was `read`, with null for each column that it lacks."""
        given = events.to_dict()
        return pl.DataFrame(
            [
                given[name] if name in given else null.new_from_index(0, events.height)
                for name, null in self._nulls.items()
            ]
        )

    def rivals(self, events: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """The identities of all events here that equal one of these, and seldom any others.

        A hash only says where to look, so a collision loses nothing.
        """
        if not (pieces := self.between(*time_span(events))):
            return
        hashes = np.sort(identity_hashes(events))
        for piece in pieces:
            held = np.frombuffer(piece.file.read(piece.hashes), np.uint64)
            if (held.take(np.searchsorted(held, hashes), mode="clip") == hashes).any():
                known = self.read(piece, IDENTITY)
                yield known.filter(np.isin(identity_hashes(known), hashes))

    def drop_before(self, time_us: int) -> None:
        cut = [piece for piece in self.pieces if piece.first_us < time_us <= piece.last_us]
        self.pieces = [piece for piece in self.pieces if piece.first_us >= time_us]
        for piece in cut:
            self.add(self.read(piece).filter(time_us <= TIME_US))
