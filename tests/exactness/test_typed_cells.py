"""Structs and maps that come typed give exactly what they give as text."""

import json
from itertools import product
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from producers.parsers.audit import fields, system_rows
from tests.support.attribution import CASES
from tests.support.reading import company, read
from tests.support.spoiled_rows import ODD_VALUES, PLACES, spoiled
from tests.support.worlds import make_world

ODD_VALUES += ["403 Forbidden", "+200", "GetTable", "get_Table", "2026-03-02 09:00:00", "s3://B/k"]
ODD_VALUES += ["2099-01-01T00:00:00Z", "1960-01-01T00:00:00Z", "2026-03-02T09:00:00+02:00", "1.0"]
ODD_VALUES += ['{"acting_resource_type":"job"}', '{"email":"z@x.io"}', '{"status_code":403}', True]
ODD_VALUES += ['[{"type":"TABLE","full_name":"A.b.c"}]', '[{"type":"VOLUME","full_name":"a.b.c"}]']
PLACES += [(key, inner) for key, shape in system_rows.SHAPE.items() for inner in shape or ()]
ODD_VALUES += ['{"full_name_arg":"a.b.c"}', '{"run_by":null}', '{"run_by', "job"]
PLACES += [
    ("identity_metadata", key) for key in ("acting_resource_type", "run_by", "run_as", "runAs")
]
ODD_VALUES += ["true", "WRITE", "unknown", "tokenLogin", "generateTemporaryTableCredential"]
ODD_VALUES += ["09:00", "updateTables", 'a\\"b\x0b', '[{"name":"A","mask":"f.g.h"}]', "é"]
PLACES += [("request_params", key) for key in ("owner", "columns", "new_name", "Z", "TRUNCATED")]
PLACES += [("event_date",), ("_added_later",)]


def odd_rows(seed):
    rng, rows = Random(seed), make_world(seed).audit
    telling = [row for row, _ in CASES] + company()
    kinds = [rows, telling] * 1_500
    return rows + telling + [spoiled(rng, rng.choice(of)) for of in kinds] + odd_echoes(rows[0])


def odd_echoes(row):
    """A write's echo of its table, with each odd value in each parameter that bears on it."""
    echo = {"full_name_arg": "a.b.c", "owner": "Al@x.io", "row_filters": '["f.g.h"]'}
    echo["columns"] = '[{"name":"A","mask":{"function_name":"f.g.m"}},{"name":"b"}]'
    changes = product([*echo, "row_filter", "new_name", "TRUNCATED"], [*ODD_VALUES, "[]", '[{"na'])
    update = row | {"action_name": "updateTables", "response": {"status_code": 200}}
    return [
        update | {"event_id": f"echo-{n}", "request_params": echo | {key: value}}
        for n, (key, value) in enumerate(changes)
    ]


def assert_same(typed, as_text):
    for ours, theirs in zip(typed.events.to_dicts(), as_text.events.to_dicts(), strict=True):
        assert ours == theirs, ours["record"]
    assert (typed.changes, typed.rejects) == (as_text.changes, as_text.rejects)
    assert typed.links.equals(as_text.links)
    assert typed.changes and typed.rejects


@pytest.mark.parametrize("seed", range(2))
def test_odd_and_ordinary_json_comes_out_the_same_either_way(seed, tmp_path, monkeypatch):
    lines = [json.dumps(row) for row in odd_rows(seed)]
    twice = '"request_params": {"full_name_arg": "first.of.two", '
    lines += [line.replace('"request_params": {', twice) for line in lines[:100]]
    lines[500:500] = ["", '{"cut": ', "17"]
    lines.append(json.dumps(company()[-1] | {"Run As": "bo@x.io", "owner": "cem@x.io"}))
    path = tmp_path / "audit.jsonl"
    path.write_text("\n".join(lines))
    taken, take = [], system_rows.take_from_file
    monkeypatch.setattr(
        system_rows, "take_from_file", lambda *a: taken.append(take(*a)) or taken[0]
    )
    typed = read(path, metastore_id="m")
    monkeypatch.setattr(system_rows, "take_from_file", lambda batch, options: None)
    assert_same(typed, read(path, metastore_id="m"))
    assert len(typed.events) / 2 < len(taken[0]) < len(typed.events)
    assert {"updateTables", "commandSubmit", "updatePermissions"} < set(taken[0]["action_name"])


def test_parquet_s_structs_and_maps_come_out_as_their_json_does(tmp_path, monkeypatch):
    def text(value):
        return value if value is None or isinstance(value, str) else json.dumps(value)

    def entries(row, name):
        given = row.get(name)
        return [(k, text(v)) for k, v in given.items()] if isinstance(given, dict) else None

    rows, string = odd_rows(3), pa.string()
    columns = {key: [text(row.get(key)) for row in rows] for key in system_rows.SHAPE}
    for name, members in (("user_identity", ["email"]), ("response", ["status_code", "result"])):
        structs = [(found := entries(row, name)) and dict(found) for row in rows]
        columns[name] = pa.array(
            [s or None for s in structs], pa.struct((m, string) for m in members)
        )
    maps = [entries(row, "request_params") for row in rows]
    maps[0] = [("full_name_arg", "z.z.z"), *maps[0], ("full_name_arg", "a.a.a")]
    columns["request_params"] = pa.array(maps, pa.map_(string, string))
    pq.write_table(pa.table(columns), path := tmp_path / "audit.parquet")
    typed = read(path)
    monkeypatch.setattr(fields, "typed_headers", lambda cells, layout: [])
    assert_same(typed, read(path))
