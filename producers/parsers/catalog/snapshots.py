"""From rows of grants, owners, tags, masks, row filters and groups to facts."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import polars as pl

from pipeline.catalog.accounts import ACTIVE, DEACTIVATED
from pipeline.catalog.hive import NAMELESS_TYPES, in_unity_terms
from pipeline.model.facts import EXPORTED, EXPORTED_WITH_REJECTS, INHERITED, Fact, Kind
from pipeline.model.headers import Layout, squash
from pipeline.model.names import (
    EMPTY_PART,
    fold_object,
    fold_principal,
    fold_privilege,
    is_email,
    is_uuid,
)
from pipeline.model.rejects import Reject
from pipeline.model.times import iso
from producers.formats.table import LINE, PADDING, Batch, row_text
from producers.parsers.catalog import sharing
from producers.parsers.common.cells import names_utc, object_type, time_cells, type_by_name
from producers.parsers.common.dataset_names import dataset_name
from producers.parsers.common.headers import ABSENCES, CLASSIFICATION
from producers.parsers.common.layouts import (
    OBJECT_FIELDS,
    OUTSIDE_CATALOGS,
    TRUTHS,
    sharing_layout,
    snapshot_layout,
)
from producers.parsers.common.parsed import Parsed, ReadOptions
from producers.parsers.common.sharing_headers import SHARE_CONTENTS
from producers.parsers.common.snapshot_rows import SnapshotRows
from producers.parsers.common.timestamps import parse_times, why_no_time
from producers.parsers.common.validation import BadRowError, checked_time
from producers.parsers.common.whole_file import WholeFile

SHAPES = {
    "grants": "a list of grants",
    "owners": "a list of owners",
    "tables": "a list of tables or volumes",
    "tags": "a list of tags",
    CLASSIFICATION: "data classification results",
    "masks": "a list of column masks",
    "row filters": "a list of row filters",
    "groups": "a list of group members",
    "principals": "a list of principals",
    ABSENCES: "a list of what objects do not have",
    **sharing.SHAPES,
}

_NULLS = ["", "null", "NULL", "\\N"]
_PRINCIPAL_TYPES = {
    **dict.fromkeys(("user", "users", "person", "human"), "user"),
    **dict.fromkeys(("group", "groups", "accountgroup"), "group"),
    **dict.fromkeys(("serviceprincipal", "serviceprincipals", "sp", "spn"), "service_principal"),
}
_IS_ACTIVE = {
    **TRUTHS,
    **dict.fromkeys(("active", "enabled"), True),
    **dict.fromkeys(("inactive", "deactivated", "disabled"), False),
}
_UNSURE_NOTE = "Rows with no class_tag, or with LOW confidence, make nothing sensitive."
_VIEW_TYPES = ("view", "metricview")
_OWNING = ("OWN", "OWNER", "OWNERSHIP")
_MAY_BE_ABSENT: tuple[Kind, ...] = (
    *("grant", "owner", "tag", "mask", "row_filter", "member"),
    *("shared", "recipient", "share_details", "recipient_details"),
)
# With the object's name in parts, these columns mark information_schema's *_privileges.
_PRIVILEGES_VIEW = {"grantee", "privilegetype"}
_REMEMBERED_ROWS = 500_000

# The cells that are not empty, under our names for their columns.
Row = dict[str, str]


def undated(options: ReadOptions) -> Fact:
    """The fact from which those of a snapshot with no time of its own are copied."""
    if options.as_of_us is None:
        return Fact("grant", "loaded", options.now_us, "")
    return Fact("grant", "listed", options.as_of_us, "")


def read_snapshot(batch: Batch, file: WholeFile) -> Parsed:
    """Each row becomes the facts that it states, or a reject."""
    source, options = file.table.source, file.options
    parsed = Parsed(
        source, file.kind, "", rejects=batch.rejects, notes=batch.notes, size=batch.size
    )
    cells = batch.cells
    layout_of = sharing_layout if file.kind in sharing.READERS else snapshot_layout
    layout = layout_of(batch.headers, options)
    time_field = "first_detected_time" if file.kind == CLASSIFICATION else "as_of"
    zone = "UTC" if names_utc(layout, time_field) else options.timezone
    stated = time_cells(cells, layout, time_field)
    times = parse_times(stated, zone, file.date_order, options.date_order).to_physical()
    named = cells.select(
        LINE,
        **{
            name: pl.coalesce(
                pl.col(header).cast(pl.String).str.strip_chars(PADDING).replace(_NULLS, None)
                for header in headers
            )
            for name, headers in layout.fields.items()
        },
    )
    read, shared = _READERS[file.kind], undated(options)
    if file.kind == SHARE_CONTENTS and layout.has("table", "shared_as_table"):
        read = sharing.shared_tables
    if file.kind == "grants" and not layout.has(*OBJECT_FIELDS):
        naming = next((name for name in OUTSIDE_CATALOGS if layout.has(name)), "metastore_id")
        read = partial(_grants_outside_catalogs, naming)
    created = _creation_times(cells, layout, file)
    is_export = set(map(squash, batch.headers)) >= _PRIVILEGES_VIEW and not layout.has("object")
    known = _known(file, batch)
    keys = _row_keys(named.drop(LINE, time_field, strict=False), times, file)
    rows = zip(keys, stated.to_list(), times.to_list(), strict=True)
    unknown = named.filter(pl.Series([key not in known for key in keys], dtype=pl.Boolean))
    unread = unknown.iter_rows(named=True)
    learnt: dict[str | None, tuple[Fact, ...]] = {}
    for index, (key, stated_time, time_us) in enumerate(rows):
        if key in known:
            parsed.listed.append(known[key], time_us)
            continue
        cell = next(unread)
        row = {name: value for name, value in cell.items() if value is not None}
        base = shared._replace(metastore_id=row.get("metastore_id") or options.metastore_id or "")
        try:
            if stated_time is not None:
                if time_us is None:
                    raise BadRowError(why_no_time(stated_time, zone))
                base = base._replace(op="listed", time_us=checked_time(time_us, options))
            if "created" in row:
                if (created_us := created[index]) is None:
                    raise BadRowError(why_no_time(row["created"], zone))
                row["created"] = iso(checked_time(created_us, options))
            facts = tuple(map(in_unity_terms, read(row, base)))
            parsed.listed.append(facts := _marked(facts, EXPORTED) if is_export else facts)
            if key is not None:
                learnt[key] = facts
        except BadRowError as error:
            text = row_text(cells.row(index, named=True))
            parsed.rejects.append(Reject(source, cell[LINE], str(error), text))
    if learnt and len(known) < _REMEMBERED_ROWS:
        # Other threads are reading the old one.
        options.dated_rows[file.kind, batch.headers] = {**learnt, **_known(file, batch)}
    parsed.rejects.sort(key=lambda reject: reject.line)
    if file.kind == CLASSIFICATION and not all(fact.subject for [fact] in parsed.listed):
        parsed.notes.append(_UNSURE_NOTE)
    if is_export and parsed.rejects:
        parsed.listed = SnapshotRows(_marked(row, EXPORTED_WITH_REJECTS) for row in parsed.listed)
    return parsed


def _marked(facts: tuple[Fact, ...], mark: str) -> tuple[Fact, ...]:
    return tuple(fact._replace(event_id=mark) if fact.kind == "grant" else fact for fact in facts)


def _known(file: WholeFile, batch: Batch) -> Mapping[str | None, tuple[Fact, ...]]:
    return file.options.dated_rows.get((file.kind, batch.headers), {})


def _row_keys(undated_cells: pl.DataFrame, times: pl.Series, file: WholeFile) -> list[str | None]:
    """What each dated row has in common with the same row in another day's export, or None."""
    if "created" in undated_cells or file.kind == CLASSIFICATION or not undated_cells.width:
        return [None] * len(times)
    key = pl.concat_str(pl.all().fill_null(""), separator="\0")
    is_usable = pl.lit(times) <= file.options.now_us
    return undated_cells.select(pl.when(is_usable).then(key)).to_series().to_list()


