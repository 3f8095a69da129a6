"""Facts: what was granted, owned, tagged or joined, and since when."""

from typing import Literal, NamedTuple

AccessKind = Literal["grant", "owner", "tag", "member", "mask", "row_filter", "principal"]
# pipeline/lineage/facts.py says what these hold.
LineageKind = Literal["flow", "definition", "alias", "rename", "view"]
# What data classification found, and the lists of pipeline/catalog/columns.py.
ColumnKind = Literal["classification", "columns"]
# What ties a path, a view or a share's short name to a table.
PlaceKind = Literal["storage", "shared", "recipient"]
# Shares and recipients themselves, admins, and what is logged.
AdministrationKind = Literal[
    "share_details", "recipient_details", "admin", "principal_id", "logging", "unread"
]
AccountKind = Literal["account", "token"]
OwnKind = Literal["feed", "clock", "erasure", "decision", "export", "echo", "expiry"]
Kind = Literal[
    AccessKind, AdministrationKind, AccountKind, ColumnKind, LineageKind, PlaceKind, OwnKind
]
Op = Literal["add", "remove", "set", "listed", "loaded"]


# The `actor` of a grant that a snapshot shows only as inherited by something inside its object.
INHERITED = "(inherited)"
# The `event_id` of a grant from information_schema, until the load's news is worked out.
EXPORTED = "(exported)"
EXPORTED_WITH_REJECTS = "(exported with rejects)"
# The `object_type` of an `admin` or `logging` fact whose event saved other settings too, and so may
# only have repeated this one.
AMONG_SETTINGS = "settings"


class Fact(NamedTuple):
    """One statement about one object. Names are folded, and what does not apply is "".

    ==========  =================  ===========  ================================
    kind        object             subject      value
    ==========  =================  ===========  ================================
    grant       securable          grantee      privilege
    owner       securable          owner
    tag         securable, column  tag name     tag value ("" on `remove`)
    member      group              member
    mask        table              column       function
    row_filter  table              function
    principal   the principal      its type     a service principal's display name
    account     the principal      its state    the workspace, unless it holds in all
    token       whom it is for                  (only if the `actor` is somebody else)
    storage     table, volume      its type     its storage path
    shared      share              what it has  the name that it is shared as, if another
    recipient   share              recipient
    feed        a live feed        heard, or silent; then the value says since when
    clock       see pipeline/runs/clock.py
    export      a kind of fact     see pipeline/catalog/repeats.py
    echo        table              see pipeline/catalog/echoes.py
    expiry      "facts"            retention has removed some from before its time
    erasure     a pseudonym        see pipeline/privacy/erasures.py
    ==========  =================  ===========  ================================

    Likewise, for `AdministrationKind`:

    =================  ================  =====================  ==========================
    share_details      share             owner, created_by etc. its value
    recipient_details  recipient         the same               its value
    admin              role              grantee                a workspace's id
    principal_id       Databricks' id    the principal
    logging            what is switched  which one              on, off and so on
    unread             an action whose event does not say what it changed
    =================  ================  =====================  ==========================

    A principal's type is user, group or service_principal. A stored object's is table, view or
    volume, or `unstated`. An account is active, deactivated or deleted.

    A `classification` has the fields of a column's `tag`, and the time of its first detection.

    `add` and `remove` are change events about one subject. The other three state the *whole* of
    an object: all such facts of one kind, object and time replace what was known, and a lone one
    with an empty subject says "nothing". `set` comes from an audit event, `listed` from a
    snapshot whose time is known, and `loaded` from a snapshot that dates from its loading.
    """

    kind: Kind
    op: Op
    time_us: int
    object: str
    subject: str = ""
    value: str = ""
    object_type: str = ""
    metastore_id: str = ""
    # Who made the change, and the audit event that says so.
    actor: str = ""
    event_id: str = ""

    @property
    def is_snapshot(self) -> bool:
        return self.op in ("listed", "loaded")

    @property
    def is_change(self) -> bool:
        return self.op in ("add", "remove")
