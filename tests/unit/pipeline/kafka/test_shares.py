"""Dividing a part among workers."""

import pytest

from pipeline.kafka.lease import Share, divide


@pytest.mark.parametrize("workers", [1, 2, 3, 4, 9])
def test_every_partition_has_one_worker_and_the_eldest_leads_with_the_fewest(workers):
    shares = divide({f"w{number}": b"store" for number in range(workers)}, 4)
    assert sorted(n for share in shares.values() for n in share.partitions) == [0, 1, 2, 3]
    assert [name for name, share in shares.items() if share.leads] == ["w0"]
    assert len(shares["w0"].partitions) == 4 // workers


def test_a_worker_with_other_evidence_than_the_leaders_gets_nothing():
    assert divide({"a": b"ours", "b": b"another", "c": b"ours"}, 4) == {
        "a": Share(range(2), leads=True),
        "c": Share(range(2, 4), leads=False),
    }
