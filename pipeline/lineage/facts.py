"""The part of lineage that bears on sensitivity, as facts for the context.

The context needs a flow only when it is new or earlier than known, so a job that runs every hour
adds to it once. A flow's `object` is its source, `subject` its target and `value` its `Step`.

Every definition is kept, since a repeat matters once a different one arrives from before it. Its
`object` is the target, `subject` the `definer` and `value` a digest of its flows. Those flows have
the digest and no time, so a repeat adds one fact.

A `view` fact says that some link calls its `object` a view.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

import orjson
import polars as pl

from pipeline.catalog.context import Context
from pipeline.catalog.renames import Rename, Renames
from pipeline.lineage.spellings import Spellings
from pipeline.lineage.steps import Step, step_of
from pipeline.lineage.walk import walk
from pipeline.model.facts import Fact, Kind
from pipeline.model.links import Link, links_of
from pipeline.model.names import is_container
from pipeline.model.times import ALWAYS

# Facts need a time, and a link with none has always held.
UNDATED_US = 0


def start_of(time_us: int) -> int:
    """When something with this fact time began to hold."""
    return ALWAYS if time_us == UNDATED_US else time_us


def definer(origin: str, *, by_column: bool) -> str:
    """Who defines a dataset. Each origin defines it separately by table and by column."""
    return f"{origin}/{'columns' if by_column else 'datasets'}"


def flow_step(fact: Fact) -> Step:
    return Step._make(orjson.loads(fact.value))


def new_lineage_facts(context: Context, links: pl.DataFrame) -> list[Fact]:
    """The facts that these links add to the context. It is empty if they only repeat it."""
    structural = links.filter(pl.col("kind").is_in(["flow", "alias", "rename"]) | pl.col("defines"))
    lasting: list[Fact] = []
    definitions: defaultdict[tuple[int, str, str, str], set[tuple[str, Step]]] = defaultdict(set)
    renames = []
    for link in links_of(_without_later_repeats(structural)):
        if link.kind == "rename":
            renames.append(_between("rename", link.last_us or UNDATED_US, link))
        elif link.kind == "alias":
            lasting.append(_between("alias", UNDATED_US, link))
        elif link.defines:
            by = definer(link.origin, by_column=bool(link.source_column or link.target_column))
            flows = definitions[link.last_us or UNDATED_US, link.target, by, link.metastore_id]
            flows.update([(link.source, step_of(link))] if link.kind == "flow" else ())
        else:
            lasting.append(
                _between("flow", link.first_us or UNDATED_US, link, _json(step_of(link)))
            )
    defining = (fact for key in sorted(definitions) for fact in _definition(*key, definitions[key]))
    return context.unknown([*renames, *_earliest(context, lasting), *defining, *_views(links)])


def _without_later_repeats(links: pl.DataFrame) -> pl.DataFrame:
    """A nightly job states each of its flows again every day, and only the first makes a fact."""
    first_us = pl.col("first_seen").dt.epoch("us").fill_null(UNDATED_US)
    stated = [name for name in Link._fields if name not in ("first_us", "last_us")]
    is_first = first_us == first_us.min().over(stated)
    return links.filter(is_first | pl.col("defines") | (pl.col("kind") != "flow"))


def _views(links: pl.DataFrame) -> Iterator[Fact]:
    named = pl.concat(
        links.filter(pl.col(f"{end}_type") == "view").select("metastore_id", name=end).unique()
        for end in ("source", "target")
    )
    for metastore_id, name in sorted(named.unique().rows()):
        if name:
            yield Fact("view", "add", UNDATED_US, name, metastore_id=metastore_id)


def names_leading_to(facts: pl.LazyFrame, names: Iterable[str]) -> list[str]:
    """These names, and every name from which stored facts may bring data to them at some time."""
    kind = pl.col("kind")
    edges = facts.filter(kind.is_in(["flow", "alias", "rename"]))
    edges = edges.select("kind", "object", "subject").unique()
    listed = facts.filter(kind == "storage", pl.col("value").str.contains("://", literal=True))
    edges = pl.concat([edges, listed.select("kind", "object", subject="value").unique()])
    back = edges.filter(kind != "flow").select("kind", object="subject", subject="object")
    both = pl.concat([edges, back]).collect()
    seen: set[str] = set()
    stated = facts.filter(kind == "rename").select("object", "subject").collect().rows()
    moves = Renames(Rename(UNDATED_US, *pair) for pair in stated if is_container(pair[0]))

    ends = pl.concat([both["object"], both["subject"]])
    spellings = Spellings(ends.filter(ends.str.contains("://", literal=True)).unique())

    feeding: dict[str, list[str]] = dict(both.group_by("subject").agg("object").iter_rows())

    def sources(level: set[str]) -> set[str]:
        found = {source for name in level for source in feeding.get(name, ())}
        return found.union(moves.renamed(level), *map(spellings.overlapping, level))

    for level in walk([set(names)], sources, lambda arrivals: arrivals[0] - seen):
        seen.update(level)
    return list(seen)


def bears_on_renames(facts: pl.LazyFrame) -> pl.Expr:
    """Selects the stored facts that `Renames.of` needs, for a context that loads only some."""
    kind = pl.col("kind")
    renames = facts.filter(kind == "rename").select("object", "subject", "effective_time").collect()
    tied = renames.join(
        renames, left_on=["subject", "effective_time"], right_on=["object", "effective_time"]
    )
    is_tied = pl.col("object", "subject").is_in([*tied["object"], *tied["subject"]])
    return (kind == "rename") | ((kind == "flow") & pl.any_horizontal(is_tied))


def _json(step: Step) -> str:
    return orjson.dumps(tuple(step)).decode()


def _between(kind: Kind, time_us: int, link: Link, value: str = "") -> Fact:
    return Fact(kind, "add", time_us, link.source, link.target, value, "", link.metastore_id)


def _earliest(context: Context, facts: list[Fact]) -> Iterable[Fact]:
    """The earliest statement of each fact, whether known already or new."""

    def key(fact: Fact) -> tuple[str, ...]:
        return fact.kind, fact.object, fact.subject, fact.value, fact.metastore_id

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


def _definition(
    time_us: int, target: str, by: str, metastore_id: str, flows: set[tuple[str, Step]]
) -> Iterator[Fact]:
    ordered = sorted(flows)
    content = orjson.dumps([(source, *step) for source, step in ordered])
    digest = hashlib.sha256(content).hexdigest()[:16]
    yield Fact("definition", "set", time_us, target, by, digest, metastore_id=metastore_id)
    for source, step in ordered:
        value = _json(step._replace(digest=digest))
        yield Fact("flow", "add", UNDATED_US, source, target, value, metastore_id=metastore_id)
