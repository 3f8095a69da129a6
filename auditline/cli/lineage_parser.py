"""The `lineage` commands and their options."""

from typing import Any

from auditline.cli.arguments import Parser, add_command, add_family, add_reading, between

FORMATS = ("text", "json", "csv", "mermaid", "dot")


def add_lineage_commands(commands: Any) -> None:
    lineage = add_family(commands, "lineage", "where data comes from, and where it goes")
    _questions(lineage)
    _sources(lineage)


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


def _sources(lineage: Any) -> None:
    does = "declare a flow that nothing captures"
    add = add_command(lineage, "add", "lineage_sources:add", does, _sending)
    for end in ("source", "target"):
        meaning = "catalog.schema.table[.column], a path, or kafka://cluster/topic"
        add.add_argument(end, metavar=end.upper(), help=meaning)
        add.add_argument(f"--{end}-column", metavar="NAME", help="for a path or a topic")
    add.add_argument("--transform", metavar="TEXT", help="the expression, kept as it is written")
    add.add_argument("--masked", action="store_true", help="sensitivity stops at this step")
    add.add_argument("--job", metavar="NAME", help="what moves the data")
    add.add_argument("--by", metavar="WHO", help="who declares it (default: your login name)")
    add.add_argument("--at", metavar="TIME", help="since when it holds (default: now)")

    does = "fetch lineage from the Databricks REST API, or from a hand-kept log table"
    pull = add_command(
        lineage, "pull", "lineage_sources:pull", does, _workspace, _sending, add_reading
    )
    pull.add_argument("tables", nargs="*", metavar="TABLE", help="catalog.schema.table")
    pull.add_argument(
        "--depth", type=between(1, 1_000_000), metavar="N", help="at most N hops (default: all)"
    )
    pull.add_argument("--columns", action="store_true", help="column lineage too: a call a column")
    pull.add_argument(
        "--log-table", action="append", default=[], metavar="TABLE", help="a hand-kept log to read"
    )
    pull.add_argument("--warehouse", metavar="ID", help="for --log-table (default: the profile's)")
    pull.add_argument("--strict", action="store_true", help="exit 2 on a rejected row of a log")

    does = "link a topic to its table in Unity Catalog, or read such links back"
    publish = add_command(lineage, "publish", "lineage_sources:publish", does, _workspace, _sending)
    publish.add_argument("topic", nargs="?", metavar="TOPIC")
    publish.add_argument("table", nargs="?", metavar="TABLE", help="the table that it feeds")
    publish.add_argument("--cluster", help="the topic's cluster (default: our own)")
    publish.add_argument(
        "--system", choices=("kafka", "confluent", "streamnative"), default="kafka"
    )
    publish.add_argument(
        "--read", nargs="+", metavar="TABLE", help="bring these tables' topics into the graph"
    )


def _workspace(parser: Parser) -> None:
    parser.add_argument("--profile", help="a profile in .databrickscfg")


def _sending(parser: Parser) -> None:
    parser.add_argument(
        "--wait", action="store_true", help="with --bootstrap, until the evidence holds the links"
    )
