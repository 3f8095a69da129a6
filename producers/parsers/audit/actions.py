"""What we know of each action: how it is spelled, and how to find the object that it names."""

import polars as pl

from pipeline.model.attribution import SHARING_READS
from pipeline.model.audit_fields import ENTITY_TAG_CHANGES, GROUP_CHANGES, OBJECT_PARAMETER
from pipeline.model.names import fold_objects, fold_principals
from producers.formats import json_text

_SECURABLES = ("Table", "Schema", "Catalog", "Volume", "Function", "RegisteredModel", "Policy")

_PATH_CREDENTIAL = "generateTemporaryPathCredential"

SPELLINGS = {
    action.lower(): action
    for action in (
        *OBJECT_PARAMETER,
        *ENTITY_TAG_CHANGES,
        *SHARING_READS,
        *(verb + noun for verb in ("get", "create", "update", "delete") for noun in _SECURABLES),
        *("updateTables", "listTables", "listSchemas", "listCatalogs", "getPermissions"),
        *("deltaSharingQueryTable", "downloadQueryResult", "downloadPreviewResults"),
        *("downloadLargeResults", "filesGet"),
        *("deactivateUser", "activateUser", "generateDbToken", "tokenLogin"),
    )
}

FULL_NAMES = ["table_full_name", "volume_full_name", "securable_full_name", "full_name_arg"]
FULL_NAMES += ["full_name", "on_securable_fullname", "name_arg"]
# It is a parameter, or a key of the JSON in one, and so may be escaped.
_ENTITY_NAME = r'entity_name\\*"\s*:\s*\\*"([^"\\]{1,1000})\\*"'
_SHARED_NAMES = ("tableFullName", "tableName")
_FOLDED = r"[0-9a-z_.-]+"
# Nearly every list of securables is this, which takes a twentieth of the work to open.
_TABLE_OPENS = '[{"type":"TABLE","full_name":"'
_ONE_TABLE = rf'^{pl.escape_regex(_TABLE_OPENS)}{_FOLDED}"\}}\]$'
_RARE = ["securables", "function_info", "policy_info"]
NAMING_PARAMETERS = [*FULL_NAMES, *_RARE, "catalog_name", "schema_name", "name", "url"]
NAMING_PARAMETERS += ["targetGroupName"]
_GIVEN = {name: pl.when(pl.col(name) != "").then(name) for name in NAMING_PARAMETERS}


def spell(actions: pl.Expr) -> pl.Expr:
    """A known action as Databricks spells it, whatever its case or spacing; others as they are."""
    bare = actions.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"[\W_]", "")
    return bare.replace_strict(SPELLINGS, default=actions, return_dtype=pl.String)


def named_by(parameters: pl.DataFrame) -> pl.DataFrame:
    """What a request's parameters name, whichever the action. `object_of` chooses among these."""
    names: list[pl.Expr] = [_GIVEN[name] for name in FULL_NAMES]
    if parameters["function_info"].count():
        info = json_text.extract(
            parameters["function_info"], ["catalog_name", "schema_name", "name"]
        )
        names.insert(
            0, pl.lit(info["catalog_name"] + "." + info["schema_name"] + "." + info["name"])
        )
    if parameters["policy_info"].count():
        info = json_text.extract(parameters["policy_info"], ["on_securable_fullname"])
        names.insert(0, pl.lit(info["on_securable_fullname"]))
    named = _folded(parameters.select(pl.coalesce(names)).to_series())
    more = pl.lit(None, pl.List(pl.String))
    if parameters["securables"].count():
        named, more = _with_securables(named, parameters["securables"])
    parts = [_GIVEN[name] for name in ("catalog_name", "schema_name", "name")]
    made = parameters.filter(parts[2].is_not_null()).select(
        fold_objects(pl.concat_str(parts, separator=".", ignore_nulls=True))
    )
    nothing = pl.repeat(None, len(parameters), dtype=pl.String, eager=True)
    return parameters.select(
        named=named,
        more_named=more,
        made=nothing.scatter((parameters["name"] != "").arg_true(), made.to_series()),
        in_catalog=parts[0].is_not_null(),
        url=_folded(parameters["url"]),
        group=_GIVEN["targetGroupName"],
    )


