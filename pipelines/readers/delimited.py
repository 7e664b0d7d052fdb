"""Splitting delimited text into records and cells, in compiled loops.

A quote opens a quoted cell only at the start of the cell, after any spaces. Inside quotes, two quotes stand for one,
and delimiters and line feeds are plain text. Spaces around a cell are not part of it unless they are quoted. A
dialect with an escape character also lets it stand before a quote, or before itself, inside quotes.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.pipelines.core import limits
from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.readers import delimited_reference
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.compiled import compiled, inlined, with_reference
from shardwright.schemas.kernels.intrinsics import copy_bytes
from shardwright.schemas.kernels.ndarrays import Bytes, Flags, Ints

QUOTE = ord('"')
NO_BYTE = -1
_ONE = np.uint64(1)
_LF, _SPACE, _TAB = b"\n \t"


class Dialect(NamedTuple):
    """The special bytes. Those that the dialect lacks are `NO_BYTE`."""

    delimiter: int
    quote: int = QUOTE
    escape: int = NO_BYTE

    @classmethod
    def of(cls, delimiter: str, options: ReadOptions) -> "Dialect":
        escape = ord("\\") if options.escape == "backslash" else NO_BYTE
        return cls(ord(delimiter), NO_BYTE if options.quotes is False else QUOTE, escape)


class TooWideError(Exception):
    """A record has more than `limits.ROW_VALUES` cells. The argument is the index of its first line."""


@dataclass(frozen=True)
class CsvRecords:
    """Parsed records, which may differ in width."""

    cells: pa.Array
    """The cells of all records, concatenated. An empty cell is null."""
    starts: Ints
    """The index of each record's first cell, followed by the total number of cells."""
    filled_widths: Ints
    """Each record's width, counted up to its last cell that is not empty."""
    lines: Ints
    """The index of each record's first line, followed by the total number of lines."""
    misquoted: Flags
    """For each record, whether text follows a closing quote."""

    def columns(self, records: Ints, column_indices: list[int]) -> list[pa.Array]:
        """Gather one column for each of `column_indices`, from the given records."""
        data, offsets = _transpose(
            *buffers.string_buffers(self.cells), self.starts[records], np.array(column_indices, np.int64)
        )
        count = len(records)
        return [_cells(data, offsets[index * count : (index + 1) * count + 1]) for index in range(len(column_indices))]

    def record(self, row: int) -> list[str]:
        """A record's cells, up to one more than a table may have columns."""
        cells = self.cells.slice(self.starts[row], min(self.starts[row + 1] - self.starts[row], limits.COLUMNS + 1))
        return _as_texts(cells)

    def first_records(self, count: int) -> list[list[str]]:
        """As `record`, for each of the first records. One call to Arrow serves them all, unless they are very wide."""
        if self.starts[count] > limits.COLUMNS:
            return list(map(self.record, range(count)))
        cells = _as_texts(self.cells.slice(0, self.starts[count]))
        return [cells[start:stop] for start, stop in itertools.pairwise(self.starts[: count + 1].tolist())]


def _as_texts(cells: pa.Array) -> list[str]:
    return [(cell or b"").decode(errors="replace") for cell in cells.cast(pa.large_binary()).to_pylist()]


def split(text: Bytes, dialect: Dialect) -> CsvRecords:
    """Split `text` into records. It must hold only complete records, each ending in a line feed."""
    text = ndarrays.frozen(text)
    if len(text) > limits.ROW_VALUES and (line := _first_too_wide(text, *dialect, limits.ROW_VALUES)) >= 0:
        raise TooWideError(line)
    data, offsets, starts, filled_widths, lines, misquoted = _split(text, *dialect)
    return CsvRecords(_cells(data, offsets), starts, filled_widths, lines, misquoted)


def _cells(data: Bytes, offsets: Ints) -> pa.Array:
    valid = pa.py_buffer(np.packbits(offsets[1:] > offsets[:-1], bitorder="little"))
    return buffers.strings_from(data, offsets, valid)


@with_reference(delimited_reference.transpose)
@compiled
def _transpose(text: Bytes, cells: Ints, starts: Ints, column_indices: Ints) -> tuple[Bytes, Ints]:
    """Gather all the columns in one pass, since a pass for each column would miss the CPU's cache at every cell."""
    ends = np.zeros(len(column_indices) + 1, np.int64)
    for start in starts:
        for column in range(len(column_indices)):
            cell = np.uint64(start + column_indices[column])
            ends[column + 1] += cells[cell + _ONE] - cells[cell]
    ends = np.cumsum(ends)
    data, offsets = np.empty(ends[-1], np.uint8), np.zeros(len(column_indices) * len(starts) + 1, np.int64)
    for row in range(len(starts)):
        for column in range(len(column_indices)):
            cell = np.uint64(starts[row] + column_indices[column])
            size = cells[cell + _ONE] - cells[cell]
            copy_bytes(data, ends[column], text, cells[cell], size)
            ends[column] += size
            offsets[np.uint64(column * len(starts) + row + 1)] = ends[column]
    return data, offsets


