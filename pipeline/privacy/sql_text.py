"""Leaving out the text of queries and commands, whose literals can be anybody's data."""

import json
import re
from functools import lru_cache
from typing import Any

import orjson
import polars as pl

from pipeline.model import patterns
from pipeline.policy.schema import Policy
from pipeline.privacy.json_redaction import Blank, where, with_plain_quotes

MARKER = "<SQL text not stored>"

_KEYS = (
    r"(?:command|query|statement|sql|original|expanded)[_ ]?text|(?:view|routine)_?definition"
    r"|sql_?(?:statement|query)|serialized_?dashboard|(?:command|query)_?parameters"
)
# These hold an id or a keyword as often as they hold a statement.
_VAGUE_KEYS = "query|statement|sql|command"
# Spark quotes the statement in its errors.
_ERROR_KEYS = "error_?message|error|result"
# One of these is in any record that has SQL, and a search for literals is many times quicker.
# They leave out `type_text`, which is in every list of columns.
_CLUES = (
    r"ommand|OMMAND|uery|UERY|tatement|TATEMENT|sql|Sql|SQL|efinition|EFINITION"
    r"|inal_text|INAL_text|nded_text|NDED_text|Text|TEXT|_dashboard|[d_]Dashboard|DASHBOARD"
    r"|inaltext|ndedtext|ddashboard"
)
# Those words are values too, as in `"service_name":"databrickssql"`, so a colon must follow.
_AFTER_A_KEY = r'\\*(?:u0022|"(?:\s|\\+[nrt])*(?::|,(?:\s|\\+[nrt])*\\*(?:"|u0022)value))'
_ANY_KEY = rf"""(?i)(?:{_KEYS})(?:\\*["']|\\u0022| ->|=)|(?:{_VAGUE_KEYS}){_AFTER_A_KEY}|== SQL"""
_BLANKS = (
    Blank(rf"[\w.]*(?:{_KEYS})", MARKER),
    Blank(rf"(?:\w+\.)*(?:{_VAGUE_KEYS})", MARKER, starts=r'[^"\\ ]*(?: |\\+[nrt])'),
    Blank(rf"[\w.]*(?:{_ERROR_KEYS})", MARKER, kept="== SQL"),
)
_IN_STRING = r'(?:[^"\\]|\\.)*'
_AS_PAIR = rf'(?i)(\[\s*"(?:{_KEYS})"\s*,\s*"){_IN_STRING}'
# A map as Spark, Java or Python prints it does not show where a value ends, so the rest goes too.
_PRINTED = rf"""(?i)("[{{\[]{_IN_STRING}?\b(?:{_KEYS})(?: -> |=|': )){_IN_STRING}"""

_STATEMENT = (
    r"(?:select\s.*\bfrom\s|with\s+\S+\s+as\s*\(|(?:insert|merge|copy)\s+(?:into|overwrite)\s+\S+\s"
    r"|update\s+\S+\s+set\s|delete\s+from\s+\S|create\s.*\b(?:table|view|function)\s.*\bas\s.*\s)"
)
_WHOLE_STATEMENT = rf"(?is)^(?:\s|--[^\n]*\n|/\*.*?\*/)*{_STATEMENT}"
_TO_THE_END = rf"""(?is)((?:{_KEYS})[\\"' ]*(?::|->|=)).*|{_STATEMENT}.*"""
may_hold_sql = re.compile(_CLUES).search
# A log has few keys, and each comes millions of times.
_IS_KEY = lru_cache(4_096)(re.compile(rf"(?i)[\w.]*(?:{_KEYS})").fullmatch)
_IS_VAGUE_KEY = lru_cache(4_096)(re.compile(rf"(?i)(?:\w+\.)*(?:{_VAGUE_KEYS})").fullmatch)
_IS_ERROR_KEY = re.compile(rf"(?i)[\w.]*(?:{_ERROR_KEYS})").fullmatch
# Where SQL begins in JSON that is cut short, or in a printed map.
_SQL_BEGINS = re.compile(
    rf"""(?i)(?:{_KEYS})(?:\\*["']\s*[:,]| ->|=)|(?:{_VAGUE_KEYS})\\*"\s*:|== SQL"""
).search


