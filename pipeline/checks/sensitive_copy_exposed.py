"""Sensitive data flowed to a table that someone outside the allowed groups may read."""

from collections.abc import Iterator

from pipeline.catalog.context import Context
from pipeline.catalog.derived import derived
from pipeline.catalog.grants import Grants
from pipeline.checks.common import check
from pipeline.checks.common.check import Check, Gap, InParts
from pipeline.coverage.events import Coverage
from pipeline.coverage.exports import Export
from pipeline.model import names, spans
from pipeline.model.cases import Case
from pipeline.model.spans import Spans
from pipeline.model.times import ALWAYS, NEVER, iso
from pipeline.model.wording import first_few
from pipeline.sensitivity.copies import CopyIndex
from pipeline.sensitivity.tables import Sensitivity, path_details

NAME = "sensitive_copy_exposed"
_NOW = NEVER - 1
_GRANTEES_NAMED = 20


def find(context: Context, name: str) -> Iterator[Case]:
    sensitivity = Sensitivity.of(context)
    exposures = [
        (rule, grantee, when, where)
        for rule, copies in enumerate(sensitivity.copies)
        if name in copies
        for grantee, granted, where in _readers(context, name)
        # A table that the rule itself covers is `sensitive_access_widened`'s to watch.
        if rule not in sensitivity.covering_at(name, where, _NOW)
        and (when := spans.intersection(granted, sensitivity.when_copied(rule, name, where)))
        and _lets_outsiders_read(sensitivity, rule, grantee, name, where)
    ]
    if exposures:
        yield _case(context, name, exposures)


def _lets_outsiders_read(
    sensitivity: Sensitivity, rule: int, grantee: str, name: str, where: str
) -> bool:
    context = sensitivity.context
    if sensitivity.allowances.is_open_to_some(rule, name):
        is_exposed = not all(
            spans.contains(sensitivity.when_allowed_on_copy(rule, each, name, where), _NOW)
            for each in _outsiders(context, rule, grantee)
        )
    else:
        is_exposed = _has_outsiders(context, rule, grantee)
    return is_exposed and not sensitivity.may_read(rule, grantee, name, where, _NOW)


@derived
def _has_outsiders(context: Context, rule: int, grantee: str) -> bool:
    """One more outsider in a group changes nothing about the copies that it may read."""
    return bool(_outsiders(context, rule, grantee))


@derived
def _outsiders(context: Context, rule: int, grantee: str) -> list[str]:
    """A group whose members we do not know may hold anyone."""
    sensitivity, membership = Sensitivity.of(context), context.membership
    if sensitivity.is_allowed(rule, grantee, _NOW):
        return []
    return [
        name
        for name in membership.members_at(grantee, _NOW)
        if membership.is_reader(name) and not sensitivity.is_allowed(rule, name, _NOW)
    ]


def _readers(context: Context, name: str) -> Iterator[tuple[str, Spans, str]]:
    """Who was granted the right to read it, when and where. Its owner is not counted."""
    for _, grant in Grants.of(context).history_with_inherited(name):
        if grant.shown_by and grant.lets_read:
            yield grant.grantee, ((grant.start_us, grant.end_us),), grant.metastore_id


def _case(context: Context, name: str, exposures: list[tuple[int, str, Spans, str]]) -> Case:
    sensitivity = Sensitivity.of(context)
    current = [exposure for exposure in exposures if spans.contains(exposure[2], _NOW)]
    shown = sorted(current or exposures)
    rule, _, when, where = shown[0]
    path = sensitivity.path_to(rule, name, when[-1][1] - 1, where)
    grantees = sorted({grantee for _, grantee, *_ in shown})
    # An undated snapshot's time differs between runs, so only the copy's own time is given.
    copied_us = sensitivity.when_copied(rule, name, where)[0][0]
    return Case(
        check=NAME,
        principal=None,
        object=name,
        state="open" if current else "resolved",
        first_us=None if copied_us == ALWAYS else copied_us,
        last_us=None if copied_us == ALWAYS else copied_us,
        count=len(grantees),
        summary=(
            f"{name} {'holds' if current else 'held'} a copy of {path[0]} that "
            f"{first_few(grantees, 3)} {'may' if current else 'could'} read"
        ),
        details={
            "sensitive_rules": [sensitivity.rules[i].name for i in sorted({e[0] for e in shown})],
            "grantees": grantees[:_GRANTEES_NAMED],
            **path_details(path),
            **_opening(context, name, grantees, copied_us),
        },
    )


def _opening(context: Context, name: str, grantees: list[str], copied_us: int) -> dict[str, object]:
    """The details of the first event that let an outsider at the copy after it was made."""
    later = [
        (grant.start_us, grant.shown_by.actor)
        for _, grant in Grants.of(context).history_with_inherited(name)
        if grant.shown_by and grant.shown_by.is_change and grant.start_us > copied_us
        if grant.lets_read and grant.grantee in grantees
    ]
    if not later:
        return {}
    time_us, actor = min(later)
    return {"granted_at": iso(time_us), "changed_by": [actor] if actor else []}


def gap(coverage: Coverage, context: Context) -> Gap | None:
    if not context.facts("flow"):
        return Gap("off", "no lineage is known", Export.LINEAGE)
    if found := check.nothing_sensitive(context) or check.no_grants(context):
        return found
    unjudged = _without_grants(context)
    if unjudged and len(unjudged) == len(_copies(context)):
        return Gap(
            "unknown", f"no grants are known for the copies, such as {unjudged[0]}", Export.GRANTS
        )
    return None


def unjudged_copies(context: Context) -> list[str]:
    """The copies that hold sensitive data now and have no known grants."""
    sensitivity = Sensitivity.of(context)
    rules = range(len(sensitivity.rules))
    return [
        name
        for name in _without_grants(context)
        if any(spans.contains(sensitivity.when_copied(rule, name), _NOW) for rule in rules)
    ]


def _without_grants(context: Context) -> list[str]:
    """The copies with no known grants on themselves, their schema or their catalog."""
    grants = Grants.of(context)
    return sorted(
        name
        for name in _copies(context)
        if not any(grants.about("grant", part) for part in names.with_parents(name))
    )


@derived
def _copies(context: Context) -> set[str]:
    return set(CopyIndex(context).names(""))


CHECK = Check(NAME, "high", gap, on_context=InParts({_copies: find}))
