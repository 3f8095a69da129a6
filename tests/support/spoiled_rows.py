"""Audit rows with random mistakes in them."""

import copy

from producers.parsers.audit import system_rows

ODD_VALUES = [None, "", " ", "0", "null", "N/A", " Padded ", "`A`.b.C", "É@X.io", 7, 200.0, {}, [1]]


PLACES = [(key,) for key in system_rows.SHAPE]


def spoiled(rng, row):
    row = copy.deepcopy(row)
    *parents, key = rng.choice(PLACES)
    holder = row
    for parent in parents:
        holder = row[parent] = row.get(parent) or {}
    holder[key] = rng.choice(ODD_VALUES)
    return row
