"""Whatever arrives, in whatever order, the drained alerts are those of a backtest."""

import json
import time
from itertools import pairwise
from random import Random

import pytest

from pipeline.model.alerts import CORRECTION_HEADER
from tests.support import data_leaving, oracle
from tests.support.commands import read_topic, run, running, settled
from tests.support.seeds import seeds
from tests.support.worlds import make_world

FLAT = "event_time,user_email,action_name,table_name\n"


@pytest.mark.parametrize("seed", seeds(101, 1))
def test_events_facts_and_policy_edits_in_any_order(seed, place, tmp_path):
    world, rng = make_world(seed), Random(seed)
    # Some stretches come whole and out of turn; some rows straggle, and some come twice.
    cuts = sorted(rng.sample(range(1, len(world.audit)), 5))
    pieces = [world.audit[start:end] for start, end in pairwise([0, *cuts, len(world.audit)])]
    pieces.append([piece.pop(rng.randrange(len(piece))) for piece in pieces * 3 if len(piece) > 3])
    pieces.append(rng.sample(world.audit, 20))
    files = [
        world.write_audit(tmp_path / f"{i}.jsonl", rows) for i, rows in enumerate(pieces) if rows
    ]
    policies = [world.policy, *world.policy_edits]
    # The oracle knows no check on history, so those incidents have tables and people of their own.
    for policy in policies:
        policy["sensitive"] = [*policy["sensitive"], data_leaving.RULE]
    leaving = data_leaving.incidents()
    files += data_leaving.write_exports(tmp_path, leaving)
    steps = [("replay", path) for path in (*files, *world.write_context(tmp_path))]
    steps += [("policy", rng.choice(policies)) for _ in range(4)]
    rng.shuffle(steps)
    with running("worker", *place, "--partitions", rng.choice([1, 3, 4])):
        for kind, what in steps:
            if kind == "policy":
                in_force = what
                done = run(
                    "policy", "publish", world.write_policy(tmp_path / "p.yaml", what), *place
                )
            else:
                wait = ["--wait"] * (rng.random() < 0.3)
                done = run("replay", what, "--as-of", world.as_of, *wait, *place)
            assert done.status == 0, done.err
            time.sleep(rng.choice([0, 0, 0.2]))
        assert run("replay", files[0], "--wait", *place).json["input"]["accepted"] == 0
    alerts = run("alerts", "list", *place).json
    assert settled(alerts) == settled(run("backtest", *place).json["alerts"])
    theirs = [a for a in alerts if a["principal"] in {event["principal"] for event in leaving}]
    assert ("sensitive_bulk_read", data_leaving.ANA) in data_leaving.high_alerts(theirs)
    assert ("sensitive_download", data_leaving.ANA) in data_leaving.high_alerts(theirs)
    alerts = [alert for alert in alerts if alert not in theirs]
    assert oracle.comparable(alerts) == oracle.expected(world, in_force)


def test_corrections_raise_what_was_missed_withdraw_what_was_wrong_and_are_marked(
    place, bootstrap, prefix, tmp_path
):
    def give(name, text, *command):
        (tmp_path / name).write_text(text)
        if command:
            assert run(*command, tmp_path / name, *place).status == 0
        assert (
            run("replay", tmp_path / ("new.csv" if command else name), "--wait", *place).status == 0
        )
        records = read_topic(bootstrap, f"{prefix}.alerts")[len(seen) :]
        seen.extend(records)
        return sorted(
            (
                a["first_event_time"][5:10],
                a["object"],
                a["state"],
                CORRECTION_HEADER in dict(r.headers),
            )
            for r in records
            for a in [json.loads(r.value)]
        )

    def policy(*tables):
        return json.dumps(
            {"sensitive": [{"name": "s", "tables": tables, "allowed_groups": ["hr"]}]}
        )

    seen = []
    (tmp_path / "first.yaml").write_text(policy("a.b.pay"))
    with running("worker", *place):
        run("policy", "publish", tmp_path / "first.yaml", *place)
        newer = f"{FLAT}2026-03-20T09:00:00Z,eve@x.io,getTable,a.b.pay\n"
        assert give("new.csv", newer) == [("03-20", "a.b.pay", "open", False)]
        older = FLAT + "".join(
            f"2026-03-02T09:00:00Z,eve@x.io,getTable,a.b.{t}\n" for t in ("pay", "tax")
        )
        assert give("old.csv", older) == [("03-02", "a.b.pay", "open", True)]
        edited = give("second.yaml", policy("a.b.pay", "a.b.tax"), "policy", "publish")
        assert edited == [("03-02", "a.b.tax", "open", True)]
        assert give("groups.csv", "group,member\nhr,eve@x.io\n") == [
            ("03-02", "a.b.pay", "withdrawn", True),
            ("03-02", "a.b.tax", "withdrawn", True),
            ("03-20", "a.b.pay", "withdrawn", True),
        ]
        assert run("status", *place).json["late"] == 2
