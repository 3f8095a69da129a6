"""A privilege was granted to a person, where it should go to a group."""

from collections.abc import Iterator
from functools import cache

from pipeline.cases import Case
from pipeline.context import Context
from pipeline.rules import gaps
from pipeline.rules.base import Check
from pipeline.rules.standing import conditions

NAME = "direct_user_grant"


def find(context: Context) -> Iterator[Case]:
    type_of = cache(context.type_of)
    for grant in conditions(context, "grant", lambda grantee, _: type_of(grantee) == "person"):
        yield grant.case(
            NAME,
            f"{grant.subject} {'holds' if grant.is_open else 'held'} {', '.join(grant.values)} on "
            f"{grant.object} directly, not through a group",
            privileges=grant.values,
        )


CHECK = Check(NAME, "medium", lambda _, context: gaps.no_grants(context), on_context=find)
