"""Writes large made-up audit exports: `python -m benchmarks.events FOLDER ROWS`.

Every field of a row is a function of the seed and the row's number. So any piece can be made
alone, and every order and split into files holds exactly the same events.
"""

import argparse
import json
import re
import tempfile
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, get_args
from uuid import NAMESPACE_DNS, uuid5
from zlib import crc32

import duckdb
import numpy as np
import polars as pl
import pyarrow.parquet as pq
from numpy.typing import NDArray

from benchmarks import event_kinds
from benchmarks.event_kinds import MIX, READS, VIOLATIONS, column_list

Order = Literal["time", "newest", "shuffled"]
# The usual mix; that with half its events by one principal; nearly all reads; all violations.
Traffic = Literal["usual", "one-principal", "reads", "forbidden"]
Numbers = NDArray[np.int64]

START = datetime(2026, 3, 2, tzinfo=UTC)
PIECE_ROWS = 100_000
# Of each team's tables, one in this many is sensitive.
SENSITIVE_EVERY = 25
_KINDS = {"usual": MIX, "one-principal": MIX, "reads": READS, "forbidden": VIOLATIONS}
# Spark fills a row group up to 128 MB, which is about this many rows.
_ROW_GROUP_ROWS = 1_000_000
_SCRATCH_TABLES_A_TEAM = 200


def _uuid(name: str) -> str:
    return str(uuid5(NAMESPACE_DNS, f"{name}.example.com"))


_ROW = (
    f'{{"account_id":"{_uuid("account")}","workspace_id":"0","version":"2.0",'
    '"event_time":"<time>","event_date":"<date>","source_ip_address":"<address>",'
    '"user_agent":"Databricks-Runtime/16.4","session_id":"<session>",'
    '"user_identity":{"email":"<principal>","subject_name":null},'
    '"service_name":"<service>","action_name":"<action>","request_id":"<request>",'
    '"request_params":{<params>,"workspace_id":"1234567890123456",'
    f'"metastore_id":"{_uuid("metastore")}"}},'
    '"response":<response>,"audit_level":"ACCOUNT_LEVEL","event_id":"<event>",'
    '"identity_metadata":{"run_by":null,"run_as":null}}'
)
_TYPES = dict.fromkeys(re.findall(r'"(\w+)":', re.sub(r":\{.*?\}", ":", _ROW)), "VARCHAR") | {
    "event_time": "TIMESTAMP",
    "event_date": "DATE",
    "user_identity": "STRUCT(email VARCHAR, subject_name VARCHAR)",
    "request_params": "MAP(VARCHAR, VARCHAR)",
    "response": "STRUCT(status_code INTEGER, error_message VARCHAR, result VARCHAR)",
    "identity_metadata": "STRUCT(run_by VARCHAR, run_as VARCHAR)",
}


@dataclass(frozen=True)
class Dataset:
    audit: tuple[Path, ...]
    grants: Path
    groups: Path
    policy: Path
    rows: int

    @property
    def paths(self) -> tuple[Path, ...]:
        """Everything to scan."""
        return (*self.audit, self.grants, self.groups)

    def as_parquet(self) -> "Dataset":
        return replace(self, audit=tuple(map(parquet_of, self.audit)))


def parquet_of(lines: Path) -> Path:
    """The same rows as Spark saves the system table: structs, a map, INT96 times and Snappy."""
    path = lines.with_suffix(".parquet")
    if not path.exists():
        draft = path.with_suffix(".draft")
        with duckdb.connect() as database:
            found = database.sql("FROM read_ndjson(?, columns = ?)", params=[str(lines), _TYPES])
            groups = found.to_arrow_reader(_ROW_GROUP_ROWS)
            with pq.ParquetWriter(draft, groups.schema, flavor="spark", store_schema=False) as file:
                for group in groups:
                    file.write_batch(group)
        draft.rename(path)
    return path


def write_events(
    folder: Path,
    rows: int,
    *,
    principals: int = 2000,
    tables: int = 5000,
    days: int = 7,
    seed: int = 1,
    order: Order = "time",
    files: int = 1,
    traffic: Traffic = "usual",
) -> Dataset:
    """Writes a dataset under `folder`, unless one made with these arguments is already there."""
    if not 1 <= files <= rows or min(principals, days) < 1 or tables < SENSITIVE_EVERY or seed < 0:
        raise ValueError(
            f"needs a row a file, a principal, a day, {SENSITIVE_EVERY} tables and a seed from 0 up"
        )
    if order not in get_args(Order):
        raise ValueError(f"order is one of {', '.join(get_args(Order))}, not {order!r}")
    # An edit to these files must not be served from an older cache.
    version = crc32(Path(__file__).read_bytes() + Path(event_kinds.__file__).read_bytes())
    made_with = f"{rows}-p{principals}-t{tables}-d{days}-s{seed}-{order}-f{files}-{traffic}"
    home = folder / f"{made_with}-{version:08x}"
    names = [f"audit-{number:04}.jsonl" for number in range(files)]
    if not home.exists():
        folder.mkdir(parents=True, exist_ok=True)
        # The rename publishes the dataset whole, so an interrupted run is never taken for one.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, "dataset")
            draft.mkdir()
            estate = _Estate(principals, tables)
            estate.write_context(draft)
            maker = _RowMaker(estate, rows, days, seed, traffic)
            parts = np.array_split(_numbers(rows, order, seed), files)
            for name, numbers in zip(names, parts, strict=True):
                maker.write(draft / name, numbers)
            draft.rename(home)
    audit = tuple(home / name for name in names)
    return Dataset(audit, home / "grants.csv", home / "groups.csv", home / "auditline.yaml", rows)


