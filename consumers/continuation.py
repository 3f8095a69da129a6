"""Continuing existing evidence on other topics: a new home, prefix or cluster.

The evidence is the state of record. Before any part runs on the new topics, they get its facts,
policies and alerts, and the state that the agents would have had after its events. Every step is
harmless to repeat, so whoever comes next finishes a continuation that was interrupted.
"""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Set
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count

import polars as pl

from consumers.agent.checkpoints import Checkpoint, Checkpoints
from consumers.alerts.state import (
    MEANINGS,
    POSITIONS,
    load_alerts,
    load_state,
    new_alert_writer,
    send_state,
)
from consumers.archiver.topic_rows import number_policies_after_stored, policy_rows
from consumers.archiver.upgrade import is_judged_by_older_meanings
from consumers.common.stale_findings import findings_turn, send_findings
from pipeline.alerts.alert_map import AlertMap
from pipeline.baseline.history import DEPTH
from pipeline.baseline.learner import BaselineLearner
from pipeline.checks import unusual_read_volume
from pipeline.checks.registry import RUN_CHECKS
from pipeline.engine.findings import Findings
from pipeline.engine.open_days import OpenDays, Watermarks
from pipeline.evidence import layouts
from pipeline.evidence.ownership import EvidenceOwner
from pipeline.evidence.store import Evidence
from pipeline.kafka.context_topic import Update
from pipeline.kafka.lease import Lease
from pipeline.kafka.progress import FEED, HEARTBEAT_S, ProgressBoard
from pipeline.kafka.reader import PartitionReader
from pipeline.kafka.services import Services
from pipeline.kafka.transactions import KeyedRecord
from pipeline.model.alerts import CORRECTION_HEADER
from pipeline.model.day_notes import HISTORY_DAYS
from pipeline.model.errors import InputError
from pipeline.model.names import partition_of
from pipeline.model.times import DAY_US, NEVER, now_us, parse_iso
from pipeline.policy.schema import Policy

log = logging.getLogger(__name__)

_ALERTS_A_TRANSACTION = 10_000


def continue_evidence(
    services: Services, evidence_url: str, between_steps: Callable[[], None] = lambda: None
) -> None:
    """Returns when these topics feed the evidence: at once if they do, or if there is none yet.

    Raises InputError if other workers are writing to it, or these topics feed other evidence.
    """
    identity = services.topics.identity
    if EvidenceOwner(evidence_url).is_by(identity):
        return
    lease, done = Lease(services, "continuation"), threading.Event()

    def step(owner: EvidenceOwner | None = None) -> None:
        services.connection.on_wait()
        between_steps()
        if owner:
            owner.beat(identity)

    def attempt(_: object) -> None:
        owner = EvidenceOwner(evidence_url)
        if not owner.is_by(identity):
            _refuse_used_topics(services, Evidence(evidence_url), step)
            owner.wait_until_free(identity, step)
            log.info("Continuing the evidence at %s on these topics.", evidence_url)
            with owner.taken_over_by(identity) as evidence:
                _Continuation(services, evidence, partial(step, owner)).run()
        done.set()

    with ThreadPoolExecutor(1, "continuation-lease") as threads:
        kept = threads.submit(lease.keep)
        kept.add_done_callback(lambda _: done.set())
        lease.serve(attempt, done)
        kept.result()


def _refuse_used_topics(services: Services, evidence: Evidence, step: Callable[[], None]) -> None:
    prefix, asked_s = services.topics.prefix, time.time()
    with PartitionReader(services.connection, wait_ms=50) as reader:
        board = ProgressBoard(reader, services.topics)
        archiver = board.parts.get("archiver")
        if archiver and archiver.evidence_id != evidence.events.id:
            raise InputError(
                f"The {prefix} topics feed other evidence than that at {evidence.url}, and the two "
                "would be mixed. To continue it, name a new --home or --prefix."
            )
        # A worker that has only just stopped still has a fresh report, so wait for its next.
        while time.time() - (last_s := _last_report_s(board)) < 2 * HEARTBEAT_S:
            if last_s > asked_s:
                raise InputError(
                    f"Workers run on the {prefix} topics without the evidence at {evidence.url}. "
                    "Stop them, run this again, and then start them."
                )
            step()
            board.refresh(0.2)


def _last_report_s(board: ProgressBoard) -> float:
    reports = (each.at_s for name, each in board.parts.items() if not name.startswith(FEED))
    return max(reports, default=0)


