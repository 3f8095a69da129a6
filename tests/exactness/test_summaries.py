"""Judging a summary gives what judging the events gives, and most events need not be held."""

import json
import tempfile
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from random import Random

import numpy as np
import polars as pl
import pytest

from pipeline.baseline.learner import BaselineLearner
from pipeline.checks import registry
from pipeline.checks.common import origin_notes
from pipeline.checks.common.activity import READS_BY_MINUTE, Activity
from pipeline.checks.common.read_context import ReadContext
from pipeline.checks.common.summary import Selection
from pipeline.engine import held_events, spilled_events
from pipeline.engine.held_events import HeldEvents
from pipeline.engine.spilled_events import SpilledEvents
from pipeline.lineage.facts import new_lineage_facts
from pipeline.model.cases import Case
from pipeline.model.columns import decoded
from pipeline.model.errors import StorageError
from pipeline.model.events import TIME_US, in_schema
from pipeline.model.links import link_frame
from pipeline.model.times import DAY_US, MINUTE_US, SECOND_US, from_us
from pipeline.sensitivity.reads import rolling_reads, rolling_sums
from tests.support.builders import PAYROLL, PAYROLL_RULE, at, context, event, fact, frame
from tests.support.data_leaving import CREDENTIAL, JOB, did, download, query
from tests.support.lineage import flow
from tests.support.seeds import seeds

FIRST_DAY = at("02 00:00") // DAY_US
DAYS = range(FIRST_DAY, FIRST_DAY + 6)
PEOPLE = ["ana@x.io", "bo@x.io", "cy@x.io", "eve@x.io", JOB, "System-User", "unknown"]
TAGGED, VIEW, BENEATH, MASKED = "crm.gold.people", "hr.gold.v", "hr.gold.sites", "shop.gold.cards"
TABLES = [PAYROLL, TAGGED, VIEW, BENEATH, MASKED, "gov.rules.acl", "s3://lake/pay/1", "payroll"]
TABLES += [f"shop.gold.t{number}" for number in range(12)]
ACTIONS = [*["getTable", CREDENTIAL, "tokenLogin", "runCommand"] * 3, "updateTables", "logout"]
ACTIONS += ["generateTemporaryPathCredential", "deltaSharingQueriedTable", "generateDbToken"]
ACTIONS += ["filesGet", "lineageRead", "createPolicy", "metadataAndPermissionsSnapshot"]
ORIGINS = [("10.0.0.1", "Databricks-Runtime/16.4"), ("10.0.0.2", "Mozilla/5.0"), (None, None)]
ORIGINS += [("81.2.69.1", "Mozilla/5.0"), ("81.2.69.1", "curl/8"), ("89.160.20.9", None)]
POLICY = {
    "sensitive": [PAYROLL_RULE, {"name": "pii", "tags": ["pii"], "allowed_groups": ["hr"]}],
    "security_schemas": ["gov.rules"],
    "checks": {
        "unusual_read_volume": {"limit": {"reads": 25, "window": "90m"}},
        "sensitive_access_burst": {"reads": 3},
        "denied_access_burst": {"denials": 2},
    },
    "custom_checks": [
        {"name": "shop", "match": {"actions": "get*", "objects": "shop.gold.*"}, "count": 1},
        {"name": "bo", "match": {"principals": "bo@*", "outcomes": "failed"}},
    ],
}


def crowded_events(rng):
    """Bunches of every kind of event, half of them around midnight, and one sweep."""
    events = []
    for _ in range(45):
        hour = rng.randrange(1, 5) * 24 + rng.choice([0, rng.randrange(-24, 22)])
        start_us, who = at("02 00:00") + (hour * 60 - 20) * MINUTE_US, rng.choice(PEOPLE)
        origins = rng.sample(ORIGINS, rng.randint(1, 3))
        for _ in range(rng.choice([3, 20, 70])):
            time_us = start_us + rng.randrange(rng.choice([40, 2_400, 36_000])) * SECOND_US
            action, (address, agent) = rng.choice(ACTIONS), rng.choice(origins)
            more = {"source_ip": address, "user_agent": agent, "workspace_id": rng.choice("112")}
            more |= rng.choice(
                [{}] * 24
                + [{"outcome": "denied"}] * 4
                + [{"outcome": "failed"}, {"run_by": "bo@x.io"}, {"access": "browse"}, {"rows": 9}]
                + [{"more_objects": rng.sample(TABLES[:6], 2)}, {"metastore_id": "eu"}]
            )
            events += did(time_us, who, rng.choice(TABLES[: rng.choice([4, 20])]), action, **more)
        events += query(start_us, rng.choice([None, 5_000]), who, rng.choice(TABLES[:4]))
        events += download(start_us + rng.randrange(30) * MINUTE_US, who)
    for number in range(400):
        time_us = at("06 09:00") + number * 5 * SECOND_US
        events += did(time_us, "ana@x.io", f"lake.raw.t{number // 2}", "getTable")
    events.append(event("03 09:00", "bo@x.io", outcome="failed"))
    return [*events, event("04 10:00", "cy@x.io", MASKED, "updateTables", event_id="unmask")]


