"""Sensitivity follows lineage."""

from itertools import chain
from random import Random

import pytest

from pipeline.catalog.context import Context
from pipeline.checks import sensitive_copy_exposed
from pipeline.checks.affected import affected_by
from pipeline.checks.common.read_context import ReadContext
from pipeline.coverage.events import Coverage
from pipeline.lineage.facts import new_lineage_facts
from pipeline.model.links import Link, link_frame
from pipeline.model.spans import union
from pipeline.model.times import DAY_US, NEVER
from pipeline.sensitivity.paths import DatasetColumn, length
from pipeline.sensitivity.propagation import Propagation
from tests.support.builders import PAYROLL, alerts_of, at, context, event, fact
from tests.support.seeds import seeds

SALARY = {"name": "pay", "columns": [f"{PAYROLL}.salary"], "allowed_groups": ["hr"]}
OWNER = fact("owner", "listed", "01 00:00", PAYROLL, "hr-data")


def flow(source, target, time="01 09:00", kind="flow", **more):
    """`a:x` is the column x of the table lake.s.a, and `payroll` is the sensitive table."""
    ends = []
    for end in (source, target):
        table, _, column = end.partition(":") if "://" not in end else (end, "", "")
        name = PAYROLL if table == "payroll" else table if "://" in table else f"lake.s.{table}"
        ends += [name, column]
    moment = time and at(time)
    return Link(kind, more.pop("origin", "test"), moment, moment, *ends, **more)


def facts_of(*links):
    return new_lineage_facts(Context(), link_frame(links))


def flagged(links, tables, time="05 09:00", facts=(), **policy):
    reads = [event(time, name=f"lake.s.{table}") for table in tables]
    policy = {"sensitive": [SALARY], **policy}
    found = alerts_of("sensitive_read_by_non_member", reads, [*facts_of(*links), *facts], **policy)
    return "".join(alert.object.removeprefix("lake.s.") for alert in found)


def test_a_copy_three_hops_on_alerts_the_sources_owner_and_shows_the_path():
    links = [flow("payroll:salary", "a:pay"), flow("a:pay", "b:pay"), flow("b:pay", "c:cost")]
    facts = [*facts_of(*links), OWNER, fact("owner", "listed", "01 00:00", "lake", "lake-data")]
    [alert] = alerts_of(
        "sensitive_read_by_non_member",
        [event("05 09:00", name="lake.s.c")],
        facts,
        sensitive=[SALARY],
    )
    assert (alert.owner_group, "the source of this copy" in alert.owner_source) == ("hr-data", True)
    assert alert.details["lineage_path"] == [
        f"{PAYROLL}.salary",
        "lake.s.a.pay",
        "lake.s.b.pay",
        "lake.s.c.cost",
    ]


def test_a_copy_of_the_harmless_columns_raises_nothing_though_the_tables_are_linked():
    links = [flow("payroll", "a"), flow("payroll:office", "a:office"), flow("a", "b")]
    assert flagged(links, "ab") == ""


def test_it_goes_by_table_where_columns_are_unknown_and_then_by_column_again():
    links = [flow("payroll", "a"), flow("a:anything", "b:x"), flow("b:other", "c:x")]
    assert flagged(links, "abc") == "ab"


def test_a_copy_is_sensitive_only_from_when_its_last_edge_appeared():
    links = [flow("payroll:salary", "a:x", "04 09:00"), flow("a:x", "b:x", "02 09:00")]
    assert (flagged(links, "ab", "03 09:00"), flagged(links, "ab", "04 09:00")) == ("", "ab")
    assert flagged([flow("payroll", "a", None)], "a", "01 00:00") == "a"


@pytest.mark.parametrize("effect", ["masked", "indirect"])
def test_a_step_that_masks_or_only_filters_stops_it(effect):
    assert flagged([flow("payroll:salary", "a:x", effect=effect), flow("a", "b")], "ab") == ""


def test_a_declared_mask_outweighs_a_source_that_knows_no_transforms():
    masked = flow("payroll:salary", "a:x", effect="masked", transform="sha2(salary)")
    assert flagged([masked, flow("payroll:salary", "a:x", origin="system_table")], "a") == ""
    assert flagged([masked, flow("payroll:salary", "a:x", transform="salary")], "a") == "a"


