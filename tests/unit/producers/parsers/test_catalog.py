"""Grants, owners, tags, masks, row filters and groups."""

import json
from pathlib import Path

import pytest

from pipeline.model.times import parse_iso
from producers.parsers.files import read_rows, read_scim
from tests.support.reading import NOW_US, OPTIONS, pieces, read, stated, write
from tests.support.shapes import write_workbook

APP = "5f0c9a52-7d1e-4b3a-9c64-2e8f10ab77d3"
PRIVILEGES = "grantor,grantee,table_catalog,table_schema,table_name,privilege_type,inherited_from\n"


@pytest.mark.parametrize(
    ("text", "kind", "facts"),
    [
        (
            PRIVILEGES + "x,Eve@x.org,A,b,c,ALL_PRIVILEGES,NONE",
            "grants",
            [("grant", "a.b.c", "eve@x.org", "ALL PRIVILEGES")],
        ),
        *(
            (
                PRIVILEGES + f"x,HR,a,b,c,SELECT,{parent}",
                "grants",
                [("grant", name, "HR", "SELECT"), ("grant", "a.b.c", "", "")],
            )
            for parent, name in (("a.b", "a.b"), ("SCHEMA", "a.b"), ("a", "a"), ("CATALOG", "a"))
        ),
        (
            "grantee,catalog_name,schema_name,privilege_type\nHR,a,b,USE_SCHEMA\nHR,a,,BROWSE",
            "grants",
            [("grant", "a.b", "HR", "USE SCHEMA"), ("grant", "a", "HR", "BROWSE")],
        ),
        (
            "Principal,ActionType,ObjectType,ObjectKey\nHR,OWN,TABLE,`a`.`b`.`c`",
            "grants",
            [("owner", "a.b.c", "HR", ""), ("grant", "a.b.c", "", "")],
        ),
        (
            "principal,principal_type,privileges,object\n"
            'ci@x.org,Service Principal,"select, modify",a',
            "grants",
            [
                ("grant", "a", "ci@x.org", "SELECT"),
                ("grant", "a", "ci@x.org", "MODIFY"),
                ("principal", "ci@x.org", "service_principal", ""),
            ],
        ),
        (
            "table_catalog,table_schema,table_name,table_type,table_owner,created\na,b,c,VIEW,HR,2020",
            "owners",
            [("owner", "a.b.c", "HR", ""), ("storage", "a.b.c", "view", "")],
        ),
        ("catalog_name,schema_name,schema_owner\na,b,HR", "owners", [("owner", "a.b", "HR", "")]),
        ("catalog_name,catalog_owner\na,Bo@x.org", "owners", [("owner", "a", "bo@x.org", "")]),
        (
            "catalog_name,schema_name,table_name,column_name,tag_name,tag_value\n"
            "a,b,c,SSN,pii,None\na,b,d,,,",
            "tags",
            [("tag", "a.b.c.ssn", "pii", "None"), ("tag", "a.b.d", "", "")],
        ),
        (
            "table_catalog,table_schema,table_name,column_name,mask_name\na,b,c,SSN,s.f.Hide",
            "masks",
            [("mask", "a.b.c", "ssn", "s.f.hide")],
        ),
        (
            "catalog_name,schema_name,table_name,filter_catalog,filter_schema,filter_name\n"
            "a,b,c,s,f,eu",
            "row filters",
            [("row_filter", "a.b.c", "s.f.eu", "")],
        ),
        (
            'Group Name,User\nHR,"A@x.org; b@x.org"\nHR,"Pay, EU"\nnobody,\nnone',
            "groups",
            [
                *(("member", "HR", name, "") for name in ("a@x.org", "b@x.org", "Pay, EU")),
                *(("member", name, "", "") for name in ("nobody", "none")),
            ],
        ),
    ],
)
def test_each_relation_gives_its_facts(tmp_path: Path, text: str, kind: str, facts: list) -> None:
    parsed = read(write(tmp_path, text))
    assert (parsed.kind, stated(parsed), parsed.rejects) == (kind, facts, [])


