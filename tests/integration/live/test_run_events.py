"""Run events at the inlet and on topics, as far as the `runs` topic."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
import uuid
from contextlib import closing

import pytest
from kafka import KafkaProducer

import auditline
from pipeline.kafka.connection import Connection
from pipeline.kafka.frame_batches import RUN_BATCHES
from pipeline.kafka.lease import Share
from pipeline.kafka.progress import FEED, INLETS, ProgressBoard
from pipeline.kafka.reader import PartitionReader
from pipeline.kafka.services import Services
from pipeline.kafka.topics import ensure_topics
from pipeline.model.run_events import EVENT_TYPE
from producers.relay.relay import run_relays
from tests.support.brokers import wait_until
from tests.support.commands import read_topic, run
from tests.support.feeding import ids_sent, read
from tests.support.inlet import TOKEN, running_inlet
from tests.support.paths import ROOT

RUNS, AT = "/api/v1/runs", "2026-03-02T08:00:00Z"
ENVELOPE = {"specversion": "1.0", "type": EVENT_TYPE, "source": "/etl", "id": "1", "time": AT}
DOC = ROOT / "docs/tasks/report-pipeline-runs.md"


def event(run_id, **more):
    return {"pipeline_id": "orders", "run_id": run_id, "status": "completed"} | more


def openlineage(run_id):
    job = {"namespace": "etl", "name": "copy"}
    return {"eventType": "FAIL", "eventTime": AT, "run": {"runId": run_id}, "job": job}


def reports(bootstrap, prefix):
    frames = [
        RUN_BATCHES.decode(record.value) for record in read_topic(bootstrap, f"{prefix}.runs")
    ]
    return [row for frame in frames for row in frame.select("run_id", "status").rows()]


@pytest.fixture(scope="module")
def server(bootstrap, tmp_path_factory):
    topics = ensure_topics(Connection(bootstrap), f"test-{uuid.uuid4().hex[:12]}", 1)
    with running_inlet(tmp_path_factory.mktemp("home"), topics, bootstrap) as server:
        server.reports = lambda: reports(bootstrap, topics.prefix)
        yield server


def test_kafka_holds_a_run_in_any_mode_when_it_is_answered(server):
    sent = [
        (event("bare", completed_at=AT), {}),
        ([event("listed", completed_at=AT)], {}),
        (ENVELOPE | {"data": event("whole")}, {"Content-Type": "application/cloudevents+json"}),
        ([ENVELOPE | {"data": event("batch")}], {}),
        (event("binary"), {f"Ce-{k}": v.replace(":", "%3A") for k, v in ENVELOPE.items()}),
    ]
    for body, headers in sent:
        assert server.post(body, RUNS, headers) == (200, {"runs": 1, "failed_events": []})
    assert server.post(event("unasked", completed_at=AT), RUNS, token="wrong")[0] == 401
    assert server.post(openlineage("lineage"))[0] == 200
    ids = {run_id for run_id, _ in server.reports()}
    assert {"bare", "listed", "whole", "batch", "binary", "lineage"} <= ids - {"unasked"}
    assert "unasked" not in ids


def test_a_bad_event_is_refused_with_its_field_and_does_not_cost_the_others(server):
    bad = event("bad", completed_at=AT, rows_processed=-1)
    status, answer = server.post(bad, RUNS)
    assert status == 400 and re.search("rows_processed.*whole number", answer["error"])
    assert answer["error"] in {reject["reason"] for reject in server.rejects()}
    status, answer = server.post([7, event("good", completed_at=AT), bad], RUNS)
    assert (status, [failed["index"] for failed in answer["failed_events"]]) == (200, [0, 2])
    assert ("good", "completed") in server.reports()
    start = ENVELOPE | {"type": "auditline.Pipeline.RunStarted", "data": {}}
    others = [b"{", b"7", {}, read(1), start, ENVELOPE | {"type": "other", "data": event("x")}]
    assert [server.post(body, RUNS)[0] for body in others] == [400] * len(others)


def test_the_cloudevents_handshake_is_answered_to_a_holder_of_the_token(server):
    def ask(token):
        headers = {"Authorization": f"Bearer {token}", "WebHook-Request-Origin": "sender"}
        with server.connect() as connection:
            connection.request("OPTIONS", RUNS, headers=headers)
            answer = connection.getresponse()
            return answer.status, answer.getheader("WebHook-Allowed-Origin")

    assert [ask(TOKEN), ask("wrong")] == [(200, "*"), (401, None)]


def test_a_job_killed_outright_shows_as_running_once_its_folder_is_sent(server, tmp_path):
    script = """