def _creation_times(cells: pl.DataFrame, layout: Layout, file: WholeFile) -> list[int | None]:
    if not layout.has("created"):
        return []
    zone = "UTC" if names_utc(layout, "created") else file.options.timezone
    stated = time_cells(cells, layout, "created")
    return (
        parse_times(stated, zone, file.date_order, file.options.date_order).to_physical().to_list()
    )


def _about(row: Row, base: Fact) -> Fact:
    """`base` with the object that the row names, in one column or in several."""
    level = next((k for k in ("table", "volume", "function", "schema", "catalog") if k in row), "")
    name = row.get("object") or row.get(level)
    stated = object_type(row.get("object_type", ""))
    if stated in NAMELESS_TYPES:
        return base._replace(object=stated, object_type=stated)
    if name is None:
        raise BadRowError("the row names no object")
    own_level = stated if "object" in row else level
    if "." not in name and "://" not in name and own_level != "catalog":
        parents = ("catalog",) if own_level == "schema" else ("catalog", "schema")
        name = ".".join([*(row[parent] for parent in parents if parent in row), name])
    name = fold_object(name)
    if "://" not in name and re.search(EMPTY_PART, name):
        raise BadRowError(f"the name {name[:100]!r} has an empty part; remove the stray period")
    return base._replace(object=name, object_type=stated or own_level or type_by_name(name))


