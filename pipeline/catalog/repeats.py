"""Dated exports that list an object as an earlier export did, kept without its rows.

An `export` fact names the objects that one export repeated. Its `object` is the kind of fact that
was listed, its `object_type` their namespace, its `subject` an id, and its `value` a `Roster`. With
the op `remove` it says that the listing of its `subject` at its time has no repeats any more.

A repeat changes an answer only next to something else about its object: an event that it overrules,
a rename, or a listing that differs. There it is written out as ordinary facts, in every context and
in the evidence, so the code that reads timelines knows nothing of repeats.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Self, cast

import orjson

from pipeline.catalog.timeline import namespace_of
from pipeline.model.facts import Fact, Kind
from pipeline.model.names import is_container, with_parents
from pipeline.model.times import ALWAYS

_DETAILS: tuple[Kind, ...] = ("share_details", "recipient_details")
_OF_SHARING: tuple[Kind, ...] = ("shared", "recipient", *_DETAILS)
REPEATABLE: frozenset[Kind] = frozenset(
    {"grant", "owner", "tag", "member", "mask", "row_filter", "storage"}
    | {"principal", "principal_id", "account", *_OF_SHARING}  # type: ignore[arg-type]
)

FactsOfKind = Callable[[Kind], Mapping[str, Sequence[Fact]]]


class Series(NamedTuple):
    """What successive exports have in common."""

    kind: Kind
    namespace: str
    metastore_id: str

    @classmethod
    def of(cls, fact: Fact) -> Self:
        if fact.kind == "export":
            return cls(cast(Kind, fact.object), fact.object_type, fact.metastore_id)
        return cls(fact.kind, namespace_of(fact), fact.metastore_id)

    def export(self, time_us: int, roster: "Roster") -> Fact:
        """The same export always gives the same fact, so that sending it twice adds nothing."""
        text = roster.text()
        digest = hashlib.blake2b(f"{self}{time_us}{text}".encode(), digest_size=8).hexdigest()
        return Fact("export", "listed", time_us, self.kind, digest, text, *self[1:])

    def ending(self, name: str, source_us: int) -> Fact:
        return Fact("export", "remove", source_us, self.kind, name, "", *self[1:])


class Roster(NamedTuple):
    """The objects that an export repeats, as a difference from those of the export `base`."""

    base: str
    # By object, the time of the listing that has its rows, or None if it is no longer repeated.
    sources: Mapping[str, int | None]

    def text(self) -> str:
        groups: defaultdict[int | None, list[str]] = defaultdict(list)
        for name in sorted(self.sources):
            groups[self.sources[name]].append(name)
        return orjson.dumps({"base": self.base, "sources": list(groups.items())}).decode()

    @classmethod
    def of(cls, export: Fact) -> Self:
        stated = orjson.loads(export.value)
        return cls(stated["base"], {name: at for at, names in stated["sources"] for name in names})


class Repeat(NamedTuple):
    """An object was listed at `time_us` with the rows that it had at `source_us`."""

    time_us: int
    source_us: int
    series: Series


def listing(facts: Iterable[Fact], series: Series, time_us: int) -> list[Fact]:
    """Among one object's facts, those that the export of this time lists."""
    return [
        f for f in facts if f.time_us == time_us and f.op == "listed" and Series.of(f) == series
    ]


