"""The headers that we know, best first, under our name for each column.

Headers are compared by their letters and digits alone, so `event_time` here also stands for
`Event Time` and `eventTime`.
"""


def _spellings(**fields: str) -> dict[str, list[str]]:
    return {name: [name, *others.split()] for name, others in fields.items()}


AUDIT = _spellings(
    event_time="""timestamp time_generated time event_timestamp date_time event_date_time ts
        access_time accessed_at time_of_access occurred_at when""",
    event_date="date day",
    principal="""user_identity.email identity.email email user_email email_address actor
        actor_email principal_name user_principal_name user user_name who""",
    action="action_name event_name event_type event action_type type_of_access activity",
    operation_name="",
    service="service_name category",
    object="""object_name object_full_name full_name full_table_name table_name table securable
        securable_name accessed_table resource""",
    catalog="table_catalog",
    schema="table_schema",
    status="""response.status_code status_code response_status response_code response_status_code
        http_status http_status_code outcome""",
    event_id="log_id",
    request_id="",
    source_ip_address="source_ip ip_address client_ip ip",
    user_agent="",
    session_id="",
    workspace_id="org_id workspace",
    resource_id="",
    metastore_id="metastore",
    account_id="",
    version="",
    audit_level="",
    user_identity="identity",
    subject_name="user_identity.subject_name",
    request_params="request_parameters params parameters",
    response="",
    error_message="response.error_message",
    result="response.result",
    identity_metadata="",
    run_by="identity_metadata.run_by",
    run_as="identity_metadata.run_as",
    acting_resource_type="identity_metadata.acting_resource_type",
    properties="",
)

# Request parameters that a flat selection may have as columns of their own. Any other one is
# known by its prefix, as in `request_params.name`.
PARAMETERS = [
    "full_name_arg",
    "table_full_name",
    "volume_full_name",
    "securable_full_name",
    "securable_type",
    "securables",
    "subentity_name",
    "name_arg",
    "catalog_name",
    "schema_name",
    "function_info",
    "policy_info",
    "changes",
    "owner",
    "columns",
    "row_filter",
    "row_filters",
    "dry_run",
    "operation",
    "url",
    "targetGroupName",
    "targetUserName",
]

SNAPSHOT = _spellings(
    principal="grantee principal_name grantee_name granted_to user_email email user user_name",
    principal_type="grantee_type member_type owner_type",
    privilege="privilege_type privileges action_type permission permissions action",
    object="""object_key object_full_name securable_full_name table_full_name full_name
        object_name securable securable_name""",
    object_type="securable_type",
    catalog="table_catalog catalog_name volume_catalog routine_catalog specific_catalog",
    schema="table_schema schema_name volume_schema routine_schema specific_schema",
    table="table_name",
    volume="volume_name",
    function="routine_name specific_name",
    column="column_name",
    inherited_from="",
    owner="""table_owner volume_owner routine_owner schema_owner catalog_owner owner_name owned_by
        owner_group""",
    tag="tag_name tag_key",
    tag_value="value",
    mask="mask_name mask_function column_mask",
    mask_catalog="",
    mask_schema="",
    row_filter="filter_name filter_function",
    filter_catalog="",
    filter_schema="",
    group="group_name group_display_name parent_group team",
    member="member_name member_email members",
    metastore_id="metastore",
    as_of="snapshot_time snapshot_date snapshot_at exported_at export_time",
)
