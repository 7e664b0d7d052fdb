"""Deciding a file's format: by its extension, or else its first bytes, or else a guess from its first lines."""

import collections
import json
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from shardwright.pipelines.core.names import FASTTEXT_PREFIX
from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.readers import registry, streams
from shardwright.pipelines.readers.guessing.layout import DELIMITERS
from shardwright.schemas.errors import ShardwrightError, option, quote

Expected = Literal["table", "text"] | None
"""The kind of input that the other options suggest."""

_SAMPLE_BYTES = 1 << 20
_SAMPLE_LINES = 20
_NUMBER = re.compile(r"[-+]?(([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|nan|inf)", re.IGNORECASE)
_MISSING = ("", "?", "-", "na", "n/a", "null", "none")
_UNREADABLE_COMPRESSIONS = (".snappy", ".lz4", ".deflate")
SAVE_AS_RECORDS = (
    "Save the rows as an array of objects, or as one object on each line, as pandas does with "
    'to_json(path, orient="records", lines=True)'
)
MAX_PARSED_BYTES = 16 << 20
"""A `.json` file of one line that is longer than this is taken for a document without parsing it."""
_LINES_EXTENSIONS = (".jsonl", ".ndjson")


class Format(NamedTuple):
    name: str
    is_guessed: bool = False


_Line = tuple[int, str]
"""A line's number and its text."""


def format_of(source: Source, options: ReadOptions, expected: Expected) -> Format:
    """`expected` is used only if the file itself is ambiguous."""
    classes = {name: registry.reader_class(name) for name in registry.FORMATS}
    extension = streams.extension_of(source)
    if extension in _UNREADABLE_COMPRESSIONS:
        raise ShardwrightError(
            f"{source.display_path}: this compression is not read. Write the files with gzip or zstd."
        )
    named = next((name for name, reader in classes.items() if extension in reader.extensions), None)
    if named and named != "jsonl":
        return Format(named)
    start = streams.head(source, options, _SAMPLE_BYTES)
    for name, reader in classes.items():
        if not named and reader.recognizes(source, start):
            return Format(name)
    text = start.decode(streams.detect_encoding(source, options) or "utf-8", errors="replace").removeprefix("\ufeff")
    if named:
        return Format("json" if re.match(r"\s*\[", text) and extension == ".json" else "jsonl")
    if re.match(r'\s*\[\s*\{\s*"', text):
        return Format("json", is_guessed=True)
    lines = [(number, line) for number, line in enumerate(re.split("\r\n?|\n", text), 1) if line.strip()]
    lines = [line for line in lines if line[0] > (options.skip_rows or 0)]
    if len(start) == _SAMPLE_BYTES and len(lines) > 1:
        lines.pop()  # It may be cut.
    default = "csv" if expected == "table" else "text"
    name = _guess(lines[:_SAMPLE_LINES], source, options, expected) if lines else default
    return Format(name, is_guessed=name != "text" or options.label == "first")


def _guess(lines: list[_Line], source: Source, options: ReadOptions, expected: Expected) -> str:
    def checked(name: str, sample: list[_Line], fits: Callable[[str], bool]) -> str:
        misfit = next((number for number, line in sample if not fits(line)), None)
        if misfit is None or options.on_bad_row == "skip":
            return name
        raise ShardwrightError(
            f"{source.display_path}:{misfit}: the first lines look like {name}, and this one does not. Pass "
            f"{option('format', name)} if it is a bad row, or {option('format', 'text')} if the file is plain text."
        )

    if _only_object(lines[0][1]) is not None:
        return checked("jsonl", lines, lambda line: line.lstrip("\ufeff \t").startswith("{"))
    if options.label == "first" and lines[0][1].lstrip().startswith(FASTTEXT_PREFIX):
        return "fasttext"
    if re.match(rf"\s*{FASTTEXT_PREFIX}\S+\s+\S", lines[0][1]):
        raise ShardwrightError(
            f"{source.display_path}:{lines[0][0]}: the line starts with {FASTTEXT_PREFIX}, as fastText's labels do. "
            f"Pass {option('label', 'first')} to make those the label, or {option('format', 'text')} to keep them as "
            "text."
        )
    if expected == "text":
        return "text"
    rows = [(number, line) for number, line in lines if not line.lstrip().startswith("#")]
    starts_with_numbers = rows and all(_is_matrix_row(line.split(), 2) for _, line in rows[:2])
    if starts_with_numbers and ", " not in lines[-1][1]:
        return checked("matrix", rows, lambda line: _is_matrix_row(line.split(), 1, _MISSING))
    if options.delimiter or options.header is not None:
        return "csv"
    texts = [line for _, line in lines]
    if expected == "table":
        return "text" if options.label == "first" and _are_labelled_lines(texts, source) else "csv"
    # Dask gives this extension to tables and to plain text alike.
    if streams.extension_of(source) == ".part" and any(_divides(texts, mark) for mark in DELIMITERS):
        return "csv"
    if all(_is_matrix_row(_cells(line), 3) for _, line in lines[:2]):
        return checked("csv", lines, lambda line: _is_matrix_row(_cells(line), 1, _MISSING))
    return "text"