class _Continuation:
    """Fills new topics from the evidence."""

    def __init__(self, services: Services, evidence: Evidence, step: Callable[[], None]) -> None:
        self._services, self._evidence, self._step = services, evidence, step
        self._sender = services.sender()

    def run(self) -> None:
        stamp, alerts = self._send_context(), self._evidence.alert_map()
        self._send_alerts(stamp, alerts)
        self._rebuild_agents(stamp, _volume_alerts_by_day(alerts))

    def _send_context(self) -> int:
        feed, table = self._services.context, self._evidence.policies
        feed.catch_up()
        stored_offset = table.offset(table.source(feed.place))
        number_policies_after_stored(table, stored_offset)
        unstored = policy_rows(table, feed.log.between(stored_offset, feed.log.position))
        # All of them, so that a worker still knows a policy file that has since been replaced.
        policies = pl.concat([table.scan().select(unstored.columns).collect(), unstored])
        facts = feed.latest.unknown(layouts.facts_of(self._evidence.facts.scan()))
        feed.publish(self._sender, Update(facts=facts, is_quiet=True))
        for position, document in sorted(dict(policies.rows()).items()):
            policy = Policy.model_validate_json(document)
            feed.publish(
                self._sender, Update(policy=policy, is_quiet=True, stored_position=position)
            )
            self._step()
        return feed.catch_up()

    def _send_alerts(self, stamp: int, stored: AlertMap) -> None:
        """Send the current alerts as corrections, which page nobody. Ids and revisions carry on."""
        services = self._services
        with new_alert_writer(services) as writer, PartitionReader(services.connection) as reader:
            positions = load_state(services, reader).positions
            known, _ = load_alerts(services, reader)
            first_run_us = NEVER
            for number, alert in enumerate(stored.values(), 1):
                if alert.check in RUN_CHECKS and alert.first_event_time:
                    first_run_us = min(first_run_us, parse_iso(alert.first_event_time))
                ours = known.get(alert.id)
                if ours and ours.revision == alert.revision and ours != alert:
                    # These topics fed the evidence before, and never stored their last word.
                    alert = alert.model_copy(update={"revision": alert.revision + 1})
                if not ours or ours.revision < alert.revision:
                    record: KeyedRecord = alert.id, alert.document(), [(CORRECTION_HEADER, b"true")]
                    writer.send_all(services.topics["alerts"], [record])
                if number % _ALERTS_A_TRANSACTION == 0:
                    writer.commit()
                    self._step()
            positions.context_position = stamp
            positions.meanings = 1 if is_judged_by_older_meanings(self._evidence) else MEANINGS
            positions.first_run_us = min(positions.first_run_us, first_run_us)
            if thinned := self._evidence.thinned_days():
                last_day = max([*thinned, *self._evidence.days_to_judge()])
                positions.note_ages.short_until_day = min(max(thinned) + HISTORY_DAYS, last_day)
            send_state(services, writer, [(POSITIONS, positions)])
            writer.commit()

    def _rebuild_agents(self, stamp: int, alerted: Mapping[int, Set[str]]) -> None:
        """Judge the stored days as the agents would, and leave them a checkpoint each."""
        services, events = self._services, self._evidence.events
        read_context = services.context.log.read_context_at(stamp)
        agents = [
            OpenDays(read_context, Watermarks(is_continued=True), learner=BaselineLearner(n))
            for n in range(services.topics.partitions)
        ]
        # Where retention has taken events, the stored alerts say more than what is left.
        thinned = self._evidence.thinned_days()
        spared = {each for day in thinned for each in (day, day + 1)}
        short_of_history = {day + later for day in thinned for later in range(DEPTH + 1)}
        turns = count(findings_turn(services) + 1)

        def send(findings: Findings) -> None:
            header = {"lane": "evidence", "turn": next(turns)}
            send_findings(services, self._sender, header, stamp, findings)

        for day in self._evidence.days_to_judge():
            stored = events.read_latest(partial(self._evidence.activity, day)).collect()
            for number, own in _by_partition(
                read_context.context.erasures.in_frame(stored), len(agents)
            ):
                agents[number].add(own, is_quiet=True, sent_us=now_us())
                for findings in agents[number].flush():
                    findings.cases = [case for case in findings.cases if case.day not in spared]
                    findings.thinned_days, findings.is_restoring = sorted(spared), True
                    for note in findings.notes:
                        note.is_news, note.is_partial = False, note.day in spared
                    if findings.volume:
                        findings.volume.spared_days = sorted(spared)
                        if day in short_of_history:
                            _leave_volume_as_stored(findings, alerted.get(day, set()))
                    send(findings)
                self._step()
        restored = Findings(principals=[], first_day=0, last_day=0, cases=[])
        send(restored)
        with PartitionReader(services.connection) as reader:
            checkpoints, ends = (
                Checkpoints(services, reader),
                reader.ends(services.audit_partitions),
            )
            offsets = {place: events.offset(events.source(place)) for place in ends}
            for (place, offset), days in zip(sorted(offsets.items()), agents, strict=True):
                state = Checkpoint(offset, stamp, days.marks, days.dirty, days.learner.history)
                checkpoints.save(place.partition, state)
        if ends != offsets and (stored_days := self._evidence.days_to_judge()):
            # An agent may have reported on these records already, and a repeat would be ignored.
            services.mark_partitions(rejudge_from_day=stored_days[0])


def _volume_alerts_by_day(alerts: AlertMap) -> dict[int, set[str]]:
    principals = defaultdict[int, set[str]](set)
    for alert in alerts.values():
        if alert.check == unusual_read_volume.NAME and alert.principal and alert.first_event_time:
            principals[parse_iso(alert.first_event_time) // DAY_US].add(alert.principal)
    return principals


def _leave_volume_as_stored(findings: Findings, alerted: Set[str]) -> None:
    """Neither raise nor withdraw a read-volume alert on a day whose baselines have lost days."""
    assert findings.volume
    findings.principals = [name for name in findings.principals if name not in alerted]
    findings.volume.candidates = []
    for summary in findings.volume.summaries:
        # Its peaks still serve as peers, but without its scores it would lower the threshold.
        summary.weeks = 0


def _by_partition(events: pl.DataFrame, partitions: int) -> Iterator[tuple[int, pl.DataFrame]]:
    numbers = {name: partition_of(name, partitions) for name in events["principal"].unique()}
    for number in set(numbers.values()):
        names = [name for name, own in numbers.items() if own == number]
        yield number, events.filter(pl.col("principal").is_in(names))