@pytest.mark.parametrize(
    "declared",
    [
        {"tables": ["lake.s.b"]},
        {"columns": ["*.b.x"]},
        {"jobs": ["anon*"]},
        {"transforms": ["AVG(*"]},
    ],
)
def test_a_step_that_the_policy_calls_anonymising_stops_it(declared):
    step = flow("a:x", "b:x", entity="anonymise", transform="avg(x)")
    links = [flow("payroll:salary", "a:x"), step, flow("b:x", "c:x")]
    assert (flagged(links, "abc"), flagged(links, "abc", anonymising=declared)) == ("abc", "a")


def test_loops_cycles_and_diamonds_end_and_the_order_of_the_facts_plays_no_part():
    pairs = [("payroll", "a"), ("payroll", "b"), ("a", "a"), ("a", "c"), ("b", "c"), ("c", "a")]
    facts = facts_of(*(flow(*pair) for pair in [*pairs, ("c", "payroll")]))
    reads = [event("05 09:00", name=name) for name in ("lake.s.c", PAYROLL)]
    for seed in range(3):
        Random(seed).shuffle(facts)
        found = alerts_of("sensitive_read_by_non_member", reads, facts, sensitive=[SALARY])
        assert [alert.details.get("lineage_path") for alert in found] == [
            None,
            [f"{PAYROLL}.salary", "lake.s.a", "lake.s.c"],
        ]


def test_a_view_redefined_without_the_column_is_clean_but_what_was_copied_from_it_is_not():
    links = [
        flow("payroll:salary", "v:pay", "01 09:00", defines=True),
        flow("payroll:office", "v:office", "01 09:00", defines=True),
        flow("v:pay", "a:pay", "02 09:00"),
        flow("payroll:office", "v:office", "03 09:00", defines=True),
    ]
    assert (flagged(links, "av", "02 12:00"), flagged(links, "av")) == ("av", "a")


def test_it_survives_renames_of_the_copy_and_of_the_source():
    links = [
        flow("old:salary", "a:x", "01 09:00"),
        flow("old", "payroll", "02 09:00", "rename"),
        flow("a", "b", "03 09:00", "rename"),
        flow("b", "c", "04 09:00", "rename"),
        # By now the old name is another table's.
        flow("old:salary", "d:x", "04 09:00"),
    ]
    assert flagged(links, ["c", "d", "old"]) == "c"


def test_it_passes_through_a_tables_storage_path():
    links = [flow("s3://hr/payroll", "payroll", kind="alias"), flow("s3://hr/payroll", "a")]
    assert flagged(links, "a") == "a"


def test_a_tag_on_a_column_spreads_for_as_long_as_it_is_there():
    tags = [
        fact("tag", op, time, f"{PAYROLL}.phone", "pii")
        for op, time in (("add", "02 00:00"), ("remove", "04 00:00"))
    ]
    links = [flow("payroll:phone", "a:x"), flow("payroll:office", "b:x")]
    rules = [{"name": "pii", "tags": ["pii"]}]
    found = [flagged(links, "ab", f"0{day} 12:00", tags, sensitive=rules) for day in (1, 3, 5)]
    assert found == ["", "a", ""]


def test_an_edge_seen_again_is_no_news_and_one_seen_earlier_is():
    known = context(*facts_of(*[flow("payroll", "a", "03 09:00")] * 1000))
    assert len(known.facts("flow")[PAYROLL]) == 1
    assert new_lineage_facts(known, link_frame([flow("payroll", "a", "04 09:00")])) == []
    assert len(new_lineage_facts(known, link_frame([flow("payroll", "a", "02 09:00")]))) == 1


def test_only_an_edge_that_carries_sensitive_data_sends_reads_to_be_judged_again():
    before = ReadContext(context(sensitive=[SALARY]))
    harmless, harmful = (
        ReadContext(before.context.extended(facts_of(flow(f"payroll:{column}", "a:x", "03 09:00"))))
        for column in ("office", "salary")
    )
    assert affected_by(before, harmless) is None
    assert affected_by(before, harmful).since_us == at("03 09:00")


def exposed(*grants, **policy):
    facts = [*facts_of(flow("payroll:salary", "a:x")), OWNER, *grants]
    found = alerts_of("sensitive_copy_exposed", facts=facts, sensitive=[SALARY], **policy)
    return [(a.object, a.state, a.owner_group, a.details["grantees"]) for a in found]


def select(grantee, name="lake.s.a", op="listed", time="01 00:00"):
    return fact("grant", op, time, name, grantee, "SELECT")


