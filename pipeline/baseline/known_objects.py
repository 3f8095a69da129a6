"""The objects that each principal has read lately, so that a sweep can be told from its work.

A principal's are one array, sorted by key, with two numbers for each object:

1. Its key, and below that the last day on which it was read.
2. What rewinding needs: a bit for each of the latest active days on which it was read, a bit that
   says it is forgotten, and the last day on which it was read before those days.

`days` is always the principals' active days, a row for each and the latest last.
"""

import zlib
from collections.abc import Sequence
from itertools import pairwise
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

Entries = NDArray[np.int64]
Flags = NDArray[np.bool_]

NONE: Final[Entries] = np.zeros((0, 2), np.int64)
KEY_BITS: Final = 32
# Beyond this, those that were read longest ago are forgotten.
MOST_OBJECTS: Final = 65_536
# Enough to reach two month ends back, even for a principal that is active every day.
DEPTH: Final = 66
# How many of its active days a principal can unlearn.
REWIND_DAYS: Final = 35
# An object is known while it was read in the last `DEPTH` active days, or since the last quarter.
_KNOWN_DAYS = 100
_DAY_BITS = 24
_DAY_ZERO, _DAY_MASK, _KEY_MASK = 1 << _DAY_BITS - 1, (1 << _DAY_BITS) - 1, (1 << KEY_BITS) - 1
_NEVER_READ, _FORGOTTEN = -_DAY_ZERO, 1 << _DAY_BITS


class _Objects(NamedTuple):
    """Several principals' entries, unpacked. A pair is a principal's place, and below it a key."""

    pairs: Entries
    last_days: Entries
    # The lowest bit is the latest active day.
    read_on: Entries
    earlier_days: Entries

    @classmethod
    def of(cls, known: Sequence[Entries]) -> "_Objects":
        pairs, entries = _flat(known)
        last_days, earlier_days = ((entries & _DAY_MASK) - _DAY_ZERO).T
        return cls(pairs, last_days, entries[:, 1] >> _DAY_BITS + 1, earlier_days)

    def packed(self, days: Entries) -> list[Entries]:
        """Each principal's entries, less those that no rewinding could make known."""
        places = self.pairs >> KEY_BITS
        is_forgotten = self.last_days < _known_from_days(days)[places]
        is_kept = self.last_days >= _known_from_days(days[:, :-REWIND_DAYS])[places]
        is_kept &= self.last_days != _NEVER_READ
        first = (self.pairs & _KEY_MASK) << _DAY_BITS | self.last_days + _DAY_ZERO
        second = (self.read_on << 1 | is_forgotten) << _DAY_BITS | self.earlier_days + _DAY_ZERO
        entries = np.stack([first[is_kept], second[is_kept]], axis=1)
        return split(entries, np.searchsorted(places[is_kept], np.arange(len(days) + 1)))


def key_of(name: str) -> int:
    """Part of the stored format."""
    return zlib.crc32(name.encode())


def are_known(known: Sequence[Entries], pairs: Entries) -> Flags:
    """Whether each pair is known. A pair is a place in `known`, and below it an object's key."""
    held, entries = _flat(known)
    return _find(held[entries[:, 1] & _FORGOTTEN == 0], pairs)[1]


def after_reading(known: Sequence[Entries], pairs: Entries, days: Entries) -> list[Entries]:
    """The entries after reading these pairs, sorted and distinct, on the last of `days`."""
    held = _Objects.of(known)
    at, is_held = _find(held.pairs, pairs)
    if not is_held.all():
        blank: tuple[Entries | int, ...] = (pairs[~is_held], _NEVER_READ, 0, _NEVER_READ)
        held = _Objects(*(np.insert(a, at[~is_held], b) for a, b in zip(held, blank, strict=True)))
        at = at + np.cumsum(~is_held) - ~is_held
    read_on = held.read_on << 1
    leaving = np.flatnonzero(read_on >> REWIND_DAYS)
    held.earlier_days[leaving] = days[held.pairs[leaving] >> KEY_BITS, -REWIND_DAYS - 1]
    read_on &= (1 << REWIND_DAYS) - 1
    read_on[at] |= 1
    held.last_days[at] = days[pairs >> KEY_BITS, -1]
    return held._replace(read_on=read_on).packed(days)


def rewound(known: Sequence[Entries], unlearned: Entries, days: Entries) -> list[Entries]:
    """The entries before each principal's latest `unlearned` days, which `days` no longer has."""
    held = _Objects.of(known)
    places = held.pairs >> KEY_BITS
    read_on = held.read_on >> unlearned[places]
    # The exponent of the lowest bit that is set, which is 1 for the latest day.
    ago = np.frexp(read_on & -read_on)[1]
    last_days = np.where(read_on > 0, days[places, -ago], held.earlier_days)
    return held._replace(read_on=read_on, last_days=last_days).packed(days)


def latest(entries: Entries) -> Entries:
    """The `MOST_OBJECTS` that were read last."""
    by_day = np.argsort(entries[:, 0] & _DAY_MASK, kind="stable")
    return entries[np.sort(by_day[-MOST_OBJECTS:])]


def from_last_days(firsts: Entries) -> Entries:
    """Entries from a stored form that has only the first of the two numbers."""
    return np.stack([firsts, firsts & _DAY_MASK], axis=1)


def split(entries: Entries, bounds: Entries) -> list[Entries]:
    # A view would keep every other principal's entries alive.
    return [entries[start:end].copy() for start, end in pairwise(bounds.tolist())]


def _known_from_days(days: Entries) -> Entries:
    found: Entries = np.minimum(days[:, -DEPTH], days[:, -1] - _KNOWN_DAYS)
    return found


def _flat(known: Sequence[Entries]) -> tuple[Entries, Entries]:
    """Every pair, in order, and its entry."""
    entries = np.concatenate([NONE, *known])
    places = np.repeat(np.arange(len(known)), list(map(len, known)))
    return places << KEY_BITS | entries[:, 0] >> _DAY_BITS, entries


def _find(held: Entries, pairs: Entries) -> tuple[Entries, Flags]:
    at = np.searchsorted(held, pairs)
    return at, np.append(held, -1)[at] == pairs
