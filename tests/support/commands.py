"""Running auditline as a user would."""

import io
import json
import signal
import subprocess
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass

from kafka import KafkaConsumer, TopicPartition

from auditline.cli import main
from consumers.alerts.incidents_topic import incident_record
from pipeline.alerts.incidents import incidents_of
from pipeline.model.alerts import Alert

COMMAND = [sys.executable, "-P", "-m", "auditline"]


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


def run(*arguments):
    """In this process, which spares a second of imports."""
    out, err = io.StringIO(), io.StringIO()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with redirect_stdout(out), redirect_stderr(err):
            status = main([str(argument) for argument in arguments])
    except SystemExit as exit:
        status = exit.code
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return Result(status, out.getvalue(), err.getvalue())


@contextmanager
def running(*arguments, **options):
    """A command that serves until stopped. It must still be running at the end, and exit 0."""
    process = subprocess.Popen([*COMMAND, *map(str, arguments)], text=True, **options)
    try:
        yield process
        assert process.poll() is None, "it stopped by itself"
        process.terminate()
        assert process.wait(60) == 0
    finally:
        process.kill()
        process.communicate()


def settled(alerts):
    """What must be the same in every run: all but the bookkeeping, and not the withdrawn."""
    return {
        alert["id"]: {k: v for k, v in alert.items() if k not in ("revision", "detected_at")}
        for alert in alerts
        if alert["state"] != "withdrawn"
    }


def read_topic(bootstrap, topic):
    """Every committed record of a single-partition topic, as any outsider would read it."""
    consumer = KafkaConsumer(bootstrap_servers=bootstrap, isolation_level="read_committed")
    try:
        partition = TopicPartition(topic, 0)
        consumer.assign([partition])
        consumer.seek_to_beginning(partition)
        end, records = consumer.end_offsets([partition])[partition], []
        while consumer.position(partition) < end:
            records += consumer.poll(200).get(partition, [])
        return records
    finally:
        consumer.close()


def incidents_on_topic(bootstrap, prefix):
    """What a reader of the incidents topic ends up with. It must follow from the alerts topic."""
    alerts, incidents = (
        {record.key.decode(): record.value for record in read_topic(bootstrap, f"{prefix}.{role}")}
        for role in ("alerts", "incidents")
    )
    expected = incidents_of(map(Alert.model_validate_json, filter(None, alerts.values())))
    found = {key: json.loads(value) for key, value in incidents.items() if value}
    assert found == {each.id: json.loads(incident_record(each)) for each in expected}
    return found


def complaint(result):
    [message] = [line for line in result.err.splitlines() if not line.endswith("...")]
    assert result.out == ""
    return result.status, message
