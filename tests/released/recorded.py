"""What a release recorded, copied into a home of its own."""

import base64
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

from consumers.agent.checkpoints import Checkpoints
from pipeline.alerts.folding import AlertFolder
from pipeline.evidence.store import Evidence
from pipeline.kafka import audit_batches
from pipeline.kafka.context_topic import ContextLog
from pipeline.kafka.reader import Partition, Record
from pipeline.sensitivity.returned_rows import UNKNOWN
from tests.support.commands import run, settled
from tests.support.schedules import Agent, Schedule

_LOOKUPS = {
    "hr.gold.pay": ("medium", "held", "they could select from it"),
    "dev.tmp.copy": ("low", "unknown", "its grants are not known"),
}


class Release:
    def __init__(self, commit, home):
        self.folder, self.home = Path(__file__).parent / commit, home
        shutil.copytree(self.folder / "evidence", home / "evidence")
        self.alerts = settled(self.document("alerts.json"))
        self.log = ContextLog()
        for record in self.records("context"):
            self.log.take(record.offset, record.value)
        self.context = self.log.context_at(self.log.position)

    @property
    def evidence(self):
        return Evidence(str(self.home / "evidence"))

    @property
    def corrected_alerts(self):
        """Its alerts, with what a read alert now says.

        The summary names the rule. A lookup alone is judged by the route that its maker holds, and
        oto holds none.
        """
        found = {}
        for alert_id, alert in self.alerts.items():
            is_read = alert["check"] == "sensitive_read_by_non_member"
            if not is_read:
                found[alert_id] = alert
            elif alert["details"]["evidence_kind"] == "data_access":
                found[alert_id] = alert | {
                    "summary": f"{alert['summary']} (rule 'pay'); {UNKNOWN}",
                    "details": alert["details"] | UNKNOWN.details(),
                }
            elif alert["principal"] != "oto@example.com":
                severity, route, words = _LOOKUPS[alert["object"]]
                summary = alert["summary"].replace(" read ", " looked up ")
                found[alert_id] = alert | {
                    "severity": severity,
                    "summary": f"{summary} (rule 'pay'); {words}, and no data access was logged",
                    "details": alert["details"] | {"route": route},
                }
        return found

    def document(self, name):
        return json.loads((self.folder / name).read_text())

    def records(self, topic):
        lines = map(json.loads, (self.folder / "topics.jsonl").read_text().splitlines())
        found = [
            Record(
                Partition(topic, line.get("partition", 0)),
                line["offset"],
                line["value"] and base64.b64decode(line["value"]),
                line.get("key") and line["key"].encode(),
            )
            for line in lines
            if line["topic"] == topic
        ]
        assert found
        return found

    def read_all(self, place):
        """As a reader of the topics would."""
        return [record for record in self.records(place.topic) if record.place == place]

    def checkpoint(self, partition, partitions):
        topics = SimpleNamespace(partitions=partitions)
        services = SimpleNamespace(sender=lambda: None, place=Partition, topics=topics)
        return Checkpoints(services, self).load(partition)

    def agent(self, partition, partitions):
        """Today's agent, started from the release's checkpoint and log."""
        schedule = Schedule(partitions)
        schedule.context = self.log
        schedule.alert_folder = AlertFolder(self.context, self.evidence.current_alerts())
        schedule.alert_folder.take_context(self.context)
        records = self.read_all(Partition("audit", partition))
        log = [audit_batches.decode(record.value, whole=False) for record in records]
        *state, history = self.checkpoint(partition, partitions)
        agent = Agent(schedule, partition, log, (*state, history.frame()))
        schedule.agents[partition] = agent
        return agent

    def run(self, *arguments):
        done = run(*arguments, "--home", self.home, "--json")
        assert done.status in (0, 1), done.err
        return done.json


def documents(alerts):
    return settled(json.loads(alert.model_dump_json()) for alert in alerts)
