"""What a day's events show of where a principal works from, and where it read sensitive data."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Final

import polars as pl
from pydantic import BaseModel, Field

from pipeline.checks.common.activity import Activity
from pipeline.checks.common.habits import HOUR_US
from pipeline.checks.common.summary import Selection, Tally
from pipeline.model import origins
from pipeline.model.audit_fields import TOKEN_CREATIONS
from pipeline.model.columns import decoded
from pipeline.model.events import OK, OTHER
from pipeline.model.names import UNKNOWN_PRINCIPAL
from pipeline.model.origins import BROWSER, DATABRICKS, Network
from pipeline.model.times import DAY_US
from pipeline.sensitivity.reads import IS_DATA

# Stands for every trusted or private network.
INSIDE: Final = "inside"
# A login with a personal access token counts as a kind of client too.
TOKEN: Final = "a token"
# A cluster's read is put down to the principal's last login or command within this time.
SESSION_US: Final = 8 * HOUR_US

_NETWORKS, _NETWORKS_PER_CLIENT, _TABLES, _IDS, _TOKENS = 32, 8, 20, 5, 3
_DAY = ["principal", "day"]
_LOGGED = ["source_ip", "user_agent"]
_TIME, _NETWORK = pl.col("time_us"), pl.col("network")
# Work that somebody else started has their address, and a refused request may be anybody's.
_IS_OWN = pl.all_horizontal(
    pl.col("outcome") == OK, pl.col("run_by").is_null(), pl.col("principal") != UNKNOWN_PRINCIPAL
)
_HAS_ORIGIN = _IS_OWN & pl.col("source_ip").is_not_null()
_IS_LOGIN = (pl.col("action") == "tokenLogin").alias("is_token_login")
_IS_OTHER = (pl.col("access") == OTHER).alias("is_other")
_SHIFT = (_TIME // SESSION_US).alias("shift")
_TOKENS_MADE = Selection(lambda *_: _IS_OWN & pl.col("action").is_in(TOKEN_CREATIONS))
# The first and last event from each origin in each third of a day. All between them are within a
# session of the first, so they say nothing more unless another origin was used in the same shift.
_VISITS = Tally(
    lambda _: _HAS_ORIGIN,
    (*map(pl.col, _LOGGED), _IS_LOGIN, _IS_OTHER, _SHIFT),
    ("first_us", "last_us"),
)
NEEDS: Final = (_TOKENS_MADE, _VISITS)
_OWN = [*_DAY, "time_us", "network", "client", "is_token_login"]


class Reads(BaseModel):
    """A day's data access to sensitive tables from one network with one kind of client."""

    # None before the day's first login or command: the evening before may say.
    network: str | None
    # Empty where the log has no user agent.
    client: str
    # When the day's first event from that network was.
    since_us: int
    first_us: int
    last_us: int
    count: int
    rows: int | None
    tables: list[str]
    rules: list[str]
    evidence: list[str]


class Evening(BaseModel):
    """The day's last origin, if a session from there can last into the next day."""

    network: str
    client: str
    # To the hour, so that not every event changes it.
    until_us: int


class OriginDay(BaseModel):
    """One principal's day. The defaults stand for a day with only clusters' addresses."""

    # When each network was first used. A plain default would be deep-copied for every note.
    networks: dict[str, int] = Field(default_factory=dict)
    has_more_networks: bool = False
    # The network from which each kind of client was first used.
    clients: dict[str, str] = Field(default_factory=dict)
    # The networks with a token login, and those with a browser.
    token_logins: list[str] = Field(default_factory=list)
    browsers: list[str] = Field(default_factory=list)
    # The time and id of the first and last few events that made a token.
    tokens: list[tuple[int, str]] = Field(default_factory=list)
    evening: Evening | None = None
    reads: list[Reads] = Field(default_factory=list)
    # Their total, by which a note on what is left of a day is compared with the one held.
    count: int = 0


