"""The tags of each object over time: those assigned, and those that data classification found."""

from collections.abc import Sequence

from pipeline.catalog.context import Context
from pipeline.catalog.derived import ContextPart, derived
from pipeline.catalog.grants import while_named
from pipeline.catalog.renames import NameHistory, Renames
from pipeline.catalog.timeline import Holding, holdings, in_metastore, metastores_of
from pipeline.model.facts import Fact, Kind
from pipeline.model.times import ALWAYS, NEVER

# The facts that `Tags` reads.
TAG_KINDS: tuple[Kind, ...] = ("tag", "classification", "rename")


class Tags(ContextPart):
    """Every tag in a context. Tags follow their object when its schema or catalog is renamed.

    A classification counts as a tag from its first detection, until an event removes that tag from
    the column. A list of tags that omits it does not end it, since detections need not be assigned.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._assigned = context.facts("tag")
        self._detected = context.facts("classification")
        self.renames = Renames.of_containers(context)

    @property
    def names(self) -> list[str]:
        """Every name that may have borne a tag."""
        stated = [*self._assigned, *self._detected]
        return list(dict.fromkeys((*stated, *self.renames.renamed(stated))))

    def about(self, name: str) -> tuple[Fact, ...]:
        """The facts about each object that ever had the name, under any of its names."""
        if not self.renames.cuts(name):
            return self._under(name)
        return tuple(f for each in self.renames.name_histories(name) for f in self.facts(each))

    def facts(self, name_history: NameHistory) -> Sequence[Fact]:
        """The facts about one object, under any of its names."""
        found = [
            fact
            for name, start_us, end_us in name_history
            for fact in self._under(name)
            if start_us <= fact.time_us < end_us
        ]
        for name, _, end_us in name_history:
            # An undated export that first shows a name after its end was made before the rename.
            snapshots = [fact for fact in self._under(name) if fact.is_snapshot]
            first_us = min((fact.time_us for fact in snapshots), default=ALWAYS)
            found += [
                fact._replace(time_us=end_us - 1)
                for fact in snapshots
                if fact.op == "loaded" and fact.time_us == first_us >= end_us and fact not in found
            ]
        return found

    def holdings(self, name: str, metastore_id: str = "") -> list[Holding]:
        """The tags under a name, each cut to the time when its object had that name."""
        return [
            tag._replace(start_us=start_us, end_us=end_us)
            for name_history in self.renames.name_histories(name)
            for tag in self.on(name_history, metastore_id)
            for start_us, end_us in while_named(tag.start_us, tag.end_us, name_history, name)
        ]

    @derived
    def on(self, name_history: NameHistory, metastore_id: str) -> list[Holding]:
        """The tags that one object ever bore. A `metastore_id` of "" asks about all."""
        facts = self.facts(name_history)
        return [
            tag
            for each in ([metastore_id] if metastore_id else metastores_of(facts))
            for tag in _held(in_metastore(facts, each))
        ]

    def _under(self, name: str) -> tuple[Fact, ...]:
        return self._assigned.get(name, ()) + self._detected.get(name, ())


def _held(facts: list[Fact]) -> list[Holding]:
    assigned = [fact for fact in facts if fact.kind == "tag"]
    found = holdings(assigned)
    for detection in facts:
        if detection.kind == "classification" and detection.subject:
            _, op, time_us, _, tag, value, *_ = detection
            start_us = ALWAYS if op == "loaded" else time_us
            removed = (f.time_us for f in assigned if f.op == "remove" and f.subject == tag)
            end_us = min((at for at in removed if at > start_us), default=NEVER)
            found.append(Holding(tag, value, start_us, end_us, detection))
    return found
