"""An object is owned by a person, so it is orphaned when they leave."""

from collections.abc import Iterator

from pipeline.catalog.context import Context
from pipeline.checks.common import check, hidden_changes
from pipeline.checks.common.check import Check, Gap, InParts
from pipeline.checks.common.conditions import conditions, held_by_people
from pipeline.coverage.events import Coverage
from pipeline.model.cases import Case

NAME = "person_owner"


def find(context: Context, name: str) -> Iterator[Case]:
    for owned in conditions(context, name, {"owner": ["person"]}):
        verb = "is" if owned.is_open else "was"
        yield owned.case(NAME, f"{owned.object} {verb} owned by a person, {owned.subject}")


def gap(coverage: Coverage, context: Context) -> Gap | None:
    return check.no_snapshot(context, "owner") or hidden_changes.owners(coverage, context)


CHECK = Check(NAME, "low", gap, on_context=InParts({held_by_people: find}))
