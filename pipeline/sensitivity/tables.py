"""Which tables were sensitive when, and who was allowed to read them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property

from pipeline.catalog.context import Context
from pipeline.catalog.derived import ContextPart, changed_keys, derived
from pipeline.catalog.shares import Shares
from pipeline.lineage.metastores import ANY_OTHER
from pipeline.model import names, spans
from pipeline.model.spans import Spans
from pipeline.sensitivity.allowances import Allowances
from pipeline.sensitivity.copies import CopyIndex
from pipeline.sensitivity.covering import Covering, Coverings
from pipeline.sensitivity.paths import Path, length
from pipeline.sensitivity.propagation import Paths


class Sensitivity(ContextPart):
    """The policy's sensitive rules, applied to the tags, lineage and groups of one context.

    A rule is known by its index in the policy's `sensitive` list. A rule *covers* the objects that
    it names or that bear its tags. An object *holds* a rule's data if it is covered, or is a copy.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.rules = context.policy.sensitive
        self.allowances = Allowances(context)

    @property
    def copies(self) -> list[Mapping[str, Paths]]:
        """Each rule's copies, in any metastore."""
        return self.copies_in("")

    def copies_in(self, metastore_id: str) -> list[Mapping[str, Paths]]:
        return CopyIndex(self.context).inside(metastore_id)

    @property
    def allowed(self) -> list[Mapping[str, Spans]]:
        return self.allowances.listed

    @property
    def coverings(self) -> list[Covering]:
        """What each rule covers."""
        return self._coverings.each

    @cached_property
    def _coverings(self) -> Coverings:
        return Coverings(self.context)

    def when_allowed(self, rule: int, principal: str) -> Spans:
        """The times at which the rule listed the principal, itself or through a group."""
        return self.allowances.when_listed(rule, principal)

    def is_allowed(self, rule: int, principal: str, time_us: int) -> bool:
        """Whether the rule listed the principal then. Judge a change of owner by this."""
        return spans.contains(self.when_allowed(rule, principal), time_us)

    def is_approved_recipient(self, principal: str) -> bool:
        """Whether the policy approves a share's reader. No recipient is named like an account."""
        if not self.context.policy.approved_recipients:
            return False
        is_account = names.is_email(principal) or names.is_uuid(principal)
        return not is_account and Shares.of(self.context).is_approved(principal)

    def when_may_read(self, rule: int, principal: str, name: str, metastore_id: str) -> Spans:
        """When the rule listed the principal, at least for this copy, or owning allowed it."""
        owning = self.allowances.when_owning(principal, name, metastore_id)
        on_copy = self.when_allowed_on_copy(rule, principal, name, metastore_id)
        return spans.union(self.when_allowed(rule, principal) + owning + on_copy)

    def when_allowed_on_copy(
        self, rule: int, principal: str, name: str, metastore_id: str
    ) -> Spans:
        """When `allowed_on_copies` let the principal read it. It opens nothing that is covered."""
        listed = self.allowances.when_listed_for_copy(rule, principal, name)
        return listed and spans.without(listed, self.covering(name, metastore_id).get(rule, ()))

    def may_read(
        self, rule: int, principal: str, name: str, metastore_id: str, time_us: int
    ) -> bool:
        return spans.contains(self.when_may_read(rule, principal, name, metastore_id), time_us)

    def verdict(self, principal: str, name: str, metastore_id: str, time_us: int) -> bool | None:
        """Whether the policy let the principal read the object then. None if it was not sensitive.

        `pipeline.sensitivity.reads.with_verdicts` answers the same for a frame of reads.
        """
        rules = self.holding_at(name, metastore_id, time_us)
        verdicts = [self.may_read(rule, principal, name, metastore_id, time_us) for rule in rules]
        return all(verdicts) if rules else None

    def covering(self, name: str, metastore_id: str = "") -> dict[int, Spans]:
        """Each rule that ever covers the object, with the times at which it does."""
        return self._covering(name, metastore_id) if self._coverings.may_cover(name) else {}

    @derived
    def _covering(self, name: str, metastore_id: str) -> dict[int, Spans]:
        found = {n: each.when(name, metastore_id) for n, each in enumerate(self.coverings)}
        return {rule: when for rule, when in found.items() if when}

    def holding(self, name: str, metastore_id: str = "") -> dict[int, Spans]:
        """Each rule whose data the object ever holds, also as a copy, with when it does."""
        if name in CopyIndex(self.context).names(metastore_id):
            return self._holding(name, metastore_id)
        return self.covering(name, metastore_id)

    @derived
    def _holding(self, name: str, metastore_id: str) -> dict[int, Spans]:
        found = self.covering(name, metastore_id)
        for rule, copies in enumerate(self.copies_in(metastore_id)):
            if name in copies:
                when = spans.union(found.get(rule, ()) + self.when_copied(rule, name, metastore_id))
                found = {**found, rule: when}
        return found

    def ever_holding(self, tables: Iterable[tuple[str, str | None]]) -> list[str]:
        """Of these names and metastores, the names for which `holding` finds any rule."""
        copies = cache(lambda where: CopyIndex(self.context).names(where or "").whole())
        may_cover = self._coverings.in_bulk()
        return [
            name
            for name, where in tables
            if name in copies(where) or (may_cover(name) and self._covering(name, where or ""))
        ]

    def when_copied(self, rule: int, name: str, metastore_id: str = "") -> Spans:
        paths = CopyIndex(self.context).of_rule(rule, metastore_id).get(name, {})
        return spans.union(span for when in paths.values() for span in when)

    def path_to(self, rule: int, name: str, time_us: int, metastore_id: str = "") -> Path:
        """The shortest kept path by which the rule's data was in the object then, if any."""
        paths = CopyIndex(self.context).of_rule(rule, metastore_id).get(name, {})
        held = [path for path, when in paths.items() if spans.contains(when, time_us)]
        return min(held, key=lambda path: (length(path), path), default=())

    def differences(self, other: "Sensitivity") -> Iterator[tuple[str, int]]:
        """The objects that are covered, or are copies, otherwise than there, and from when.

        A schema or catalog stands for all in it. Both must have the same rules.
        """
        for there, here in zip(other.coverings, self.coverings, strict=True):
            yield from here.differences(there)
        named, known = (CopyIndex(each.context).metastores() for each in (other, self))
        for where in ("", *(named if named == known else {*named, *known, ANY_OTHER})):
            for was, now in zip(other.copies_in(where), self.copies_in(where), strict=True):
                for name in changed_keys(was, now):
                    old, new = was.get(name, {}), now.get(name, {})
                    for path in changed_keys(old, new):
                        yield name, spans.first_difference(old.get(path, ()), new.get(path, ()))

    def covering_at(self, name: str, metastore_id: str, time_us: int) -> list[int]:
        covering = self.covering(name, metastore_id)
        return [rule for rule, when in covering.items() if spans.contains(when, time_us)]

    def holding_at(self, name: str, metastore_id: str, time_us: int) -> list[int]:
        holding = self.holding(name, metastore_id)
        return sorted(rule for rule, when in holding.items() if spans.contains(when, time_us))

    def reaches_sensitive_data(self, name: str, time_us: int) -> bool:
        """Whether the object was sensitive then, was a copy, or contained a sensitive table."""
        return bool(self.inside_at(name, "", time_us) or self.holding_at(name, "", time_us))

    def source_path(self, rules: Sequence[int], name: str, metastore_id: str, time_us: int) -> Path:
        """How the data of these rules came to be in a copy. Empty if one covers it directly."""
        if set(rules) & set(self.covering_at(name, metastore_id, time_us)):
            return ()
        paths = (self.path_to(rule, name, time_us, metastore_id) for rule in rules)
        return next(filter(None, paths), ())

    def inside_at(self, name: str, metastore_id: str, time_us: int) -> list[int]:
        """The rules that cover the object or, for a catalog or schema, some table in it."""
        found = set(self.covering_at(name, metastore_id, time_us))
        for rule, covering in enumerate(self.coverings) if names.is_container(name) else ():
            if covering.reaches_inside(name, metastore_id, ((time_us, time_us + 1),)):
                found.add(rule)
        return sorted(found)


def path_details(path: Path) -> dict[str, object]:
    """The details of an alert about a copy. `copy_of` routes it to the owner of that source."""
    return {"copy_of": path[0].dataset, "lineage_path": list(map(str, path))} if path else {}
