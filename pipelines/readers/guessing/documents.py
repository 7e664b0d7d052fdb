"""Telling a JSON file of one row from one JSON document that holds a whole table."""

import collections
import json
from typing import Any

from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.readers import encodings, streams
from shardwright.schemas.errors import ShardwrightError, option

SAVE_AS_RECORDS = (
    "Save the rows as an array of objects, or as one object on each line, as pandas does with "
    'to_json(path, orient="records", lines=True)'
)
MAX_PARSED_BYTES = 16 << 20
"""A `.json` file of one line that is longer than this is taken for a document without parsing it."""
_LINES_EXTENSIONS = (".jsonl", ".ndjson")


def document_error(shown: str, may_be_a_row: bool) -> ShardwrightError:
    other_reading = f" If the file is one row, pass {option('format', 'jsonl')}." * may_be_a_row
    return ShardwrightError(
        f"{shown}:1: this is one JSON document, and not an object for each row. {SAVE_AS_RECORDS}.{other_reading}"
    )


def is_from_pandas(text: bytes) -> bool:
    """Whether a file's text is one line in one of pandas' layouts. That holds whatever the file is named."""
    document = _only_object(text) if b"\n" not in text.strip() and len(text) <= MAX_PARSED_BYTES else {}
    keys, values = document.keys(), list(document.values())
    if keys - {"index"} in ({"columns", "data"}, {"name", "data"}, {"schema", "data"}):
        return isinstance(document["data"], list) and keys != {"name", "data"}
    return _is_index(document) or (
        bool(values) and all(isinstance(value, dict) and _is_index(value) for value in values)
    )


def _is_index(mapping: dict[str, Any]) -> bool:
    return bool(mapping) and all(key.isdigit() for key in mapping)


def check_are_rows(sources: list[Source], options: ReadOptions) -> list[str]:
    """Refuse JSON files of one line that could hold a table, unless their extension says that a line is a row.

    In each split the largest file decides. If it has several lines, the small files beside it are rows too.
    """
    by_split = collections.defaultdict(list)
    for source in sources:
        if source.format == "jsonl" and streams.extension_of(source) not in _LINES_EXTENSIONS:
            by_split[source.split].append(source)
    notes = []
    for files in by_split.values():
        largest = max(files, key=lambda source: source.num_bytes)
        start = streams.head(largest, options, MAX_PARSED_BYTES + 1)
        text = start.decode(encodings.detect(largest, options) or "utf-8", errors="replace").strip()
        if not text or "\n" in text or "\r" in text:
            continue
        values = list(_only_object(text.removeprefix("\ufeff")).values())
        nested = [value for value in values if isinstance(value, list | dict) and len(value) > 1]
        has_objects = any(isinstance(value, list) and isinstance(value[0], dict) for value in nested)
        if len(start) > MAX_PARSED_BYTES or has_objects or (len(files) == 1 and (nested or _are_objects(values))):
            raise document_error(largest.shown, may_be_a_row=True)
        notes.append(f"{largest.shown}: took the file's only line as one row.")
    return notes[:1]


def _are_objects(values: list[Any]) -> bool:
    return bool(values) and all(isinstance(value, dict) for value in values)


def _only_object(text: bytes | str) -> dict[str, Any]:
    """The object that a text spells, or an empty one. The reader reports whatever else it may be."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}