def _principal(row: Row, name: str, base: Fact) -> Iterator[Fact]:
    kind = _PRINCIPAL_TYPES.get(squash(row.get("principal_type", "")))
    if kind and name:
        yield Fact("principal", base.op, base.time_us, name, kind)


def account_fact(name: str, active: str, base: Fact) -> Iterator[Fact]:
    """The state of an account, if `active` is a word for true or false."""
    if (is_active := _IS_ACTIVE.get(active.strip().lower())) is not None and name:
        yield Fact("account", base.op, base.time_us, name, ACTIVE if is_active else DEACTIVATED)


def _several(cell: str) -> list[str]:
    """The items of a cell such as `a, b` or `["a", "b"]`."""
    items = (item.strip(" \"'.") for item in re.split(r"[,;\n]", cell.strip("[]")))
    return [item for item in items if item]


def _grants(row: Row, base: Fact) -> Iterator[Fact]:
    here = _about(row, base)
    grantee = fold_principal(row.get("principal") or row.get("group", ""))
    privileges = [fold_privilege(item) for item in _several(row.get("privilege", ""))]
    if not grantee or not privileges:
        raise BadRowError(f"the row has no {'privilege' if grantee else 'principal'}")
    holder = _inherited_from(row, here) or here
    for privilege in privileges:
        if privilege in _OWNING:
            yield holder._replace(kind="owner", subject=grantee)
        else:
            actor = "" if holder is here else INHERITED
            yield holder._replace(subject=grantee, value=privilege, actor=actor)
    if holder is not here or all(privilege in _OWNING for privilege in privileges):
        yield here
    if here.object_type == "share":
        yield here._replace(kind="recipient", subject=grantee if "SELECT" in privileges else "")
    yield from _principal(row, grantee, base)


def _grants_outside_catalogs(naming: str, row: Row, base: Fact) -> Iterator[Fact]:
    """`naming` is the field with the securable's name, which also tells its type."""
    if naming not in row:
        raise BadRowError(f"the row has no {naming}")
    kind = OUTSIDE_CATALOGS.get(naming, "metastore")
    given = {name: value for name, value in row.items() if name != "inherited_from"}
    facts = _grants(given | {"object": row[naming], "object_type": kind}, base)
    # A share's own events end recipients and not grants, so a grant would outlive its revocation.
    yield from (fact for fact in facts if kind != "share" or fact.kind != "grant")


def _inherited_from(row: Row, here: Fact) -> Fact | None:
    """The parent that holds the grant. The column gives its name, or only its level."""
    parent = fold_object(row.get("inherited_from", "none"))
    parts = here.object.split(".")
    if parent in ("none", "-", "n/a"):
        return None
    if parent != parts[0]:
        if parent == "metastore":
            return here._replace(object=here.metastore_id or parent, object_type=parent)
        if parent == "catalog":
            parent = parts[0]
        elif parent in ("schema", *parts[1:2]):
            parent = ".".join(parts[:2])
    if parent == here.object:
        return None
    return here._replace(object=parent, object_type=type_by_name(parent))


def _owners(row: Row, base: Fact) -> Iterator[Fact]:
    owner = fold_principal(row.get("owner", ""))
    stored = list(_storage(row, base))
    if not (owner or stored):
        raise BadRowError("the row has no owner")
    if owner:
        yield _about(row, base)._replace(kind="owner", subject=owner)
    yield from stored
    yield from _principal(row, owner, base)


def _tables(row: Row, base: Fact) -> Iterator[Fact]:
    if not (stored := list(_storage(row, base))):
        raise BadRowError("the row has no table_type and no storage_path")
    yield from stored


def _storage(row: Row, base: Fact) -> Iterator[Fact]:
    """Whether a table is a view, and where a table or volume is stored, if the row says."""
    stated, path = squash(row.get("table_type", "")), dataset_name(row.get("storage_path", ""))
    if not (stated or "://" in path):
        return
    fact = _about(row, base)
    # A catalog's or schema's location is only the root of what it manages.
    if fact.object_type not in ("catalog", "schema"):
        kind = "view" if stated in _VIEW_TYPES else "table" if stated else "unstated"
        kind = "volume" if fact.object_type == "volume" else kind
        yield fact._replace(kind="storage", subject=kind, value=path if "://" in path else "")


