"""Which verdicts are news, and so page."""

import pytest

from pipeline.baseline.thresholds import VolumeThresholds, candidate_key
from pipeline.checks.common.read_context import ReadContext
from pipeline.engine.open_days import OpenDays
from tests.support.builders import context
from tests.support.office import ANA, Office

ALL_DAYS = range(2**31)


@pytest.fixture(scope="module")
def volume():
    days = OpenDays(ReadContext(context()))
    days.add(Office(12, people=1, jobs=0).add(ANA, 11, 20, 300).events())
    return days.flush()[-1].volume


def news(volume_thresholds):
    return [verdict.is_news for verdict in volume_thresholds.settle() if verdict.case]


def corrected(volume):
    change = {"is_news": False, "history_days": 20}
    suspects = [suspect.model_copy(update=change) for suspect in volume.candidates]
    return volume.model_copy(update={"candidates": suspects})


def test_a_burst_that_comes_with_a_new_setting_is_news_and_an_older_one_is_not(volume):
    volume_thresholds = VolumeThresholds(5)
    volume_thresholds.retune(10)
    volume_thresholds.take(volume, [ANA], ALL_DAYS)
    assert news(volume_thresholds) == [True]
    volume_thresholds.retune(2)
    assert news(volume_thresholds) == [False]


@pytest.mark.parametrize("was_told", [False, True])
def test_a_correction_is_news_only_if_it_overtakes_the_first_verdict(volume, was_told):
    volume_thresholds = VolumeThresholds(5)
    volume_thresholds.take(volume, [ANA], ALL_DAYS)
    if was_told:
        news(volume_thresholds)
    volume_thresholds.take(corrected(volume), [ANA], ALL_DAYS)
    assert news(volume_thresholds) == [not was_told]


def test_days_whose_history_has_expired_have_a_verdict_only_for_a_new_candidate(volume):
    volume_thresholds = VolumeThresholds(5)
    volume_thresholds.take(volume, [ANA], ALL_DAYS)
    [*earlier, last] = sorted(set(volume_thresholds.days))
    assert [each.day for each in volume_thresholds.settle(short_until_day=last)] == [last]
    volume_thresholds.take_unsaved()
    volume_thresholds.forget(earlier)
    assert (list(volume_thresholds.settle(short_until_day=last)), earlier != []) == ([], True)
    volume_thresholds.forget([last])
    unsaved = volume_thresholds.take_unsaved()
    assert (unsaved[candidate_key(last, ANA)], volume_thresholds.days) == (None, [])
