"""Compact forms for columns of text.

A coded column holds each name as a four-byte code, which is many times quicker to group and
compare. It sorts, compares and reads as its text, but joins only with a column that has the same
codes.
"""

from collections.abc import Callable

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

# Arrow keeps a text of up to this many bytes in its view, and of any other the first four.
_INLINE = 12


def views_of(data: bytes, starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> pa.Array:
    """Make a binary column of slices of one buffer, which must be under 2 GB, without copying.

    It is binary because nothing here shows that the bytes are UTF-8.
    """
    views = np.zeros((len(starts), 4), np.int32)
    views[:, 0] = lengths
    is_long = lengths > _INLINE
    if is_long.any():
        words = np.ndarray(len(data) - 3, np.int32, data, strides=(1,))
        views[:, 1] = words[np.where(is_long, starts, 0)]
        views[:, 3] = starts
    if (short := np.flatnonzero(~is_long)).size and data:
        steps = np.arange(_INLINE)
        found = np.frombuffer(data, np.uint8).take(starts[short, None] + steps, mode="clip")
        views.view(np.uint8)[short, 4:] = np.where(steps < lengths[short, None], found, 0)
    buffers = [None, pa.py_buffer(views), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary_view(), len(starts), buffers)


Numbering = Callable[[pl.Series], pl.Series]

_NAMES = (
    *("principal", "action", "object", "outcome", "metastore_id", "access", "run_by"),
    *("source_ip", "user_agent", "workspace_id"),
)


def new_codes() -> pl.Categorical:
    """Make an empty set of codes. It keeps every name that it meets while any frame uses it."""
    return pl.Categorical(pl.Categories.random())


def coded(events: pl.DataFrame, codes: pl.Categorical | None = None) -> pl.DataFrame:
    plain = [name for name in _NAMES if events.schema.get(name) == pl.String]
    return events.cast(dict.fromkeys(plain, codes or new_codes())) if plain else events


def decoded(events: pl.DataFrame) -> pl.DataFrame:
    return events.with_columns(pl.col(pl.Categorical).cast(pl.String))


def to_codes(events: pl.DataFrame) -> pl.DataFrame:
    """The bare numbers of a coded frame, which `from_codes` turns back while the codes last."""
    return events.with_columns(pl.col(pl.Categorical).to_physical())


def from_codes(events: pl.DataFrame, codes: pl.Categorical) -> pl.DataFrame:
    return events.with_columns(pl.col(name).cat.to(codes) for name in _NAMES if name in events)


def row_numbers(rows: pl.DataFrame) -> NDArray[np.int64]:
    """A number from 0 up for each row, which is the same only where all the columns are."""
    found, count = np.zeros(rows.height, np.int64), 1
    for column in to_codes(rows):
        digits = _digits(column)
        base = int(digits.max(initial=0)) + 1
        if count * base >= 2**63:
            found, count = np.unique(found, return_inverse=True)[1], len(found)
        if base > 1:
            found, count = found * base + digits, count * base
    return found


def _digits(column: pl.Series) -> NDArray[np.int64]:
    """Numbers under 2**32 that tell a column's values apart, null among them."""
    if column.dtype not in (pl.Boolean, pl.UInt32, pl.Int64) or (
        column.dtype == pl.Int64 and column.null_count()
    ):
        column = column.rank("dense")
    if column.null_count():
        column = (column.cast(pl.Int64) + 1).fill_null(0)
    values = column.to_numpy().astype(np.int64, copy=False)
    least, most = int(values.min(initial=2**62)), int(values.max(initial=0))
    return values - least if most - least < 2**32 else np.unique(values, return_inverse=True)[1]


def numbering(names: pl.Series, number_of: Callable[[str], int]) -> Numbering:
    """Map a coded column, or any part of it, to numbers.

    Each name is looked up once; null is -1.
    """
    distinct = names.unique().drop_nulls()
    codes = distinct.to_physical().to_numpy()
    table = np.full(int(codes.max(initial=0)) + 2, -1, np.int64)
    table[codes] = list(map(number_of, distinct.cast(pl.String).to_list()))
    return lambda part: pl.Series(table[part.to_physical().fill_null(len(table) - 1).to_numpy()])