def _tags(row: Row, base: Fact) -> Iterator[Fact]:
    fact = _about(row, base)._replace(kind="tag")
    if "column" in row:
        column = f"{fact.object}.{fold_object(row['column'])}"
        fact = fact._replace(object=column, object_type="column")
    if "tag" not in row and "tag_value" in row:
        raise BadRowError("the row has a tag value and no tag name")
    yield fact._replace(subject=row.get("tag", ""), value=row.get("tag_value", ""))


def _classification(row: Row, base: Fact) -> Iterator[Fact]:
    table = _about(row, base).object
    if "column" not in row:
        raise BadRowError("the row names no column")
    is_sure = row.get("confidence", "").upper() != "LOW"
    # A tag with a value is written `pii: confidential`.
    tag, _, value = row.get("class_tag", "").partition(":") if is_sure else ("", "", "")
    yield base._replace(
        kind="classification",
        # With no time of detection, it covers all earlier time.
        op=base.op if "first_detected_time" in row else "loaded",
        object=f"{table}.{fold_object(row['column'])}",
        subject=tag.strip(),
        value=value.strip(),
        object_type="column",
    )


def _function(row: Row, name: str, prefix: str) -> str:
    function = row.get(name, "")
    if function and "." not in function:
        parents = (f"{prefix}_catalog", f"{prefix}_schema")
        function = ".".join([*(row[parent] for parent in parents if parent in row), function])
    return fold_object(function)


def _masks(row: Row, base: Fact) -> Iterator[Fact]:
    fact = _about(row, base)._replace(kind="mask")
    if function := _function(row, "mask", "mask"):
        if "column" not in row:
            raise BadRowError("the row names no column")
        fact = fact._replace(subject=fold_object(row["column"]), value=function)
    yield fact


def _row_filters(row: Row, base: Fact) -> Iterator[Fact]:
    function = _function(row, "row_filter", "filter")
    yield _about(row, base)._replace(kind="row_filter", subject=function)


def _groups(row: Row, base: Fact) -> Iterator[Fact]:
    group = fold_principal(row.get("group", ""))
    if not group:
        raise BadRowError("the row names no group")
    cell = row.get("member") or row.get("principal", "")
    items = _several(cell)
    # A group's own name may hold a comma, so a cell is a list only where that is plain.
    is_list = cell.startswith("[") or any(is_email(item) or is_uuid(item) for item in items)
    for member in map(fold_principal, (items if is_list else [cell]) or [""]):
        yield Fact("member", base.op, base.time_us, group, member, object_type="group")
        yield from _principal(row, member, base)


def _principals(row: Row, base: Fact) -> Iterator[Fact]:
    name, active = fold_principal(row.get("principal", "")), row.get("active", "")
    if active and active.lower() not in _IS_ACTIVE and "principal_type" not in row:
        raise BadRowError(f"active is {active[:60]!r}; write true or false")
    if name and "principal_type" not in row and (is_email(name) or active):
        row = row | {"principal_type": "service_principal" if is_uuid(name) else "user"}
    facts = [*_principal(row, name, base), *account_fact(name, active, base)]
    if not facts:
        raise BadRowError("the row needs a principal, and a type: user, group or service_principal")
    yield from facts


def _absences(row: Row, base: Fact) -> Iterator[Fact]:
    """That an object has no grant, no tag or the like, which a listing can only leave unsaid."""
    kind = next((each for each in _MAY_BE_ABSENT if each == row.get("has_no", "").lower()), None)
    if kind is None:
        raise BadRowError(f"has_no must be one of {', '.join(_MAY_BE_ABSENT)}")
    fact = _about(row, base)._replace(kind=kind)
    if kind == "member":
        group = fold_principal(row.get("object", ""))
        fact = fact._replace(object=group, object_type="group", metastore_id="")
    yield fact


_READERS: dict[str, Callable[[Row, Fact], Iterator[Fact]]] = {
    "grants": _grants,
    "owners": _owners,
    "tables": _tables,
    "tags": _tags,
    CLASSIFICATION: _classification,
    "masks": _masks,
    "row filters": _row_filters,
    "groups": _groups,
    "principals": _principals,
    ABSENCES: _absences,
    **sharing.READERS,
}
