from producers.snapshots import news
from tests.builders import PAYROLL, context, fact


def snapshot(time, *grantees):
    return [(fact("grant", "loaded", time, PAYROLL, grantee, "SELECT"),) for grantee in grantees]


def test_loading_the_same_snapshot_again_adds_nothing():
    known = context(*news(context(), snapshot("01 00:00", "hr", "eve@x.io"), []).facts)
    assert news(known, snapshot("02 00:00", "eve@x.io", "hr"), []) == ([], 2)


def test_an_old_snapshot_loaded_after_a_different_one_is_news_again():
    known = context()
    for day, grantee in enumerate(("eve@x.io", "hr", "eve@x.io"), 1):
        facts, duplicates = news(known, snapshot(f"0{day} 00:00", grantee), [])
        assert (len(facts), duplicates) == (1, 0)
        known = known.extended(facts)


def test_a_repeated_row_is_a_duplicate():
    facts, duplicates = news(context(), snapshot("01 00:00", "hr", "hr"), [])
    assert (len(facts), duplicates) == (1, 1)
