"""Derived mappings with an entry for much of the estate. A change redoes only its own entries.

Each is made of many small mappings, one for each object or unit of work. It gives, for a key, the
value that each of them has for it. Their order depends on when they arrived, so do not rely on it.
"""

import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from dataclasses import dataclass
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

from pipeline.catalog.derived import (
    Asker,
    Keyed,
    changed_keys,
    derived,
    derived_mapping,
    earlier_value,
)
from pipeline.catalog.watcher import Watcher
from pipeline.model.facts import Fact, Kind

K = TypeVar("K")
V = TypeVar("V")
P = ParamSpec("P")
Unit = TypeVar("Unit", bound=Hashable)
Owner = TypeVar("Owner", bound=Asker)
_Items = dict[Any, dict[Any, Any]]
_NOTHING: Mapping[Any, Any] = {}


@dataclass(frozen=True, eq=False)
class _Index:
    facts: Mapping[str, tuple[Fact, ...]]
    items: _Items


def indexed(
    entries: Callable[Concatenate[tuple[Fact, ...], P], Mapping[K, V]],
) -> Callable[Concatenate[Asker, Kind, P], Keyed[K, Mapping[str, V]]]:
    """Index one kind of fact, by a function of one object's facts and of nothing else."""

    @derived
    def build(asker: Asker, kind: Kind, *arguments: Any) -> _Index:
        facts = asker.context.facts(kind).whole()
        earlier: _Index = earlier_value() or _Index({}, {})

        def of(about: tuple[Fact, ...] | None) -> Mapping[K, V]:
            return entries(about, *arguments) if about else _NOTHING  # type: ignore[call-arg]

        names = changed_keys(earlier.facts, facts) if earlier.facts else facts
        changes = ((name, of(earlier.facts.get(name)), of(facts.get(name))) for name in names)
        return _Index(facts, _patched(earlier.items, changes))

    @derived_mapping
    def index(asker: Asker, kind: Kind, *arguments: Any) -> _Items:
        return build(asker, kind, *arguments).items

    return index  # type: ignore[return-value]


@indexed
def by_subject(facts: tuple[Fact, ...]) -> Mapping[str, bool]:
    """For each subject, the objects with a fact about it."""
    return {fact.subject: True for fact in facts}


def gathered(
    units: Callable[[Owner], Set[Unit]],
) -> Callable[
    [Callable[[Owner, Unit], Mapping[K, V]]], Callable[[Owner], Keyed[K, Mapping[Unit, V]]]
]:
    """Gather what a function gives for each of the `units`. Both may read anything."""

    def decorate(entries: Callable[[Owner, Unit], Mapping[K, V]]) -> Any:
        @derived_mapping
        def gather(owner: Owner) -> _Items:
            state, key = owner.memo.shared.state, (entries, owner.identity)
            gathering: _Gathering = state.get(key) or state.setdefault(key, _Gathering(owner))
            return gathering.update(owner, units(owner), partial(entries, owner))

        return gather

    return decorate


class _Gathering:
    """The entries in whichever context asked last."""

    def __init__(self, owner: Asker) -> None:
        self._lock = threading.Lock()
        self._watcher: Watcher[Any] = Watcher(owner.context)
        self._units: Set[Any] = frozenset()
        self._stale: set[Any] = set()
        self._entries: dict[Any, Mapping[Any, Any]] = {}
        self._items: _Items = {}

    def update(
        self, owner: Asker, units: Set[Any], entries: Callable[[Any], Mapping[Any, Any]]
    ) -> _Items:
        with self._lock:
            watcher = self._watcher
            watcher.move_to(owner.context)
            if units is not self._units:
                self._stale.update(units ^ self._units)
                self._units = units
            try:
                self._stale |= watcher.reached()
                # Nothing is kept until all is done, so after an exception all is tried again.
                found = {
                    unit: (unit in units and watcher.run(unit, partial(entries, unit))) or _NOTHING
                    for unit in self._stale
                }
            finally:
                owner.memo.note_kinds(watcher.kinds)
            changes = [(u, self._entries.pop(u, _NOTHING), now) for u, now in found.items()]
            self._entries.update((unit, now) for unit, now in found.items() if now)
            self._items, self._stale = _patched(self._items, changes), set()
            return self._items


def _patched(
    items: _Items, changes: Iterable[tuple[Any, Mapping[Any, Any], Mapping[Any, Any]]]
) -> _Items:
    """The items with some units' entries replaced. What is untouched is shared, not copied."""
    touched: _Items = {}
    for unit, was, now in changes:
        for key in {**was, **now} if was != now else ():
            if was.get(key) != now.get(key):
                if (by_unit := touched.get(key)) is None:
                    by_unit = touched[key] = dict(items.get(key, ()))
                if key in now:
                    by_unit[unit] = now[key]
                else:
                    del by_unit[unit]
    if not touched:
        return items
    patched = items | touched
    for key in [key for key, by_unit in touched.items() if not by_unit]:
        del patched[key]
    return patched
