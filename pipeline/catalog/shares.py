"""Delta Sharing over time: what each share held, and who received it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import Final, NamedTuple

from pipeline.catalog.context import Context
from pipeline.catalog.renames import NameHistory, Rename, Renames
from pipeline.catalog.timeline import by_namespace, holdings, in_metastore, metastores_of
from pipeline.model.facts import Fact, Kind
from pipeline.model.names import fold_object
from pipeline.model.times import NEVER, parse_iso

SHARING_KINDS: tuple[Kind, ...] = ("shared", "recipient", "share_details", "recipient_details")
# The subjects of `share_details` and `recipient_details`.
OWNER: Final = "owner"
CREATED: Final = "created"
CREATED_BY: Final = "created_by"
AUTHENTICATION: Final = "authentication_type"
RENAMED_TO: Final = "renamed_to"


def content(base: Fact, name: str, stated_type: str, alias: str) -> Fact:
    """`base`, which names a share, as the fact that it holds this."""
    name, alias, kind = fold_object(name), fold_object(alias), stated_type.strip().lower()
    if kind in ("schema", "database") or (not kind and name.count(".") == 1):
        kind = "schema"
    elif not kind or kind.endswith(("table", "view")):
        kind = "table"
    elif kind != "volume":
        kind = "other"
    value = "" if f".{name}".endswith(f".{alias}") else alias
    return base._replace(kind="shared", subject=name, value=value, object_type=kind)


class Stay(NamedTuple):
    """An object's or a recipient's time in a share, from `start_us` until just before `end_us`."""

    name: str
    # table, schema, volume or other; "" for a recipient.
    type: str
    alias: str
    start_us: int
    end_us: int
    # The events that began and ended it. None where only a listing shows that.
    added: Fact | None
    removed: Fact | None

    def holds_at(self, time_us: int) -> bool:
        return self.start_us <= time_us < self.end_us


class Share(NamedTuple):
    """One share in one metastore. It and its recipients go by their latest names."""

    name: str
    metastore_id: str
    contents: list[Stay]
    recipients: list[Stay]
    # Whether a listing, or its creation, shows that there is no more than this.
    has_all_contents: bool
    has_all_recipients: bool


class Shares:
    """The shares and recipients of one context, followed through renames and deletions."""

    def __init__(self, context: Context) -> None:
        self._context = context.keeping(SHARING_KINDS)
        self._share_names = _renames(context.every("share_details"))
        self._recipient_names = _renames(context.every("recipient_details"))

    @classmethod
    def of(cls, context: Context) -> "Shares":
        return context.cached("shares", lambda: cls(context), SHARING_KINDS)

    @cached_property
    def all(self) -> list[Share]:
        context = self._context
        by_share: defaultdict[NameHistory, list[Fact]] = defaultdict(list)
        for fact in (*context.every("shared"), *context.every("recipient")):
            by_share[self._share_names.name_history(fact.object, fact.time_us)].append(fact)
        # A share that a listing leaves out has nothing of that kind.
        listings = {
            (fact.kind, fact.metastore_id)
            for facts in by_share.values()
            for fact in facts
            if fact.is_snapshot and fact.object_type != "schema"
        }
        return [
            self._share(names[-1].name, where, in_metastore(facts, where), listings)
            for names, facts in sorted(by_share.items())
            for where in metastores_of(facts)
        ]

    @cached_property
    def approved(self) -> frozenset[str]:
        """The recipients that the policy lists, under every name that they have had."""
        listed = self._context.policy.approved_recipients
        histories = (
            names for each in listed for names in self._recipient_names.name_histories(each)
        )
        return frozenset(span.name for names in histories for span in names)

    def is_approved(self, recipient: str) -> bool:
        return recipient.lower() in self.approved

    def creation(self, recipient: str, by_us: int) -> tuple[int, Fact] | None:
        """When the recipient was last created up to then, and the fact that says so."""
        facts = self._recipient_details.get(recipient, ())
        made = ((parse_iso(fact.value), fact) for fact in facts if fact.subject == CREATED)
        earlier = (each for each in made if each[0] <= by_us)
        return max(earlier, key=lambda each: (each[0], each[1].event_id, each[1]), default=None)

    def details(self, kind: Kind, time_us: int) -> Iterator[tuple[str, dict[str, str]]]:
        """Each share or recipient that existed then, with its owner and the like."""
        renames = self._share_names if kind == "share_details" else self._recipient_names
        for name, facts in sorted(_by_latest_name(self._context.every(kind), renames).items()):
            for where in metastores_of(facts):
                held = (h for h in holdings(in_metastore(facts, where)) if h.holds_at(time_us))
                stated = {h.subject: h.value for h in sorted(held, key=lambda h: h.start_us)}
                if stated and not (CREATED in stated and parse_iso(stated[CREATED]) > time_us):
                    yield name, stated

    @cached_property
    def _recipient_details(self) -> dict[str, list[Fact]]:
        return _by_latest_name(self._context.every("recipient_details"), self._recipient_names)

    def _share(
        self, name: str, metastore_id: str, facts: list[Fact], listings: set[tuple[Kind, str]]
    ) -> Share:
        def is_whole(kind: Kind) -> bool:
            return any(fact.kind == kind and not fact.is_change for fact in facts) or any(
                of == kind and (not metastore_id or where in ("", metastore_id))
                for of, where in listings
            )

        contents = _by_full_names([fact for fact in facts if fact.kind == "shared"])
        grants = self._grants([fact for fact in facts if fact.kind == "recipient"], metastore_id)
        held = [stay for same in by_namespace(contents) for stay in _stays(same)]
        receiving = [stay._replace(type="") for stay in _stays(grants)]
        return Share(name, metastore_id, held, receiving, is_whole("shared"), is_whole("recipient"))

    def _grants(self, facts: list[Fact], metastore_id: str) -> list[Fact]:
        """The facts under recipients' latest names. Deleting a recipient revokes its shares."""
        renamed = [
            fact._replace(subject=_latest(self._recipient_names, fact.subject.lower(), fact))
            for fact in facts
        ]
        first_us: dict[str, int] = {}
        for fact in renamed:
            first_us[fact.subject] = min(fact.time_us, first_us.get(fact.subject, NEVER))
        return renamed + [
            deletion._replace(kind="recipient", op="remove", subject=recipient)
            for recipient, since_us in first_us.items()
            for deletion in in_metastore(self._recipient_details.get(recipient, ()), metastore_id)
            if deletion.op == "set" and not deletion.subject and deletion.time_us >= since_us
        ]


