"""Following an object through renames. Grants, lineage and sensitivity all use this one model.

Renaming a schema or a catalog renames all that it holds, whether or not anything has named it yet.

There are three questions, which differ only when another table takes the name of one:

- `name_history` follows one object. The replaced table ends there, and so do its grants.
- `later_names` and `former_names` follow the data, into the replaced table's backup too.
- pipeline/lineage/swaps.py follows the readers and writers, who go on using the name.

A rename's own instant still belongs to the old name, because the renaming event uses that name.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import polars as pl

from pipeline.catalog.context import Context
from pipeline.catalog.derived import ContextPart, derived, derived_mapping
from pipeline.catalog.indexes import by_subject
from pipeline.model.facts import Kind
from pipeline.model.names import is_container, with_parents
from pipeline.model.times import ALWAYS, NEVER

# The facts that `Renames.of` reads. Flows decide what several renames at one instant mean.
RENAME_KINDS: tuple[Kind, ...] = ("rename", "flow")
_TIME = attrgetter("time_us")


class Rename(NamedTuple):
    time_us: int
    old: str
    new: str


class NameSpan(NamedTuple):
    """A name that meant one object from `start_us` until just before `end_us`."""

    name: str
    start_us: int = ALWAYS
    end_us: int = NEVER


# An object's names, oldest first. Two objects that had one name in turn have different histories.
NameHistory = tuple[NameSpan, ...]


class _OfName(NamedTuple):
    """The renames that bear on one name, its schema's and catalog's included, oldest first."""

    cuts: Sequence[int]
    away: Sequence[Rename]
    to: Sequence[Rename]


_NEVER_RENAMED = _OfName((), (), ())
_ANY_CONTAINER = None


class Renames:
    """An index of renames. The order in which they are given makes no difference.

    `is_in_lineage` tells the names that lineage mentions other than in a rename. It is called only
    if one name is both taken and given up at the same instant.
    """

    def __init__(
        self, renames: Iterable[Rename], is_in_lineage: Callable[[str], bool] = lambda _: False
    ) -> None:
        stated = sorted({rename for rename in renames if rename.old != rename.new})
        self._stated = _without_passing_names(stated, is_in_lineage)
        # By name and oldest first: the renames away from that name, and the renames to it.
        self._from: dict[str, list[Rename]] = {}
        self._to: dict[str, list[Rename]] = {}
        for rename in self.stated:
            self._from.setdefault(rename.old, []).append(rename)
            self._to.setdefault(rename.new, []).append(rename)
        # The names that the renames themselves use, and of those the schemas and catalogs.
        self._names = dict.fromkeys(name for each in self.stated for name in (each.old, each.new))
        self._containers = frozenset(filter(is_container, self._names))
        self._known: dict[str, _OfName] = {}

    @staticmethod
    def of(context: Context) -> "Renames":
        return _ContextRenames(context, False)

    @staticmethod
    def of_containers(context: Context) -> "Renames":
        """Only the context's renames of schemas and catalogs."""
        return _ContextRenames(context, True)

    @property
    def stated(self) -> list[Rename]:
        return self._stated

    @property
    def containers(self) -> frozenset[str]:
        return self._containers

    def away_from(self, name: str) -> Sequence[Rename]:
        """The renames that took the name from an object, oldest first."""
        return self._of(name).away

    def onto(self, name: str) -> Sequence[Rename]:
        """The renames that gave the name to an object, oldest first."""
        return self._of(name).to

    def cuts(self, name: str) -> Sequence[int]:
        """The moments at which the name came to mean another object. Most names have none."""
        return self._of(name).cuts

    def renamed(self, known: Iterable[str] = ()) -> list[str]:
        """Every name in a rename, and every name of what `known` has in renamed containers."""
        found = dict(self._names)
        waiting = [*found, *filter(self.cuts, known)] if self.containers else []
        while waiting:
            found[name := waiting.pop()] = None
            _, away, to = self._of(name)
            others = {each.new for each in away} | {each.old for each in to}
            waiting += sorted(other for other in others if other not in found)
        return list(found)

    def name_history(self, name: str, time_us: int) -> NameHistory:
        """Every name of the object that had this name at this time."""
        spans = [self._era(name, time_us)]
        while later := _just_before(self._of(spans[-1].name).away, spans[-1].end_us):
            spans.append(self._era(later.new, spans[-1].end_us))
        while earlier := _just_before(self._of(spans[0].name).to, spans[0].start_us):
            spans.insert(0, self._era(earlier.old, spans[0].start_us - 1))
        return tuple(spans)

    def name_histories(self, name: str) -> list[NameHistory]:
        """Each object that ever had the name."""
        starts = (ALWAYS, *self.cuts(name))
        return list(dict.fromkeys(self.name_history(name, start_us) for start_us in starts))

    def later_names(self, name: str, time_us: int) -> tuple[NameSpan, ...]:
        """This name, and each name that its data of this time has had since.

        Neighbours overlap at the rename's instant, since one event may use both names.
        """
        spans, start_us = [], ALWAYS
        while renames := self.away_from(name):
            index = bisect_left(renames, time_us, key=_TIME)
            if index == len(renames):
                break
            rename = renames[index]
            spans.append(NameSpan(name, start_us, rename.time_us + 1))
            name, start_us, time_us = rename.new, rename.time_us, rename.time_us + 1
        return (*spans, NameSpan(name, start_us))

    def latest_name(self, name: str, time_us: int) -> str:
        """Today's name for the data that had this name at this time."""
        return self.later_names(name, time_us)[-1].name

    def former_names(self, name: str) -> Iterator[tuple[NameSpan, ...]]:
        """Each way back from this name to an earlier one. The earlier name comes last."""

        def before(span: NameSpan, way: tuple[NameSpan, ...]) -> Iterator[tuple[NameSpan, ...]]:
            to = self._of(span.name).to
            first, end = (bisect_left(to, at - 1, key=_TIME) for at in (span.start_us, span.end_us))
            for rename in to[first:end]:
                if rename.old != name:
                    renames = self.away_from(rename.old)
                    index = bisect_left(renames, rename.time_us, key=_TIME)
                    start_us = renames[index - 1].time_us + 1 if index else ALWAYS
                    former = NameSpan(rename.old, start_us, rename.time_us + 1)
                    yield (*way, former)
                    yield from before(former, (*way, former))

        return before(NameSpan(name), ())

    def _of(self, name: str) -> _OfName:
        if known := self._known.get(name):
            return known
        parents = with_parents(name)[1:] if self.containers else ()
        above = [parent for parent in parents if parent in self.containers]
        if not above and name not in self._names:
            return _NEVER_RENAMED

        def applied(index: dict[str, list[Rename]]) -> list[Rename]:
            return sorted(
                Rename(time_us, old + name[len(stated) :], new + name[len(stated) :])
                for stated in (name, *above)
                for time_us, old, new in index.get(stated, ())
            )

        away, to = applied(self._from), applied(self._to)
        cuts = sorted({rename.time_us + 1 for rename in (*away, *to)})
        found = self._known[name] = _OfName(cuts, away, to)
        return found

    def _era(self, name: str, time_us: int) -> NameSpan:
        cuts = self.cuts(name)
        index = bisect_right(cuts, time_us)
        end_us = cuts[index] if index < len(cuts) else NEVER
        return NameSpan(name, cuts[index - 1] if index else ALWAYS, end_us)


