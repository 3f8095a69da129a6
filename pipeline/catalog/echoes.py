"""Writes to a table that restate its owner, masks and row filters, kept without their facts.

Every write logs an `updateTables` that echoes all three. Of a load's like echoes, only the first
and the last become ordinary facts. One `echo` fact holds those between: its `object` is the table,
its `subject` a `Run`, and its `value` each actor with the times and ids of their events.

An echo changes an answer only if the table was renamed, or something else was stated of it during
the run. Then the table's echoes are written out as ordinary facts, as in `repeats.py`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, Self

import orjson

from pipeline.catalog.repeats import FactsOfKind, rename_times
from pipeline.catalog.timeline import items_of, statements
from pipeline.model.facts import Fact, Kind
from pipeline.model.names import with_parents
from pipeline.model.times import ALWAYS, NEVER

_ECHOED: frozenset[Kind] = frozenset({"owner", "mask", "row_filter"})
_FEWEST_PACKED = 2
_EVENT = attrgetter("time_us", "event_id", "actor", "object", "metastore_id")
_STATED = attrgetter("kind", "subject", "value")

# A kind, a subject and a value.
_Stated = tuple[Kind, str, str]
# An event's time, id and actor.
_Event = tuple[int, str, str]


class Run(NamedTuple):
    """What some events all stated, from the time of their `echo` fact to `last_us`."""

    last_us: int
    stated: Sequence[_Stated]

    @classmethod
    def of(cls, echo: Fact) -> Self:
        return cls(*orjson.loads(echo.subject))


class Changes:
    """The facts that a load's events state, in about 80 bytes for each echo."""

    def __init__(self) -> None:
        self._others: list[Fact] = []
        # By table, metastore and what was stated: the events, as the items of a JSON list.
        self._alike = defaultdict[tuple[str, str, tuple[_Stated, ...]], bytearray](bytearray)

    def add(self, facts: Iterable[Fact]) -> None:
        """Takes facts with those of each event together."""
        for (*event, table, metastore_id), same in groupby(facts, _EVENT):
            if all(map(_is_echoed, together := list(same))):
                stated = tuple(map(_STATED, together))
                self._alike[table, metastore_id, stated] += orjson.dumps(event) + b","
            else:
                self._others += together

    def take(self) -> list[Fact]:
        """Every fact that was added, some of them within `echo` facts. It is then empty."""
        found, self._others = self._others, []
        for key in list(self._alike):
            listed = orjson.loads(b"[" + self._alike.pop(key)[:-1] + b"]")
            found += _packed(*key, sorted(set(map(tuple, listed))))
        return found


def _is_echoed(fact: Fact) -> bool:
    return fact.kind in _ECHOED and fact.op == "set" and fact.object_type == "table"


def _packed(
    table: str, metastore_id: str, stated: Sequence[_Stated], events: list[_Event]
) -> list[Fact]:
    if len(between := events[1:-1]) < _FEWEST_PACKED:
        return list(_facts(table, metastore_id, stated, events))
    first_us, by_actor = events[0][0], defaultdict[str, list[int | str]](list)
    for time_us, event_id, actor in between:
        by_actor[actor] += time_us - first_us, event_id
    run, value = orjson.dumps((events[-1][0], stated)), orjson.dumps(list(by_actor.items()))
    echo = Fact("echo", "set", first_us, table, run.decode(), value.decode(), "table", metastore_id)
    return [*_facts(table, metastore_id, stated, (events[0], events[-1])), echo]


def _facts(
    table: str, metastore_id: str, stated: Sequence[_Stated], events: Iterable[_Event]
) -> Iterator[Fact]:
    for time_us, event_id, actor in events:
        origin = "table", metastore_id, actor, event_id
        for kind, subject, value in stated:
            yield Fact(kind, "set", time_us, table, subject, value, *origin)


def unpacked(echo: Fact) -> Iterator[Fact]:
    events = (
        (echo.time_us + after_us, event_id, actor)
        for actor, listed in orjson.loads(echo.value)
        for after_us, event_id in zip(listed[::2], listed[1::2], strict=True)
    )
    return _facts(echo.object, echo.metastore_id, Run.of(echo).stated, events)


def echoes_written_out(facts_of: FactsOfKind, new: Sequence[Fact]) -> list[Fact]:
    """The facts of the echoes that matter, for the tables on which `new` facts may bear.

    `facts_of` has the new ones too. Facts that were written out before may be given again.
    """
    if not (echoes := facts_of("echo")):
        return []
    found: list[Fact] = []
    reached = _reached(echoes, new)
    renamed = rename_times(facts_of) if reached else {}
    for table in reached:
        is_renamed = any(name in renamed for name in with_parents(table))
        if is_renamed or any(_is_contradicted(echo, facts_of) for echo in echoes[table]):
            found += (fact for echo in echoes[table] for fact in unpacked(echo))
    return found


def _reached(echoes: Mapping[str, Sequence[Fact]], new: Sequence[Fact]) -> list[str]:
    """A live table's next echo comes after its runs, and so costs nothing."""
    earliest_us: dict[str, int] = {}
    for fact in new:
        if (fact.kind == "echo" or fact.kind in _ECHOED) and fact.object in echoes:
            earliest_us[fact.object] = min(fact.time_us, earliest_us.get(fact.object, NEVER))
    if named := {name for f in new if f.kind == "rename" for name in (f.object, f.subject)}:
        earliest_us |= {
            table: ALWAYS for table in echoes if named.intersection(with_parents(table))
        }
    return [
        table
        for table, time_us in earliest_us.items()
        if any(time_us <= Run.of(echo).last_us for echo in echoes[table])
    ]


def _is_contradicted(echo: Fact, facts_of: FactsOfKind) -> bool:
    last_us, stated = Run.of(echo)
    for kind in {each[0] for each in stated}:
        items = {(subject, value) for of, subject, value in stated if of == kind and subject}
        known = facts_of(kind).get(echo.object, ())
        for statement in statements(f for f in known if echo.time_us <= f.time_us <= last_us):
            is_here = all(f.metastore_id in ("", echo.metastore_id) for f in statement)
            if statement[0].is_change or not is_here or items_of(statement).keys() != items:
                return True
    return False
