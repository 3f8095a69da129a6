import json

import pytest

from pipeline.catalog.context import Context
from producers.parsers.audit.system_rows import FEWEST_SAMPLED_ROWS
from tests.support.reading import event, read, write

APP = "11111111-1111-4111-8111-111111111111"


def names_in(folder, content):
    parsed = read(write(folder, content))
    facts = [*parsed.changes, *(fact for row in parsed.listed for fact in row)]
    return Context().extended(facts).display_names.latest


def lines(*rows):
    return "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows)


def test_scim_gives_a_name_as_one_visible_line(tmp_path):
    listed = {"Resources": [{"id": "7", "applicationId": APP, "displayName": "pay\n\u202eloader"}]}
    assert names_in(tmp_path, json.dumps(listed)) == {APP: "pay loader"}


@pytest.mark.parametrize("rows", [1, FEWEST_SAMPLED_ROWS + 1])
def test_identity_metadata_names_only_service_principals_once_a_day(tmp_path, rows):
    metadata = {"run_as": APP, "run_as_display_name": "loader"}
    metadata |= {"run_by": "ana@example.com", "run_by_display_name": "Ana Silva"}
    row = event(full_name_arg="a.b.c") | {"identity_metadata": metadata}
    parsed = read(write(tmp_path, lines(*(row | {"event_id": f"e{n}"} for n in range(rows)))))
    assert len(parsed.events) == rows
    assert [(fact.object, fact.value) for fact in parsed.changes] == [(APP, "loader")]


def test_a_flat_selection_gives_a_name(tmp_path):
    header = "event_time,email,action_name,table_name,run_as,run_as_display_name"
    content = f"{header}\n2026-03-02T09:00:00Z,ana@x.io,getTable,a.b.c,{APP},loader\n"
    assert names_in(tmp_path, content) == {APP: "loader"}


@pytest.mark.parametrize(("status", "expected"), [(200, {APP: "loader"}), (403, {})])
def test_a_creation_gives_a_name_if_it_succeeded(tmp_path, status, expected):
    row = event("createServicePrincipal", status, application_id=APP, display_name="loader")
    assert names_in(tmp_path, lines(row)) == expected
