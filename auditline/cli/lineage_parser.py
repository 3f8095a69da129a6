"""The `lineage` commands and their options."""

from typing import Any

from auditline.cli.arguments import Parser, add_command, add_family, between

FORMATS = ("text", "json", "csv", "mermaid", "dot")


def add_lineage_commands(commands: Any) -> None:
    lineage = add_family(commands, "lineage", "where data comes from, and where it goes")
    _questions(lineage)


def _questions(lineage: Any) -> None:
    does = "what depends on a table or column, and whom to tell before changing it"
    impact = add_command(lineage, "impact", "lineage_questions:impact", does, _asking)
    impact.add_argument(
        "--fail-on-impact",
        action="store_true",
        help="exit 1 if anything depends on it, and 2 if the name is unknown",
    )
    does = "where a table or column comes from, back to its roots"
    add_command(lineage, "upstream", "lineage_questions:upstream", does, _asking)
    does = "where a field or table ends up, as a record of processing"
    add_command(lineage, "flows", "lineage_questions:flows", does, _asking)


def _asking(parser: Parser) -> None:
    parser.add_argument("name", metavar="NAME", help="a dataset or column, or a unique ending")
    parser.add_argument("--format", choices=FORMATS, help="default text")
    parser.add_argument("--depth", type=between(1, 1_000_000), metavar="N", help="at most N hops")
    parser.add_argument("--since", help="leave out edges last seen before a time or a length back")
    parser.add_argument("--as-of", metavar="TIME", help="what --since counts from (default: now)")
    parser.add_argument(
        "--include-ended", action="store_true", help="also follow edges that a redefinition ended"
    )
    parser.add_argument("--all", action="store_true", help="do not shorten lists in text")
