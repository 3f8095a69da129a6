"""The context: the policy and every fact, as they stood at one position in the context topic."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import filterfalse
from typing import Any, Literal, TypeVar

from pipeline.catalog.derived import KINDS, Keyed, Memo, bits_of, changed_keys, derived
from pipeline.catalog.display_names import DisplayNames
from pipeline.catalog.echoes import echoes_written_out
from pipeline.catalog.hive import in_unity_terms
from pipeline.catalog.membership import Membership
from pipeline.catalog.repeats import Repeats
from pipeline.catalog.timeline import Holding, holdings, in_metastore, metastores_of
from pipeline.model import names
from pipeline.model.facts import Fact, Kind
from pipeline.model.times import ALWAYS
from pipeline.policy.schema import Policy
from pipeline.privacy.erasures import Erasures

PrincipalType = Literal["person", "group", "service_principal", "other"]
T = TypeVar("T")
FactsByObject = Mapping[str, tuple[Fact, ...]]
# These can be most of the facts by far, and only questions about copies need them. Renames are
# not among them, because grants and owners follow a rename.
FLOW_KINDS: tuple[Kind, ...] = ("flow", "definition", "alias")
# The policy may list a group's member by a display name, which a `principal` fact gives.
MEMBERSHIP_KINDS: tuple[Kind, ...] = ("member", "principal")
_EVERY_KIND = bits_of(*(kind for kind in KINDS if kind != "decision"))


def _is_void(fact: Fact) -> bool:
    """Stored evidence may call anyone who used an OAuth application a service principal.

    Those facts alone are undated `set`s of this kind. They say nothing of what a principal is.
    """
    return fact.kind == "principal" and fact.op == "set" and fact.time_us == 0


class Context:
    """An immutable set of facts with a policy.

    Extending a context shares the kinds of fact that did not change, and every `derived` value that
    the new facts do not reach. An erased person appears in its facts and its policy only under
    their pseudonym.
    """

    identity: tuple[Any, ...] = ()

    def __init__(
        self,
        policy: Policy | None = None,
        by_kind: Mapping[Kind, FactsByObject] | None = None,
        like: "Context | None" = None,
    ) -> None:
        """If `like` has the same policy, the two share what is derived from the same facts."""
        self.policy = policy or Policy()
        self._by_kind = by_kind or {}
        parent = like.memo if like and like.policy is self.policy else None
        self.memo: Memo = Memo(self._by_kind, parent)
        self._keyed: dict[Kind, Keyed[str, tuple[Fact, ...]]] = {}
        self._cache: dict[str, Any] = {}
        self._caches_by_kinds: dict[tuple[Kind, ...], dict[str, Any]] = {}

    @property
    def context(self) -> "Context":
        return self

    def extended(self, facts: Iterable[Fact] = (), policy: Policy | None = None) -> "Context":
        """A new context with these facts added and, if one is given, with that policy."""
        facts, base, erasures = list(map(in_unity_terms, facts)), self, self.erasures
        if new := [f for f in facts if f.kind == "erasure" and f.object not in erasures.pseudonyms]:
            erasures = Erasures([*self.every("erasure"), *new])
            facts = [*(fact for kind in self._by_kind for fact in self.every(kind)), *facts]
            base, policy = Context(), policy or self.policy
        policy = erasures.in_policy(policy) if policy else self.policy
        extended = base._with_repeats(erasures.in_facts(facts), policy)
        extended.erasures = erasures
        if extended.judges_like(self):
            extended._cache = self._cache
        if extended.policy is self.policy:
            extended._caches_by_kinds = {
                kinds: cache
                for kinds, cache in list(self._caches_by_kinds.items())
                if all(extended._by_kind.get(kind) is self._by_kind.get(kind) for kind in kinds)
            }
        return extended

    def cached(self, name: str, compute: Callable[[], T], kinds: tuple[Kind, ...] = ()) -> T:
        """The result of `compute`, which is called once for this context.

        Give `kinds` if it depends only on the policy and those kinds of fact. A context that
        extends this one with other kinds then reuses the result. This is for questions about the
        whole estate. What a worker needs after every new fact should be `derived`.
        """
        self.memo.note_kinds(bits_of(*kinds) if kinds else _EVERY_KIND)
        cache = self._caches_by_kinds.setdefault(kinds, {}) if kinds else self._cache
        if name not in cache:
            cache[name] = compute()
        found: T = cache[name]
        return found

    def variant(self, name: str, by_kind: Mapping[Kind, FactsByObject]) -> "Context":
        """A context with other facts. It shares derived values with the last of that name."""
        state = self.memo.shared.state
        variant = state["variant", name] = Context(
            self.policy, by_kind, state.get(("variant", name))
        )
        return variant

    def supposing(self, name: str, facts: list[Fact]) -> "Context":
        """The `variant` that has these facts too."""
        self.memo.note_kinds(_EVERY_KIND)
        return self.variant(name, self._with(facts, self.policy)._by_kind)

    def judges_like(self, other: "Context") -> bool:
        """Whether the two differ by no more than people's decisions on alerts."""
        kinds = (self._by_kind.keys() | other._by_kind.keys()) - {"decision"}
        same_facts = all(self._by_kind.get(kind) is other._by_kind.get(kind) for kind in kinds)
        return same_facts and self.policy is other.policy

    def every(self, kind: Kind) -> Iterator[Fact]:
        return (fact for facts in self.facts(kind).values() for fact in facts)

    def written_out(self, new: Sequence[Fact]) -> list[Fact]:
        """The facts of the repeats and echoes that matter, where some of our own facts bear."""
        listed = self.repeats.written_out(self.facts, new)
        if not self.facts("echo"):
            return listed
        # A repeat can contradict echoes, and then more repeats lie next to an event.
        known = self._with(listed, self.policy) if listed else self
        if (echoed := echoes_written_out(known.facts, [*new, *listed])) and self.repeats.kinds:
            listed += self.repeats.written_out(known._with(echoed, self.policy).facts, echoed)
        return listed + echoed

    def _with_repeats(self, facts: list[Fact], policy: Policy) -> "Context":
        """As `_with`, and with the rows of the repeated listings and echoes that now matter."""
        extended = self._with(facts, policy)
        is_same = extended._by_kind.get("export") is self._by_kind.get("export")
        repeats = extended.repeats = self.repeats if is_same else extended.repeats
        if rows := extended._lacking(extended.written_out(facts)):
            extended = self._with([*facts, *rows], policy)
        extended.repeats = repeats
        return extended

    def _with(self, facts: list[Fact], policy: Policy) -> "Context":
        added: defaultdict[Kind, defaultdict[str, list[Fact]]]
        added = defaultdict(lambda: defaultdict(list))
        for fact in filterfalse(_is_void, facts):
            added[fact.kind][fact.object].append(fact)
        by_kind = dict(self._by_kind)
        for kind, objects in added.items():
            merged = by_kind[kind] = dict(self._by_kind.get(kind, ()))
            for name, new in objects.items():
                merged[name] = tuple(dict.fromkeys((*merged.get(name, ()), *new)))
        return Context(policy, by_kind, self)

    def facts(self, kind: Kind) -> Keyed[str, tuple[Fact, ...]]:
        if (keyed := self._keyed.get(kind)) is None:
            keyed = self._keyed[kind] = Keyed(kind, self.memo.answer(kind, self), self.memo)
        return keyed

    def changed_objects(self, kind: Kind, other: "Context") -> set[str]:
        """The names about which the two contexts have different facts of this kind."""
        return changed_keys(other.facts(kind), self.facts(kind))

    def unknown(self, facts: Iterable[Fact]) -> list[Fact]:
        """The facts among these that this context lacks, each once."""
        facts = map(in_unity_terms, filterfalse(_is_void, facts))
        return self._lacking(self.erasures.in_facts(facts))

    def _lacking(self, facts: Iterable[Fact]) -> list[Fact]:
        unique = dict.fromkeys(facts)
        objects = {(fact.kind, fact.object) for fact in unique if fact.kind in self._by_kind}
        known = {fact for kind, name in objects for fact in self.facts(kind).get(name, ())}
        return list(filterfalse(known.__contains__, unique) if known else unique)

    def about(self, kind: Kind, name: str, metastore_id: str = "") -> list[Fact]:
        """The facts about one name that hold in the metastore, or with "" in any."""
        return in_metastore(self.facts(kind).get(name, ()), metastore_id)

    def keeping(self, kinds: Iterable[Kind]) -> "Context":
        """A context with just the facts of these kinds."""
        return Context(self.policy, {kind: self.facts(kind).whole() for kind in kinds})

    def only(self, kinds: Iterable[Kind], metastore_id: str) -> "Context":
        """A context with just the facts of these kinds that hold in the metastore."""
        facts = [fact for kind in kinds for fact in in_metastore(self.every(kind), metastore_id)]
        return Context()._with(facts, self.policy)

    def holdings(self, kind: Kind, name: str, metastore_id: str = "") -> list[Holding]:
        """What held under one name, and when. For grants and owners, ask `Grants` instead."""
        return self._holdings(kind, name, metastore_id) if name in self.facts(kind) else []

    @derived
    def _holdings(self, kind: Kind, name: str, metastore_id: str) -> list[Holding]:
        metastores = [metastore_id] if metastore_id else self.metastores(kind, name)
        return [held for each in metastores for held in holdings(self.about(kind, name, each))]

    def metastores(self, kind: Kind, name: str) -> list[str]:
        """The metastores with an object of this name, oldest first, or [""] if none is named."""
        return metastores_of(self.about(kind, name))

    def objects(self, kind: Kind) -> Iterator[tuple[str, str]]:
        """Each name and metastore that has facts of this kind."""
        for name in self.facts(kind):
            for metastore_id in self.metastores(kind, name):
                yield name, metastore_id

    @cached_property
    def erasures(self) -> Erasures:
        return Erasures(self.every("erasure"))

    @property
    def facts_from_us(self) -> int:
        """Retention may have removed facts from before this time."""
        return max((fact.time_us for fact in self.every("expiry")), default=ALWAYS)

    @cached_property
    def repeats(self) -> Repeats:
        return Repeats(self.every("export"))

    @property
    def membership(self) -> Membership:
        return Membership(self)

    @property
    @derived
    def display_names(self) -> DisplayNames:
        return DisplayNames(self.facts("principal"), self.is_taken)

    def is_taken(self, name: str) -> bool:
        """Whether the name is an address, an id, or known to be a group's or a principal's own."""
        return (
            names.is_email(name)
            or names.is_uuid(name)
            or name in (names.EVERYONE, names.UNKNOWN_PRINCIPAL, *self.policy.admin_groups)
            or name in self.policy.groups
            or any(name in self.facts(kind) for kind in MEMBERSHIP_KINDS)
            or any(name in rule.allowed_groups for rule in self.policy.sensitive)
        )

    @derived
    def type_of(self, principal: str) -> PrincipalType:
        """The kind of a principal.

        Unless a fact states it, an e-mail address is a person and a plain name is a group.
        """
        stated = {fact.subject for fact in self.facts("principal").get(principal, ())}
        if "service_principal" in stated:
            return "service_principal"
        if "group" in stated or self.membership.is_known(principal):
            return "group"
        if "user" in stated or names.is_email(principal):
            return "person"
        if names.is_uuid(principal):
            return "service_principal"
        return "other" if principal in (*names.SYSTEM_USERS, "unknown") else "group"

    @derived
    def has_unknown_members(self, name: str) -> bool:
        """Whether it is a group that may hold people of whom no export or policy tells."""
        is_group = name != names.EVERYONE and self.type_of(name) == "group"
        return is_group and not self.membership.is_listed(name)
