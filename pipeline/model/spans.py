"""Sets of time, as sorted lists of half-open spans that do not touch."""

from collections.abc import Iterable, Mapping
from typing import Any

from pipeline.model.times import ALWAYS, NEVER

Spans = tuple[tuple[int, int], ...]

ALL_TIME: Spans = ((ALWAYS, NEVER),)


def union(spans: Iterable[tuple[int, int]]) -> Spans:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if start >= end:
            continue
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return tuple(merged)


def added(known: Spans, more: Spans) -> Spans:
    return union(known + more) if known else more


def covers(outer: Spans, inner: Spans) -> bool:
    return all(any(a <= start and end <= b for a, b in outer) for start, end in inner)


def intersection(left: Spans, right: Spans) -> Spans:
    if left == ALL_TIME:
        return right
    if right == ALL_TIME:
        return left
    return union((max(a, c), min(b, d)) for a, b in left for c, d in right)


def without(spans: Spans, removed: Spans) -> Spans:
    edges = [ALWAYS, *(edge for span in removed for edge in span), NEVER]
    return intersection(spans, union(zip(edges[::2], edges[1::2], strict=True)))


def contains(spans: Spans, time_us: int) -> bool:
    return any(start <= time_us < end for start, end in spans)


def first_difference(left: Spans, right: Spans) -> int:
    """The first moment that is in one and not the other; NEVER if they are equal."""
    edges = {edge for span in left for edge in span} ^ {edge for span in right for edge in span}
    flipped = {start for start, _ in left} & {end for _, end in right}
    flipped |= {end for _, end in left} & {start for start, _ in right}
    return min(edges | flipped, default=NEVER)


def united(by_name: Iterable[Mapping[str, Spans]]) -> dict[str, Spans]:
    """For each name, the union of its spans in all these mappings."""
    found: dict[str, Spans] = {}
    for each in by_name:
        for name, when in each.items():
            found[name] = union(found.get(name, ()) + when)
    return found


def united_values(by_any: Mapping[Any, Spans]) -> Spans:
    if len(by_any) == 1:
        return next(iter(by_any.values()))
    return union(span for when in by_any.values() for span in when)