def test_a_snapshot_dates_from_its_row_else_from_as_of_else_from_loading(tmp_path: Path) -> None:
    path = write(tmp_path, "group,member,as_of\nhr,a@x.org,2026-03-01\nit,b@x.org,\n")
    own = ("listed", parse_iso("2026-03-01"))
    assert [(f.op, f.time_us) for (f,) in read(path).listed] == [own, ("loaded", NOW_US)]
    assert [(f.op, f.time_us) for (f,) in read(path, as_of_us=5).listed] == [own, ("listed", 5)]


def test_a_bad_snapshot_row_is_rejected_with_its_line(tmp_path: Path) -> None:
    text = "principal,privilege,object\n\nhr,SELECT,a.b\nhr,,a\n,SELECT,a\nhr,SELECT,\n"
    parsed = read(write(tmp_path, text), metastore_id="m")
    assert [(f.object_type, f.metastore_id) for (f,) in parsed.listed] == [("schema", "m")]
    assert [(r.line, r.reason.split()[-1]) for r in parsed.rejects] == [
        (4, "privilege"),
        (5, "principal"),
        (6, "object"),
    ]


def test_rows_in_memory_are_recognised_as_files_are() -> None:
    rows = [{"catalog_name": "a", "catalog_owner": "HR", "comment": None}]
    assert stated(read_rows(rows, "api", OPTIONS)) == [("owner", "a", "HR", "")]
    assert read_rows([], "api", OPTIONS).kind == "empty"


def test_each_known_sheet_of_a_workbook_is_read(tmp_path: Path) -> None:
    sheets = {
        "Notes": [["Made for the auditors"]],
        "Groups": [[], [None, "Members"], [None, "group", "member"], [], [None, None, "a@x.org"]],
        "Owners": [["object", "owner"], ["a.b", 2026]],
    }
    groups, owners = pieces(write_workbook(tmp_path / "book.xlsx", sheets))
    assert [(r.source[-8:], r.line) for r in groups.rejects] == [("[Groups]", 5)]
    assert any("'Notes'" in note for note in groups.notes)
    assert stated(owners) == [("owner", "a.b", "2026", "")]


GROUPS = [
    {
        "id": "1",
        "displayName": "HR",
        "members": [
            {"value": "7", "display": "Ana Silva", "$ref": "Users/7"},
            {"value": "8", "display": "ETL"},
            {"value": "2", "display": "Leads", "$ref": "Groups/2"},
        ],
    },
    {"id": "3", "displayName": "Empty", "members": []},
    {"id": "4", "displayName": "Unlisted"},
]
USERS = [{"id": "7", "userName": "Ana@x.org", "displayName": "Ana Silva"}]
APPS = [{"id": "8", "applicationId": APP, "displayName": "ETL"}]
MEMBERS = [("HR", "ana@x.org"), ("HR", APP), ("HR", "Leads"), ("Empty", "")]


def of_kind(kind: str, facts: list[tuple[str, str, str, str]]) -> list[tuple[str, str]]:
    return [(fact[1], fact[2]) for fact in facts if fact[0] == kind]


def test_scim_groups_join_to_users_in_other_files(tmp_path: Path) -> None:
    write(tmp_path, json.dumps({"totalResults": 3, "Resources": GROUPS}), "1.json")
    write(tmp_path, json.dumps(USERS, indent=2), "2.json")
    write(tmp_path, json.dumps(APPS[0]), "3.json")
    write(tmp_path, json.dumps({"totalResults": 0, "schemas": ["ListResponse"]}), "4.json")
    parsed = read(tmp_path)
    assert of_kind("member", stated(parsed)) == MEMBERS
    assert dict(of_kind("principal", stated(parsed))) == {
        **dict.fromkeys(("HR", "Leads", "Empty", "Unlisted"), "group"),
        "ana@x.org": "user",
        APP: "service_principal",
    }
    assert any("without their members" in note for note in parsed.notes)


def test_scim_in_memory_gives_the_same() -> None:
    parsed = read_scim([{"Resources": GROUPS}, *USERS, *APPS], "api", OPTIONS)
    assert of_kind("member", stated(parsed)) == MEMBERS


def test_a_group_whose_members_cannot_be_named_is_not_taken_for_empty() -> None:
    parsed = read_scim([GROUPS[0] | {"members": GROUPS[0]["members"][:1]}], "api", OPTIONS)
    assert not parsed.listed
    assert "add the SCIM Users" in parsed.rejects[0].reason
