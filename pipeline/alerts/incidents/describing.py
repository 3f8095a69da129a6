"""From the clues that belong together to an incident: its id, state, severity and owner."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any, get_args

from pipeline.alerts.incidents import ranking, summaries
from pipeline.alerts.incidents.clues import LOW, MEDIUM, Clue, Role
from pipeline.alerts.incidents.episodes import Episode
from pipeline.alerts.incidents.ids import incident_id
from pipeline.model.cases import Severity
from pipeline.model.incidents import Incident, State
from pipeline.model.names import with_parents
from pipeline.model.times import iso

_OBJECTS = 30
_LEAVER = "leaver_activity"


def event_id(clue: Clue) -> str:
    """The id of an incident that this clue founds.

    It rests on the day and not on the alert, since that day's other alerts may turn out to begin
    earlier. A leaver's alert has no one day.
    """
    return incident_id(clue.thread, _LEAVER if clue.traits.check == _LEAVER else clue.day)


def _event_ids(clues: Iterable[Clue]) -> set[str]:
    founders = {(clue.thread, clue.day, clue.traits.check): clue for clue in clues}
    return set(map(event_id, founders.values()))


def _one_of_each_kind(clues: Iterable[Clue]) -> Iterable[Clue]:
    return {clue.traits: clue for clue in clues}.values()


def standing_id(clue: Clue) -> str:
    return incident_id("", clue.traits.cause, clue.traits.owner_group)


def event_incident(episodes: Sequence[Episode]) -> Incident:
    core = sorted((clue for episode in episodes for clue in episode.core), key=_onset)
    beside = [clue for episode in episodes for clue in episode.beside]
    habitual = [clue for episode in episodes for clue in episode.habitual]
    own_id, usual = event_id(core[0]), {clue.id for clue in habitual}
    usual.update(clue.id for clue in _unrelated_downloads(core, beside))
    clues = _gravest_first([*core, *beside, *habitual], usual)
    # What people have closed is no part of what is left to do.
    live = [c for c in clues if c.is_hit or not c.traits.is_decided]
    told = live if any(clue.is_hit for clue in clues) else clues
    news = [clue for clue in told if clue.id not in usual]
    score, reasons = ranking.of_event(news, rows := ranking.rows_of(news or told))
    aliases = {*_event_ids(chain(core, habitual)), *map(standing_id, _one_of_each_kind(clues))}
    actors = [clue.actor for clue in chain(core, clues) if clue.actor]
    return Incident(
        id=own_id,
        kind="event",
        severity=_severity(clues[0], is_routine=clues[0].id in usual),
        score=score,
        principal=_principal(actors, clues),
        rows=rows,
        summary=summaries.of_event(news or told),
        reasons=reasons,
        aliases=sorted(aliases - {own_id}),
        **_common(clues),
    )


def _unrelated_downloads(core: list[Clue], beside: list[Clue]) -> list[Clue]:
    """Small downloads of other tables, which in the story would pass for the data leaving."""
    if not all(clue.objects for clue in core):
        return []
    named = {name for clue in core for name in clue.objects}
    return [
        clue
        for clue in beside
        if clue.traits.check == "sensitive_download"
        and all(named.isdisjoint(with_parents(name)) for name in clue.objects)
    ]


def standing_incident(clues: list[Clue]) -> Incident:
    clues = _gravest_first(clues, None)
    told = [clue for clue in clues if clue.is_hit] or clues
    severity = _severity(clues[0], is_routine=True)
    score, reasons = ranking.of_standing(told, severity)
    actors = {clue.actor for clue in clues}
    once_news = (c for c in clues if c.traits.role is not Role.CONDITION and _may_have_begun(c))
    return Incident(
        id=standing_id(clues[0]),
        kind="standing",
        severity=severity,
        score=score,
        principal=actors.pop() if len(actors) == 1 else None,
        rows=ranking.rows_of(told),
        summary=summaries.of_standing(told),
        reasons=reasons,
        aliases=sorted(_event_ids(once_news)),
        **_common(clues),
    )


def _may_have_begun(clue: Clue) -> bool:
    """Whether it may have been an event for a while. Later days can show a burst to be routine."""
    return clue.rank > LOW or clue.traits.check == "sensitive_access_burst"


def _onset(clue: Clue) -> tuple[int, int, str]:
    """When its alert could first be raised. An undoing or a closure raises one about the past."""
    if clue.traits.check in (_LEAVER, "temporary_access"):
        raised_us = max((step.at_us or 0 for step in clue.steps), default=0)
        is_after = "activity_after" in clue.traits.signs and len(clue.traits.signs) == 1
        raised_us = clue.first_us if is_after else raised_us or clue.last_us + 1
        return raised_us, clue.first_us, clue.thread
    return clue.first_us, clue.first_us, clue.thread


def _principal(actors: list[str], clues: list[Clue]) -> str | None:
    """Whoever began it, unless they were only given access along with others."""
    is_handout = all(clue.traits.role is Role.ACCESS for clue in clues) and len(set(actors)) > 1
    if is_handout:
        return next((name for clue in clues for name in clue.traits.helpers), None)
    owners = (clue.actor for clue in clues if clue.traits.check == "person_owner")
    return next(owners, None) or next(iter(actors), None)


def _severity(clue: Clue, *, is_routine: bool) -> Severity:
    is_lowered = is_routine and clue.rank > MEDIUM and not clue.traits.keeps_severity
    return "medium" if is_lowered else clue.traits.severity


def _gravest_first(clues: list[Clue], routine: set[str] | None) -> list[Clue]:
    """`routine` has the ids of those that count for less, or is None if all do."""

    def order(clue: Clue) -> tuple[bool, int, int, str]:
        rank = clue.rank
        if rank > MEDIUM and (routine is None or clue.id in routine):
            rank = rank if clue.traits.keeps_severity else MEDIUM
        return not clue.is_hit, -rank, clue.first_us, clue.id

    return sorted(clues, key=order)


def _common(clues: list[Clue]) -> dict[str, Any]:
    """The fields that both kinds have alike. `clues` has the gravest first."""
    traits = list(dict.fromkeys([clue.traits for clue in clues]))
    states = {each.state for each in traits}
    state = next(state for state in get_args(State) if state in states)
    hits = [clue for clue in clues if clue.is_hit]
    groups = list(dict.fromkeys(_owners(hits or clues)))
    times = [t for clue in clues if clue.first_us for t in (clue.first_us, clue.last_us)]
    verdicts = [] if hits else [clue.traits.verdict for clue in clues]
    return {
        "state": state,
        "owner_group": groups[0],
        "owner_groups": list(dict.fromkeys([*groups, *(each.owner_group for each in traits)])),
        "checks": list(dict.fromkeys(each.check for each in traits)),
        "objects": list(islice(dict.fromkeys([n for c in clues for n in c.objects]), _OBJECTS)),
        "first_event_time": iso(min(times)) if times else None,
        "last_event_time": iso(max(times)) if times else None,
        "alerts": [clue.id for clue in clues],
        # Not any alert's: a lesser one may have been assigned as part of the clutter.
        "assignee": clues[0].traits.assignee,
        "verdict": "real" if "real" in verdicts else _commonest(verdicts),
    }


def _owners(clues: list[Clue]) -> Iterable[str]:
    """Among the gravest alerts, one about data says best whose matter it is."""
    gravest = (clue for clue in clues if clue.rank == clues[0].rank and clue.traits.rules)
    named = sorted(islice(gravest, _OBJECTS), key=lambda clue: not clue.object)
    return [clue.traits.owner_group for clue in (*named[:1], *clues)]


def _commonest(values: Iterable[str | None]) -> str | None:
    counts = Counter(value for value in values if isinstance(value, str))
    return min(counts, key=lambda value: (-counts[value], value), default=None)