def late_facts():
    """Each makes a check need events that were only tallied until then."""
    view = [flow(source, VIEW, "01 09:00") for source in (PAYROLL, BENEATH)]
    unmasking = {"event_id": "unmask", "actor": "cy@x.io"}
    return [
        fact("tag", "listed", "01 00:00", TAGGED, "pii"),
        fact("tag", "remove", "04 20:00", TAGGED, "pii"),
        fact("tag", "add", "05 08:00", TAGGED, "pii"),
        fact("storage", "listed", "01 00:00", VIEW, "view"),
        fact("storage", "listed", "01 00:00", PAYROLL, "table", "s3://lake/pay"),
        *new_lineage_facts(context(), link_frame(view)),
        fact("mask", "listed", "01 00:00", MASKED, "pan", "hide"),
        fact("mask", "set", "04 10:00", MASKED, **unmasking),
        fact("account", "set", "04 12:00", "eve@x.io", "deactivated"),
        fact("account", "set", "03 12:00", "bo@x.io", "deactivated", "2"),
        fact("member", "add", "03 23:00", "hr", "cy@x.io"),
        fact("member", "remove", "04 22:00", "hr", "cy@x.io"),
    ]


def verdicts(activities):
    """Every case, note, candidate and day summary, by check."""
    activities = list(activities)
    volume = BaselineLearner().judge_in_parts(activities, 0, DAYS.stop - 1)
    found = [("unusual_read_volume", each) for each in (*volume.candidates, *volume.summaries)]
    for cases, failures, notes in map(registry.run_checks, activities):
        assert failures == volume.failures == []
        found += [(case.check, case) for case in cases] + [(note.kind, note) for note in notes]
    return Counter((k, json.dumps(v.model_dump(mode="json"), sort_keys=True)) for k, v in found)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(held_events, "_NEWEST_EVENTS", 60)
    monkeypatch.setattr(held_events, "PIECE_EVENTS", 150)


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("seed", seeds(0, 3))
def test_every_check_finds_in_a_summary_what_it_finds_in_the_events(seed, monkeypatch):
    rng = Random(seed)
    events = in_schema(frame(crowded_events(rng))).sort("event_time")
    before = context(**POLICY) if seed % 3 else context(sensitive=[PAYROLL_RULE])
    after = ReadContext(context(*late_facts(), **POLICY))
    monkeypatch.setattr(held_events, "_PART_ROWS", 1_000 if seed % 3 == 1 else 10_000)
    sent = pl.concat([events, events.sample(200, seed=seed)])
    sent = sent.sample(fraction=1, shuffle=True, seed=seed) if seed % 2 else sent
    held = HeldEvents(ReadContext(before))
    cuts = [0, *sorted(rng.sample(range(sent.height), 14)), sent.height]
    for number, (start, end) in enumerate(pairwise(cuts)):
        held.add(sent[start:end])
        if number == 12:
            held.use(after)
    assert len(held) == events.height

    expected = verdicts([Activity(events, after, DAYS.start)])
    assert verdicts(held.activities(DAYS, None)) == expected
    checks = registry.checks_of(after.policy)
    assert {name for name, _ in expected} == {name for name in checks if checks[name].judges_days}

    from_us, names = DAYS[3] * DAY_US - after.lookback_us, rng.sample(PEOPLE, 4)
    held.drop_before(from_us)
    theirs = events.filter(pl.col("principal").is_in(names))
    one_day = theirs.filter(TIME_US.is_between(from_us, DAYS[4] * DAY_US - 1))
    assert verdicts(held.activities(DAYS[3:4], names)) == verdicts(
        [Activity(one_day, after, DAYS[3])]
    )
    end_us, windows = at("06 09:20"), after.policy.rolling_windows
    counts = decoded(rolling_sums(held.tally(READS_BY_MINUTE).lazy(), windows, end_us))
    assert counts.equals(rolling_reads(events.lazy(), after.policy, windows, end_us))


