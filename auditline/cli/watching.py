"""The questions that need the broker: status and alerts tail."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from auditline import homes
from auditline import status as pipeline_status
from auditline.cli import common
from auditline.cluster import open_cluster
from auditline.report import print_alert
from auditline.settings import Settings
from auditline.terminal import print_json, say, table, tell
from pipeline.alerts import Alert
from pipeline.bus.connection import Connection
from pipeline.bus.progress import ProgressBoard
from pipeline.bus.tail import Place, Tail
from pipeline.bus.topics import Topics, find_topics
from pipeline.errors import InputError, UnreachableError


def status(options: Namespace, settings: Settings) -> int:
    with (
        _pipeline(settings) as (connection, topics),
        Tail(connection) as reports,
        Tail(connection) as offsets,
    ):
        found = pipeline_status.status(ProgressBoard(reports, topics), offsets, topics)
    if options.json:
        print_json(found)
        return 0
    say(
        f"{found['events_received']:,} events received, {found['events_stored']:,} stored, "
        f"{found['late']:,} late; {found['rejected']:,} rejected. {found['lag']:,} records to do."
    )
    rows = [
        (
            part["part"],
            part["worker"] if part["running"] else "NOT RUNNING",
            part["lag"],
            (part["watermark"] or "")[:19],
        )
        for part in found["parts"]
    ]
    print("", *table(("Part", "Worker", "Lag", "Watermark (UTC)"), rows), sep="\n")
    return 0


def tail(options: Namespace, settings: Settings) -> int:
    stop = common.stop_on_signals()
    with _pipeline(settings) as (connection, topics), Tail(connection) as reader:
        place = Place(topics["alerts"])
        reader.start_at((reader.starts if options.from_start else reader.ends)([place]))
        tell(f"Following {place.topic}. Ctrl-C stops it.")
        while not stop.is_set():
            for record in reader.read(0.3):
                try:
                    alert = Alert.model_validate_json(record.value or b"").model_dump()
                except ValueError:
                    tell(f"Offset {record.offset} is not an alert.")
                    continue
                if options.json:
                    print_json(alert, one_line=True)
                else:
                    print_alert(alert)
                    print(end="", flush=True)
            connection.on_wait()
    return 0


@contextmanager
def _pipeline(settings: Settings) -> Iterator[tuple[Connection, Topics]]:
    home = homes.asked_home(settings)
    if not settings.bootstrap and not (home / "broker").is_dir():
        raise UnreachableError(
            f"The home {home} has no broker. Start `auditline up`, or name a cluster with "
            "--bootstrap."
        )
    if not (settings.bootstrap or settings.home):
        tell(f"Answering from the home {home}")
    with open_cluster(settings, home.resolve()) as cluster:
        cluster.wait_ready()
        topics = find_topics(cluster.connection, settings.prefix)
        if topics is None:
            raise InputError(
                f"The cluster has no {settings.prefix}.* topics. Check --prefix, or start a worker."
            )
        with cluster.connection.explained():
            yield cluster.connection, topics
