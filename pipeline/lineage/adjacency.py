"""Edges between numbered nodes as compressed sparse rows, and the breadth-first walk over them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]
Mask = NDArray[np.bool_]
# In an array of nodes: there is none.
NONE = -1


def distinct(values: Ids) -> Ids:
    """Sorted. For integers this is several times faster than `np.unique`, which hashes."""
    ordered = np.sort(values)
    return ordered[starts_run(ordered)]


def among(values: Ids, others: Ids) -> Mask:
    """`np.isin`, without its hashing."""
    ordered = np.sort(others)
    found: Mask = np.searchsorted(ordered, values) != np.searchsorted(ordered, values, "right")
    return found


def starts_run(ordered: Ids) -> Mask:
    """Which values differ from the one before."""
    starts = np.ones(len(ordered), np.bool_)
    starts[1:] = ordered[1:] != ordered[:-1]
    return starts


def pairs(tails: Ids, heads: Ids) -> Ids:
    """Each pair as one number, which sorts by tail and then head."""
    return tails << 32 | heads


def unpaired(packed: Ids) -> tuple[Ids, Ids]:
    return packed >> 32, packed & 0xFFFF_FFFF


class Adjacency:
    """Repeated edges count once, and those from a node to itself lead nowhere and are dropped."""

    def __init__(self, tails: Ids, heads: Ids, size: int) -> None:
        tails, self._heads = unpaired(distinct(pairs(tails, heads)[tails != heads]))
        self._starts = np.zeros(size + 1, np.int64)
        np.cumsum(np.bincount(tails, minlength=size), out=self._starts[1:])

    def degrees(self, nodes: Ids) -> Ids:
        return self._starts[nodes + 1] - self._starts[nodes]

    def leaving(self, nodes: Ids) -> tuple[Ids, Ids]:
        """The tail and the head of every edge that leaves these nodes."""
        counts = self.degrees(nodes)
        shifts = np.repeat(self._starts[nodes] - (np.cumsum(counts) - counts), counts)
        return np.repeat(nodes, counts), self._heads[shifts + np.arange(len(shifts))]


@dataclass(frozen=True)
class Walk:
    """Nodes in order of their hops, each with the one before it on a shortest path."""

    nodes: Ids
    hops: Ids
    via: Ids
    # Something lies beyond the depth that was asked for.
    cut_short: bool = False

    @classmethod
    def at(cls, *nodes: int) -> "Walk":
        start = np.array(nodes, np.int64)
        return cls(start, np.zeros_like(start), np.full_like(start, NONE))

    def only(self, wanted: Mask) -> "Walk":
        return Walk(self.nodes[wanted], self.hops[wanted], self.via[wanted], self.cut_short)


def walk(edges: Adjacency, seeds: Walk, size: int, depth: int | None = None) -> Walk:
    """All that the seeds lead to, and themselves. Each seed joins in at its own number of hops.

    Of equally short paths the one through the lowest node wins, whatever the order of the edges.
    """
    seen = np.zeros(size, np.bool_)
    levels = [Walk.at()]
    cut_short, hops, last_seed = False, 0, int(seeds.hops.max(initial=0))
    while len(levels[-1].nodes) or hops <= last_seed:
        tails, heads = edges.leaving(levels[-1].nodes)
        if hops <= last_seed:
            joining = seeds.only(seeds.hops == hops)
            tails, heads = np.append(tails, joining.via), np.append(heads, joining.nodes)
        heads, tails = unpaired(np.sort(pairs(heads, tails - NONE)[~seen[heads]]))
        if depth is not None and hops > depth:
            cut_short = len(heads) > 0
            break
        first = starts_run(heads)
        seen[heads] = True
        levels.append(Walk(heads[first], np.full(first.sum(), hops), tails[first] + NONE))
        hops += 1
    return Walk(
        np.concatenate([level.nodes for level in levels]),
        np.concatenate([level.hops for level in levels]),
        np.concatenate([level.via for level in levels]),
        cut_short,
    )
