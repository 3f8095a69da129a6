"""Exports that are kept as differences give the answers that all their rows would give."""

import random

import pytest

from consumers.archiver.topic_rows import new_fact_rows
from pipeline.catalog.accounts import closures
from pipeline.catalog.context import Context
from pipeline.catalog.grants import Grants
from pipeline.catalog.repeats import rows_of
from pipeline.catalog.shares import Shares
from pipeline.catalog.tags import Tags
from pipeline.checks.common.brief_access import periods
from pipeline.evidence import layouts
from pipeline.evidence.expired_rows import removable_facts
from pipeline.evidence.store import Evidence
from pipeline.kafka.context_topic import ContextLog, Update
from pipeline.model.facts import Fact
from pipeline.model.times import ALWAYS, DAY_US, from_us
from pipeline.policy.schema import Policy
from pipeline.privacy.erasures import new_erasure
from pipeline.queries.access.changes import _history
from producers.publishing import repeated_exports
from producers.publishing.new_facts import new_facts
from tests.support.seeds import seeds

DAYS = 12
PEOPLE = ["ann@x.io", "bob@x.io", "cy@x.io"]
TABLES = ["c.s.a", "c.s.b", "c.t.a"]
OBJECTS = {
    **dict.fromkeys(("grant", "owner", "tag", "mask"), TABLES),
    **dict.fromkeys(("member", "shared", "recipient"), ("one", "two", "three")),
    "account": PEOPLE,
}


@pytest.fixture(autouse=True)
def repeat_even_one_row(monkeypatch):
    monkeypatch.setattr(repeated_exports, "FEWEST_ROWS", 1)


def items(rng, kind):
    if kind == "account":
        return [(rng.choice(["active", "deactivated"]), "")]
    value = {"grant": "SELECT", "tag": "v", "mask": "f"}.get(kind, "")
    subjects = rng.sample(PEOPLE, 1 if kind == "owner" else rng.choice([0, 0, 1, 2, 3]))
    return [(subject, value) for subject in subjects] or [("", "")]


def loads(rng, kind):
    """Daily exports and events, as loads of rows and changes, some of them late or sent twice."""
    state, found = {name: items(rng, kind) for name in OBJECTS[kind]}, []
    places = rng.choice([[""], [""], ["m1"], ["", "m1"]])
    for day in range(1, DAYS + 1):
        name, time_us = rng.choice(OBJECTS[kind]), day * DAY_US
        if rng.random() < 0.3:
            state[name] = items(rng, kind)
        base = Fact(kind, "listed", time_us, name, metastore_id=rng.choice(places))
        rows = [
            (base._replace(object=each, subject=subject, value=value),)
            for each in state
            if rng.random() < 0.9
            for subject, value in state[each]
        ]
        found.append((rows, []))
        [(subject, value), *_] = items(rng, kind)
        stated = base._replace(subject=subject, value=value)
        if subject and rng.random() < 0.1:
            found.append(([(stated,)], []))
        event = stated._replace(time_us=time_us + rng.choice([0, 5]), event_id=f"e{day}")
        if subject and rng.random() < 0.25:
            op = "set" if kind in ("owner", "mask", "account") else rng.choice(["add", "remove"])
            found.append(([], [event._replace(op=op)]))
        if rng.random() < 0.1:
            old, new = rng.choice([TABLES[:2], ("c.s", "c.t")])
            found.append(([], [Fact("rename", "add", event.time_us, old, new)]))
        if rng.random() < 0.1:
            gone = event._replace(kind="recipient_details", op="set", object=PEOPLE[0])
            found.append(([], [gone._replace(subject="", value="")]))
    for _ in range(rng.randrange(5)):
        late = rng.randrange(len(found))
        found.append(found[late] if rng.random() < 0.3 else found.pop(late))
    merged = [found[0]]
    for rows, changes in found[1:]:
        before = merged.pop() if rng.random() < 0.3 else ([], [])
        merged.append((before[0] + rows, before[1] + changes))
    return merged


def updates(sent):
    context, found = Context(), []
    for rows, changes in sent:
        found.append(new_facts(context, rows, changes).facts)
        context = context.extended(found[-1])
    return context, found


