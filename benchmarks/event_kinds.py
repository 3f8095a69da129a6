"""The kinds of row in a made-up audit export, and their shares.

In a template, `<name>` stands for that row's value. `benchmarks.events` fills them in.
"""

import json
from typing import NamedTuple

_OK = '{"status_code":200,"error_message":null,"result":null}'
_DENIED = '{"status_code":403,"error_message":"User does not have SELECT.","result":null}'
_MISSING = '{"status_code":404,"error_message":"Table does not exist.","result":null}'


class Kind(NamedTuple):
    share: float
    action: str
    params: str
    service: str = "unityCatalog"
    response: str = _OK
    # The share of these rows that reach for another team's sensitive table.
    stray_share: float = 0


def _params(**values: object) -> str:
    """As Databricks logs them: every value is text, and a list or an object is JSON inside it."""
    texts = {name: v if isinstance(v, str) else _compact(v) for name, v in values.items()}
    return _compact(texts)[1:-1]


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _grant(grantee: str, change: str) -> str:
    changes = [{"principal": grantee, change: ["SELECT"]}]
    return _params(securable_type="table", securable_full_name="<table>", changes=changes)


def column_list(count: int) -> str:
    """A table's columns, escaped to stand in a parameter."""
    types = ("string", "bigint", "timestamp", "double", "string", "date", "boolean")
    columns = [
        {
            "name": f"field_{position:02}",
            "type_text": (kind := types[position % len(types)]),
            "type_name": kind.upper(),
            "position": position,
            "type_precision": 0,
            "type_scale": 0,
            "nullable": True,
        }
        for position in range(count)
    ]
    return _compact(_compact(columns))[1:-1]


_GET = _params(full_name_arg="<table>", include_delta_metadata="true")
_CREDENTIAL = _params(table_full_name="<table>", operation="READ")
_SNAPSHOT = _params(securables=[{"type": "TABLE", "full_name": "<table>"}])
_ECHO = _params(full_name_arg="<table>", owner="<team>-data", row_filters="[]", dry_run="false")
_JOIN = _params(targetGroupName="<team>-guild", targetUserName="<principal>")
_LOGIN = _params(user="<principal>", authenticationMethod="API_EXT_PAT_TOKEN", tokenId="<session>")
_QUERY = _params(
    commandId="<request>",
    warehouseId="4f1c2ab97d03e856",
    commandText="SELECT field_01, date_trunc('day', field_02) AS day, sum(field_03) AS total\n"
    "FROM <table>\nWHERE field_02 BETWEEN '<date>' AND now() AND field_00 = '<session>'\n"
    "GROUP BY ALL\nORDER BY total DESC\nLIMIT 1000",
)
_CELL = _params(
    notebookId="2817364950182736",
    commandId="<request>",
    executionTime="1.25",
    status="finished",
    commandLanguage="sql",
    commandText='-- Refresh the "<team>" figures\nMERGE INTO <table> AS target\nUSING (\n'
    "  SELECT field_00, max_by(field_01, field_02) AS field_01, max(field_02) AS field_02\n"
    "  FROM prd_<team>.scratch.<scratch>\n  WHERE batch = '<session>' AND field_05 = '<date>'\n"
    "  GROUP BY field_00\n) AS source\nON target.field_00 = source.field_00\n"
    "WHEN MATCHED AND target.field_02 != source.field_02 THEN UPDATE SET *\n"
    "WHEN NOT MATCHED THEN INSERT *",
)
_CREATE = _params(
    catalog_name="prd_<team>",
    schema_name="scratch",
    name="<scratch>",
    table_type="MANAGED",
    data_source_format="DELTA",
    columns="<columns>",
)
_SCHEMA = _params(catalog_name="prd_<team>", schema_name="gold", max_results="1000")
_RUN = _params(jobId="731942086513", runId="<request>", jobTriggerType="cron")
_CLUSTER = _params(clusterId="0302-081500-k3v9x1qe", clusterState="RUNNING", clusterWorkers="4")

CREDENTIAL = Kind(0.1, "generateTemporaryTableCredential", _CREDENTIAL, stray_share=0.025)

# What a busy workspace logs.
MIX = (
    CREDENTIAL,
    # Lookups, 35%.
    Kind(0.18, "getTable", _GET, stray_share=0.003),
    Kind(0.03, "getTable", _GET, response=_MISSING),
    Kind(0.005, "getTable", _GET, response=_DENIED, stray_share=0.003),
    Kind(0.105, "metadataAndPermissionsSnapshot", _SNAPSHOT, stray_share=0.003),
    Kind(0.02, "getSchema", _params(full_name_arg="prd_<team>.gold")),
    Kind(0.01, "getCatalog", _params(name_arg="prd_<team>")),
    # Logins, 15%.
    Kind(0.12, "tokenLogin", _LOGIN, "accounts"),
    Kind(0.03, "oidcTokenAuthorization", _params(user="<principal>"), "accounts"),
    # Listings, 10%.
    Kind(0.06, "listTables", _SCHEMA),
    Kind(0.02, "listSchemas", _params(catalog_name="prd_<team>")),
    Kind(0.02, "listCatalogs", _params(max_results="1000")),
    # SQL commands with their text, 8%.
    Kind(0.05, "commandSubmit", _QUERY, "databrickssql"),
    Kind(0.03, "runCommand", _CELL, "notebook"),
    # Ordinary writes, which echo the table's whole record.
    Kind(0.05, "updateTables", f"{_ECHO},{_params(columns='<columns>')}"),
    Kind(0.005, "createTable", _CREATE),
    Kind(0.005, "deleteTable", _params(full_name_arg="prd_<team>.scratch.<scratch>")),
    # Grant changes, 0.2%.
    Kind(0.001, "updatePermissions", _grant("<team>-guild", "add")),
    Kind(0.0008, "updatePermissions", _grant("<team>-guild", "remove")),
    Kind(0.0002, "updatePermissions", _grant("<principal>", "add")),
    # The rest.
    Kind(0.0001, "addPrincipalToGroup", _JOIN, "accounts"),
    Kind(0.05, "commandFinish", _params(commandId="<request>"), "databrickssql"),
    Kind(0.04, "runSucceeded", _RUN, "jobs"),
    Kind(0.03, "resizeResult", _CLUSTER, "clusters"),
    Kind(0.0379, "getSecret", _params(scope="<team>", key="warehouse"), "secrets"),
)

# Nearly all reads, so that few rows give many reads and alerts.
READS = (
    Kind(0.35, "getTable", _GET, stray_share=0.003),
    CREDENTIAL._replace(share=0.25, stray_share=0.003),
    Kind(0.20, "metadataAndPermissionsSnapshot", _SNAPSHOT, stray_share=0.003),
    Kind(0.05, "getTable", _GET, response=_MISSING, stray_share=0.003),
    Kind(0.01, "getTable", _GET, response=_DENIED, stray_share=0.003),
    Kind(0.08, "listCatalogs", _params(max_results="1000")),
    Kind(0.0587, "tokenLogin", _params(user="<principal>"), "accounts"),
    Kind(0.001, "updateTables", _ECHO, stray_share=0.003),
    Kind(0.0002, "updatePermissions", _grant("<principal>", "add"), stray_share=0.003),
    Kind(0.0001, "addPrincipalToGroup", _JOIN, "accounts", stray_share=0.003),
)

VIOLATIONS = (CREDENTIAL._replace(share=1, stray_share=1),)
