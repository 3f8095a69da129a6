"""The part of lineage that bears on sensitivity, as facts for the context.

The context needs a flow only when it is new or earlier than known, so a job that runs every hour
adds to it once.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import orjson
import polars as pl

from pipeline.context import Context
from pipeline.facts import Fact
from pipeline.lineage.links import Link, links_of

# Facts need a time, and a link with none has always held.
UNDATED_US = 0


class Step(NamedTuple):
    """The `value` of a flow fact, whose `object` is the source and `subject` the target."""

    source_column: str
    target_column: str
    effect: str
    entity: str
    transform: str
    # For a flow that is part of a definition, the `subject` of that definition's fact.
    definer: str

    def encoded(self) -> str:
        return orjson.dumps(tuple(self)).decode()

    @classmethod
    def of(cls, fact: Fact) -> "Step":
        return cls._make(orjson.loads(fact.value))


def lineage_news(context: Context, links: pl.DataFrame) -> list[Fact]:
    structural = links.filter(pl.col("kind").is_in(["flow", "alias", "rename"]) | pl.col("defines"))
    lasting: list[Fact] = []
    definitions: defaultdict[tuple[int, str, str], set[Fact]] = defaultdict(set)
    renames = []
    for link in links_of(structural):
        if link.kind == "rename":
            renames.append(
                Fact("rename", "add", link.last_us or UNDATED_US, link.source, link.target)
            )
        elif link.kind == "alias":
            lasting.append(Fact("alias", "add", UNDATED_US, link.source, link.target))
        elif link.defines:
            grain = "columns" if link.source_column or link.target_column else "datasets"
            time_us, definer = link.last_us or UNDATED_US, f"{link.origin}/{grain}"
            flows = definitions[time_us, link.target, definer]
            flows.update([_flow(link, time_us, definer)] if link.kind == "flow" else ())
        else:
            lasting.append(_flow(link, link.first_us or UNDATED_US, ""))
    return context.unknown(
        [*renames, *_earliest(context, lasting), *_changed(context, definitions)]
    )


def _flow(link: Link, time_us: int, definer: str) -> Fact:
    step = Step(
        link.source_column, link.target_column, link.effect, link.entity, link.transform, definer
    )
    return Fact("flow", "add", time_us, link.source, link.target, step.encoded())


def _earliest(context: Context, facts: list[Fact]) -> Iterable[Fact]:
    def key(fact: Fact) -> tuple[str, ...]:
        return fact.kind, fact.object, fact.subject, fact.value

    found: dict[tuple[str, ...], Fact] = {}
    known = [
        fact
        for kind, name in {(fact.kind, fact.object) for fact in facts}
        for fact in context.facts(kind).get(name, ())
    ]
    for fact in (*known, *facts):
        if fact.time_us < found.setdefault(key(fact), fact).time_us:
            found[key(fact)] = fact
    return found.values()


def _changed(
    context: Context, definitions: dict[tuple[int, str, str], set[Fact]]
) -> Iterator[Fact]:
    """A definition that only repeats the latest one is no news."""
    latest: dict[tuple[str, str], tuple[int, str]] = {}
    for (time_us, target, definer), flows in sorted(definitions.items(), key=lambda d: d[0]):
        content = orjson.dumps(sorted((flow.object, flow.value) for flow in flows))
        digest = hashlib.sha256(content).hexdigest()[:16]
        if (target, definer) not in latest:
            known = context.facts("definition").get(target, ())
            stated = [(fact.time_us, fact.value) for fact in known if fact.subject == definer]
            latest[target, definer] = max(stated, default=(UNDATED_US, ""))
        latest_us, latest_digest = latest[target, definer]
        if time_us < latest_us or digest != latest_digest:
            latest[target, definer] = max((latest_us, latest_digest), (time_us, digest))
            yield Fact("definition", "set", time_us, target, definer, digest)
            yield from flows
