"""Telling a JSON file of one row from one JSON document that holds a whole table."""

import json
from typing import Any

from shardwright.schemas.errors import ShardwrightError, option

SAVE_AS_RECORDS = (
    "Save the rows as an array of objects, or as one object on each line, as pandas does with "
    'to_json(path, orient="records", lines=True)'
)
MAX_PARSED_BYTES = 16 << 20
"""A `.json` file of one line that is longer than this is taken for a document without parsing it."""


def holds_a_table(line: bytes, is_named_lines: bool) -> bool:
    """Whether a file's only line looks like many rows.

    Args:
        is_named_lines: Whether the extension says that a line is a row. Then only pandas' own layouts count.
    """
    if len(line) > MAX_PARSED_BYTES:
        return not is_named_lines
    try:
        document = json.loads(line)
    except (ValueError, RecursionError):
        return False
    if not isinstance(document, dict) or not document:
        return False
    return _is_from_pandas(document) or (not is_named_lines and _has_rows(list(document.values())))


def _is_from_pandas(document: dict[str, Any]) -> bool:
    if {"columns", "data"} <= document.keys() <= {"columns", "index", "data"} or document.keys() == {"schema", "data"}:
        return isinstance(document["data"], list)
    values = list(document.values())
    return _is_index(document) or (_have_one_set_of_keys(values) and _is_index(values[0]))


def _is_index(mapping: dict[str, Any]) -> bool:
    return all(key.isdigit() for key in mapping)


def _have_one_set_of_keys(values: list[Any]) -> bool:
    return all(isinstance(value, dict) and value and value.keys() == values[0].keys() for value in values)


def _has_rows(values: list[Any]) -> bool:
    """Whether an object's values are the columns of a table, or its rows, or hold a list of its rows."""
    if _have_one_set_of_keys(values):
        return True
    lists = [value for value in values if isinstance(value, list) and len(value) > 1]
    are_columns = len(lists) == len(values) and len(set(map(len, lists))) == 1
    return are_columns or any(isinstance(value[0], dict) for value in lists)


def document_error(shown: str, may_be_a_row: bool) -> ShardwrightError:
    other_reading = f" If the file is one row, pass {option('format', 'jsonl')}." * may_be_a_row
    return ShardwrightError(
        f"{shown}:1: this is one JSON document, and not an object for each row. {SAVE_AS_RECORDS}.{other_reading}"
    )