def _renames(details: Iterable[Fact]) -> Renames:
    stated = (Rename(f.time_us, f.object, f.value) for f in details if f.subject == RENAMED_TO)
    return Renames(stated)


def _latest(renames: Renames, name: str, fact: Fact) -> str:
    return name and renames.name_history(name, fact.time_us)[-1].name


def _by_latest_name(details: Iterable[Fact], renames: Renames) -> dict[str, list[Fact]]:
    found: defaultdict[str, list[Fact]] = defaultdict(list)
    for fact in details:
        if fact.subject != RENAMED_TO:
            found[_latest(renames, fact.object, fact)].append(fact)
    return found


def _by_full_names(facts: list[Fact]) -> list[Fact]:
    """A table may be removed by the name that it is shared as."""
    meant: dict[str, Fact] = {}
    found = []
    for fact in sorted(facts, key=lambda fact: (fact.time_us, fact.op != "remove", fact)):
        if fact.op == "remove" and (full := meant.get(fact.subject)):
            fact = fact._replace(subject=full.subject, object_type=full.object_type)
        elif fact.op != "remove" and fact.subject:
            meant[fact.subject] = meant[fact.value or fact.subject.partition(".")[2]] = fact
        found.append(fact)
    return found


def _stays(facts: Sequence[Fact]) -> Iterator[Stay]:
    """A new alias begins no new stay."""
    endings = {
        (fact.time_us, fact.subject): fact for fact in sorted(facts) if fact.op in ("remove", "set")
    }
    kind = next((fact.object_type for fact in facts if fact.object_type != "share"), "")
    held = sorted(holdings(facts), key=lambda each: (each.subject, each.start_us, each.end_us))
    for name, same in groupby(held, key=lambda each: each.subject):
        stays: list[Stay] = []
        for _, alias, start_us, end_us, by in same:
            removed = endings.get((end_us, name)) or endings.get((end_us, ""))
            if stays and stays[-1].end_us >= start_us:
                stays[-1] = stays[-1]._replace(alias=alias, end_us=end_us, removed=removed)
            else:
                added = by if by and by.op == "add" and by.actor else None
                of = kind or ("schema" if name.count(".") == 1 else "table")
                stays.append(Stay(name, of, alias, start_us, end_us, added, removed))
        yield from stays
