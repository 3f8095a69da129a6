"""An object is owned by a person, so it is orphaned when they leave."""

from collections.abc import Iterator
from functools import cache

from pipeline.cases import Case
from pipeline.context import Context
from pipeline.coverage import Coverage
from pipeline.rules.base import Check, Gap
from pipeline.rules.standing import conditions

NAME = "person_owner"


def find(context: Context) -> Iterator[Case]:
    type_of = cache(context.type_of)
    for owned in conditions(context, "owner", lambda owner, _: type_of(owner) == "person"):
        verb = "is" if owned.is_open else "was"
        yield owned.case(NAME, f"{owned.object} {verb} owned by a person, {owned.subject}")


def gap(coverage: Coverage, context: Context) -> Gap | None:
    if any(fact.subject for facts in context.facts("owner").values() for fact in facts):
        return None
    return Gap("unknown", "no owners are known; add an export of owners")


CHECK = Check(NAME, "low", gap, on_context=find)