class Repeats:
    """The repeats that some `export` facts state. It is immutable."""

    def __init__(self, facts: Iterable[Fact]) -> None:
        self._facts = sorted(facts, key=lambda fact: fact.time_us)

    @cached_property
    def _exports(self) -> dict[Series, dict[str, tuple[int, Roster]]]:
        """By id, oldest first. A base is older than what rests on it."""
        found: dict[Series, dict[str, tuple[int, Roster]]] = {}
        for fact in (fact for fact in self._facts if fact.op == "listed"):
            found.setdefault(Series.of(fact), {})[fact.subject] = fact.time_us, Roster.of(fact)
        return found

    @cached_property
    def _ended(self) -> set[tuple[Series, str, int]]:
        return {(Series.of(f), f.subject, f.time_us) for f in self._facts if f.op == "remove"}

    @cached_property
    def kinds(self) -> set[Kind]:
        return {Series.of(fact).kind for fact in self._facts}

    def is_ended(self, series: Series, name: str, source_us: int) -> bool:
        return (series, name, source_us) in self._ended

    def of(self, kind: Kind, name: str) -> list[Repeat]:
        found = []
        for series, exports in self._exports.items():
            sources: dict[str, int | None] = {}
            for key, (time_us, roster) in exports.items() if series.kind == kind else ():
                at = sources[key] = roster.sources.get(name, sources.get(roster.base))
                if at is not None and not (self._ended and self.is_ended(series, name, at)):
                    found.append(Repeat(time_us, at, series))
        return found

    def last_us(self, kind: Kind, name: str | None = None) -> int:
        """When the object, or any of the kind, was last repeated. ALWAYS if it never was."""
        if name is not None:
            return max((repeat.time_us for repeat in self.of(kind, name)), default=ALWAYS)
        listed = (f.time_us for f in self._facts if f.object == kind and f.op == "listed")
        return max(listed, default=ALWAYS)

    def exports(self, series: Series) -> list[tuple[int, str]]:
        """The time and id of each, oldest first."""
        return [(at, key) for key, (at, _) in self._exports.get(series, {}).items()]

    def sources(self, series: Series, key: str) -> dict[str, int]:
        """Every object that one export names, with the time of the listing that has its rows."""
        exports, found = self._exports[series], dict[str, int | None]()
        chain = []
        while key in exports:
            chain.append(roster := exports[key][1])
            key = roster.base
        for roster in reversed(chain):
            found.update(roster.sources)
        return {name: at for name, at in found.items() if at is not None}

    def written_out(self, facts_of: FactsOfKind, new: Sequence[Fact]) -> list[Fact]:
        """The rows of the repeats that matter, for the objects on which `new` facts may bear.

        `facts_of` has the new ones too. Rows that were written out before are given again.
        """
        if not self._facts:
            return []
        cuts, found = _Cuts(facts_of), []
        for kind, names in self._reached(facts_of, new).items():
            by_object = facts_of(kind)
            is_alone = sum(series.kind == kind for series in self._exports) == 1
            for name in names:
                facts, times = by_object.get(name, ()), cuts.of(kind, name)
                # Most objects are known from one listing and its repeats.
                if times or _differ(facts, by_place=not is_alone):
                    for repeat in _mattering(facts, self.of(kind, name), times):
                        found += rows_of(repeat, facts)
        return found + self._against_blank_lists(facts_of("member"), [*new, *found])

    def _reached(self, facts_of: FactsOfKind, new: Sequence[Fact]) -> dict[Kind, Iterable[str]]:
        names: defaultdict[Kind, dict[str, None]] = defaultdict(dict)
        whole: set[Kind] = set()
        for fact in new:
            if fact.kind == "export":
                whole.add(Series.of(fact).kind)
            elif fact.kind in _DETAILS and not fact.is_snapshot:
                whole.update(_OF_SHARING)
            elif fact.kind != "rename":
                names[fact.kind][fact.object] = None
            elif is_container(fact.object):
                whole.update(self.kinds)
            else:
                for kind in self.kinds:
                    names[kind].update(dict.fromkeys((fact.object, fact.subject)))
        return {k: facts_of(k) if k in whole else names[k] for k in sorted(self.kinds)}

    def _against_blank_lists(
        self, groups: Mapping[str, Sequence[Fact]], new: Sequence[Fact]
    ) -> list[Fact]:
        """One repeated group with members, where an export would seem to have only empty ones."""
        listed = (Series.of(fact).kind for fact in new if fact.op == "listed")
        if "member" not in self.kinds or "member" not in listed:
            return []
        lists = (*(fact for facts in groups.values() for fact in facts), *new)
        is_named: defaultdict[int, bool] = defaultdict(bool)
        for fact in (fact for fact in lists if fact.kind == "member" and fact.op == "listed"):
            is_named[fact.time_us] |= bool(fact.subject)
        found = []
        for series in (series for series in self._exports if series.kind == "member"):
            for time_us, key in self.exports(series):
                if is_named.get(time_us) is False:
                    repeated = (
                        rows_of(Repeat(time_us, at, series), groups.get(name, ()))
                        for name, at in sorted(self.sources(series, key).items())
                        if not self.is_ended(series, name, at)
                    )
                    if named := [rows for rows in repeated if any(row.subject for row in rows)]:
                        shortest = min(named, key=len)
                        found += shortest
        return found