def routine(count):
    """Ten people look twenty ordinary tables up and log in, all within one hour."""
    rows = [
        event("02 09:00", f"p{n % 10}@x.io", f"a.b.t{n // 10 % 20}", source_ip="81.2.69.1")
        | {"event_time": from_us(at("02 09:00") + n // 200 % 60 * MINUTE_US)}
        | ({} if n % 3 else {"action": "tokenLogin", "access": "other", "object": None})
        for n in range(count)
    ]
    return in_schema(frame(rows))


def holding(events, **policy):
    held = HeldEvents(ReadContext(context(**policy)))
    for batch in events.iter_slices(100):
        held.add(batch)
    return held


def test_routine_events_are_neither_kept_in_memory_nor_read_back(small_pieces, monkeypatch):
    monkeypatch.setattr(SpilledEvents, "read", None)
    sizes = []
    for copies in (1, 4):
        held = HeldEvents(ReadContext(context(sensitive=[PAYROLL_RULE])))
        for _ in range(4 * copies):
            held.add(routine(200))
        [activity] = held.activities(DAYS, None)
        _, failures, notes = registry.run_checks(activity)
        assert (failures, len(notes)) == ([], 20)
        summary = held._older.summary
        sizes.append(sum(len(r) for need in summary.needs if (r := summary.rows(need)) is not None))
    assert sizes[0] == sizes[1] < 400


def with_check(monkeypatch, find, **more):
    name = "denied_access_burst"
    check = replace(registry.CHECKS[name], on_activity=find, **{"needs": (), **more})
    monkeypatch.setitem(registry.CHECKS, name, check)


def counting(events):
    when = {"first_us": None, "last_us": None}
    return [Case(check="own", principal=None, count=events.height, summary="", **when)]


LOGINS = Selection(lambda *_: pl.col("action") == "tokenLogin")


@pytest.mark.parametrize(
    "logins", [lambda a: a.events.filter(action="tokenLogin"), lambda a: a.select(LOGINS)]
)
def test_a_check_that_declares_no_needs_misses_no_event(logins, small_pieces, monkeypatch):
    with_check(monkeypatch, lambda activity: counting(logins(activity)))
    held = holding(routine(300))
    for expected in (100, 200):
        [activity] = held.activities(DAYS, None)
        assert [case.count for case in registry.run_checks(activity).cases] == [expected]
        held.add(routine(300))


def test_a_need_that_raises_fails_only_its_own_check_for_whoever_caused_it(
    small_pieces, monkeypatch
):
    broken = Selection(lambda events, _: pl.lit(1 / ("p3@x.io" not in events["principal"]) > 0))
    with_check(monkeypatch, lambda activity: counting(activity.select(broken)), needs=(broken,))
    [activity] = holding(routine(200)).activities(DAYS, None)
    cases, [failure], notes = registry.run_checks(activity)
    assert (failure.check, failure.principals) == ("denied_access_burst", ["p3@x.io"])
    assert (sum(case.count for case in cases), len(notes)) == (180, 20)


def test_a_read_is_put_down_to_the_last_origin_though_only_each_ones_ends_are_tallied(small_pieces):
    places = {"09": "81.2.69.1", "10": "89.160.20.9", "11": "81.2.69.1", "13": "81.2.69.1"}
    login = {"name": None, "action": "login"}
    logins = [event(f"02 {hour}:00", source_ip=ip, **login) for hour, ip in places.items()]
    events = in_schema(frame([*logins, event("02 12:00", action=CREDENTIAL)]))
    held = holding(pl.concat([events, routine(95)]), sensitive=[PAYROLL_RULE])
    [activity] = held.activities(DAYS, ["eve@x.io"])
    [reads] = origin_notes.origin_days(activity)["eve@x.io", FIRST_DAY].reads
    assert reads.network == "81.2.69.0/24"


def test_events_whose_hashes_collide_are_still_told_apart(small_pieces, monkeypatch):
    monkeypatch.setattr(spilled_events, "identity_hashes", lambda e: np.zeros(len(e), np.uint64))
    events = routine(300)
    held = holding(events[:200])
    assert held.add(events)["event_id"].equals(events["event_id"][200:])


def test_a_disk_that_cannot_be_written_is_a_clear_error(small_pieces, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(StorageError, match=r"Cannot set events aside in .*gone: .* set TMPDIR"):
        holding(routine(100))
