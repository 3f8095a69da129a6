"""Which table a Delta Sharing read means, when its row gives only the end of the name."""

from collections import defaultdict
from collections.abc import Iterator

from pipeline.catalog.derived import ContextPart, derived, derived_mapping
from pipeline.catalog.indexes import indexed
from pipeline.catalog.timeline import Holding
from pipeline.model import names
from pipeline.model.facts import Fact, Kind

SHARE_KINDS: tuple[Kind, ...] = ("shared", "recipient")
# A snapshot of any of these shows that a table exists.
LISTING_KINDS: tuple[Kind, ...] = ("storage", "owner", "grant", "tag")


@indexed
def _listed(facts: tuple[Fact, ...]) -> dict[str, bool]:
    is_listed = any(fact.is_snapshot for fact in facts)
    return {names.table_of(facts[0].object): True} if is_listed else {}


class SharedTables(ContextPart):
    """What shares hold and who receives them, and the tables that are known to exist."""

    def meant(self, short: str, recipient: str, time_us: int) -> list[str]:
        """The tables that fit the name: in the recipient's shares, else in any, else anywhere."""
        held = [each for each in self._held(short) if each[2].holds_at(time_us)]
        theirs = [each for each in held if self._receives(recipient, each[0], time_us)]
        # A share whose recipients were never seen to change may have this one.
        tables = {table for _, table, _ in theirs or held}
        return sorted(tables or self._known_as(short))

    def ever_meant(self, short: str) -> set[str]:
        return {table for _, table, _ in self._held(short)} | self._known_as(short)

    @property
    @derived
    def changes(self) -> list[int]:
        """The moments at which `meant` may change, in order."""
        return sorted({fact.time_us for kind in SHARE_KINDS for fact in self.context.every(kind)})

    @property
    @derived_mapping
    def known(self) -> dict[str, set[str]]:
        """The tables that the policy names or an export lists, by the last part of their names."""
        listed = {p for rule in self.context.policy.sensitive for p in rule.table_patterns}
        listed.update(*(_listed(self.context, kind).keys() for kind in LISTING_KINDS))
        found: defaultdict[str, set[str]] = defaultdict(set)
        for name in listed:
            parts = name.split(".")[:3]
            if len(parts) == 3 and "://" not in name and "*" not in name:
                found[parts[2]].add(".".join(parts))
        return found

    @property
    @derived_mapping
    def contents(self) -> dict[str, list[tuple[str, Holding]]]:
        """Each share with a thing in it, by the last part of its shared name; schemas under ""."""
        found: defaultdict[str, list[tuple[str, Holding]]] = defaultdict(list)
        for share in self.context.facts("shared"):
            for held in self.context.holdings("shared", share):
                is_schema = held.subject.count(".") == 1
                name = "" if is_schema else (held.value or held.subject).rpartition(".")[2]
                found[name].append((share, held))
        return found

    def _known_as(self, short: str) -> set[str]:
        known = self.known.get(short.rpartition(".")[2], ())
        return {table for table in known if table.endswith(f".{short}")}

    def _held(self, short: str) -> Iterator[tuple[str, str, Holding]]:
        """Each share, table and holding that fit the name at some time."""
        schema, _, last = short.rpartition(".")
        for share, held in self.contents.get(last, ()):
            if f".{held.value or held.subject}".endswith(f".{short}"):
                yield share, held.subject, held
        for share, held in self.contents.get("", ()):
            table = f"{held.subject}.{last}"
            fits = not schema or f".{held.value or held.subject}".endswith(f".{schema}")
            if fits and (last not in self.known or table in self.known[last]):
                yield share, table, held

    def _receives(self, recipient: str, share: str, time_us: int) -> bool:
        return any(
            held.subject.lower() == recipient.lower() and held.holds_at(time_us)
            for held in self.context.holdings("recipient", share)
        )