def records_without_sql(records: pl.Series) -> pl.Series:
    """Remove SQL text from events' records. Each stays valid JSON."""
    return where(records.str.contains(_CLUES), records, _blanked)


def document_without_sql(value: Any, key: str = "") -> Any:
    """The same for one parsed record, with the standard library alone, as a notebook needs."""
    if value and _IS_KEY(key):
        return MARKER
    if isinstance(value, dict):
        # A map may be written as a list of keys and values.
        names = {"value": value["key"]} if isinstance(value.get("key"), str) else {}
        return {k: document_without_sql(v, names.get(k) or k) for k, v in value.items()}
    if isinstance(value, list):
        if len(value) == 2 and isinstance(value[0], str) and _IS_KEY(value[0]):
            return [value[0], MARKER]
        return [document_without_sql(each) for each in value]
    return _text_without_sql(value, key) if isinstance(value, str) else value


def _text_without_sql(text: str, key: str) -> str:
    if _IS_VAGUE_KEY(key) and re.search(r"\s", text):
        return MARKER
    if not may_hold_sql(text):
        return text
    if text.lstrip().startswith(("{", "[")):
        try:
            blanked = document_without_sql(inner := json.loads(text))
            return text if blanked == inner else json.dumps(blanked)
        except (ValueError, RecursionError):
            found = _SQL_BEGINS(text)
    else:
        found = re.search("(?i)== SQL", text) if _IS_ERROR_KEY(key) else None
    return text[: found.end()] + MARKER if found else text


def rejects_without_sql(texts: pl.Series) -> pl.Series:
    """Cut each rejected row off where its SQL begins, since it has no shape to rely on."""
    return texts.str.replace(_TO_THE_END, f"${{1}}{MARKER}")


def transforms_without_sql(transforms: pl.Series, policy: Policy) -> pl.Series:
    """Remove whole statements from lineage. An expression stays: impact reports show it."""

    def stand_ins(statements: pl.Series) -> pl.Series:
        return pl.Series([_stand_in(statement, policy) for statement in statements])

    return where(transforms.str.contains(_WHOLE_STATEMENT), transforms, stand_ins)


def steps_without_sql(steps: pl.Series, policy: Policy) -> pl.Series:
    """The same for the `value` of flow facts, each a JSON list that holds a transform."""

    def stripped(step: str) -> str:
        parts = pl.Series(orjson.loads(step), dtype=pl.String)
        return orjson.dumps(transforms_without_sql(parts, policy).to_list()).decode()

    likely = steps.str.replace_all(r"\\[nrt]", " ").str.contains(f"(?is){_STATEMENT}")
    return where(likely, steps, lambda found: pl.Series(list(map(stripped, found))))


def _blanked(records: pl.Series) -> pl.Series:
    """Nearly all SQL is a command's text, alone in its record. That takes a tenth of the work."""
    is_spaced = records.str.contains('"commandText": "', literal=True).any()
    head = '"commandText": "' if is_spaced else '"commandText":"'
    blanked = records.str.replace(rf'{head}(?:[^"\\]|\\.)+"', f'{head}{MARKER}"')
    keys = blanked.str.count_matches(_ANY_KEY)
    is_done = (keys == 1) & blanked.str.contains(f'{head}{MARKER}"', literal=True)
    is_done &= ~records.str.contains(r"\u0022", literal=True)
    others = ((keys > 0) & ~is_done).arg_true()
    return blanked.scatter(others, _blanked_anywhere(records[others])) if len(others) else blanked


def _blanked_anywhere(records: pl.Series) -> pl.Series:
    plain = with_plain_quotes(records)
    blanked = plain
    for blank in _BLANKS:
        blanked = blank(blanked)
    blanked = blanked.str.replace_all(_AS_PAIR, f"${{1}}{MARKER}")
    blanked = blanked.str.replace_all(_PRINTED, f"${{1}}{MARKER}}}")
    return records.zip_with(blanked == plain, blanked)


def _stand_in(statement: str, policy: Policy) -> str:
    """Text to replace a statement. It matches the policy's masking pattern if the statement did."""
    fitting = (p for p in policy.anonymising.transforms if patterns.matches(p, statement.lower()))
    return re.sub(r"\*+", MARKER, next(fitting, "*"))
