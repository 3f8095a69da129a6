"""The commands that read exported files: `inspect`, `scan`, `backtest` and `replay`."""

from collections.abc import Sequence
from contextlib import nullcontext

from auditline.app.terminal import print_err
from auditline.cli.base import argument, command, option
from auditline.cli.invocation import Invocation, interrupt_on_signals
from auditline.cli.options import (
    EXPORTS_HELP,
    FileOptions,
    file_options,
    parse_as_of_us,
    paths_argument,
    positive_number,
    strict_option,
)
from auditline.cli.report_options import ReportOptions, commands_of, report_options
from pipeline.model.errors import InputError, UnreachableError

_speed_option = option(
    "--speed X",
    "Send X seconds of event time each second, instead of as fast as possible.",
    type=positive_number,
)
_notify_option = option("--notify", "Notify the policy's receivers, which is otherwise not done.")
_strict_rows_option = option("--strict", "Exit 2 if a row is rejected.")


@command()
@paths_argument
@option("--rows", "Print the parsed events as JSON Lines instead of the summary.")
@_strict_rows_option
@file_options
def inspect(
    call: Invocation, paths: Sequence[str], rows: bool, strict: bool, files: FileOptions
) -> int:
    """Show what auditline recognises in each file."""
    from auditline.cli.output import exports as output
    from producers.formats.sources import find_sources
    from producers.parsers.file_summary import summarise_files
    from producers.parsers.files import read_sources

    pieces = read_sources(find_sources(paths), files.parse())
    found = [
        file.document()
        for file in summarise_files(output.printing_rows(pieces) if rows else pieces)
    ]
    if not rows:
        call.print(found, output.print_files)
    if not any(file["accepted"] for file in found):
        which = found[0]["file"] if len(found) == 1 else f"Each of the {len(found)} files"
        raise InputError(f"{which} has no usable rows. Check that the export finished.")
    return 2 if strict and any(file["rejected"] for file in found) else 0


@command(shares_cores=True)
@paths_argument
@strict_option
@report_options
@_speed_option
@_notify_option
@file_options
def scan(
    call: Invocation,
    paths: Sequence[str],
    strict: bool,
    form: ReportOptions,
    speed: float | None,
    notify: bool,
    files: FileOptions,
) -> int:
    """Run exports through the pipeline and report the alerts.

    It starts a broker if none is named, and a worker if none is running. It sends the files through
    Kafka, waits until alerts and evidence cover them, reports and stops. The checks run as of
    --as-of.
    """
    interrupt_on_signals()
    from auditline.app import homes
    from auditline.broker import embedded_broker
    from producers.formats.sources import find_sources

    form.check(call)
    settings, policy, reading = call.settings, call.policy(), files.parse()
    as_of_us, sources = parse_as_of_us(files.as_of), find_sources(paths)
    with (
        homes.scan_home(settings) as home,
        # Kafka takes longest to start, so it starts before the rest is imported.
        nullcontext() if settings.bootstrap else embedded_broker(home / "broker"),
    ):
        from auditline.app import scan as scanning
        from auditline.app.report import exit_status

        report = scanning.scan(
            settings, home, sources, reading, policy, speed=speed, notify=notify, as_of_us=as_of_us
        )
    if not call.as_json:
        print_err(f"The evidence is in {settings.evidence_in(home)}")
    # The evidence now has the events, and judging it again is quicker than another scan.
    commands = commands_of(call, "backtest", is_stored=True, exports=paths)
    form.give(call, report, commands, strict=strict)
    if (report.get("deliveries") or {}).get("pending"):
        return UnreachableError.exit_status
    return exit_status(report, strict=strict)


@command()
@argument("paths", "[PATH...]", f"{EXPORTS_HELP} Without any, the stored evidence is read.")
@option("--against OLD.yaml", "Show what the policy changes, compared with this older one.")
@option(
    "--fail-on KIND",
    "With --against, exit 1 on this kind of difference instead of on open alerts.",
    choices=("added", "removed", "changed", "blinded", "any"),
    multiple=True,
)
@strict_option
@report_options
@file_options
def backtest(
    call: Invocation,
    paths: Sequence[str],
    against: str | None,
    fail_on: Sequence[str],
    strict: bool,
    form: ReportOptions,
    files: FileOptions,
) -> int:
    """Report the same alerts as `scan`, without Kafka.

    It runs in one process, and stores and sends nothing. The checks run as of --as-of.
    """
    from auditline.app.backtest import run_backtest
    from auditline.app.policy_comparison import print_comparison
    from auditline.app.report import exit_status

    form.check(call)
    if fail_on and against is None:
        raise InputError("--fail-on judges a policy edit. Name the old policy with --against.")
    policy, reading, as_of_us = call.policy(), files.parse(), parse_as_of_us(files.as_of)
    report = run_backtest(call.settings, paths, reading, policy, against, as_of_us)
    commands = commands_of(call, "backtest", *paths, is_stored=False, exports=paths)
    as_text = None if against is None else print_comparison
    form.give(call, report, commands, strict=strict, as_text=as_text)
    status = exit_status(report, strict=strict)
    if status == 2 or not fail_on:
        return status
    counts = report["comparison"]["counts"]
    return int(any(counts[kind] for kind in counts if {kind, "any"} & set(fail_on)))


@command()
@paths_argument
@option("--wait", "Wait until the alerts and the evidence cover all that was sent.")
@_strict_rows_option
@_speed_option
@_notify_option
@file_options
def replay(
    call: Invocation,
    paths: Sequence[str],
    wait: bool,
    strict: bool,
    speed: float | None,
    notify: bool,
    files: FileOptions,
) -> int:
    """Send exports to Kafka, for workers that are running."""
    interrupt_on_signals()
    from auditline.app import scan as scanning
    from auditline.app.report import print_input
    from producers.formats.sources import find_sources

    policy, reading, as_of_us = call.policy(), files.parse(), parse_as_of_us(files.as_of)
    sent = scanning.replay_files(
        *(call.settings, find_sources(paths), reading, policy),
        speed=speed,
        notify=notify,
        wait=wait,
        as_of_us=as_of_us,
    )
    call.print(sent, print_input)
    return 2 if strict and sent["input"]["rejected"] else 0
