"""What every command's parser is built from."""

import argparse
from collections.abc import Callable
from typing import Any

Parser = argparse.ArgumentParser


def add_command(
    commands: Any, name: str, run: str, does: str, *groups: Callable[[Parser], None]
) -> Parser:
    parser: Parser = commands.add_parser(name, help=does, description=does, allow_abbrev=False)
    parser.set_defaults(run=run)
    for add in (*groups, add_settings):
        add(parser)
    return parser


def add_family(commands: Any, name: str, does: str) -> Any:
    parser = commands.add_parser(name, help=does, description=does, allow_abbrev=False)
    add_settings(parser)
    return parser.add_subparsers(metavar="COMMAND", required=True)


def add_settings(parser: Parser) -> None:
    """These may come before or after the command, so no level may overwrite another's."""
    group = parser.add_argument_group("settings (each is also a variable, as in AUDITLINE_HOME)")
    for name, value, meaning in (
        ("--home", "DIR", "where evidence, rejects and the embedded broker's data are kept"),
        ("--evidence", "URL", "the evidence store, if not in the home"),
        ("--policy", "FILE", "default: auditline.yaml, else the one last used in this home"),
        ("--bootstrap", "HOST:PORT", "a Kafka cluster, in place of the embedded broker"),
        ("--prefix", "NAME", "starts every topic and group name (default auditline)"),
        ("--partitions", "N", "used when the topics are created (default 4)"),
        ("--settings", "FILE", "a file of AUDITLINE_NAME=value lines"),
        ("--log-format", "text|json", "of what is logged to standard error"),
    ):
        group.add_argument(name, metavar=value, help=meaning, default=argparse.SUPPRESS)
    parser.add_argument(
        "--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON document"
    )


def add_strict(parser: Parser) -> None:
    parser.add_argument(
        "--strict", action="store_true", help="exit 2 on a rejected row or an unknown check"
    )


def add_reading(parser: Parser) -> None:
    group = parser.add_argument_group("reading files")
    group.add_argument("--as-of", metavar="TIME", help="the time of snapshots that have none")
    group.add_argument("--timezone", default="UTC", metavar="ZONE", help="of times that name none")
    group.add_argument("--date-order", choices=("dmy", "mdy"), help="for dates like 03/04/2026")
    group.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="NAME=HEADER",
        help="which header holds one of our columns; may be repeated",
    )
    group.add_argument("--assume-action", metavar="ACTION", help="for a file with no action column")
    group.add_argument("--metastore", metavar="ID", help="of rows that name none")


def between(least: int, most: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"give a whole number from {least} to {most}")
        return int(text)

    return number


def positive(text: str) -> float:
    try:
        if 0 < float(text) < float("inf"):
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError("give a number above 0, such as 3600")
