"""Places where personal data is easily left behind."""

import json

import polars as pl
import pytest

from pipeline.privacy import erasures, sql_text
from tests.support.builders import event
from tests.support.commands import run
from tests.support.evidence import store_now, writer

LINES = {
    "csv": 'bad,"{""email"": ""p@x.io"", ""subject_name"": ""Elder, Eve""}",getTable',
    "java": 'bad,"{email=p@x.io, subject_name=Elder, Eve}",getTable',
    "spark": 'bad,"{email -> p@x.io, displayName -> Eve Elder}",getTable',
}


@pytest.mark.parametrize("line", LINES.values(), ids=LINES)
def test_a_display_name_goes_from_a_rejected_csv_row(line):
    texts = pl.Series([line, json.dumps({"text": line})])
    plain, filed = erased = erasures.without_any_traits(texts)
    assert ("Elder" in plain, "Eve" in plain, plain.endswith('}",getTable')) == (False, False, True)
    assert json.loads(filed) == {"text": plain}
    assert erasures.without_any_traits(erased).equals(erased)


def test_the_values_bound_to_a_query_go_with_its_text():
    record = json.dumps({"commandParameters": json.dumps({"ssn": "123"}), "warehouseId": "7"})
    [stored] = sql_text.records_without_sql(pl.Series([record]))
    assert json.loads(stored) == {"commandParameters": sql_text.MARKER, "warehouseId": "7"}


@pytest.mark.parametrize(("name", "warns"), [(".auditline/run-1", True), ("mine", False)])
def test_an_erasure_names_the_homes_packets_and_says_if_the_next_scan_forgets_it(
    tmp_path, monkeypatch, name, warns
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name / "review").mkdir(parents=True)
    store_now(writer(tmp_path / name / "evidence").events, [event("02 09:00", "eve@x.io")])
    done = run("evidence", "erase", "eve@x.io", "--evidence-only", "--dry-run", "--home", name)
    assert f"{name}/review" in done.out
    assert ("Later scans" in done.out) == warns


@pytest.mark.parametrize("case", [str.lower, str.upper, str.title])
@pytest.mark.parametrize("key", ["view_original_text", "expandedText", "serializedDashboard"])
def test_sql_goes_whatever_the_case_of_its_key(key, case):
    [stored] = sql_text.records_without_sql(pl.Series([json.dumps({case(key): "select 'x'"})]))
    assert json.loads(stored) == {case(key): sql_text.MARKER}
