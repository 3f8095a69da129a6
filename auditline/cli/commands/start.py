"""The first commands that a new user runs: `demo` and `init`."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from auditline.app.terminal import print_err
from auditline.cli.base import argument, command, option
from auditline.cli.invocation import Invocation, interrupt_on_signals, stop_on_signals
from auditline.cli.options import EXPORTS_HELP, FileOptions, endpoint_options, file_options
from auditline.cli.report_options import commands_of
from pipeline.model.errors import InputError

if TYPE_CHECKING:
    from auditline.app.http_server import Endpoint
    from auditline.app.settings import Settings
    from auditline.console.service import Console


@command()
@option("--seed N", "Vary the company's ordinary work with this seed.", type=int, default=7)
@option(
    "--serve/--no-serve",
    "Afterwards, serve the console until stopped. By default this happens only on a terminal.",
    default=None,
)
@endpoint_options("console", prefixed=True)
def demo(call: Invocation, seed: int, serve: bool | None, console: Endpoint) -> int:
    """Scan a made-up company with planted incidents.

    Alerts are expected, so it exits 1 only if it misses a planted incident, or if ordinary work
    raises a high alert.
    """
    interrupt_on_signals()
    from auditline.app import homes
    from auditline.cli.output import exports as output
    from auditline.console.service import Console
    from auditline.demo.scanning import scan_demo_company

    settings = call.settings
    if serve is None:
        serve = sys.stdin.isatty() and sys.stdout.isatty() and not call.as_json
    with homes.scan_home(settings) as home, ExitStack() as stack:
        server = None
        if serve:
            server = stack.enter_context(closing(Console(console, settings, home, in_up=True)))
        report = scan_demo_company(settings, home, seed)
        commands = commands_of(call, "backtest", is_stored=True)
        call.print(report, partial(output.print_demo, commands=commands))
        if server:
            _serve(server, settings.replacing(home=home, prefix=report["prefix"]), home)
    all_found = all(each["found"] for each in report["planted"])
    return 0 if all_found and not report["false_alarms"] else 1


def _serve(console: Console, settings: Settings, home: Path) -> None:
    """Serve the console beside a worker, so that alerts can be handled and more can be replayed."""
    from auditline.app.cluster import open_cluster
    from auditline.app.standby import Standby

    stop, console.settings = stop_on_signals(), settings
    with (
        open_cluster(settings, home) as cluster,
        cluster.services() as services,
        Standby(cluster, home),
        console.serving(services),
    ):
        print(f"\n{console.sentence()}\nCtrl-C stops it.", file=sys.stderr, flush=True)
        while not stop.wait(0.5):
            cluster.watch()


@command()
@argument("paths", "[PATH...]", f"{EXPORTS_HELP} Without any, the draft is a starter policy.")
@option(
    "-o --output FILE",
    "Write the draft to this file, or print it if the name is -. The default is auditline.yaml.",
    name="file",
)
@option("--force", "Replace the file if it exists.")
@file_options
def init(
    call: Invocation, paths: Sequence[str], file: str | None, force: bool, files: FileOptions
) -> None:
    """Draft a commented policy from exports."""
    from auditline.app.policy_draft import draft_from_exports
    from auditline.app.settings import DEFAULT_POLICY
    from auditline.cli.output import exports as output

    path = None if file == "-" else Path(file or DEFAULT_POLICY).expanduser()
    if path and os.path.lexists(path) and not force:
        raise _already_exists(path)
    report = {"file": path and str(path), **draft_from_exports(paths, files.parse())}
    report["next"] = _next_command(paths, path, files) if path and paths else None
    if path:
        _write_draft(path, report["text"], force=force)
    if report["input"]["rejected"]:
        first = report["first_rejects"][0]
        print_err(
            f"Rejected rows, which the draft knows nothing of: {report['input']['rejected']:,}. "
            f"The first is {first['file']}:{first['line']}: {first['reason']}"
        )
    call.print(report, output.print_draft)


def _next_command(paths: Sequence[str], policy: Path, files: FileOptions) -> str:
    from auditline.app.settings import DEFAULT_POLICY

    named = [] if policy == Path(DEFAULT_POLICY) else ["--policy", str(policy)]
    return shlex.join(["auditline", "scan", *paths, *named, *files.words()])


def _already_exists(path: Path) -> InputError:
    return InputError(
        f"{path} already exists. Give --force to replace it, -o FILE to write another, or -o - to "
        "print the draft."
    )


def _write_draft(path: Path, text: str, *, force: bool) -> None:
    try:
        with path.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise _already_exists(path) from None
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Name another file with -o."
        ) from None