import auditline, os
with auditline.pipeline_run("orders", run_id="ended", keep_in="kept", timeout_s=60): pass
with auditline.pipeline_run("orders", run_id="killed", keep_in="kept", timeout_s=60): os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 9
    [file] = run("inspect", tmp_path / "kept", "--json").json
    assert (file["kind"], file["accepted"], file["rejected"]) == ("runs", 1, 0)
    sent = auditline.send_kept_runs(tmp_path / "kept", url=server.url, token=TOKEN)
    assert (sent.sent, sent.left) == (2, 0)
    assert {("ended", "completed"), ("killed", "running")} <= set(server.reports())


@pytest.mark.parametrize("language", ["sh", "python"])
def test_the_examples_in_the_docs_report_their_runs(server, language, tmp_path):
    if language == "sh" and not shutil.which("curl"):
        pytest.skip("curl is not installed. Install it to test the manual's example.")
    blocks = re.findall(rf"^```{language}\n(.*?)^```", DOC.read_text(), re.M | re.S)
    script = "".join(blocks)
    command = {
        "sh": ["sh", "-c", blocks[0]],
        "python": [sys.executable, "-c", f"load_orders = lambda: 3\n{script}\nload()"],
    }[language]
    given = {"AUDITLINE_INLET_URL": server.url, "AUDITLINE_INLET_TOKEN": TOKEN, "no_proxy": "*"}
    before = len([report for report in server.reports() if report[1] != "running"])
    subprocess.run(command, env=os.environ | given, cwd=tmp_path, check=True)
    ended = [status for _, status in server.reports() if status != "running"][before:]
    assert ended == {"sh": ["completed"], "python": ["completed", "failed", "completed"]}[language]


def test_one_relay_serves_every_raw_topic_and_runs_start_no_watch(kafka, bootstrap, prefix):
    connection, stop = Connection(bootstrap), threading.Event()
    topics = ensure_topics(connection, prefix, 1)
    kafka.send(topics["audit.raw"], [read(1)])
    kafka.send(topics["lineage.raw"], [openlineage("lineage")])
    kafka.send(topics["runs.raw"], [event("bare", completed_at=AT), event("no time")])
    with closing(KafkaProducer(bootstrap_servers=bootstrap)) as producer:
        headers = [(f"ce_{name}", value.encode()) for name, value in ENVELOPE.items()]
        value = json.dumps(event("binary")).encode()
        producer.send(topics["runs.raw"], value, headers=headers).get(60)

    with (
        closing(Services(connection, topics)) as services,
        PartitionReader(connection, wait_ms=20) as tail,
    ):
        board = ProgressBoard(tail, topics)

        def positions():
            board.refresh(0.1)
            return [board.position(FEED + feed, services.place(INLETS[feed])) for feed in INLETS]

        # With more workers than partitions, the leader has none.
        steps = iter([True] * 4)
        run_relays(services, stop, Share(range(0), leads=True), lambda: next(steps, False))
        assert positions() == [0, 0, 0]
        whole = Share(range(topics.partitions), leads=True)
        relay = threading.Thread(target=run_relays, args=(services, stop, whole, lambda: True))
        relay.start()
        try:
            wait_until(lambda: positions() == [1, 1, 3], "the relay")
        finally:
            stop.set()
            relay.join()
    assert {run_id for run_id, _ in reports(bootstrap, prefix)} == {"lineage", "bare", "binary"}
    assert (ids_sent(bootstrap, prefix), len(read_topic(bootstrap, topics["rejects"]))) == (
        ["e1"],
        1,
    )
    assert board.feeds()[FEED + "runs-inlet"] is None


def test_follow_kafka_takes_runs_but_not_from_our_own_inlet(kafka, place, bootstrap, prefix):
    topic = kafka.create(f"{prefix}-events")
    kafka.send(topic, [ENVELOPE | {"data": event("followed")}])
    assert run("follow", "kafka", topic, "--once", *place).status == 0
    assert reports(bootstrap, prefix) == [("followed", "completed")]
    assert "our own inlet" in run("follow", "kafka", f"{prefix}.runs.raw", "--once", *place).err
