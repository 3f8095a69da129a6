"""Which objects one sensitive rule covers, when, and for which reason. Copies are not included."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from pipeline.catalog.context import Context
from pipeline.catalog.derived import ContextPart, Keyed, changed_keys, derived, derived_mapping
from pipeline.catalog.indexes import gathered, indexed
from pipeline.catalog.tags import TAG_KINDS, Tags
from pipeline.catalog.timeline import Holding
from pipeline.lineage.metastores import ANY_OTHER
from pipeline.model import names, patterns, spans
from pipeline.model.facts import Fact, Kind
from pipeline.model.spans import ALL_TIME, Spans
from pipeline.model.times import ALWAYS
from pipeline.policy.schema import Policy
from pipeline.policy.sensitive import SensitiveRule
from pipeline.sensitivity.columns import COLUMN_KINDS, sought_columns
from pipeline.sensitivity.paths import EVERY_COLUMN

_CACHED_NAMES = 500_000
_TAGGING: tuple[Kind, ...] = ("tag", "classification")


def covering_kinds(policy: Policy) -> tuple[Kind, ...]:
    """The kinds of fact on which it depends what the policy's rules cover."""
    seeks_columns = any(rule.sought_columns for rule in policy.sensitive)
    return TAG_KINDS + (COLUMN_KINDS if seeks_columns else ())


class Reason(NamedTuple):
    """Why some of an object's columns are sensitive."""

    by: Literal["name", "column", "tag"]
    # The pattern, the column, or the tag and what bears it.
    detail: str
    column: str
    # For the object, under whichever name it had.
    when: Spans


class _Places:
    """The patterns of a `within`."""

    def __init__(self, listed: Iterable[str]) -> None:
        self._listed = set(listed)
        self._is_any = patterns.any_of(
            {*self._listed, *(p.removesuffix(".*") for p in self._listed)}
        )
        self._wild = [p for p in self._listed if "*" in p.removesuffix(".*")]

    def closeness(self, known_as: list[str]) -> int:
        """How specific the best pattern that holds the object is, or 0 if none does."""
        best = 0
        for name in known_as if self._listed else ():
            for place in filter(self._is_any, names.with_parents(name)):
                stated = (p for p in (place, f"{place}.*") if p in self._listed)
                for pattern in (*stated, *(p for p in self._wild if patterns.covers(p, place))):
                    best = max(best, 1 + patterns.specificity(pattern.removesuffix(".*")))
        return best


class _Terms:
    """What a rule says, ready to be applied."""

    def __init__(self, rule: SensitiveRule, policy: Policy) -> None:
        self.patterns = rule.table_patterns
        self.is_named = patterns.any_of(self.patterns)
        self.within = _Places(rule.within)
        others = policy.sensitive if rule.fallback else ()
        self.left_to_others = _Places(
            p for other in others if set(rule.tags) <= set(other.tags) for p in other.within
        )


@derived
def _terms(context: Context, number: int) -> _Terms:
    return _Terms(context.policy.sensitive[number], context.policy)


@lru_cache(65_536)
def _is_among(sought: tuple[str, ...], tag: str, value: str) -> bool:
    return bool(tag) and any(
        patterns.matches(pattern, (f"{tag}={value}" if "=" in pattern else tag).lower())
        for pattern in sought
    )


@indexed
def _bearing(facts: tuple[Fact, ...], sought: tuple[str, ...]) -> dict[str, bool]:
    """The names under which one of these tags is stated."""
    is_borne = any(_is_among(sought, fact.subject, fact.value) for fact in facts)
    return {facts[0].object: True} if is_borne else {}


