"""An incident in a sentence or two."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipeline.alerts.incidents.clues import HIGH, LOW, Clue, Role
from pipeline.alerts.incidents.ranking import rows_of
from pipeline.alerts.incidents.routine import is_month_end_work
from pipeline.model.times import DAY_US, from_us
from pipeline.model.wording import counted, first_few, times

_PHRASES, _ACTORS, _TEXT_CHARS = 5, 2, 1_024
_AFTER_READS = 4
_AFTER_LEAVING = frozenset(("activity_after", "refused_after"))
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
# By cause: what one of its alerts is, and what follows that in the singular and the plural alike.
_CAUSES = {
    "direct_user_grant": ("direct grant", " to {who}"),
    "person_owner": ("object", " owned by {who}"),
    "sensitive_access_widened": ("old grant", " of sensitive data to {who}"),
    "sensitive_copy_exposed": ("copied table", " with sensitive data that outsiders may read"),
    "sensitive_data_shared": ("sensitive object", " in shares"),
    "sensitive_read_by_non_member": ("routine read", " from outside the allowed groups by {who}"),
    "lookup": ("lookup", " of sensitive tables by {who}"),
    "join": ("addition", " of {who} to groups that reach sensitive data"),
    "sensitive_download": ("ordinary download", " by {who}"),
    "sensitive_read_from_new_origin": ("new network", " for {who}"),
    "sensitive_access_burst": ("routine burst", " of sensitive reads by {who}"),
    "sensitive_bulk_read": ("month-end bulk read", " by {who}"),
}
# Where an alert stands for a day's reads or downloads, a summary counts those.
_COUNTS_EVENTS = ("sensitive_read_by_non_member", "lookup", "sensitive_download")


class _Phrase(NamedTuple):
    """Part of one actor's sentence. Phrases sort into the order in which things happened."""

    order_us: int
    # Among those of one moment: the way in, reads, downloads, and then what ended it.
    turn: int
    text: str
    rank: int
    is_timed: bool = False


def of_standing(clues: Sequence[Clue]) -> str:
    """`clues` has the gravest first."""
    cause, first = clues[0].traits.cause, clues[0]
    if cause not in _CAUSES:
        more = f"{counted(len(clues), 'alert')} of {first.traits.check}, such as: "
        example = first.steps[0].text if first.steps else first.object or first.label or ""
        if first.steps and not first.steps[0].is_whole:
            example = f"{first.label} {example}"
        return _clipped(example if len(clues) == 1 else more + example)
    noun, rest = _CAUSES[cause]
    count = sum(clue.events for clue in clues) if cause in _COUNTS_EVENTS else len(clues)
    labels = list(dict.fromkeys(clue.label for clue in clues if clue.label))
    kind = "people" if all("@" in label for label in labels) else "principals"
    who = _some(labels) if len(labels) <= 2 else f"{len(labels):,} {kind}"
    summary = counted(count, noun) + rest.format(who=who or "somebody")
    if objects := _commonest_objects(clues):
        summary += f": {_some(objects)}"
    if open_to_all := [c for c in clues if "everybody" in c.traits.signs]:
        public = _commonest_objects(open_to_all)
        summary += (
            ", open to everybody" if public == objects else f". Everybody may read {_some(public)}"
        )
    return _clipped(summary)


def of_event(clues: Sequence[Clue]) -> str:
    """`clues` has the gravest first."""
    by_actor: defaultdict[str, list[Clue]] = defaultdict(list)
    whole = []
    for clue in clues:
        if clue.steps and clue.steps[0].is_whole:
            whole.append(clue)
        else:
            by_actor[clue.thread].append(clue)
    # Those who did most are told of, in the order in which they came in.
    actors = sorted(by_actor.values(), key=lambda own: (-own[0].rank, -_checks(own)))
    sentences = [(min(c.first_us for c in own), _sentence(own)) for own in actors[:_ACTORS]]
    if whole:
        # The latest says how a pipeline or a feed stands now.
        told = max(whole, key=lambda clue: (clue.is_hit, clue.rank, clue.first_us, clue.id))
        more = f" (and {counted(len(whole) - 1, 'more alert')})" if whole[1:] else ""
        sentences.append((told.first_us - 1, told.steps[0].text + more))
    owners = {own[0].first_us for own in actors[:_ACTORS] if own[0].traits.role is Role.CONDITION}
    ordered = sorted(sentences, key=lambda each: (each[0] in owners, each))
    others = f"; and {counted(len(actors) - _ACTORS, 'other')}" if actors[_ACTORS:] else ""
    if actors[1:] and all(map(is_month_end_work, clues)):
        return _clipped(
            f"{len(actors):,} jobs read more than usual at the end of a month. "
            f"{_sentence(actors[0])}"
        )
    return _clipped("; ".join(text for _, text in ordered) + others)


def _checks(clues: list[Clue]) -> int:
    return len({clue.traits.check for clue in clues})