def origin_days(activity: Activity) -> dict[tuple[str, int], OriginDay]:
    """By principal and day, for those with an address or a new token."""
    days: defaultdict[tuple[str, int], OriginDay] = defaultdict(OriginDay)
    made = activity.select(_TOKENS_MADE).filter(_is_judged(activity)).sort("time_us", "event_id")
    for principal, day, time_us, event_id in made.select(*_DAY, "time_us", "event_id").iter_rows():
        tokens = days[principal, day].tokens
        tokens.append((time_us, event_id))
        if len(tokens) > 2 * _TOKENS:
            del tokens[_TOKENS]
    visits = activity.tally(_VISITS).filter(_is_judged(activity))
    if visits.is_empty():
        return days
    for key in visits.select(_DAY).unique().iter_rows():
        days.setdefault(key, OriginDay())
    trusted = list(map(origins.parse_network, activity.policy.trusted_networks))
    visits = _placed(visits, trusted).filter(pl.col("client") != DATABRICKS)
    ends = pl.concat([visits.with_columns(time_us=end) for end in ("first_us", "last_us")])
    own = _in_order(ends)
    if ends.height:
        _note_clients(days, ends)
        _note_networks(days, own)
    for key, reads in _reads(activity, own, trusted):
        if key in days:
            days[key].reads.append(reads)
            days[key].count += reads.count
    return days


def _is_judged(activity: Activity) -> pl.Expr:
    erased = list(activity.read_context.context.erasures.pseudonyms)
    return (pl.col("day") >= activity.first_day) & ~pl.col("principal").is_in(erased)


def _in_order(placed: pl.DataFrame) -> pl.DataFrame:
    """The events that show a network of the principal's own."""
    return decoded(placed.drop_nulls("network")[_OWN]).sort("time_us", "network", "client")


def _placed(events: pl.DataFrame, trusted: Sequence[Network]) -> pl.DataFrame:
    """Add `client`, and the `network`, which is null where the address may be a cluster's."""
    agents = events.select("user_agent").unique()
    kinds = [origins.client_of(agent) if agent else "" for agent in agents["user_agent"]]
    agents = agents.with_columns(client=pl.Series(kinds, dtype=pl.String))
    events = events.join(agents, "user_agent", nulls_equal=True)
    addresses = events.filter(pl.col("client") != DATABRICKS).select("source_ip").unique()
    places = pl.DataFrame(
        [_place(text, trusted) for text in addresses["source_ip"]],
        {"network": pl.String, "is_private": pl.Boolean},
        orient="row",
    )
    # Clusters run SDKs and drivers from private addresses, but only a person has a browser there.
    is_person = (pl.col("client") == BROWSER) & pl.col("is_other")
    return events.join(addresses.hstack(places), "source_ip", how="left").with_columns(
        network=pl.when(~pl.col("is_private") | is_person, pl.col("client") != DATABRICKS).then(
            _NETWORK
        )
    )


def _place(text: str | None, trusted: Sequence[Network]) -> tuple[str | None, bool]:
    if (address := origins.address_in(text or "")) is None:
        return None, False
    is_private = origins.is_private(address)
    is_inside = is_private or any(address in network for network in trusted)
    return INSIDE if is_inside else origins.network_of(address), is_private


def _note_clients(days: dict[tuple[str, int], OriginDay], events: pl.DataFrame) -> None:
    events = events.with_columns(_NETWORK.fill_null(INSIDE))
    with_token = events.filter("is_token_login").with_columns(client=pl.lit(TOKEN))
    firsts = (
        pl.concat([events, with_token])
        .filter(pl.col("client") != "")
        .group_by(*_DAY, "client", "network")
        .agg(_TIME.min())
        .sort("time_us", "network")
        .unique([*_DAY, "client"], keep="first")
    )
    for principal, day, client, network, _ in firsts.iter_rows():
        days[principal, day].clients[client] = network