class Covering(ContextPart):
    """One rule, given by its index in the policy, applied to one context.

    When a schema or catalog is renamed, what it holds is covered under all its names if the rule
    names any of them. Databricks' own schemas are never covered.
    """

    def __init__(self, context: Context, number: int, tags: Tags | None = None) -> None:
        super().__init__(context, number)
        self.rule = context.policy.sensitive[number]
        self.tags = tags or Tags.of(context)
        self._renames = self.tags.renames
        self._terms = _terms(context, number)
        self._sought_tags = tuple(self.rule.tags)

    @cached_property
    def with_columns(self) -> Keyed[str, set[str]]:
        """The tables that are known to have one of the rule's `sought_columns`, with those."""
        return self._with_columns()

    @cached_property
    def tagged(self) -> Keyed[str, Mapping[str, tuple[Fact, ...]]]:
        """Table, schema or catalog -> it, or its columns, that ever bore the tag -> their facts."""
        return self._tagged()

    def is_its_tag(self, tag: str, value: str) -> bool:
        return _is_among(self._sought_tags, tag, value)

    def when(self, name: str, metastore_id: str = "") -> Spans:
        """When the rule covers whatever had this name."""
        tagged = self._when_tagged(names.with_parents(name), metastore_id) if self.tagged else ()
        if not self._renames.cuts(name):
            when = ALL_TIME if self._is_stated(name) else tagged
            return when if when and self._is_within([name]) else ()
        found: list[tuple[int, int]] = []
        for name_history in self._renames.name_histories(name):
            if self._is_within(others := [span.name for span in name_history]):
                eras = tuple((start, end) for each, start, end in name_history if each == name)
                is_stated = any(map(self._is_stated, others))
                found += eras if is_stated else spans.intersection(eras, tagged)
        return spans.union(found)

    def reaches_inside(self, container: str, metastore_id: str, during: Spans) -> bool:
        """Whether the rule then covers something in a catalog or schema."""
        if not self._may_hold(container):
            return False
        for name in self._names_of(container, during):
            inside = [p for p in self._terms.patterns if patterns.can_match_inside(p, name)]
            if name in self._with_columns_inside() or any("*" in p or self.when(p) for p in inside):
                return True
        return bool(spans.intersection(self._when_tagged_around(container, metastore_id), during))

    def reasons(
        self, name: str, metastore_id: str = "", *, under_any_name: bool = True
    ) -> Iterator[Reason]:
        """Each reason for which the rule ever covers the object."""
        if not self.when(name, metastore_id):
            return
        for each in self._names_of(name) if under_any_name else [name]:
            also = "" if each == name else f" (as {each})"
            for pattern in self.rule.tables:
                if patterns.matches(pattern, each):
                    yield Reason("name", pattern + also, EVERY_COLUMN, ALL_TIME)
            named = {c for table, c in self.rule.named_columns if patterns.matches(table, each)}
            for column in sorted(named.union(self.with_columns.get(each, ()))):
                yield Reason("column", column + also, column, ALL_TIME)
        for bearer in names.with_parents(name):
            for tagged in sorted(self.tagged.get(bearer, ())):
                by_text: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
                for name_history in self._renames.name_histories(tagged):
                    for tag in self.its_tags(self.tags.on(name_history, metastore_id)):
                        by_text[self._text_of(tag)].append((tag.start_us, tag.end_us))
                column = tagged[len(bearer) + 1 :] or EVERY_COLUMN
                for text, when in sorted(by_text.items()):
                    yield Reason("tag", f"{text} on {tagged}", column, spans.union(when))

    def its_tags(self, tags: Iterable[Holding]) -> list[Holding]:
        return [tag for tag in tags if self.is_its_tag(tag.subject, tag.value)]

    def differences(self, other: "Covering") -> Iterator[tuple[str, int]]:
        """The objects in which one rule covers something here and not there, and from when."""
        was, now = other._renames.stated, self._renames.stated
        moved = set(was) ^ set(now) if was is not now else ()
        for name in {name for rename in moved for name in (rename.old, rename.new)}:
            if any(each.reaches_inside(name, "", ALL_TIME) for each in (other, self)):
                # It may be covered now under any name that it has ever had.
                yield from ((n, ALWAYS) for each in (other, self) for n in each._renames.renamed())
        for table in changed_keys(other.with_columns, self.with_columns):
            if (table in self.with_columns) != (table in other.with_columns):
                yield from ((name, ALWAYS) for name in self._names_of(table))
        for bearer in changed_keys(other.tagged, self.tagged):
            about = (*self.tagged.get(bearer, {}).values(), *other.tagged.get(bearer, {}).values())
            named = {fact.metastore_id for facts in about for fact in facts}
            for metastore_id in named | {"", ANY_OTHER}:
                ours, theirs = (each._when_tagged([bearer], metastore_id) for each in (other, self))
                yield bearer, spans.first_difference(ours, theirs)

    @derived
    def _named_with_tags(self) -> set[str]:
        """The names that may ever have borne one of the rule's tags."""
        stated = {
            name
            for kind in (_TAGGING if self.rule.tags else ())
            for name in _bearing(self.context, kind, self._sought_tags)
        }
        return stated.union(self._renames.renamed(stated)) if stated else stated

    @gathered(_named_with_tags)
    def _tagged(self, name: str) -> dict[str, tuple[Fact, ...]]:
        facts = self.tags.about(name)
        # A column's tag makes its table sensitive.
        bearer = names.table_of(name)
        is_tagged = any(self.is_its_tag(fact.subject, fact.value) for fact in facts)
        return {bearer: facts} if is_tagged and self._may_hold(bearer) else {}

    @derived_mapping
    def _with_columns(self) -> dict[str, set[str]]:
        found = sought_columns(self.context, self.rule)
        return {table: columns for table, columns in found.items() if self._may_hold(table)}

    @derived
    def _when_tagged_around(self, container: str, metastore_id: str) -> Spans:
        """When it, something in it or something above it bore one of the rule's tags."""
        bearers = (*names.with_parents(container), *self._tagged_inside().get(container, ()))
        return self._when_tagged(bearers, metastore_id)

    @derived_mapping
    def _tagged_inside(self) -> dict[str, set[str]]:
        found: defaultdict[str, set[str]] = defaultdict(set)
        for name in self.tagged:
            for parent in names.with_parents(name)[1:]:
                found[parent].add(name)
        return dict(found)

    @derived_mapping
    def _with_columns_inside(self) -> dict[str, bool]:
        return {p: True for table in self.with_columns for p in names.with_parents(table)[1:]}

    def _is_stated(self, name: str) -> bool:
        is_sought = bool(self.rule.sought_columns) and name in self.with_columns
        return is_sought or self._terms.is_named(name)

    def _names_of(self, name: str, during: Spans = ALL_TIME) -> list[str]:
        """The name, and the other names of whatever had it then."""
        if not self._renames.cuts(name):
            return [name]
        others = (
            span.name
            for name_history in self._renames.name_histories(name)
            if spans.intersection(tuple(s[1:] for s in name_history if s.name == name), during)
            for span in name_history
        )
        return list(dict.fromkeys((name, *others)))

    def _is_within(self, known_as: list[str]) -> bool:
        """Whether the rule may cover the whole of an object with these names."""
        if any(map(names.is_internal, known_as)):
            return False
        own = self._terms.within.closeness(known_as)
        return bool(own or not self.rule.within) and own >= self._terms.left_to_others.closeness(
            known_as
        )

    def _may_hold(self, name: str) -> bool:
        """Whether the rule may cover the object, or something in it."""
        if self._is_within(known_as := self._names_of(name)):
            return True
        is_open = names.is_container(name) and not names.is_internal(name)
        return is_open and any(
            patterns.can_match_inside(pattern, each)
            for pattern in self.rule.within
            for each in known_as
        )

    def _when_tagged(self, bearers: Iterable[str], metastore_id: str) -> Spans:
        tagged = filter(self.tagged.__contains__, bearers)
        return spans.union(span for each in tagged for span in self._when_borne(each, metastore_id))

    @derived
    def _when_borne(self, bearer: str, metastore_id: str) -> Spans:
        return spans.union(
            (tag.start_us, tag.end_us)
            for name in self.tagged.get(bearer, ())
            for tag in self.its_tags(self.tags.holdings(name, metastore_id))
        )

    def _text_of(self, tag: Holding) -> str:
        """A tag's name, with its value if the rule goes by that."""
        name = tag.subject.lower()
        by_name = any("=" not in p and patterns.matches(p, name) for p in self.rule.tags)
        return name if by_name else f"{name}={tag.value.lower()}"


