"""Which tables and volumes a storage path reaches."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

from pipeline.catalog.derived import ContextPart, Keyed, changed_keys, derived, earlier_value
from pipeline.catalog.indexes import gathered, indexed
from pipeline.catalog.renames import NameSpan, Renames
from pipeline.catalog.timeline import holdings, in_metastore, metastores_of
from pipeline.lineage.spellings import folder_of, folders_above, folders_within
from pipeline.model import names, patterns, spans
from pipeline.model.facts import Fact, Kind
from pipeline.model.spans import ALL_TIME, Spans
from pipeline.model.times import ALWAYS

_IN_VOLUME = re.compile(r"dbfs:/+Volumes/([^/]+)/([^/]+)/([^/]+)", re.IGNORECASE)

# Objects, each with the times at which it applies.
Reached = dict[str, Spans]


def volume_at(path: str) -> str | None:
    """The volume that a path under `/Volumes` names."""
    found = _IN_VOLUME.match(path)
    return names.fold_object(".".join(found.groups())) if found else None


@indexed
def _placing(facts: tuple[Fact, ...]) -> dict[str, bool]:
    """The tables that are listed with a path, the paths that are aliases, or those written to."""
    return {
        name: True
        for fact in facts
        for name in [fact.subject if fact.kind == "flow" else fact.object]
        if "://" in (fact.value if fact.kind == "storage" else name)
    }


@indexed
def _by_folder(facts: tuple[Fact, ...]) -> dict[str, bool]:
    return {folder_of(facts[0].object): True} if "://" in facts[0].object else {}


class Locations(ContextPart):
    """Where tables and volumes are stored, by their lists and by lineage.

    A path that lineage writes to, or that the policy names, is an object in its own right.
    """

    def reached_by(self, path: str) -> Reached:
        """What is stored at the path, above it or below it. Empty if nothing is known to be."""
        if volume := volume_at(path):
            return {volume: ALL_TIME}
        folders = list(self._overlapping(folder_of(path)))
        found = spans.united(map(self.stored_at, folders))
        # Sensitivity reaches a table from its path only through lineage.
        if found and self._test_of_named()(path) and not any(map(self._is_in_lineage, folders)):
            return found if any("://" in name for name in found) else {**found, path: ALL_TIME}
        return found

    def stored_at(self, folder: str) -> Reached:
        """What was stored in just this folder, which is spelled by `folder_of`."""
        stated = self._stored.get(folder, {})
        return spans.united(stated[name] for name in sorted(stated))

    @derived
    def folders(self) -> dict[str, list[str]]:
        """For each object, schema and catalog, where anything in it was ever stored."""
        found: defaultdict[str, list[str]] = defaultdict(list)
        for folder, stated in self._stored.items():
            for name in set().union(*stated.values()):
                for above in names.with_parents(name):
                    found[above].append(folder)
        return dict(found)

    def changed_folders(self, other: "Locations") -> set[str]:
        return changed_keys(other._stored, self._stored)

    @cached_property
    def _stored(self) -> Keyed[str, Mapping[str, Reached]]:
        return self._gather()

    @derived
    def _named(self) -> set[str]:
        rules = self.context.policy.sensitive
        return {pattern for rule in rules for pattern in rule.table_patterns if "://" in pattern}

    @derived
    def _test_of_named(self) -> Callable[[str], bool]:
        return patterns.any_of(self._named())

    @derived
    def _placed(self) -> set[str]:
        kinds: tuple[Kind, ...] = ("storage", "alias", "flow")
        named = {path for path in self._named() if "*" not in path}
        return named.union(*(_placing(self.context, kind).keys() for kind in kinds))

    @gathered(_placed)
    def _gather(self, name: str) -> dict[str, Reached]:
        """By folder, what the facts under one table's or path's name put there."""
        context, renames = self.context, self._renames
        found: defaultdict[str, Reached] = defaultdict(dict)

        def note(path: str, when: Spans, named: tuple[NameSpan, ...]) -> None:
            here = found[folder_of(path)]
            for each, start_us, end_us in named:
                held = spans.intersection(when, ((start_us, end_us),))
                here[each] = spans.union(here.get(each, ()) + held)

        # Not through the context, which would remember this for every table of the estate.
        stated = context.about("storage", name)
        for where in metastores_of(stated):
            for held in holdings(in_metastore(stated, where)):
                if "://" in held.value and held.shown_by:
                    named = renames.name_history(name, held.shown_by.time_us)
                    note(held.value, ((held.start_us, held.end_us),), named)
        if "://" in name:
            for fact in context.about("alias", name):
                note(name, ALL_TIME, renames.later_names(fact.subject, ALWAYS))
            is_object = name in _placing(context, "flow") or (
                "*" not in name and name in self._named()
            )
            if is_object and not self._is_in_lineage(folder_of(name)):
                note(name, ALL_TIME, (NameSpan(name),))
        return dict(found)

    @cached_property
    def _renames(self) -> Renames:
        return Renames.of(self.context)

    def _is_in_lineage(self, folder: str) -> bool:
        return folder in _by_folder(self.context, "alias")

    @derived
    def _in_order(self) -> list[str]:
        # Sorting what is nearly in order takes one pass.
        earlier, folders = earlier_value() or [], self._stored.keys()
        return sorted([*filter(folders.__contains__, earlier), *(folders - earlier)])

    def _overlapping(self, folder: str) -> Iterator[str]:
        yield from (above for above in folders_above(folder) if above in self._stored)
        yield from folders_within(folder, self._in_order())
