"""Standing conditions: one case for each principal and object, open for as long as it holds."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pipeline.catalog.context import Context, PrincipalType
from pipeline.catalog.derived import derived
from pipeline.catalog.grants import GRANT_KINDS, Grant, Grants
from pipeline.catalog.indexes import by_subject, indexed
from pipeline.catalog.timeline import metastores_of
from pipeline.model.cases import EVIDENCE_IDS, Case
from pipeline.model.facts import Fact, Kind
from pipeline.model.times import NEVER


@dataclass(frozen=True)
class Condition:
    """What one principal holds, or once held, on one object."""

    subject: str
    object: str
    metastore_id: str
    apart: str
    is_open: bool
    # Those still in force, or all there were if none is.
    grants: list[Grant]

    @property
    def privileges(self) -> list[str]:
        return sorted({grant.privilege for grant in self.grants})

    def case(self, check: str, summary: str, **details: Any) -> Case:
        facts = sorted((f for g in self.grants if (f := g.shown_by)), key=lambda f: f.time_us)
        # The time of loading differs between runs, and says nothing about the grant.
        dated = [fact.time_us for fact in facts if fact.op != "loaded"]
        events = list(dict.fromkeys(fact.event_id for fact in facts if fact.event_id))
        details["source"] = "change event" if events else "snapshot"
        if actors := sorted({fact.actor for fact in facts if fact.actor}):
            details["changed_by"] = actors
        if self.metastore_id:
            details["metastore_id"] = self.metastore_id
        return Case(
            check=check,
            principal=self.subject,
            object=self.object,
            apart=self.apart,
            state="open" if self.is_open else "resolved",
            first_us=min(dated, default=None),
            last_us=max(dated, default=None),
            since_us=min(grant.start_us for grant in self.grants),
            summary=summary,
            evidence=events[:EVIDENCE_IDS],
            details=details,
        )


@indexed
def _naming_an_address(facts: tuple[Fact, ...]) -> dict[str, bool]:
    is_named = any("@" in fact.subject for fact in facts)
    return {facts[0].object: True} if is_named else {}


@derived
def _users_without_addresses(context: Context) -> set[str]:
    return {
        f.object for f in context.every("principal") if f.subject == "user" and "@" not in f.object
    }


@derived
def held_by_people(context: Context) -> set[str]:
    """Every name on which a person may have held a grant or an ownership."""
    found: set[str] = set()
    for kind in GRANT_KINDS:
        found.update(_naming_an_address(context, kind))
        for user in _users_without_addresses(context):
            found.update(by_subject(context, kind).get(user, ()))
    return found.union(Grants.of(context).renames.renamed(found))


def conditions(
    context: Context,
    name: str,
    holders: Mapping[Kind, Collection[PrincipalType]],
    wanted: Callable[[Grant], bool] = lambda grant: True,
) -> Iterator[Condition]:
    """Every principal that ever held a wanted grant or ownership on the object.

    `holders` says which types of principal count for grants, and which for owners. A rename ends
    the condition under the old name and starts one under the new.
    """
    grants, type_of = Grants.of(context), context.type_of
    by_holder: defaultdict[str, dict[str, list[Grant]]] = defaultdict(dict)
    for kind, types in holders.items():
        facts = grants.about(kind, name)
        if not any(fact.subject and type_of(fact.subject) in types for fact in facts):
            continue
        for metastore_id in metastores_of(facts):
            for grant in grants.history(kind, name, metastore_id):
                if grant.shown_by and type_of(grant.grantee) in types and wanted(grant):
                    by_holder[grant.grantee].setdefault(metastore_id, []).append(grant)
    for subject, held in by_holder.items():
        yield from _by_metastore(subject, name, held)


def _by_metastore(subject: str, name: str, held: dict[str, list[Grant]]) -> Iterator[Condition]:
    """A further metastore gets a case of its own only if the grants there are different."""
    seen: list[list[Grant]] = []
    for metastore_id, grants in held.items():
        if grants not in seen:
            in_force = [grant for grant in grants if grant.end_us == NEVER]
            apart = metastore_id if seen else ""
            yield Condition(subject, name, metastore_id, apart, bool(in_force), in_force or grants)
            seen.append(grants)
