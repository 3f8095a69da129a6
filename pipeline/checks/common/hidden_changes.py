"""Why a check cannot pass: the log shows that something changed, and the export hides what."""

from collections.abc import Callable, Collection, Iterable

from pipeline.catalog.context import Context
from pipeline.checks.common.check import Gap
from pipeline.coverage.events import ChangeEvent, Coverage
from pipeline.coverage.exports import Export
from pipeline.model.audit_fields import GRANT_CHANGES, GROUP_CHANGES, OBJECT_UPDATES
from pipeline.model.facts import Kind
from pipeline.model.times import ALWAYS, iso
from pipeline.model.wording import counted

_WHOLE_PARAMETERS = "export request_params whole"


def unnamed(coverage: Coverage, actions: Collection[str]) -> Gap | None:
    """A gap if a successful event with one of these actions names no object."""
    hidden = [each for each in coverage.changes if each.action in actions and not each.object]
    if made := [each for each in hidden if each.action == "createFunction"]:
        return _gap(
            made,
            "which function was made",
            "export function_info too, which only an account admin or a member of "
            "databricks_pii_access is shown",
        )
    return _gap(hidden, "what was changed", _WHOLE_PARAMETERS)


def grants(
    coverage: Coverage,
    context: Context,
    matters: Callable[[str], object] = bool,
    *,
    is_settled_by_list: bool = True,
) -> Gap | None:
    """A gap if an event changed grants, on an object that `matters`, and does not say how.

    A later list of grants settles it, except for a check that needs what held in between.
    """
    hidden = [
        each
        for each in _unstated(coverage, context, "grant", GRANT_CHANGES)
        if not each.object or matters(each.object)
        if not (is_settled_by_list and _is_listed_since(context, "grant", each))
    ]
    remedy = _WHOLE_PARAMETERS + ", or add a later export of grants" * is_settled_by_list
    return _gap(hidden, "what was granted or revoked", remedy)


def owners(coverage: Coverage, context: Context) -> Gap | None:
    hidden = [
        each
        for each in coverage.changes
        if each.action in OBJECT_UPDATES and not each.object
        if not _is_listed_since(context, "owner", each)
    ]
    return _gap(hidden, "what was changed", f"{_WHOLE_PARAMETERS}, or add a later export of owners")


def members(coverage: Coverage, context: Context, matters: Callable[[str], object]) -> Gap | None:
    """A gap if an event changed a group that `matters`, and does not say who joined or left."""
    unstated = _unstated(coverage, context, "member", GROUP_CHANGES)
    hidden = [each for each in unstated if not each.object or matters(each.object)]
    return _gap(hidden, "who joined or left which group", _WHOLE_PARAMETERS)


def unread(
    context: Context,
    is_watched: Callable[[str], bool],
    what: str,
    settled_by: Collection[Kind] = (),
) -> Gap | None:
    """A gap if a watched event left an `unread` fact, unless all `settled_by` were listed since."""
    facts = (fact for fact in context.every("unread") if is_watched(fact.object))
    hidden = [
        change
        for change in (ChangeEvent(fact.time_us, fact.subject, "") for fact in facts)
        if not (settled_by and all(_is_listed_since(context, kind, change) for kind in settled_by))
    ]
    return _gap(hidden, what, _WHOLE_PARAMETERS + ", or add later listings" * bool(settled_by))


def _unstated(
    coverage: Coverage, context: Context, kind: Kind, actions: Collection[str]
) -> Iterable[ChangeEvent]:
    """The events with these actions that left no fact."""

    def find_stated() -> set[tuple[int, str]]:
        return {(fact.time_us, fact.object) for fact in context.every(kind) if fact.is_change}

    stated = context.cached("stated changes", find_stated, (kind,))
    return (
        each
        for each in coverage.changes
        if each.action in actions and (each.time_us, each.object) not in stated
    )


def _is_listed_since(context: Context, kind: Kind, change: ChangeEvent) -> bool:
    if context.repeats.last_us(kind, change.object or None) > change.time_us:
        return True
    if change.object:
        facts = context.about(kind, change.object)
        return any(fact.is_snapshot and fact.time_us > change.time_us for fact in facts)

    def find_last() -> int:
        return max((f.time_us for f in context.every(kind) if f.is_snapshot), default=ALWAYS)

    return context.cached("last listed", find_last, (kind,)) > change.time_us


def _gap(hidden: list[ChangeEvent], what: str, remedy: str) -> Gap | None:
    if not hidden:
        return None
    last = max(hidden)
    return Gap(
        "unknown",
        f"the export hides {what} in {counted(len(hidden), 'event')}, such as the {last.action} "
        f"of {iso(last.time_us)}; {remedy}",
        Export.AUDIT,
    )
