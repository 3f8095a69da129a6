"""The renames that audit events state. Unity Catalog's own lineage loses a table at its rename."""

import polars as pl

from pipeline.model.events import OK, TIME_US
from pipeline.model.links import MAX_FIELD_BYTES, Link, link_frame, merged
from pipeline.model.names import fold_objects
from producers.formats import json_text

# For each action, how many parts the names of its objects have.
_PARTS = {
    **dict.fromkeys(("updateTables", "updateTable", "renameTable"), 3),
    "updateSchema": 2,
    "updateCatalog": 1,
}
_OF_CONTAINERS = ("updateSchema", "updateCatalog")
RENAMING = frozenset(_PARTS)


def renames_in(events: pl.DataFrame) -> pl.DataFrame | None:
    """The rename links, or None. The events must also have `parameters` and `result`."""
    updates = events.filter(pl.col("outcome") == OK, pl.col("action").is_in(RENAMING))
    # Nearly all of these only echo a table that was written to.
    may_rename = pl.any_horizontal(
        pl.col("result").is_not_null(),
        pl.col("action").is_in(_OF_CONTAINERS),
        pl.col("parameters").str.contains(r"new_name|\\u00"),
    )
    updates = updates.filter(may_rename)
    if updates.is_empty():
        return None
    result = json_text.extract(updates["result"], ["full_name", "name"])
    request = json_text.extract(updates["parameters"], ["new_name", "name"])
    stated = [pl.lit(result["full_name"]), pl.lit(request["new_name"])]
    # A catalog has no full name, and older clients send a container's new name as `name`.
    is_container = pl.col("action").is_in(_OF_CONTAINERS)
    stated += [pl.when(is_container).then(pl.lit(each["name"])) for each in (result, request)]
    new = pl.coalesce(map(fold_objects, stated))
    rows = updates.select(TIME_US, "action", "principal", "object", "metastore_id", new=new)
    rows = rows.filter(pl.col("new") != pl.col("object"))
    links = []
    for time_us, action, actor, old, metastore_id, name in rows.rows():
        # new_name may leave out the catalog and the schema, which then stay.
        parts = _PARTS[action]
        whole = ".".join([*old.split(".")[: max(parts - 1 - name.count("."), 0)], name])
        fits = len(f"{old}{whole}{actor}".encode()) <= MAX_FIELD_BYTES
        if _has_parts(old, parts) and _has_parts(whole, parts) and whole != old and fits:
            link = Link("rename", "audit", time_us, time_us, old, target=whole, actor=actor)
            links.append(link._replace(metastore_id=metastore_id or ""))
    return merged(link_frame(links)) if links else None


def _has_parts(name: str, count: int) -> bool:
    return "://" not in name and name.count(".") == count - 1 and all(name.split("."))