class _ContextRenames(Renames):
    """A context's renames. What asks about one name depends on the renames of that name alone."""

    def __init__(self, context: Context, only_containers: bool) -> None:
        self._index = _RenameIndex(context, only_containers)
        self._used = self._index.used()

    @property
    def stated(self) -> list[Rename]:
        return self._index.stated()

    @property
    def containers(self) -> frozenset[str]:
        return self._index.whole().containers

    def renamed(self, known: Iterable[str] = ()) -> list[str]:
        return self._index.whole().renamed(known)

    def _of(self, name: str) -> _OfName:
        used = self._used
        if name in used or (_ANY_CONTAINER in used and any(n in used for n in with_parents(name))):
            return self._index.of_name(name)
        return _NEVER_RENAMED


class _RenameIndex(ContextPart):
    def __init__(self, context: Context, only_containers: bool) -> None:
        super().__init__(context, only_containers)
        self._only_containers = only_containers

    @derived
    def stated(self) -> list[Rename]:
        stated = (Rename(f.time_us, f.object, f.subject) for f in self.context.every("rename"))
        if self._only_containers:
            return Renames(each for each in stated if is_container(each.old)).stated
        return Renames(stated, self._is_in_flows).stated

    @derived
    def whole(self) -> Renames:
        return Renames(self.stated())

    @derived_mapping
    def used(self) -> dict[str | None, bool]:
        """The names in renames, and `_ANY_CONTAINER` if one is a schema's or a catalog's."""
        names = [name for each in self.stated() for name in (each.old, each.new)]
        return dict.fromkeys([*names, *[_ANY_CONTAINER] * any(map(is_container, names))], True)

    @derived
    def of_name(self, name: str) -> _OfName:
        return self.whole()._of(name)

    def _is_in_flows(self, name: str) -> bool:
        return name in self.context.facts("flow") or name in by_subject(self.context, "flow")


def name_at(name_history: NameHistory, time_us: int) -> str:
    return next(
        (span.name for span in name_history if time_us < span.end_us), name_history[-1].name
    )


def is_renamed(names: pl.Expr, in_renames: Collection[str]) -> pl.Expr:
    """Whether each name is one of those in some renames, or lies in a container among them."""
    found = names.is_in(list(in_renames))
    if containers := list(filter(is_container, in_renames)):
        for level in (r"^[^.]*", r"^[^.]*\.[^.]*"):
            found |= names.str.extract(level, 0).is_in(containers).fill_null(False)
    return found


def _just_before(renames: Sequence[Rename], cut_us: int) -> Rename | None:
    """The rename that made this cut, if it is among these."""
    index = bisect_left(renames, cut_us - 1, key=_TIME)
    return next((each for each in renames[index : index + 1] if each.time_us + 1 == cut_us), None)


def _without_passing_names(renames: list[Rename], is_known: Callable[[str], bool]) -> list[Rename]:
    """Join up the renames that one table went through within one tick of the source's clock.

    `a` to `b` and `b` to `c` at one instant are usually two tables, with `a` replacing `b`. They
    are one table, and become `a` to `c`, if lineage knows `a` and has never heard of `b`.
    """
    new_names = {(time_us, old): new for time_us, old, new in renames}
    if not any((time_us, new) in new_names for time_us, _, new in renames):
        return renames
    joined = []
    for time_us, old, new in renames:
        while (time_us, new) in new_names and is_known(old) and not is_known(new):
            new = new_names.pop((time_us, new))
        joined.append(Rename(time_us, old, new))
    return [
        each for each in joined if (each.time_us, each.old) in new_names and each.old != each.new
    ]
