"""Every check, in the order of the report, and the functions that run them."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from importlib import import_module
from itertools import chain
from typing import NamedTuple, TypeVar

import orjson
import polars as pl

from pipeline.catalog.context import Context
from pipeline.checks import admin_granted, custom, source_silent
from pipeline.checks.common.activity import SHARED_NEEDS, Activity
from pipeline.checks.common.check import Check, FindInPart, InParts, Split
from pipeline.checks.common.failures import CheckFailure, attempt, judge_isolated
from pipeline.checks.common.history import History
from pipeline.checks.common.pipelines import PipelineState
from pipeline.checks.common.read_context import ReadContext
from pipeline.checks.common.summary import Need
from pipeline.model.cases import Case
from pipeline.model.day_notes import DayNote
from pipeline.model.names import is_internal
from pipeline.policy.schema import Checks, Policy

T = TypeVar("T")
# A note is saved as one Kafka record.
_NOTE_BYTES = 500_000

# The policy's `Checks` is the one list. Each field names a module here that defines `CHECK`.
CHECKS: dict[str, Check] = {
    name: import_module(f"pipeline.checks.{name}").CHECK for name in Checks.model_fields
}
RUN_CHECKS = {name: check for name, check in CHECKS.items() if check.on_runs}


def is_about_a_table(check: str) -> bool:
    """Whether the `object` of a check's alerts is a securable, and not a feed, role or pipeline."""
    return check not in (source_silent.NAME, admin_granted.NAME) and check not in RUN_CHECKS


def checks_of(policy: Policy) -> dict[str, Check]:
    """The built-in checks, then the policy's own."""
    return CHECKS | {own.name: custom.check_for(own) for own in policy.custom_checks}


def needs_of(policy: Policy) -> list[Need]:
    """What a summary must hold for this policy's checks."""
    needs: list[Need] = [*SHARED_NEEDS]
    for name, check in checks_of(policy).items():
        if policy.settings_of(name).enabled or check.shares_notes:
            needs += check.needs
    return needs


class Judged(NamedTuple):
    """What some checks found. A check that raises gives failures, and the other checks go on."""

    cases: list[Case]
    failures: list[CheckFailure]
    notes: list[DayNote]


def judge_activity(events: pl.DataFrame, read_context: ReadContext, first_day: int) -> Judged:
    """All cases and notes from `first_day` on. `Activity` says what the events must hold."""
    if events.is_empty():
        return Judged([], [], [])
    return run_checks(Activity(events, read_context, first_day))


def run_checks(activity: Activity) -> Judged:
    """All cases and notes of an activity, but for those on read volume."""
    judged, read_context = Judged([], [], []), activity.read_context
    for name, check in checks_of(read_context.policy).items():
        is_enabled = read_context.policy.settings_of(name).enabled
        if check.summarise and (is_enabled or check.shares_notes):
            notes, failures = judge_isolated(name, activity, partial(_notes, check.summarise))
            judged.notes.extend(chain.from_iterable(notes))
            judged.failures.extend(failures)
        if check.on_activity and is_enabled:
            found, failures = judge_isolated(name, activity, partial(_all, check.on_activity))
            judged.cases.extend(filter(_is_finding, chain.from_iterable(found)))
            judged.failures.extend(failures)
    return judged


def judge_history(check: str, history: History) -> Judged:
    """One check's cases about one principal's notes."""
    find = CHECKS[check].on_history
    judged = _judge_whole({check: find} if find else {}, history, history.policy)
    for failure in judged.failures:
        failure.principals = [history.principal]
    return judged


def checks_by_split(policy: Policy) -> dict[Split, dict[str, FindInPart]]:
    """The enabled checks on facts. One that is not `InParts` is a single part."""
    found: dict[Split, dict[str, FindInPart]] = {}
    for name, check in CHECKS.items():
        if (find := check.on_context) and policy.settings_of(name).enabled:
            for split, in_part in (
                find if isinstance(find, InParts) else _whole(find)
            ).finds.items():
                found.setdefault(split, {})[name] = in_part
    return found


def _whole(find: Callable[[Context], Iterable[Case]]) -> InParts:
    return InParts({lambda _: {""}: lambda context, _: find(context)})


def judge_part(checks: Mapping[str, FindInPart], context: Context, part: str) -> Judged:
    """The cases of one part that rest on facts alone."""
    judged = Judged([], [], [])
    for name, find in checks.items():
        _add(judged, attempt(name, partial(_all, partial(find, context), part)))
    return judged


def judge_runs(pipeline: PipelineState) -> Judged:
    """All cases about one pipeline's runs."""
    checks = {name: check.on_runs for name, check in CHECKS.items() if check.on_runs}
    return _judge_whole(checks, pipeline, pipeline.policy)


def _judge_whole(
    checks: Mapping[str, Callable[[T], Iterable[Case]]], subject: T, policy: Policy
) -> Judged:
    judged = Judged([], [], [])
    for name, find in checks.items():
        if policy.settings_of(name).enabled:
            _add(judged, attempt(name, partial(_all, find, subject)))
    return judged


def _add(judged: Judged, found: list[Case] | CheckFailure) -> None:
    if isinstance(found, CheckFailure):
        judged.failures.append(found)
    else:
        judged.cases.extend(filter(_is_finding, found))


def _is_finding(case: Case) -> bool:
    """No built-in check reports on Databricks' own schemas. A policy's own checks may."""
    is_own_schema = is_internal(case.object or "")
    return not (is_own_schema and case.check in CHECKS and is_about_a_table(case.check))


def _notes(summarise: Callable[[Activity], Iterable[DayNote]], activity: Activity) -> list[DayNote]:
    """Raises here, as the check's own failure, on a note that could not be sent or saved."""
    notes = [note for note in summarise(activity) if note.day >= activity.first_day]
    if any(len(orjson.dumps(note.data)) > _NOTE_BYTES for note in notes):
        raise ValueError("a note is too large")
    return notes


def _all(find: Callable[[T], Iterable[Case]], subject: T) -> list[Case]:
    return list(find(subject))