def _sentence(clues: list[Clue]) -> str:
    phrases = list(_phrases(clues))
    kept = sorted(sorted(phrases, key=lambda phrase: (-phrase.rank, phrase))[:_PHRASES])
    texts, day = [], min(phrase.order_us for phrase in kept) // DAY_US
    is_one_day = len({phrase.order_us // DAY_US for phrase in kept}) == 1
    for phrase in kept:
        when = from_us(phrase.order_us)
        if not phrase.is_timed:
            texts.append(phrase.text)
        elif is_one_day or (texts and phrase.order_us // DAY_US == day):
            texts.append(f"{phrase.text} at {when:%H:%M}")
        else:
            texts.append(f"{phrase.text} on {when.day} {_MONTHS[when.month - 1]}")
        day = phrase.order_us // DAY_US
    joined = f"{', '.join(texts[:-1])}, and {texts[-1]}" if texts[2:] else " and ".join(texts)
    return f"{clues[0].label} {joined}"


def _phrases(clues: list[Clue]) -> Iterator[_Phrase]:
    by_cause: defaultdict[str, list[Clue]] = defaultdict(list)
    for clue in clues:
        by_cause[clue.traits.cause].append(clue)
    brief = by_cause.get("temporary_access", [])
    yield from _of_reads(by_cause, brief)
    # The grant or join that a brief access began with has an alert of its own.
    said_us = {step.at_us for clue in brief[:1] for step in clue.steps}
    for cause, alike in by_cause.items():
        if cause != "temporary_access":
            alike = [c for c in alike if c.steps and c.steps[0].at_us not in said_us - {None}]
        if alike:
            yield from _of_steps(alike)


def _of_steps(alike: list[Clue]) -> Iterator[_Phrase]:
    """The steps of the gravest, and a count of the others."""
    first, days = alike[0], len({clue.day for clue in alike})
    things = len({(clue.object, clue.traits.audience) for clue in alike})
    more = f" (and {things - 1:,} more)" if things > 1 else f" ({days:,} such days)" * (days > 1)
    more = "" if first.traits.check == "temporary_access" else more
    is_leaver = first.traits.check == "leaver_activity"
    # The way in is part of the story, however low its own alert is.
    rank = HIGH if first.traits.role is Role.ACCESS else first.rank
    order_us = first.first_us
    for number, step in enumerate(first.steps, is_leaver):
        order_us = step.at_us or (max(order_us, first.last_us) if number else order_us)
        turn = _AFTER_READS + number if number else 0
        yield _Phrase(order_us, turn, step.text + more, rank, step.at_us is not None)


def _of_reads(by_cause: dict[str, list[Clue]], brief: list[Clue]) -> Iterator[_Phrase]:
    """What was read and taken, with each table and each amount given once."""
    reads = [*by_cause.get("sensitive_read_by_non_member", ()), *brief]
    bulk, downloads = (
        by_cause.get("sensitive_bulk_read", []),
        by_cause.get("sensitive_download", []),
    )
    origins = by_cause.get("sensitive_read_from_new_origin", [])
    rows = None
    if taken := [*reads, *bulk] or ([] if downloads else origins):
        rows, days = rows_of(taken), len({clue.day for clue in taken})
        text = f"read {_some(_commonest_objects(taken))}"
        text += " by its storage path" * all("by_path" in clue.traits.signs for clue in taken)
        text += f" on {days:,} days" * (days > 1)
        # With no other step, the story must say what was wrong with the read.
        is_alone = len(by_cause) == 1
        text += " from outside the allowed groups" * (
            is_alone and taken[0].traits.role is Role.READ
        )
        unusual = ", far more than usual" * (is_alone and bool(bulk))
        text += f" ({counted(rows, 'row')}{unusual})" if rows else ""
        yield _phrase_for(taken, 1, text)
    elif lookups := by_cause.get("lookup"):
        yield _phrase_for(lookups, 1, f"looked up {_some(_commonest_objects(lookups))}")
    for leaver in by_cause.get("leaver_activity", ()):
        if leaver.traits.signs - _AFTER_LEAVING and not (taken or downloads):
            verb = "downloaded" if "downloads" in leaver.traits.signs else "read"
            text = f"{verb} far more than usual of {_some(leaver.tables)}"
            yield _phrase_for([leaver], 1, text)
    if downloads:
        own_rows, count = rows_of(downloads), sum(clue.events for clue in downloads)
        what = counted(own_rows, "row") if own_rows and own_rows != rows else ""
        if not taken:
            what += f"{' of ' if what else ''}{_some(_commonest_objects(downloads))}"
        what = what or ("them" if own_rows else "data")
        how = "" if count == 1 else f" in {count:,} downloads" if own_rows else f" {times(count)}"
        text = f"downloaded {what}{how}"
        if count > 1 and not (taken or own_rows):
            text = f"made {count:,} downloads of {what}"
        phrase = _phrase_for(downloads, 3, text)
        after_us = max([phrase.order_us, *sorted(clue.first_us for clue in taken)[:1]])
        yield phrase._replace(order_us=after_us, rank=max(phrase.rank, LOW + 1))
    if owned := by_cause.get("person_owner"):
        # With deeds of its own, this sentence may come before the one about the copy.
        what = "that copy" if len(by_cause) == 1 else f"the copy {_some(_commonest_objects(owned))}"
        yield _phrase_for(owned, 9, f"owns {what}")._replace(order_us=_end(by_cause))


def _end(by_cause: dict[str, list[Clue]]) -> int:
    others = (c for cause, alike in by_cause.items() if cause != "person_owner" for c in alike)
    return max((clue.last_us for clue in others), default=0)


def _phrase_for(clues: list[Clue], turn: int, text: str) -> _Phrase:
    return _Phrase(min(c.first_us for c in clues), turn, text, max(c.rank for c in clues))


def _commonest_objects(clues: Sequence[Clue]) -> list[str]:
    counts = Counter([name for clue in clues for name in clue.objects])
    return [name for name, _ in counts.most_common()]


def _some(names: Sequence[str]) -> str:
    return " and ".join(names) if len(names) <= 2 else first_few(names, 1)


def _clipped(text: str) -> str:
    return text if len(text) <= _TEXT_CHARS else text[: _TEXT_CHARS - 3] + "..."
