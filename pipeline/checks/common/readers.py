"""Whose events a change of context bears on. Only the events say who used an object."""

from collections.abc import Iterable, Iterator, Set
from typing import Final, NamedTuple

import polars as pl

from pipeline.lineage.spellings import folder_of, folders_above
from pipeline.model.attribution import SHARING_READS
from pipeline.model.names import with_parents
from pipeline.sensitivity.locations import volume_at
from pipeline.sensitivity.resolving import names_in

# In place of an object: whatever is read through a share.
ANY_SHARED: Final = "\0shared"


class ReadersOf(NamedTuple):
    """Whoever used an object or anything in it: by its name, a view, a path or a share."""

    name: str


# Whom to judge again, and from when. A name is a principal's, or EVERYONE.
Reach = Iterator[tuple[str | ReadersOf, int]]


def users_of(objects: Set[str], frames: Iterable[pl.DataFrame]) -> set[str]:
    """The principals whose events or tallies name one of the objects, or something in one.

    A path counts for those above and beneath it. A share's reads always count, since they give
    only the end of a name.
    """
    folders = {folder_of(name) for name in objects if "://" in name}
    around = folders.union(*map(folders_above, folders))

    def is_used(name: str) -> bool:
        if "://" not in name:
            return not objects.isdisjoint(with_parents(name))
        if (volume := volume_at(name)) and is_used(volume):
            return True
        folder = folder_of(name)
        return folder in around or not folders.isdisjoint(folders_above(folder))

    found: set[str] = set()
    for rows in frames:
        used = list(filter(is_used, names_in(rows)))
        uses = {
            "object": pl.col("object").is_in(used),
            "more_objects": pl.col("more_objects").list.eval(pl.element().is_in(used)).list.any(),
            "action": pl.col("action").is_in(SHARING_READS),
        }
        if tests := [test for column, test in uses.items() if column in rows]:
            users = rows.select(pl.col("principal").filter(pl.any_horizontal(tests)).unique())
            found.update(users.to_series().cast(pl.String))
    return found