def spelled_out(sent, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(repeated_exports, "FEWEST_ROWS", 10**9)
        return updates(sent)[0]


def answers(context, kind):
    found = [Shares.of(context).all, context.membership.blank_lists]
    for name in OBJECTS[kind]:
        facts = context.membership.facts(name) if kind == "member" else ()
        facts = facts or context.about(kind, name)
        found += [set(context.holdings(kind, name)), context.membership.direct_members(name)]
        found += [set(Tags.of(context).holdings(name)), closures(context.about("account", name))]
        if kind in ("grant", "owner"):
            found.append(set(Grants.of(context).history(kind, name)))
        if kind in ("grant", "owner", "member"):
            found.append(sorted(_history(list(facts)), key=repr))
        if kind in ("grant", "owner", "member", "mask"):
            found.append(periods(context, kind, name, "", 3 * DAY_US))
    return found


def every_row(context, kind):
    return {*context.every(kind)} | {
        fact
        for name, facts in context.facts(kind).items()
        for repeat in context.repeats.of(kind, name)
        for fact in rows_of(repeat, facts)
    }


@pytest.mark.parametrize("kind", OBJECTS)
def test_differences_lose_no_row_and_change_no_answer(kind, monkeypatch):
    kept = total = 0
    for seed in seeds(0, 12):
        sent = loads(random.Random(f"{kind} {seed}"), kind)
        whole, (context, published) = spelled_out(sent, monkeypatch), updates(sent)
        assert every_row(context, kind) == set(whole.every(kind)), seed
        at_once = Context().extended(fact for facts in published for fact in facts)
        assert answers(context, kind) == answers(at_once, kind) == answers(whole, kind), seed
        assert not any(new_facts(context, *load).facts for load in sent), seed
        kept, total = kept + len([*at_once.every(kind)]), total + len([*whole.every(kind)])
    assert kept < 0.9 * total


@pytest.mark.parametrize("kind", ["grant", "member"])
def test_the_evidence_answers_for_one_object_without_the_export_facts(kind, monkeypatch, tmp_path):
    sent = loads(random.Random(kind), kind)
    evidence, log = Evidence(str(tmp_path), writing_for="topics"), ContextLog()
    for offset, facts in enumerate(updates(sent)[1]):
        log.take(offset, *Update(facts=facts).records())
        rows = new_fact_rows(evidence, log, offset, log.between(offset, offset + 1))
        evidence.facts.append(rows.with_columns(stored_at=from_us(0)), {})
    stored = list(layouts.facts_of(evidence.facts.scan()))
    assert len(stored) == len(set(stored))
    plain = Context().extended(fact for fact in stored if fact.kind != "export")
    assert answers(plain, kind) == answers(spelled_out(sent, monkeypatch), kind)


@pytest.mark.parametrize("kind", ["grant", "member", "tag"])
def test_retention_keeps_the_rows_that_later_repeats_stand_for(kind, monkeypatch):
    horizon_us, removed = 8 * DAY_US + 1, 0

    def lasting(context):
        held = (context.holdings(kind, name) for name in OBJECTS[kind])
        later = {fact for fact in every_row(context, kind) if fact.time_us >= horizon_us}
        return [{each for each in some if each.end_us > horizon_us} for some in held], later

    for seed in seeds(0, 25):
        context = updates(loads(random.Random(f"{kind} {seed}"), kind))[0]
        facts = [*context.every(kind), *context.every("export")]
        going = set(removable_facts(facts, set(facts), horizon_us))
        kept = Context().extended(fact for fact in facts if fact not in going)
        assert lasting(kept) == lasting(context), seed
        removed += len(going)
    assert removed


def daily(day, kind="grant", people=PEOPLE):
    base = Fact(kind, "listed", day * DAY_US, "")
    return [(base._replace(object=name, subject=who),) for name in TABLES for who in people]


def test_an_export_that_repeats_the_last_is_one_small_fact_and_its_rows_count_as_accepted():
    context = updates([(daily(day), []) for day in (1, 2)])[0]
    [export], duplicates = new_facts(context, daily(3), [])
    assert (export.kind, duplicates) == ("export", 0)
    assert not any(name in export.value for name in TABLES)
    after = context.extended([export])
    assert after.facts("grant").whole() is context.facts("grant").whole()
    assert new_facts(after, daily(3), []) == ([], 9)
    assert after.repeats.last_us("grant", TABLES[0]) == after.repeats.last_us("grant") == 3 * DAY_US
    assert after.repeats.last_us("grant", "c.s.other") == ALWAYS


def test_an_erased_person_stays_repeated_under_the_pseudonym():
    def accounts(day):
        return [(Fact("account", "listed", day * DAY_US, who, "active"),) for who in PEOPLE]

    erasure = new_erasure(PEOPLE[0], Policy(), 4, time_us=0)
    context = updates([(accounts(1), []), (accounts(2), [erasure]), (accounts(3), [])])[0]
    assert PEOPLE[0] not in repr([*context.every("export")])
    assert len(context.repeats.of("account", erasure.object)) == 2