class Coverings(ContextPart):
    """Every rule's covering, and a quick way to pass over the many objects that none covers."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._tags = Tags.of(context)
        self._is_named = self._test_of_names()

    @cached_property
    def _marked(self) -> Mapping[str, bool]:
        return self._find_marked()

    @cached_property
    def each(self) -> list[Covering]:
        rules = range(len(self.context.policy.sensitive))
        return [Covering(self.context, number, self._tags) for number in rules]

    def may_cover(self, name: str) -> bool:
        return (
            self._is_named(name)
            or any(map(self._marked.__contains__, names.with_parents(name)))
            or bool(self._tags.renames.cuts(name))
        )

    @derived
    def in_bulk(self) -> Callable[[str], bool]:
        """`may_cover` as one read, for all the names in a batch of events or in the estate."""
        marked, is_named = {*self._marked, *self._tags.renames.containers}, self._is_named
        has_containers = any(map(names.is_container, marked))

        def may_cover(name: str) -> bool:
            if has_containers or name.count(".") > 2:
                return is_named(name) or not marked.isdisjoint(names.with_parents(name))
            return name in marked or is_named(name)

        return may_cover

    @derived_mapping
    def _find_marked(self) -> dict[str, bool]:
        marked = (name for each in self.each for name in (*each.tagged, *each.with_columns))
        return dict.fromkeys(marked, True)

    @derived
    def _test_of_names(self) -> Callable[[str], bool]:
        rules = self.context.policy.sensitive
        named = (pattern for rule in rules for pattern in rule.table_patterns)
        return lru_cache(_CACHED_NAMES)(patterns.any_of(named))
