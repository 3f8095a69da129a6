"""When the agents write their checkpoints."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from consumers.agent import agents
from pipeline.engine.open_days import Watermarks


@pytest.fixture
def due(monkeypatch):
    """Agents with three partitions, all overdue for saving, that have just had a record."""
    clock, saved = SimpleNamespace(now=0), []

    def partition(_services, number, *_):
        state = Mock(next_offset=0, marks=Watermarks(), closed=Mock(jobs=set()))
        state.checkpoint = lambda: saved.append(number)
        return state

    monkeypatch.setattr(agents, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(agents, "PartitionState", partition)
    for name in ("PartitionReader", "Checkpoints", "StoredEvents"):
        monkeypatch.setattr(agents, name, Mock())
    owner = agents.Agents(Mock(), "")
    owner.assign({0, 1, 2})
    clock.now = 60
    owner.take(0, 0, b"")
    return owner, clock, saved


def test_under_traffic_each_tick_saves_one_partition_until_all_are_saved(due):
    owner, _, saved = due
    for expected in ([0], [0, 1], [0, 1, 2], [0, 1, 2]):
        owner.tick({})
        assert saved == expected


def test_a_lull_finishes_the_round(due):
    owner, clock, saved = due
    owner.tick({})
    clock.now += 5
    owner.tick({})
    assert saved == [0, 1, 2]


def test_a_last_save_leaves_out_none_that_the_round_has_done(due):
    owner, _, saved = due
    owner.tick({})
    owner.save()
    assert saved == [0, 0, 1, 2]