@inlined
def _is_padding(byte: int, delimiter: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB) and byte != delimiter


@inlined
def _is_escape(text: Bytes, at: int, quote: int, escape: int) -> bool:
    """Whether the byte at `at`, which is inside quotes, only says that the next one is plain text."""
    return (text[at] == quote or text[at] == escape) and (text[at + 1] == quote or text[at + 1] == text[at])


@compiled
def _first_too_wide(text: Bytes, delimiter: int, quote: int, escape: int, max_cells: int) -> int:
    """The index of the first line of the first record that has too many cells, or -1. Nothing is allocated."""
    at = line = first_line = delimiters = 0
    in_quotes, may_open = False, True
    while at < len(text) and delimiters < max_cells:
        byte = text[at]
        line += byte == _LF
        if in_quotes and _is_escape(text, at, quote, escape):
            at += 1
        elif byte == quote:
            in_quotes, may_open = may_open and not in_quotes, False
        elif byte == _LF and not in_quotes:
            first_line, delimiters, may_open = line, 0, True
        elif not in_quotes:
            delimiters += byte == delimiter
            may_open = byte == delimiter or (may_open and _is_padding(byte, delimiter))
        at += 1
    return first_line if delimiters >= max_cells else -1


@with_reference(delimited_reference.record_ends)
@compiled
def record_ends(text: Bytes, delimiter: int, quote: int, escape: int, in_quotes: bool) -> tuple[int, int]:
    """The offsets at which the first and the last complete record end, or zeros if no record ends in `text`.

    `text` holds complete lines, and `in_quotes` says whether it starts inside a quoted cell.
    """
    first = last = quotes = 0
    for at in range(len(text)):
        quotes += text[np.uint64(at)] == quote
    if quotes == 0 and not in_quotes:
        while text[first] != _LF:
            first += 1
        return first + 1, len(text)
    may_open = True
    at = 0
    while at < len(text):
        byte = text[at]
        at += 1
        if in_quotes:
            if _is_escape(text, at - 1, quote, escape):
                at += 1
            elif byte == quote:
                in_quotes = may_open = False
        elif byte == _LF:
            first, last, may_open = first or at, at, True
        elif byte == quote and may_open:
            in_quotes = True
        else:
            may_open = byte == delimiter or (may_open and _is_padding(byte, delimiter))
    return first, last


@with_reference(delimited_reference.split)
@compiled
def _split(text: Bytes, delimiter: int, quote: int, escape: int) -> tuple[Bytes, Ints, Ints, Ints, Ints, Flags]:
    max_records = max_cells = 0
    for byte in text:
        max_records += byte == _LF
        max_cells += byte == delimiter
    data, offsets = np.empty(len(text), np.uint8), np.zeros(max_cells + max_records + 1, np.int64)
    starts, lines = np.zeros(max_records + 1, np.int64), np.zeros(max_records + 1, np.int64)
    filled_widths, misquoted = np.zeros(max_records, np.int64), np.zeros(max_records, np.bool_)
    at = size = np.uint64(0)
    cell = record = line = 0
    while at < np.uint64(len(text)):
        while _is_padding(text[at], delimiter):
            at += _ONE
        quoted = text[at] == quote
        if quoted:
            at += _ONE
            while text[at] != quote or text[at + _ONE] == quote:
                line += text[at] == _LF
                at += np.uint64(_is_escape(text, np.int64(at), quote, escape))
                data[size] = text[at]
                size, at = size + _ONE, at + _ONE
            at += _ONE
        kept = size
        while text[at] != delimiter and text[at] != _LF:
            data[size] = text[at]
            size, at = size + _ONE, at + _ONE
        while size > kept and _is_padding(data[size - _ONE], delimiter):
            size -= _ONE
        if quoted and size > kept:
            misquoted[record] = True
        cell += 1
        offsets[cell] = size
        if offsets[cell] > offsets[cell - 1]:
            filled_widths[record] = cell - starts[record]
        if text[at] == _LF:
            record, line = record + 1, line + 1
            starts[record], lines[record] = cell, line
        at += _ONE
    return (
        data[:size],
        offsets[: cell + 1],
        starts[: record + 1],
        filled_widths[:record],
        lines[: record + 1],
        misquoted[:record],
    )
