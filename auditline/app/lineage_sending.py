"""Sending the lineage of one command to the pipeline, with a worker to store it if none runs."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from auditline.app import homes, scan
from auditline.app.cluster import open_cluster
from auditline.app.settings import Settings
from auditline.app.standby import Standby
from auditline.app.terminal import print_err
from producers.parsers.common.parsed import Parsed
from producers.publishing.feed import Feed


def send_lineage(settings: Settings, pieces: list[Parsed], *, wait: bool) -> dict[str, Any]:
    """Send links and rejects, and return their counts. With the embedded broker it always waits."""
    links = sum(piece.links.height for piece in pieces)
    rejected = sum(len(piece.rejects) for piece in pieces)
    home = _home(settings) if links or rejected else None
    return {
        "links": links,
        "rejected": rejected,
        "stored": home is not None and _send(settings, home, pieces, wait=wait),
        "home": home and str(home),
        "notes": list(dict.fromkeys(note for piece in pieces for note in piece.notes)),
    }


def _home(settings: Settings) -> Path:
    """Return the home that the next question will read."""
    home = homes.current_home(settings)
    home = homes.prepared(home) if home.is_dir() else homes.live_home(settings)
    if not settings.home:
        print_err(f"Using the home {home}")
    return home


def _send(settings: Settings, home: Path, pieces: list[Parsed], *, wait: bool) -> bool:
    """Return whether the evidence is known to hold what was sent."""
    url = settings.evidence_in(home)
    with ExitStack() as stack:
        cluster = stack.enter_context(open_cluster(settings, home))
        if cluster.embedded:
            stack.enter_context(Standby(cluster, home))
        services = stack.enter_context(cluster.services())
        scan.resume_evidence(services, url)
        Feed(services, "lineage-command", expected=False).publish(pieces, is_news=False)
        if not (wait or cluster.embedded):
            return False
        if scan.drain(services, url) is None:
            print_err(
                "The workers keep their evidence elsewhere. Name it with --evidence when you ask."
            )
        return True
