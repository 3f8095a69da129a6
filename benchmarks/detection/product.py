"""The protocol, run through auditline's own rule code."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from benchmarks.detection.protocol import NO_OBJECT, Incident, Reads, Trace
from pipeline.baseline.candidates import Candidate, VolumeFindings
from pipeline.baseline.thresholds import VolumeThresholds
from pipeline.catalog.context import Context
from pipeline.checks.common.read_context import ReadContext
from pipeline.engine.open_days import OpenDays
from pipeline.model.events import CHECK_SCHEMA, LOOKUP, OK, in_schema

Days = set[tuple[str, int]]
_DOMAIN = "@example.com"
_EVENTS_A_BATCH = 1_000_000


class Product:
    """Each incident is a copy of its victim under another name, which the agents' code judges.

    The copies meet the thresholds and peers of the untouched trace, so none affects another.
    """

    def __init__(self, trace: Trace, incidents: Sequence[Incident]) -> None:
        self._incidents = incidents
        self._untouched = _judged(trace.principals)
        self._injected: dict[int, list[Candidate]] = {
            number: [] for number in range(len(incidents))
        }
        batch: dict[str, Reads] = {}
        for number, incident in enumerate(incidents):
            batch[str(number)] = incident.reads
            size = sum(len(reads.seconds) for reads in batch.values())
            if size > _EVENTS_A_BATCH or number == len(incidents) - 1:
                for candidate in _judged(batch).candidates:
                    self._injected[int(candidate.principal.removesuffix(_DOMAIN))].append(candidate)
                batch = {}

    def alerts(self, wanted_load: float) -> tuple[Days, list[set[int]]]:
        """The untouched trace's alerts, and for each incident the days on which it has one."""
        thresholds = VolumeThresholds(wanted_load)
        thresholds.take(self._untouched, (), range(2**31))
        alerts = {(v.principal.removesuffix(_DOMAIN), v.day) for v in thresholds.settle() if v.case}
        return alerts, [
            {case.day or 0 for case in thresholds.would_raise(candidates)}
            for candidates in self._injected.values()
        ]


def _judged(principals: Mapping[str, Reads]) -> VolumeFindings:
    days = OpenDays(ReadContext(Context()))
    days.add(events_of(principals))
    _, findings = days.flush()
    assert findings.volume
    return findings.volume


def events_of(principals: Mapping[str, Reads]) -> pl.DataFrame:
    """Each job as a person's read."""
    sizes = [len(reads.seconds) for reads in principals.values()]
    names = pl.Series([name + _DOMAIN for name in principals])
    rows = pl.DataFrame(
        {
            "second": np.concatenate([reads.seconds for reads in principals.values()]),
            "object": np.concatenate([reads.objects for reads in principals.values()]),
            "principal": names.gather(np.repeat(np.arange(len(sizes)), sizes)),
        }
    )
    events = rows.select(
        event_time=pl.col("second") * 1_000_000,
        event_id=pl.int_range(pl.len()),
        principal="principal",
        action=pl.lit("getTable"),
        object=pl.when(pl.col("object") != NO_OBJECT).then(pl.format("trace.jobs.t{}", "object")),
        more_objects=None,
        outcome=pl.lit(OK),
        metastore_id=None,
        access=pl.lit(LOOKUP),
    )
    return in_schema(events).cast(CHECK_SCHEMA)