def _cells(line: str) -> list[str]:
    return re.split(r" *[,;] *", line.strip())


def _is_matrix_row(cells: list[str], min_cells: int, allowed: tuple[str, ...] = ()) -> bool:
    """Whether all the cells are numbers. With more than two cells, one at either end may be a label instead."""
    numbers = [_NUMBER.fullmatch(cell) is not None or cell.lower() in allowed for cell in cells]
    return len(cells) >= min_cells and (all(numbers) or (len(cells) > 2 and (all(numbers[1:]) or all(numbers[:-1]))))


def _divides(lines: list[str], mark: str) -> bool:
    """Whether a mark is in every line, and is not just punctuation with a space after it."""
    return all(mark in line for line in lines) and (mark == "\t" or not _is_punctuation(lines, mark))


def _is_punctuation(lines: list[str], mark: str) -> bool:
    return all(line.count(mark) == line.count(f"{mark} ") + line.endswith(mark) for line in lines)


def _are_labelled_lines(lines: list[str], source: Source) -> bool:
    """Whether each line is a label and then words, and not a row of a table."""
    for mark in DELIMITERS:
        ends_first_word = sum(mark in line.lstrip(" ").partition(" ")[0] for line in lines)
        if _divides(lines, mark) or 2 * ends_first_word > len(lines):
            return False
        if len({line.count(mark) for line in lines}) == 1 and mark in lines[0]:
            raise ShardwrightError(
                f"{source.display_path}:1: each line could be a label and then text, or a row of cells that "
                f"{quote(mark)} divides. Pass {option('format', 'text')} or {option('format', 'csv')}."
            )
    return all(len(line.split(maxsplit=1)) == 2 for line in lines)


def document_error(display_path: str, may_be_a_row: bool) -> ShardwrightError:
    other_reading = f" If the file is one row, pass {option('format', 'jsonl')}." * may_be_a_row
    return ShardwrightError(
        f"{display_path}:1: this is one JSON document, and not an object for each row. "
        f"{SAVE_AS_RECORDS}.{other_reading}"
    )


def is_from_pandas(text: bytes) -> bool:
    """Whether a file's text is one line in one of pandas' layouts. That holds whatever the file is named."""
    if b"\n" in text.strip() or len(text) > MAX_PARSED_BYTES or not (document := _only_object(text)):
        return False
    keys = document.keys()
    if keys - {"index"} in ({"columns", "data"}, {"name", "data"}, {"schema", "data"}):
        return isinstance(document["data"], list) and keys != {"name", "data"}
    return _is_index(document) or all(map(_is_index, document.values()))


def _is_index(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(key.isdigit() for key in value)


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
        text = start.decode(streams.detect_encoding(largest, options) or "utf-8", errors="replace").strip()
        if not text or "\n" in text or "\r" in text:
            continue
        values = list((_only_object(text.removeprefix("\ufeff")) or {}).values())
        nested = [value for value in values if isinstance(value, list | dict) and len(value) > 1]
        has_objects = any(isinstance(value, list) and isinstance(value[0], dict) for value in nested)
        only_objects = values and all(isinstance(value, dict) for value in values)
        if len(start) > MAX_PARSED_BYTES or has_objects or (len(files) == 1 and (nested or only_objects)):
            raise document_error(largest.display_path, may_be_a_row=True)
        notes.append(f"{largest.display_path}: took the file's only line as one row.")
    return notes[:1]


def _only_object(text: bytes | str) -> dict[str, Any] | None:
    """The object that a text spells, if it does. The reader reports whatever else it may be."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None
