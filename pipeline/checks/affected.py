"""Whose activity must be judged again after the context changes, and from when."""

from typing import NamedTuple

from pipeline.catalog.accounts import closures
from pipeline.catalog.derived import changed_keys
from pipeline.checks.affected_reads import differences_in_reads, leading_to
from pipeline.checks.common.read_context import ROUTING_SETTINGS, ReadContext
from pipeline.checks.common.readers import Reach, ReadersOf
from pipeline.checks.registry import CHECKS
from pipeline.model import names, spans
from pipeline.model.times import ALWAYS, NEVER
from pipeline.policy.schema import Policy


class AffectedScope(NamedTuple):
    """The activity to judge again. `principals` is None if it is everybody's."""

    since_us: int
    principals: frozenset[str] | None
    # Their `users_of` too. Every name by which an event may have reached one is among them.
    objects: frozenset[str] = frozenset()


def affected_by(before: ReadContext, after: ReadContext) -> AffectedScope | None:
    """The activity that may be judged differently under `after`, or None if there is none."""
    if before.context.erasures.pseudonyms != after.context.erasures.pseudonyms:
        # A new name alone changes no verdict.
        before = ReadContext(before.context.extended(after.context.every("erasure")))
    if before.policy is not after.policy and _settings_that_judge(
        before.policy
    ) != _settings_that_judge(after.policy):
        return AffectedScope(ALWAYS, None)
    since_us, found = NEVER, set()
    for whom, time_us in _differences(before, after):
        if time_us < NEVER:
            since_us = min(since_us, time_us)
            found.add(whom)
    if not found:
        return None
    principals = frozenset(whom for whom in found if isinstance(whom, str))
    if names.EVERYONE in principals:
        return AffectedScope(since_us, None)
    objects = {whom.name for whom in found if isinstance(whom, ReadersOf)}
    used = (leading_to(objects, each.context) for each in (before, after) if objects)
    return AffectedScope(since_us, principals, frozenset().union(*used))


def _differences(before: ReadContext, after: ReadContext) -> Reach:
    checks, old, new = after.policy.checks, before.sensitivity, after.sensitivity
    yield from new.allowances.differences(old.allowances, new.holding)
    for time_us, _, actor in changed_keys(before.protection_changes, after.protection_changes):
        yield actor, time_us
    if checks.security_schema_change.enabled:
        # No fact says who replaced a function, which matters once it comes to protect data.
        was, now = before.protecting_functions, after.protecting_functions
        for function in changed_keys(was, now):
            first_us = spans.first_difference(was.get(function, ()), now.get(function, ()))
            yield ReadersOf(function.name), first_us
    if after.policy.sensitive and checks.temporary_access.enabled:
        yield from after.brief_access.differences(before.brief_access)
        yield from after.brief_untagging.differences(before.brief_untagging)
    if checks.leaver_activity.enabled:
        for principal in after.context.changed_objects("account", before.context):
            closed = [{*closures(c.context.about("account", principal))} for c in (before, after)]
            yield from ((principal, closure.fact.time_us) for closure in closed[0] ^ closed[1])
    yield from ((ReadersOf(name), time_us) for name, time_us in new.differences(old))
    yield from differences_in_reads(before.context, after.context)


def _settings_that_judge(policy: Policy) -> object:
    return (
        policy.reads,
        policy.security_schemas,
        policy.trusted_networks,
        policy.approved_recipients,
        [rule.model_dump(exclude=ROUTING_SETTINGS) for rule in policy.sensitive],
        [
            settings.model_dump(exclude=ROUTING_SETTINGS)
            for name, settings in policy.checks
            if CHECKS[name].judges_days
        ],
        [own.model_dump(exclude=ROUTING_SETTINGS) for own in policy.custom_checks if own.match],
    )
