"""Detecting a file's format from its extension, or else its first bytes, or else its first lines."""

import json
import posixpath
import re
from typing import Literal

from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.readers import encodings, registry, streams

Expected = Literal["table", "text"] | None
"""The kind of input that the other options suggest."""

_SAMPLE_BYTES = 1 << 20
_SAMPLE_LINES = 20
_NUMBER = re.compile(r"[-+]?(([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|nan|inf)", re.IGNORECASE)


def extension_of(source: Source) -> str:
    """The file's extension in lower case, ignoring a compression suffix such as `.gz`."""
    return posixpath.splitext(streams.plain_name(source.name))[1].lower()


def detect_format(source: Source, options: ReadOptions, expected: Expected) -> str:
    """The name of a file's format. `expected` is used only if the file itself is ambiguous."""
    classes = {name: registry.reader_class(name) for name in registry.FORMATS}
    for name, reader in classes.items():
        if extension_of(source) in reader.extensions:
            return name
    start = streams.head(source, options, _SAMPLE_BYTES)
    for name, reader in classes.items():
        if start.startswith(reader.magic):
            return name
    text = start.decode(encodings.detect(source, options) or "utf-8", errors="replace").removeprefix("\ufeff")
    lines = [line for line in re.split("[\r\n]+", text, maxsplit=_SAMPLE_LINES)[:_SAMPLE_LINES] if line.strip()]
    if lines and _is_object(lines[0]):
        return "jsonl"
    if expected == "text":
        return "text"
    rows = [line.split() for line in lines if not line.lstrip().startswith("#")]
    if rows and all(len(row) > 1 and _mostly_numbers(row) for row in rows[:2]) and ", " not in lines[-1]:
        return "matrix"
    if expected == "table" or options.delimiter or options.header is not None:
        return "csv"
    cells = [re.split(r" *[,;] *", line.strip()) for line in lines[:2]]
    return "csv" if cells and all(len(row) > 2 and _mostly_numbers(row) for row in cells) else "text"


def _mostly_numbers(cells: list[str]) -> bool:
    """Whether all the cells are numbers. With more than two cells, one at either end may be a label instead."""
    numbers = [_NUMBER.fullmatch(cell) is not None for cell in cells]
    return all(numbers) or (len(cells) > 2 and (all(numbers[1:]) or all(numbers[:-1])))


def _is_object(line: str) -> bool:
    try:
        return line.lstrip().startswith("{") and isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False
