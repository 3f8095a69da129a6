"""Events with each name as a four-byte code, which is many times quicker to group and compare.

Coded columns sort, compare and read as their text. They join only with the same codes.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

Numbering = Callable[[pl.Series], pl.Series]

_NAMES = ("principal", "action", "object", "outcome", "metastore_id")


def new_codes() -> pl.Categorical:
    """They remember every name that they have met, for as long as any frame uses them."""
    return pl.Categorical(pl.Categories.random())


def coded(events: pl.DataFrame, codes: pl.Categorical | None = None) -> pl.DataFrame:
    plain = [name for name in _NAMES if events.schema.get(name) == pl.String]
    return events.cast(dict.fromkeys(plain, codes or new_codes())) if plain else events


def spelled(events: pl.DataFrame) -> pl.DataFrame:
    return events.with_columns(pl.col(pl.Categorical).cast(pl.String))


def numbering(names: pl.Series, number_of: Callable[[str], int]) -> Numbering:
    """For a coded column or any part of it. Each name is asked about once, and null is -1."""
    distinct = names.unique().drop_nulls()
    codes = distinct.to_physical().to_numpy()
    table = np.full(int(codes.max(initial=0)) + 2, -1, np.int64)
    table[codes] = list(map(number_of, distinct.cast(pl.String).to_list()))
    return lambda part: pl.Series(table[part.to_physical().fill_null(len(table) - 1).to_numpy()])
