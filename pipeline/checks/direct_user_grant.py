"""A privilege was granted to a person, where it should go to a group."""

from collections.abc import Iterator

from pipeline.catalog.context import Context
from pipeline.checks.common import check, hidden_changes
from pipeline.checks.common.check import Check, Gap, InParts
from pipeline.checks.common.conditions import conditions, held_by_people
from pipeline.coverage.events import Coverage
from pipeline.model.cases import Case

NAME = "direct_user_grant"


def find(context: Context, name: str) -> Iterator[Case]:
    for grant in conditions(context, name, {"grant": ["person"]}):
        yield grant.case(
            NAME,
            f"{grant.subject} {'holds' if grant.is_open else 'held'} {', '.join(grant.privileges)} "
            f"on {grant.object} directly, not through a group",
            privileges=grant.privileges,
        )


def gap(coverage: Coverage, context: Context) -> Gap | None:
    return check.no_grants(context) or hidden_changes.grants(coverage, context)


CHECK = Check(NAME, "medium", gap, on_context=InParts({held_by_people: find}))
