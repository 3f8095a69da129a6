"""Seeded facts of every kind about a few names, with the reads and runs that they bear on."""

from random import Random

from pipeline.catalog.columns import columns_fact
from pipeline.catalog.context import Context
from pipeline.lineage.facts import new_lineage_facts
from pipeline.model.events import without_duplicates
from pipeline.model.facts import Fact
from pipeline.model.links import Link, link_frame
from pipeline.model.run_events import report_frame
from pipeline.model.times import DAY_US, MINUTE_US, from_us
from pipeline.policy.schema import Policy
from tests.support.builders import at, event, frame

START_US = at("02 00:00")
PEOPLE = ["ana@x.io", "bo@x.io", "cy@x.io"]
ROBOTS = ["5f0c9a52-7d1e-4b3a-9c64-2e8f10ab77d3", "loader@x.io"]
GROUPS = ["hr", "analysts", "stewards", "admins"]
RECIPIENTS = ["carrier", "partner"]
SCHEMAS = ["hr.gold", "bi.gold", "bi.new"]
TABLES = [f"{schema}.{name}" for schema in SCHEMAS for name in ("pay", "staff")]
PATHS = ["s3://lake/pay", "s3://lake/pay/2026", "s3://lake/staff"]
SECURABLES = [*TABLES, *SCHEMAS, "hr", "bi"]
COLUMNS = ["salary", "id"]
JOBS = ["nightly", "hourly"]
_LEVELS = ["catalog", "schema", "table"]
_KINDS = [
    *["grant", "flow", "member"] * 4,
    *["owner", "tag", "definition", "rename", "storage", "shared"] * 2,
    *["principal", "mask", "row_filter", "classification", "columns", "alias", "recipient"],
    *["recipient_details", "account", "admin", "logging"],
]


