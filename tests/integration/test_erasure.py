"""One person is erased beside a running worker, and their export keeps coming."""

import json
import re
from contextlib import closing

import polars as pl
import zstandard
from kafka import KafkaProducer

from pipeline.evidence.store import Evidence
from pipeline.kafka import audit_batches
from pipeline.kafka.connection import Connection
from pipeline.kafka.reader import Partition, PartitionReader
from pipeline.kafka.topics import TOPIC_SPECS
from pipeline.model.alerts import CORRECTION_HEADER
from tests.support.commands import incidents_on_topic, read_topic, run, running
from tests.support.privacy import files_holding

ANA = "ana.lopez@example.com"
POLICY = f"""
groups:
  hr: [{ANA}]
sensitive:
  - {{name: payroll, tables: [hr.gold.payroll], allowed_groups: [hr]}}
  - {{name: ledger, tables: [fin.gold.ledger], allowed_groups: [finance]}}
checks:
  unusual_read_volume: {{limit: {{reads: 3, window: 1h}}, baseline: false}}
"""


def row(time, name="hr.gold.payroll", who=ANA, action="getTable", **parameters):
    return {
        "event_time": f"2026-03-{time}:00Z",
        "user_identity": {"email": who.title(), "subject_name": "Ms Lopez" if who == ANA else None},
        "source_ip_address": "10.1.2.3" if who == ANA else "10.9.9.9",
        "service_name": "unityCatalog",
        "action_name": action,
        "request_params": parameters or {"full_name_arg": name},
        "response": {"status_code": 200},
    }


def topics_holding(bootstrap, prefix, text):
    """The roles of those with it in any record, or if compacted in the latest of any key."""
    found = set()
    with PartitionReader(Connection(bootstrap), wait_ms=10) as reader:
        places = {p: role for role in TOPIC_SPECS for p in reader.partitions_of(f"{prefix}.{role}")}
        ends, latest = reader.ends(places), {}
        reader.start_at(reader.starts(places))
        for record in reader.read_to(ends):
            is_compacted = TOPIC_SPECS[places[record.place]].config["cleanup.policy"] == "compact"
            latest[record.place, record.key if is_compacted else record.offset] = record
    for record in latest.values():
        value = (record.key or b"") + (record.value or b"")
        frames = [
            value[at.start() :] for at in re.finditer(re.escape(zstandard.FRAME_HEADER), value)
        ]
        opened = [zstandard.ZstdDecompressor().decompressobj().decompress(each) for each in frames]
        if any(text in each.lower() for each in (value, *opened)):
            found.add(places[record.place])
    return found


def test_an_erased_person_is_gone_from_the_evidence_and_judged_as_before(
    bootstrap, prefix, tmp_path
):
    home, policy = tmp_path / "home", tmp_path / "policy.yaml"
    place = ["--bootstrap", bootstrap, "--prefix", prefix, "--home", home, "--json"]
    place += ["--policy", policy, "--partitions", 3]
    policy.write_text(POLICY)

    def replay(name, *rows):
        (tmp_path / name).write_text("".join(json.dumps(each) + "\n" for each in rows))
        done = run("replay", tmp_path / name, "--wait", *place)
        assert done.status == 0, done.err
        return done.json["input"]

    def alerts():
        found = Evidence(str(home / "evidence")).current_alerts()
        return {alert.id: (alert.check, alert.state, alert.count) for alert in found}

    def pages():
        records = read_topic(bootstrap, f"{prefix}.alerts")
        return sum(CORRECTION_HEADER not in dict(record.headers) for record in records)

    grant = json.dumps([{"principal": ANA, "add": ["SELECT"]}])
    export = [
        row("02T09:00"),
        row("02T09:01", "fin.gold.ledger"),
        row("02T10:00", who="bo@example.com", action="updatePermissions", changes=grant,
            securable_type="table", securable_full_name="hr.gold.payroll"),
        row("02T11:00", action="commandSubmit", commandText="SELECT 'secret'",
            path=f"/Users/{ANA}/x"),
        *(row(f"09T09:0{minute}") for minute in range(3)),
        {**row("09T09:05", commandText="SELECT 'secret'"), "event_time": "never"},
    ]  # fmt: skip
    with running("worker", *place):
        assert replay("a.jsonl", *export)["accepted"] == 7
        with closing(KafkaProducer(bootstrap_servers=bootstrap)) as producer:
            producer.send(f"{prefix}.audit.raw", json.dumps(export[0]).encode()).get(30)
        holding = topics_holding(bootstrap, prefix, b"lopez")
        assert holding >= {"audit", "audit.raw", "context", "findings", "rejects", "alerts"}
        assert [path.parent.name for path in files_holding(home, "secret")] == ["rejects"]
        before, paged = alerts(), pages()
        assert {"sensitive_read_by_non_member", "direct_user_grant"} <= {
            a[0] for a in before.values()
        }

        done = run("evidence", "erase", ANA.upper(), "--yes", *place)
        assert done.status == 0, done.err
        assert not files_holding(home, "lopez", "10.1.2.3")
        incidents = json.dumps(incidents_on_topic(bootstrap, prefix)).lower()
        assert (done.json["pseudonym"] in incidents, "lopez" in incidents) == (True, False)
        left = done.json["cannot_change"]
        until = {topic["topic"].removeprefix(prefix): topic["until"] for topic in left["kafka"]}
        assert until.keys() == {".alerts", ".incidents", ".fences", ".reads", ".deliveries"}
        assert min(until.values()) > done.json["erased_at"]
        assert left["policy_file"]["lines"] == [3]
        assert topics_holding(bootstrap, prefix, b"lopez") == set()

        audit = [Partition(f"{prefix}.audit", number) for number in range(3)]
        with PartitionReader(Connection(bootstrap)) as tail:
            tail.start_at(tail.ends(audit))
            assert replay("a.jsonl", *export)["accepted"] == 0
            sent = [
                audit_batches.decode(r.value, whole=True).events
                for r in tail.read_to(tail.ends(audit))
            ]
        text = pl.concat(sent).write_json().lower()
        assert (done.json["pseudonym"] in text, "lopez" in text, "secret" in text) == (
            True,
            False,
            False,
        )
        # A late read has a closed day judged again, from the evidence.
        assert replay("b.jsonl", row("02T12:00"))["accepted"] == 1
        assert (alerts(), pages()) == (before, paged)

    # This one starts from the snapshot, and the policy file still has the name.
    with running("worker", *place):
        (tmp_path / "feed").mkdir()
        (tmp_path / "feed" / "c.jsonl").write_text(json.dumps(row("09T09:10")) + "\n")
        assert run("follow", "folder", tmp_path / "feed", "--once", *place).status == 0
        assert replay("b.jsonl", row("02T12:00"))["accepted"] == 0
        new = [alert for alert_id, alert in alerts().items() if alert_id not in before]
        assert new == [("unusual_read_volume", "open", 4)]
    assert not files_holding(home, "lopez", "10.1.2.3")
    assert topics_holding(bootstrap, prefix, b"lopez") == set()
    assert Evidence(str(home / "evidence")).rejects.count() == 1
    tested = run("backtest", *place).json["alerts"]
    assert sorted((a["check"], a["state"], a["count"]) for a in tested) == sorted(alerts().values())
