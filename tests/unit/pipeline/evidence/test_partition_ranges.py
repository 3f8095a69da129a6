"""Files of events by audit partition."""

from datetime import UTC, datetime

import polars as pl
import pytest

from pipeline.evidence import compaction
from pipeline.evidence.partition_ranges import OWN_FILE_ROWS, Partitions
from pipeline.evidence.store import Evidence
from pipeline.model.names import partition_of
from tests.support.builders import event, frame
from tests.support.evidence import store, writer

NAMES = {partition_of(name, 4): name for name in (f"p{n}@x.io" for n in range(40))}


@pytest.fixture
def events(tmp_path):
    table = writer(tmp_path).events
    table.audit_partitions = 4
    return table


def add(table, **rows_by_partition):
    rows = pl.concat(
        frame([event("02 09:00", NAMES[int(key[1:])])]).select(pl.all().gather([0] * count))
        for key, count in rows_by_partition.items()
    )
    table.append(
        rows.with_columns(
            event_date=pl.col("event_time").dt.date(),
            load_id=pl.lit("a"),
            stored_at=pl.col("event_time"),
        ),
        {},
    )


def ranges(table):
    return sorted(table.files()["first_partition", "last_partition", "rows"].rows())


def read(table, number, of=4):
    return set(table.scan(partitions=Partitions([number], of)).collect()["principal"])


def test_a_busy_partition_gets_its_own_file_and_quiet_ones_share(events):
    add(events, p0=OWN_FILE_ROWS, p2=3, p3=4)
    assert ranges(events) == [(0, 0, OWN_FILE_ROWS), (2, 3, 7)]
    assert [read(events, n) for n in (0, 1, 2)] == [{NAMES[0]}, set(), {NAMES[2], NAMES[3]}]


def test_files_of_earlier_releases_and_of_other_topic_sizes_are_never_skipped(events, tmp_path):
    store(writer(tmp_path).events, [event("02 09:00", NAMES[1])])
    add(events, p2=1)
    assert read(events, 0) == {NAMES[1]}
    assert read(events, 0, of=8) == {NAMES[1], NAMES[2]}


def test_merging_sorts_shared_files_out_and_then_comes_to_rest(events, tmp_path):
    for _ in range(3):
        add(events, p0=OWN_FILE_ROWS // 2, p1=5, p3=OWN_FILE_ROWS // 2)
    add(events, p3=OWN_FILE_ROWS)
    # As `evidence compact`, which has no topics to ask.
    table = Evidence(str(tmp_path)).events
    for _ in range(2):
        table.merge(next(compaction.idle_merges(table.files(), datetime.now(UTC))))
    assert not list(compaction.idle_merges(table.files(), datetime.now(UTC)))
    half = OWN_FILE_ROWS // 2
    assert ranges(table) == [(0, 0, 3 * half), (1, 1, 15), (3, 3, 5 * half)]


def test_a_renamed_principal_is_found_in_the_partition_of_the_new_name(events, tmp_path):
    add(events, p0=2)
    eraser = Evidence(str(tmp_path)).events
    eraser.rewrite(lambda rows: rows.with_columns(principal=pl.lit(NAMES[3])))
    assert (read(eraser, 0), read(eraser, 3)) == (set(), {NAMES[3]})