def _folded(names: pl.Series) -> pl.Series:
    """Most names are folded already, and then finding that out is all the work."""
    rows = (~names.str.contains(f"^{_FOLDED}$")).arg_true()
    if rows.is_empty():
        return names
    return names.clone().scatter(rows, pl.select(fold_objects(pl.lit(names[rows]))).to_series())


def object_of(actions: set[str]) -> pl.Expr:
    """The folded object, from the columns of `named_by`, `action`, `result` and `typed_object`.

    Only the rules for `actions`, the ones that occur, are worked out.
    """
    action = pl.col("action")
    found = [pl.col("named")]
    if shared := actions.intersection(SHARING_READS):
        names = (pl.col("result").str.json_path_match(f"$.{key}") for key in _SHARED_NAMES)
        found.append(pl.when(action.is_in(shared)).then(fold_objects(pl.coalesce(names))))
    if _PATH_CREDENTIAL in actions:
        found.append(pl.when(action == _PATH_CREDENTIAL).then("url"))
    if changes := actions.intersection(GROUP_CHANGES):
        group = pl.coalesce("group", "typed_object")
        is_change = action.is_in(changes) & group.is_not_null()
        found.insert(0, pl.when(is_change).then(fold_principals(group)))
    # Many services have a `name`. It is a securable's only beside a catalog, or in these actions.
    by_name = action.is_in(["createCatalog", "deletePolicy", *SHARING_READS])
    found.append(fold_objects(pl.col("typed_object")))
    found.append(pl.when(by_name | pl.col("in_catalog")).then("made"))
    return pl.coalesce(found)


def with_tagged_objects(events: pl.DataFrame) -> pl.DataFrame:
    """Name the object of each entity tag event. For a column that is its table.

    Call it once the events have ids: those made from content were first made without this object.
    """
    is_tagging = pl.col("action").is_in(list(ENTITY_TAG_CHANGES))
    parameters = events.select(pl.when(is_tagging).then("parameters")).to_series()
    named = parameters.str.extract(_ENTITY_NAME)
    name = fold_objects(pl.lit(named)).str.extract(r"^[^.]*(?:\.[^.]*){0,2}", 0)
    return events.with_columns(object=pl.coalesce("object", name))


def _with_securables(named: pl.Series, securables: pl.Series) -> tuple[pl.Series, pl.Expr]:
    """The first of the named object and the listed tables, and the others or null."""
    is_single = (securables.str.contains(_ONE_TABLE) & named.is_null()).fill_null(False)
    single = securables.filter(is_single).str.strip_prefix(_TABLE_OPENS).str.strip_suffix('"}]')
    named = named.clone().scatter(is_single.arg_true(), single)
    rows = pl.DataFrame({"named": named, "securables": securables}).with_row_index()
    listing = rows.filter(~is_single & securables.is_not_null())
    if listing.is_empty():
        return named, pl.lit(None, pl.List(pl.String))
    every = pl.concat_list("named", _tables_in(pl.col("securables")))
    found = listing.select("index", every=every.list.drop_nulls().list.unique(maintain_order=True))
    tables = rows.join(found, on="index", how="left", maintain_order="left")["every"].list
    return tables.first().fill_null(named), pl.when(tables.len() > 1).then(tables.slice(1))


def _tables_in(securables: pl.Expr) -> pl.Expr:
    """The tables in a `securables` list. A pattern finds them even if the list was cut short."""
    entry = pl.element()
    kind = entry.str.extract(r'"(?:securable_)?type"\s*:\s*"([^"]*)"')
    name = entry.str.extract(r'"(?:securable_)?full_name"\s*:\s*"([^"]*)"')
    is_table = kind.is_null() | kind.str.contains("(?i)table|view")
    entries = securables.fill_null("").str.extract_all(r"\{(?:[^{}]|\{[^{}]*\})*\}")
    return entries.list.eval(pl.when(is_table).then(fold_objects(name)))