class RandomEstate:
    """The same seed gives the same policy, events, runs and facts."""

    def __init__(self, seed):
        self.rng = rng = Random(seed)
        self._metastores = rng.choice([[""], ["m1"], ["", "m1"], ["", "m1", "m2"]])
        self._kinds = [kind for kind in _KINDS if rng.random() < 0.8]
        self.events = without_duplicates(frame([self._event(number) for number in range(100)]))
        self.runs = report_frame(map(self._failed_run, JOBS))

    def policy(self):
        rng = self.rng
        rules = [
            {"name": "named", "tables": [rng.choice(["hr.gold.pay", "hr.*"])]},
            {"name": "tagged", "tags": ["pii"], "allowed_on_copies": {"analysts": ["bi.new.*"]}},
            {"name": "column", "columns": ["*.salary"], "allowed_principals": ["etl"]},
        ]
        allowed = {"allowed_groups": ["hr"]}
        return Policy.model_validate(
            {
                "sensitive": [rule | allowed for rule in rng.sample(rules, rng.randint(1, 3))],
                "groups": rng.choice([{}, {"hr": [PEOPLE[0], "etl"]}]),
                "anonymising": {"tables": rng.choice([[], ["bi.gold.staff"]])},
                "approved_recipients": ["partner"],
                "allowed_lateness": "1d",
                "pipelines": [{"id": JOBS[0], "outputs": [rng.choice(TABLES)]}],
            }
        )

    def facts(self):
        """One statement, about any time. Changes often come with their undoing."""
        kind = self.rng.choice(self._kinds)
        if kind in ("flow", "definition", "rename", "alias"):
            return new_lineage_facts(Context(), link_frame(self._links(kind)))
        fact = self._fact(kind)
        if fact.op == "add" and self.rng.random() < 0.5:
            later_us = fact.time_us + self.rng.choice([-90, 90]) * MINUTE_US
            return [fact, fact._replace(op="remove", time_us=later_us, event_id=self._id())]
        return [fact]

    def _fact(self, kind):
        choice = self.rng.choice
        table, securable = choice(TABLES), choice(SECURABLES)
        anybody = choice([*PEOPLE, *ROBOTS, *GROUPS, *GROUPS, "account users"])
        level, column = _LEVELS[securable.count(".")], f"{table}.{choice(COLUMNS)}"
        if kind == "columns":
            return columns_fact(table, [choice(COLUMNS)])
        changes, wholes = ["add", "add", "remove", "listed", "loaded"], ["set", "set", "listed"]
        privilege = choice(["SELECT", "SELECT", "ALL PRIVILEGES", "USE SCHEMA", "MODIFY"])
        ops, *fields = {
            "grant": (changes, securable, anybody, privilege, level),
            "owner": (wholes, securable, anybody, "", level),
            "member": (changes, choice(GROUPS), choice([anybody] * 5 + [""])),
            "tag": (changes, choice([securable, column]), choice(["pii", "pii", "gold"])),
            "classification": (["listed", "loaded"], column, "pii"),
            "principal": (["listed"], choice(ROBOTS), "service_principal", choice(["etl", "hr"])),
            "mask": (wholes, table, *choice([("", ""), ("salary", "hr.gold.hide")])),
            "row_filter": (wholes, table, choice(["", "hr.gold.hide"])),
            "storage": (wholes, table, *choice([("view", ""), *(("table", p) for p in PATHS)])),
            "shared": (changes, "out", *choice([(table, "", "table"), ("hr.gold", "", "schema")])),
            "recipient": (changes, "out", choice(RECIPIENTS)),
            "recipient_details": (["add"], choice(RECIPIENTS), "renamed_to", choice(RECIPIENTS)),
            "account": (wholes, choice(PEOPLE), choice(["active", "deactivated"])),
            "admin": (["add", "remove"], "account admin", anybody),
            "logging": (["set"], "verbose audit logs", "1", choice(["on", "off"])),
        }[kind]
        fact = Fact(kind, choice(ops), self._time_us(), *fields)
        if kind not in ("member", "principal", "account", "admin", "logging"):
            fact = fact._replace(metastore_id=choice(self._metastores))
        if fact.is_snapshot:
            return fact
        subject = fact.subject or (anybody if kind == "member" else "")
        actor, event_id = self._changer(fact.time_us)
        return fact._replace(subject=subject, actor=actor, event_id=event_id)

    def _changer(self, time_us):
        return PEOPLE[time_us // MINUTE_US % len(PEOPLE)], f"at-{time_us}"

    def _links(self, kind):
        rng, time_us = self.rng, self._time_us()
        base = Link(kind, "system_table", time_us, time_us)
        base = base._replace(metastore_id=rng.choice(self._metastores))
        if kind == "rename":
            old, new = rng.sample(rng.choice([TABLES, TABLES, SCHEMAS]), 2)
            return [base._replace(source=old, target=new)]
        if kind == "alias":
            return [base._replace(source=rng.choice(PATHS), target=rng.choice(TABLES))]
        target, *sources = rng.sample(TABLES * 3 + PATHS, rng.randint(2, 3))
        column = rng.choice(["", "", *COLUMNS])
        base = base._replace(kind="flow", target=target, source_column=column, target_column=column)
        if kind == "definition":
            base = base._replace(defines=True, target_type=rng.choice(["view", ""]))
        else:
            base = base._replace(entity_type="job", entity=rng.choice(JOBS))
        return [base._replace(source=source) for source in sources if source != target]

    def _event(self, number):
        choice, time_us = self.rng.choice, self._time_us()
        # Most who are judged again for one object must not be so for any other.
        principal, name = choice([*PEOPLE, *ROBOTS, *[f"once-{number}@x.io"] * 3]), choice(TABLES)
        action = choice(["getTable", *["generateTemporaryTableCredential"] * 4, "path", "other"])
        event_id = f"read-{number}"
        if action == "path":
            action, name = "generateTemporaryPathCredential", choice(PATHS)
        elif action == "other":
            principal, name, action, event_id = choice(
                [
                    (choice(RECIPIENTS), "pay", "deltaSharingQueriedTable", event_id),
                    (principal, "hr.gold.hide", "createFunction", event_id),
                    (self._changer(time_us)[0], name, "updateTables", self._changer(time_us)[1]),
                ]
            )
        own = {"event_time": from_us(time_us), "event_id": event_id}
        where = choice(self._metastores) or None
        return event("02 00:00", principal, name, action, metastore_id=where, **own)

    def _failed_run(self, job):
        times = dict.fromkeys(("event_time", "received_at"), self._time_us())
        return {"pipeline_id": job, "run_id": "1", "status": "failed", "origin": "event", **times}

    def _time_us(self):
        """One of few, so that facts and events often share a moment."""
        return START_US + self.rng.randrange(4) * DAY_US + self.rng.randrange(8) * 30 * MINUTE_US

    def _id(self):
        return f"{self.rng.getrandbits(32):08x}"