def _numbers(rows: int, order: Order, seed: int) -> Numbers:
    if order == "shuffled":
        return np.random.default_rng(seed).permutation(rows)
    return np.arange(rows)[:: -1 if order == "newest" else 1]


class _Estate:
    """Teams with a catalog each. Principal or table number n is in team n modulo their count."""

    def __init__(self, principals: int, tables: int) -> None:
        count = min(20, tables // SENSITIVE_EVERY)
        self.teams = [f"team{number:02}" for number in range(count)]
        self.tables_a_team = tables // count
        # Low numbers are the busiest, and the busiest are jobs.
        self.principals = [
            _uuid(f"job{n}") if n < principals // 20 else f"user{n:05}@example.com"
            for n in range(principals)
        ]
        self.tables = []
        for number in range(tables):
            rank, team = divmod(number, count)
            sensitive = (rank + 1) % SENSITIVE_EVERY == 0
            schema = "restricted" if sensitive else ("gold", "silver", "bronze")[rank % 3]
            self.tables.append(f"prd_{self.teams[team]}.{schema}.table_{number:05}")

    def write_context(self, folder: Path) -> None:
        groups = ["group,member"]
        grants = ["principal,principal_type,privilege,object,object_type"]
        for number, team in enumerate(self.teams):
            step = len(self.teams)
            groups.append(f"{team},{team}-staff")
            groups += [f"{team}-staff,{name}" for name in self.principals[number::step]]
            grants.append(f"{team}-data,group,OWN,prd_{team},catalog")
            grants.append(f"{team},group,SELECT,prd_{team},catalog")
            grants += [f"{team}-data,group,OWN,{name},table" for name in self.tables[number::step]]
        policy = ["platform_owner: platform-owners", "sensitive:"]
        for team in self.teams:
            rule = {"name": team, "tables": [f"prd_{team}.restricted.*"], "allowed_groups": [team]}
            policy.append(f"  - {json.dumps(rule)}")
        contents = {"groups.csv": groups, "grants.csv": grants, "auditline.yaml": policy}
        for name, lines in contents.items():
            (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8")


class _RowMaker:
    def __init__(self, estate: _Estate, rows: int, days: int, seed: int, traffic: Traffic) -> None:
        self._estate, self._rows, self._days, self._seed = estate, rows, days, seed
        self._traffic, self._kinds = traffic, _KINDS[traffic]
        self._column_lists = pl.Series([column_list(count) for count in range(6, 41)])
        self._scratch = pl.Series([f"tmp_{n:03}" for n in range(_SCRATCH_TABLES_A_TEAM)])
        self._principals = pl.Series(estate.principals)
        self._tables = pl.Series(estate.tables)
        self._teams = pl.Series(estate.teams)
        self._addresses = pl.Series([f"198.51.100.{host}" for host in range(1, 251)])

    def write(self, path: Path, numbers: Numbers) -> None:
        with path.open("wb") as file:
            for start in range(0, len(numbers), PIECE_ROWS):
                lines = self._lines(numbers[start : start + PIECE_ROWS])
                lines.write_csv(file, include_header=False, quote_style="never")

    def _lines(self, numbers: Numbers) -> pl.DataFrame:
        estate, teams = self._estate, len(self._estate.teams)
        time_ms = self._times_ms(numbers)
        principal = self._pick(numbers, "principal", _skewed(len(estate.principals)))
        if self._traffic == "one-principal":
            principal = np.where(self._uniform(numbers, "busiest") < 0.5, 0, principal.clip(1))
        kinds = self._kinds
        kind = self._pick(numbers, "kind", np.array([each.share for each in kinds], float))
        stray_shares = np.array([each.stray_share for each in kinds])
        stray = self._uniform(numbers, "stray") < stray_shares[kind]
        team = np.where(stray, self._pick(numbers, "team", np.ones(teams)), principal % teams)
        if self._traffic == "forbidden":
            team = (principal + 1 + self._pick(numbers, "team", np.ones(teams - 1))) % teams
        sensitive = self._pick(numbers, "aim", np.ones(estate.tables_a_team // SENSITIVE_EVERY))
        usual = self._pick(numbers, "table", _skewed(estate.tables_a_team))
        rank = np.where(stray, (sensitive + 1) * SENSITIVE_EVERY - 1, usual)
        table = rank * teams + team
        scratch = self._pick(numbers, "scratch", np.ones(len(self._scratch)))
        time = pl.Series(time_ms).cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ")
        # A session lasts ten minutes, so only busy principals repeat one.
        session = time_ms // 600_000 * len(estate.principals) + principal
        columns = {
            "kind": pl.Series(kind),
            "time": time,
            "date": time.str.head(10),
            "principal": self._principals.gather(principal),
            "address": self._addresses.gather(principal % len(self._addresses)),
            "team": self._teams.gather(team),
            "table": self._tables.gather(table),
            "columns": self._column_lists.gather(table % len(self._column_lists)),
            "scratch": self._scratch.gather(scratch),
            "session": self._ids(session, "session", dashes=True),
            "request": self._ids(numbers, "request", dashes=True),
            "event": self._ids(numbers, "event", dashes=False),
        }
        for name in ("service", "action", "response"):
            columns[name] = pl.Series([getattr(each, name) for each in kinds]).gather(kind)
        parts = pl.DataFrame(columns).with_row_index().partition_by("kind")
        filled = (part.with_columns(params=_fill(kinds[part["kind"][0]].params)) for part in parts)
        return pl.concat(filled).sort("index").select(_fill(_ROW))

    def _times_ms(self, numbers: Numbers) -> Numbers:
        """Rises with the row number, three times as densely in office hours."""
        hours = np.arange(24 * self._days)
        load = np.cumsum(np.where((hours % 24 >= 8) & (hours % 24 < 18), 3, 1))
        share = (numbers + self._uniform(numbers, "time")) / self._rows
        hour = np.interp(share * load[-1], np.r_[0, load], np.r_[hours, len(hours)])
        return np.asarray(hour * 3_600_000 + START.timestamp() * 1000, dtype=np.int64)

    def _bits(self, numbers: Numbers, purpose: str) -> NDArray[np.uint64]:
        """SplitMix64: the numbers' places in a stream that the seed and purpose select."""
        stream = np.random.SeedSequence([self._seed, crc32(purpose.encode())])
        bits = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        bits += stream.generate_state(1, np.uint64)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            bits ^= bits >> np.uint64(shift)
            bits *= np.uint64(factor)
        return bits

    def _uniform(self, numbers: Numbers, purpose: str) -> NDArray[np.float64]:
        return (self._bits(numbers, purpose) >> np.uint64(11)).astype(np.float64) / 2.0**53

    def _pick(self, numbers: Numbers, purpose: str, weights: NDArray[np.float64]) -> Numbers:
        bounds = np.cumsum(weights)
        places = np.searchsorted(bounds, self._uniform(numbers, purpose) * bounds[-1])
        return np.asarray(places, dtype=np.int64)

    def _ids(self, numbers: Numbers, purpose: str, *, dashes: bool) -> pl.Series:
        halves = np.column_stack([self._bits(numbers, f"{purpose} {half}") for half in (1, 2)])
        digits = np.frombuffer(halves.tobytes().hex().encode(), np.uint8).reshape(-1, 32)
        if dashes:
            digits = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1))
        return pl.Series(digits.view(f"S{digits.shape[1]}").ravel()).cast(pl.String)


def _skewed(count: int) -> NDArray[np.float64]:
    """Zipf's law, flattened at the top so that no one key is a tenth of everything."""
    return 1 / (np.arange(count, dtype=np.float64) + 3)


def _fill(template: str) -> pl.Expr:
    """The template, with each `<name>` replaced by the column of that name."""
    parts = template.replace(">", "<").split("<")
    return pl.concat_str(pl.col(part) if n % 2 else pl.lit(part) for n, part in enumerate(parts))


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Write made-up audit exports and list their paths."
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", type=int)
    for name in ("principals", "tables", "days", "seed", "files"):
        parser.add_argument(f"--{name}", type=int, default=argparse.SUPPRESS)
    parser.add_argument("--order", choices=get_args(Order), default=argparse.SUPPRESS)
    parser.add_argument("--traffic", choices=get_args(Traffic), default=argparse.SUPPRESS)
    parser.add_argument("--parquet", action="store_true", help="as Spark writes it")
    options = vars(parser.parse_args())
    is_parquet = options.pop("parquet")
    try:
        dataset = write_events(**options)
    except ValueError as error:
        parser.error(str(error))
    dataset = dataset.as_parquet() if is_parquet else dataset
    print(*dataset.paths, "--policy", dataset.policy)


if __name__ == "__main__":
    main()