def rows_of(repeat: Repeat, facts: Iterable[Fact]) -> list[Fact]:
    """The facts for which a repeat stands, from those about its object."""
    source = listing(facts, repeat.series, repeat.source_us)
    return [fact._replace(time_us=repeat.time_us) for fact in source]


def rename_times(facts_of: FactsOfKind) -> dict[str, list[int]]:
    """When each name was given or given up."""
    found: defaultdict[str, list[int]] = defaultdict(list)
    for facts in facts_of("rename").values():
        for fact in facts:
            found[fact.object].append(fact.time_us)
            found[fact.subject].append(fact.time_us)
    return found


class _Cuts:
    """The moments at which facts of another kind break into an object's timeline."""

    def __init__(self, facts_of: FactsOfKind) -> None:
        self._facts_of = facts_of

    def of(self, kind: Kind, name: str) -> list[int]:
        if kind in _OF_SHARING:
            return self._of_sharing
        if not self._renames:
            return []
        return [at for each in with_parents(name) for at in self._renames.get(each, ())]

    @cached_property
    def _renames(self) -> dict[str, list[int]]:
        return rename_times(self._facts_of)

    @cached_property
    def _of_sharing(self) -> list[int]:
        about = (facts for kind in _DETAILS for facts in self._facts_of(kind).values())
        return [fact.time_us for facts in about for fact in facts if not fact.is_snapshot]


def _differ(facts: Sequence[Fact], *, by_place: bool) -> bool:
    """Whether they are more than one listing."""
    time_us = facts[0].time_us if facts else 0
    if any(fact.time_us != time_us or fact.op != "listed" for fact in facts):
        return True
    return by_place and len({fact.metastore_id for fact in facts}) > 1


def _mattering(facts: Sequence[Fact], repeats: list[Repeat], cuts: list[int]) -> Iterator[Repeat]:
    """The repeats that are next in time to anything but the listing that they repeat."""
    for namespace in sorted({repeat.series.namespace for repeat in repeats}):
        ours = [repeat for repeat in repeats if repeat.series.namespace == namespace]
        # By time, the listings that were made or repeated then. None stands for anything else.
        seen: defaultdict[int, set[tuple[str, int] | None]] = defaultdict(set)
        for time_us, source_us, series in ours:
            seen[time_us].add((series.metastore_id, source_us))
        repeated = {(repeat.series.metastore_id, repeat.time_us): repeat for repeat in ours}
        known = set(facts)
        for fact in (fact for fact in facts if namespace_of(fact) == namespace):
            key = fact.metastore_id, fact.time_us
            if fact.op != "listed":
                seen[fact.time_us].add(None)
            elif key not in repeated or fact._replace(time_us=repeated[key].source_us) not in known:
                seen[fact.time_us].add(key)
        for time_us in cuts:
            seen[time_us].add(None)
        times = sorted(seen)
        places = {time_us: place for place, time_us in enumerate(times)}
        for repeat in ours:
            place, own = places[repeat.time_us], {(repeat.series.metastore_id, repeat.source_us)}
            if any(seen[time_us] != own for time_us in times[max(place - 1, 0) : place + 2]):
                yield repeat
