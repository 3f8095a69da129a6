"""Whose events a change of context bears on. Only the events say who used an object."""

from collections.abc import Collection, Iterator
from typing import Final, NamedTuple

import polars as pl

from pipeline.catalog.context import Context
from pipeline.lineage.spellings import folder_of, folders_above
from pipeline.model.attribution import SHARING_READS
from pipeline.model.columns import decoded
from pipeline.model.names import with_parents
from pipeline.sensitivity.reads import by_object
from pipeline.sensitivity.resolving import names_bearing_on

# In place of an object: whatever is read through a share.
ANY_SHARED: Final = "\0shared"
# The columns that `Readers.among` needs.
NAMING_COLUMNS: Final = ("principal", "action", "object", "more_objects")


class ReadersOf(NamedTuple):
    """Whoever used an object or anything in it: by its name, a view, a path or a share."""

    name: str


# Whom to judge again, and from when. A name is a principal's, or EVERYONE.
Reach = Iterator[tuple[str | ReadersOf, int]]


class Readers(NamedTuple):
    """Some principals, and the `ReadersOf` some objects."""

    principals: frozenset[str]
    objects: frozenset[str]

    def among(self, events: pl.DataFrame, context: Context) -> set[str]:
        """The principals, and those whose events these are. The context is the latest."""
        named = by_object(events.select(NAMING_COLUMNS))
        names = named["object"].unique().drop_nulls().cast(pl.String).to_list()
        folders = {folder_of(name) for name in self.objects if "://" in name}
        around = folders.union(*map(folders_above, folders))

        def is_reached(name: str) -> bool:
            if "://" not in name:
                return not self.objects.isdisjoint(with_parents(name))
            folder = folder_of(name)
            return folder in around or not folders.isdisjoint(folders_above(folder))

        def about(some: Collection[str]) -> Iterator[str]:
            return filter(is_reached, some)

        bears = pl.col("object").is_in(names_bearing_on(names, context, about))
        if ANY_SHARED in self.objects:
            bears |= pl.col("action").is_in(SHARING_READS)
        return {*self.principals, *decoded(named.filter(bears).select("principal").unique())[:, 0]}
