"""When the agents judge and save."""

from types import SimpleNamespace
from unittest.mock import Mock

from consumers.agent import agents
from pipeline.engine.open_days import Watermarks


def test_time_spent_waiting_does_not_put_off_judging_and_saving(monkeypatch):
    clock, done = SimpleNamespace(now=0), []

    def stalled(step):
        def wait_an_hour():
            clock.now += 3_600
            done.append(step)

        return wait_an_hour

    partition = Mock(next_offset=0, marks=Watermarks(), flush=stalled("judge"))
    partition.closed.jobs = set()
    partition.checkpoint = stalled("save")
    monkeypatch.setattr(agents, "time", SimpleNamespace(monotonic=lambda: clock.now))
    for name in ("PartitionReader", "Checkpoints", "PartitionState", "StoredEvents"):
        monkeypatch.setattr(agents, name, Mock(return_value=partition))
    owner = agents.Agents(Mock(), "")
    owner.assign({0})
    for _ in range(2):
        clock.now += 60
        owner.tick({})
    assert done == ["judge", "save"] * 2
