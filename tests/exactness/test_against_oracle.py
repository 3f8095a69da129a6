"""The rules against the naive oracle, on seeded worlds."""

from itertools import pairwise
from random import Random

import pytest

from pipeline.alerts.folding import AlertFolder
from pipeline.catalog.context import Context
from pipeline.checks.common.read_context import ReadContext
from pipeline.engine.open_days import OpenDays
from pipeline.model.times import parse_iso
from pipeline.policy.schema import Policy
from producers.formats.sources import find_sources
from producers.parsers.common.parsed import ReadOptions
from producers.parsers.files import read_sources
from producers.publishing.new_facts import new_facts
from producers.replay.load import Load
from tests.support import oracle
from tests.support.commands import run
from tests.support.seeds import seeds
from tests.support.worlds import make_world


def shuffled_pieces(rng, rows):
    """Every row at least once, in any order, cut anywhere."""
    rows = rows + rng.sample(rows, len(rows) // 4)
    rng.shuffle(rows)
    cuts = sorted(rng.sample(range(1, len(rows)), rng.randint(0, 6)))
    return [rows[start:end] for start, end in pairwise([0, *cuts, len(rows)])]


@pytest.mark.parametrize("seed", seeds(0, 10))
def test_backtest_gives_the_oracles_alerts_however_the_files_are_cut(seed, tmp_path):
    world, rng = make_world(seed), Random(seed)
    pieces = shuffled_pieces(rng, world.audit)
    files = [world.write_audit(tmp_path / f"{i}.jsonl", rows) for i, rows in enumerate(pieces)]
    policy = world.write_policy(tmp_path / "policy.yaml")
    arguments = [*files, *world.write_context(tmp_path), "--policy", policy, "--as-of", world.as_of]
    report = run("backtest", *arguments, "--json").json
    assert oracle.comparable(report["alerts"]) == oracle.expected(world)
    assert report["coverage"]["events"] == len(world.events())
    counts = report["input"]
    assert counts["rows"] == counts["accepted"] + counts["duplicates"]


@pytest.mark.parametrize("seed", seeds(30, 6))
def test_an_agents_state_gives_the_oracles_alerts_under_any_batch_split(seed, tmp_path):
    world, rng = make_world(seed), Random(seed)
    world.policy["allowed_lateness"] = "30d"
    paths = [world.write_audit(tmp_path / "audit.jsonl"), *world.write_context(tmp_path)]
    options = ReadOptions(now_us=parse_iso("2027-01-01"), as_of_us=parse_iso(world.as_of))
    with Load() as load:
        load.read(read_sources(find_sources(list(map(str, paths))), options), lambda _: None)
        [events] = load.sorter.in_order()
    facts = new_facts(Context(), load.listed, load.changes).facts
    context = Context(Policy.model_validate(world.policy)).extended(rng.sample(facts, len(facts)))
    days, alert_folder = OpenDays(ReadContext(context)), AlertFolder(context)
    alert_folder.take_context(context)
    pieces = shuffled_pieces(rng, list(range(events.height)))
    for rows in pieces:
        days.add(events[rows])
        if rows is pieces[-1] or rng.random() < 0.7:
            for findings in days.flush():
                alert_folder.take_findings(findings)
            assert not days.dirty.has_closed_days
            alert_folder.revisions(0)
    alerts = [alert.model_dump() for alert in alert_folder.current.values()]
    assert oracle.comparable(alerts) == oracle.expected(world)
    hourly = days.rolling_reads().select("principal", reads="1h").to_dicts()
    assert [row for row in hourly if row["reads"]] == oracle.reads(world, 60)