def test_a_copy_is_exposed_by_any_grant_that_reaches_outside_the_allowed_groups():
    groups = {
        "hr": ["ana@x.io", "bo@x.io"],
        "inside": ["ana@x.io"],
        "mixed": ["bo@x.io", "eve@x.io"],
    }
    grants = [select("hr"), select("inside"), select("ana@x.io")]
    assert exposed(*grants, groups=groups) == []
    outside = [select("mixed", "lake.s"), select("account users", "lake"), select("strangers")]
    assert exposed(*grants, *outside, groups=groups) == [
        ("lake.s.a", "open", "hr-data", ["account users", "mixed", "strangers"])
    ]


def test_a_revoke_resolves_the_exposure():
    revoked = [select("sales"), select("sales", op="remove", time="03 00:00")]
    assert exposed(*revoked) == [("lake.s.a", "resolved", "hr-data", ["sales"])]


def test_the_check_is_off_without_lineage_and_unknown_without_the_copies_grants():
    def status(*facts):
        gap = sensitive_copy_exposed.gap(Coverage(), context(*facts, sensitive=[SALARY]))
        return gap.status if gap else "pass"

    copy = facts_of(flow("payroll", "a"))
    assert status(select("hr")) == "off"
    assert status(*copy, select("hr", PAYROLL)) == "unknown"
    assert status(*copy, select("hr")) == "pass"


def copies_of(links, sources):
    columns = ((DatasetColumn(f"lake.s.{name}", "*"), when) for name, when in sources)
    return Propagation(context(*facts_of(*links))).spread(columns).copies


@pytest.mark.parametrize("step", [1, -1])
def test_a_chain_with_many_origins_keeps_a_few_paths_to_each_copy(step):
    links = [
        flow(f"t{n}", f"t{n + 1}", f"01 {9 - n // 60:02}:{59 - n % 60:02}") for n in range(200)
    ]
    starts = {f"t{n}": at("03 00:00") + n * step for n in range(0, 200, 5)}
    copies = copies_of(links, [(name, ((start, NEVER),)) for name, start in starts.items()])
    assert max(map(len, copies.values())) <= 5
    last = copies["lake.s.t200"]
    assert union(chain(*last.values())) == ((min(starts.values()), NEVER),)
    assert min(last, key=length)[0].dataset == "lake.s.t195"


@pytest.mark.parametrize("seed", range(10))
def test_many_origins_together_give_the_times_that_they_give_one_by_one(seed):
    random = Random(seed)

    def time():
        return f"0{random.randint(1, 9)} 09:00"

    def held(*followed):
        """When each table holds the data, as a source or as a copy."""
        found = {f"lake.s.{name}": when for name, when in sources}
        for some in followed:
            for name, paths in copies_of(links, some).items():
                found[name] = union(chain(found.get(name, ()), *paths.values()))
        return found

    ends = [map(str, random.sample(range(14), 2)) for _ in range(30)]
    links = [flow(*pair, time(), defines=random.random() < seed % 5 / 8) for pair in ends]
    links += [flow(*map(str, random.sample(range(14), 2)), time(), "rename")] * (seed % 2)
    starts = [at(time()) + n for n in range(12)]
    sources = [(n, ((s, random.choice([NEVER, s + DAY_US])),)) for n, s in enumerate(starts)]
    assert held(sources) == held(*([source] for source in sources))


@pytest.mark.parametrize("seed", seeds(0, 4))
def test_a_walk_of_what_differs_finds_the_paths_that_a_whole_walk_does(seed):
    random, known, sources, earlier = Random(seed), context(), {}, None
    for _ in range(60):
        time, ends = f"0{random.randint(1, 9)} 09:00", sorted(random.sample(range(20), 2))
        if (luck := random.random()) < 0.35:
            start = at(time) + ends[0]
            when = ((start, random.choice([NEVER, start + DAY_US])),) if luck < 0.3 else ()
            sources[DatasetColumn(f"lake.s.{ends[0]}", "*")] = when
        else:
            ends, kind = map(str, ends[:: random.choice([1, 1, 1, -1])]), ["rename"] * (luck > 0.97)
            known = known.extended(facts_of(flow(*ends, time, *kind, defines=0.9 < luck < 0.97)))
        earlier = Propagation(known).spread(sources.items(), earlier)
        assert earlier.copies == Propagation(known).spread(sources.items()).copies