def _note_networks(days: dict[tuple[str, int], OriginDay], own: pl.DataFrame) -> None:
    used = own.group_by(*_DAY, "network", maintain_order=True).agg(
        _TIME.first(),
        has_token=pl.col("is_token_login").any(),
        has_browser=(pl.col("client") == BROWSER).any(),
    )
    used = used.filter(pl.int_range(pl.len()).over(_DAY) <= _NETWORKS)
    for principal, day, network, time_us, has_token, has_browser in used.iter_rows():
        note = days[principal, day]
        if len(note.networks) == _NETWORKS:
            note.has_more_networks = True
        else:
            note.networks[network] = time_us
            note.token_logins += [network] if has_token else []
            note.browsers += [network] if has_browser else []
    late = own.filter(_TIME % DAY_US >= DAY_US - SESSION_US).unique(_DAY, keep="last")
    for principal, day, time_us, network, client, _ in late.iter_rows():
        until_us = (time_us // HOUR_US + 1) * HOUR_US
        if network != INSIDE:
            days[principal, day].evening = Evening(
                network=network, client=client, until_us=until_us
            )


def _reads(
    activity: Activity, own: pl.DataFrame, trusted: Sequence[Network]
) -> Iterator[tuple[tuple[str, int], Reads]]:
    reads = activity.sensitive_reads.filter(IS_DATA, _IS_OWN, _is_judged(activity))
    if reads.is_empty():
        return
    reads = _placed(reads.with_columns(_IS_OTHER), trusted)
    last = _before(activity, reads, own, trusted)
    last = last.select(*_DAY, own_us="time_us", last_network="network", last_client="client")
    reads = reads.sort("time_us", "event_id", "object", "rule").join_asof(
        last, left_on="time_us", right_on="own_us", by=_DAY, check_sortedness=False
    )
    is_placed, is_recent = _NETWORK.is_not_null(), _TIME - pl.col("own_us") <= SESSION_US
    reads = reads.with_columns(
        network=pl.coalesce(_NETWORK, pl.when(is_recent).then("last_network")),
        client=pl.when(is_placed).then("client").otherwise(pl.col("last_client").fill_null("")),
    ).filter((_NETWORK != INSIDE) | (~is_placed & (_TIME % DAY_US < SESSION_US)))
    key = [*_DAY, "network", "client"]
    since = own.group_by(*_DAY, "network").agg(since_us=_TIME.min())
    found = (
        reads.group_by(key, maintain_order=True)
        .agg(
            first_us=_TIME.min(),
            last_us=_TIME.max(),
            count=pl.struct("time_us", "event_id").n_unique(),
            tables=pl.col("object").unique().sort().head(_TABLES),
            rules=pl.col("rule").unique().sort(),
            evidence=pl.col("event_id").unique(maintain_order=True).head(_IDS),
        )
        .filter(pl.int_range(pl.len()).over(*_DAY, "client") < _NETWORKS_PER_CLIENT)
        .join(since, [*_DAY, "network"], how="left", maintain_order="left")
        .join(_rows(activity, reads, key), key, "left", nulls_equal=True, maintain_order="left")
        .with_columns(pl.col("since_us").fill_null(pl.col("first_us")))
    )
    rules = activity.read_context.sensitivity.rules
    for row in found.iter_rows(named=True):
        named: dict[str, Any] = {"rules": [rules[number].name for number in row["rules"]]}
        yield (row["principal"], row["day"]), Reads(**row | named)


def _before(
    activity: Activity, reads: pl.DataFrame, own: pl.DataFrame, trusted: Sequence[Network]
) -> pl.DataFrame:
    """`own`, with every event that may be the last before a read that has no network itself."""
    if own.is_empty():
        return own
    shift = ["principal", _SHIFT]
    mixed = own.group_by(shift).agg(_TIME.min(), origins=pl.struct("network", "client").n_unique())
    mixed = mixed.filter(pl.col("origins") > 1)
    if mixed.is_empty():
        return own
    unplaced = reads.filter(_NETWORK.is_null()).group_by(shift).agg(read_us=_TIME.max())
    doubtful = mixed.join(unplaced, ["principal", "shift"]).filter(pl.col("read_us") > _TIME)
    ends = doubtful.group_by("principal").agg(_TIME.min(), pl.max("read_us"))
    if not (spans := {name: (first_us, last_us) for name, first_us, last_us in ends.iter_rows()}):
        return own
    events = activity.events_during(spans, _HAS_ORIGIN, (*_LOGGED, "action", "access"))
    between = _in_order(_placed(events.with_columns(_IS_LOGIN, _IS_OTHER), trusted))
    return _in_order(pl.concat([own, between]))


def _rows(activity: Activity, reads: pl.DataFrame, key: list[str]) -> pl.DataFrame:
    """The rows that came back to each origin. A result belongs to the read that it covers."""
    results = activity.sensitive_results.drop_nulls("rows").sort("time_us", "event_id", "object")
    placed = results.join_asof(
        reads.select(*key, "object", read_us="time_us"),
        left_on="time_us",
        right_on="read_us",
        by=[*_DAY, "object"],
        strategy="nearest",
        check_sortedness=False,
    ).filter(pl.col("read_us").is_between("from_us", "until_us"))
    once = placed.unique(["principal", "time_us", "event_id"], keep="first")
    return once.group_by(key).agg(pl.col("rows").sum())
