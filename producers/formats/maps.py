"""Columns of maps from text to text, read and written without taking them apart row by row."""

from collections.abc import Sequence
from typing import Final

import numpy as np
import polars as pl
import pyarrow as pa

from producers.formats import json_text
from producers.formats.table import json_of

TEXT_MAP: Final = pl.Map(pl.String(), pl.String())


class Entries:
    """The entries of a column of TEXT_MAP, laid end to end. A null map counts as an empty one."""

    def __init__(self, maps: pl.Series) -> None:
        self._maps = maps
        lists = maps.map.entries()
        entries = lists.explode(empty_as_null=False, keep_nulls=False).struct
        self._keys, self._values = entries[0], entries[1]
        self._rows = np.repeat(np.arange(len(maps)), lists.list.len().fill_null(0).to_numpy())
        self._names = self._keys.unique().sort()
        # Each key's place among the sorted names.
        self._ranks = self._keys.cast(pl.Enum(self._names)).to_physical().to_numpy()

    def columns(self, keys: Sequence[str]) -> pl.DataFrame:
        """A column for each key. Of two entries with one key, the first counts, as in JSON."""
        ranks = {name: rank for rank, name in enumerate(self._names)}
        height = len(self._maps)
        found = dict.fromkeys(keys, pl.repeat(None, height, dtype=pl.String, eager=True))
        for key in ranks.keys() & keys:
            backwards = np.flatnonzero(self._ranks == ranks[key])[::-1]
            places = np.full(height, -1, np.int32)
            places[self._rows[backwards]] = backwards
            found[key] = self._values.gather(pl.Series(pa.array(places, mask=places < 0)))
        return pl.DataFrame(found)

    def canonical(self) -> pl.Series:
        """What `json_text.canonical` makes of each map's JSON."""
        kept = np.flatnonzero(self._values.is_not_null().to_numpy())
        rows = self._rows[kept]
        places = rows * len(self._names) + self._ranks[kept]
        order = np.argsort(places, kind="stable")
        offsets = np.r_[0, np.cumsum(np.bincount(rows, minlength=len(self._maps)))]
        keys, values = (
            part.gather(kept[order]).to_arrow(compat_level=pl.CompatLevel.newest())
            for part in (self._keys, self._values)
        )
        texts = json_of(pl.Series(pa.MapArray.from_arrays(offsets.astype(np.int32), keys, values)))
        # The two writers differ in how they spell a control character and order a repeated key.
        repeating = rows[1:][np.diff(places[order]) == 0]
        odd = np.union1d(repeating, texts.str.contains(r"\u00", literal=True).arg_true())
        if len(odd):
            texts.scatter(odd, json_text.canonical(json_of(self._maps.gather(odd))))
        return texts


def key_lists(maps: pl.Series) -> pl.Series:
    """Each map's keys as one text, with a quote on either side of each."""
    return '"' + maps.map.keys().list.join('"') + '"'
