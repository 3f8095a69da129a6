"""What a pipeline writes, and every dataset that lineage says is made from that."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from pipeline.catalog.context import Context
from pipeline.catalog.derived import ContextPart, derived
from pipeline.catalog.indexes import gathered
from pipeline.lineage.history import Flow, LineageHistory
from pipeline.lineage.metastores import name_of
from pipeline.lineage.placed import PlacedLineage, metastores_in
from pipeline.lineage.walk import walk_nodes
from pipeline.model.times import NEVER

_SOURCE, _JOB = "source", "job"


class Downstream(ContextPart):
    """Today's flows between datasets, under today's names."""

    def outputs(self, named: Sequence[str], *jobs: str) -> list[str]:
        """A pipeline's outputs: those named, or else what lineage says that its jobs write.

        A storage path is replaced by its table.
        """
        return list(dict.fromkeys(map(name_of, self._written(tuple(named), jobs))))

    def beyond(self, named: Sequence[str], *jobs: str) -> list[str]:
        """The other datasets made from its `outputs`, nearest first."""
        return self._beyond(frozenset(self._written(tuple(named), jobs)))

    @derived
    def _beyond(self, keys: frozenset[str]) -> list[str]:
        return _Flows(self._placed().by_keys).beyond(keys) if keys else []

    @derived
    def _written(self, named: tuple[str, ...], jobs: tuple[str, ...]) -> list[str]:
        placed = self._placed()
        flows = _Flows(placed.by_keys)
        by_jobs = {key for job in jobs for key in flows.targets(_JOB, job)}
        keys = [] if named else sorted(by_jobs, key=name_of)
        for name in named:
            anywhere = [each for key in placed.placement.keys(name) for each in flows.latest(key)]
            # The job's own lineage says which metastore's table it writes.
            keys += [key for key in anywhere if key in by_jobs] or anywhere
        return keys

    def _placed(self) -> PlacedLineage:
        return PlacedLineage(self.context, tuple(metastores_in(self.context)))


class _Flows(ContextPart):
    """The same between keys."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._history = LineageHistory(context)

    def beyond(self, keys: frozenset[str]) -> list[str]:
        levels = islice(walk_nodes(keys, lambda key: self.targets(_SOURCE, key)), 1, None)
        found = (name for level in levels for name in sorted(map(name_of, level)))
        outputs = set(map(name_of, keys))
        return [name for name in dict.fromkeys(found) if name not in outputs]

    def targets(self, of: str, name: str) -> set[str]:
        """What a `_SOURCE` leads to, or a `_JOB` writes."""
        return set().union(*self._gather().get((of, name), {}).values())

    def latest(self, key: str, time_us: int = NEVER) -> list[str]:
        """Today's keys for the datasets that had this key or address at this time."""
        history = self._history
        return [history.renames.latest_name(each, time_us) for each in history.datasets_at(key)]

    @derived
    def _sources(self) -> set[str]:
        return set(self.context.facts("flow"))

    @gathered(_sources)
    def _gather(self, stated: str) -> dict[tuple[str, str], set[str]]:
        found: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        history = self._history
        sources = history.datasets_read(stated)
        for flow in history.flows_from(stated):
            targets = self._reached_by(flow)
            for source in sources:
                # Only the flow's first time is known, so its source may have either name today.
                for time_us in (NEVER, flow.first_us):
                    found[_SOURCE, history.renames.latest_name(source, time_us)].update(targets)
            found[_JOB, flow.step.entity].update(targets)
        return dict(found)

    def _reached_by(self, flow: Flow) -> list[str]:
        if not flow.is_defining:
            return self.latest(flow.target, flow.first_us)
        held = self._history.when_held(flow).items()
        current = (key for key, when in held if when and when[-1][1] == NEVER)
        return [each for key in current for each in self.latest(key)]
