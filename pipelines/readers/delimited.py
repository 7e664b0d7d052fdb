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
from shardwright.schemas.kernels.intrinsics import (
    SHORT,
    STRIDE,
    byte_at,
    bytes_equal,
    copy_bytes,
    copy_span,
    count_bits,
    prefetch,
    trailing_zeros,
)
from shardwright.schemas.kernels.ndarrays import Bytes, Flags, Ints

QUOTE = ord('"')
NO_BYTE = -1
_ONE = np.uint64(1)
_LF, _SPACE, _TAB = b"\n \t"
_TILE_ROWS = 32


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
    """Gather the columns of a few rows at a time, which then stay in the CPU's cache."""
    count, stops = len(starts), np.zeros(len(column_indices), np.int64)
    for start in starts:
        for column in range(len(column_indices)):
            cell = np.uint64(start + column_indices[column])
            stops[column] += cells[cell + _ONE] - cells[cell]
    ends = np.cumsum(stops) - stops
    stops += ends
    data, offsets = np.empty(stops[-1] if len(stops) else 0, np.uint8), np.empty(len(stops) * count + 1, np.int64)
    offsets[0], num_tiles = 0, count // _TILE_ROWS + 1
    tile_cells, tile_bytes = len(cells) // num_tiles, len(text) // num_tiles
    for first in range(0, count, _TILE_ROWS):
        for column in range(len(column_indices)):
            end, stop, index = ends[column], stops[column], column_indices[column]
            for row in range(first, min(first + _TILE_ROWS, count)):
                cell = np.uint64(starts[np.uint64(row)] + index)
                start, size = cells[cell], cells[cell + _ONE] - cells[cell]
                prefetch(cells, np.int64(cell) + tile_cells)
                prefetch(text, start + tile_bytes)
                prefetch(data, end + 4 * STRIDE)
                prefetch(offsets, column * count + row + _TILE_ROWS)
                copy_span(data, end, stop, text, start, size)
                offsets[np.uint64(column * count + row + 1)] = end = end + size
            ends[column] = end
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


@inlined
def _find_any(text: Bytes, at: int, one: int, other: int) -> int:
    """The offset of the next of two bytes, or the length of the text."""
    while at + STRIDE <= len(text):
        found = bytes_equal(text, at, one) | bytes_equal(text, at, other)
        if found:
            return at + trailing_zeros(found)
        at += STRIDE
    while at < len(text) and byte_at(text, at) != one and byte_at(text, at) != other:
        at += 1
    return at


@inlined
def _opens_cell(text: Bytes, at: int, delimiter: int) -> bool:
    """Whether the quote at `at`, which is outside quotes, has only padding before it in its cell."""
    while at and _is_padding(byte_at(text, at - 1), delimiter):
        at -= 1
    return at == 0 or byte_at(text, at - 1) == delimiter or byte_at(text, at - 1) == _LF


@with_reference(delimited_reference.record_ends)
@compiled
def record_ends(text: Bytes, delimiter: int, quote: int, escape: int, in_quotes: bool) -> tuple[int, int]:
    """The offsets at which the first and the last complete record end, or zeros if no record ends in `text`.

    `text` holds complete lines, and `in_quotes` says whether it starts inside a quoted cell.
    """
    first = last = at = 0
    while at < len(text):
        other = escape if in_quotes else _LF
        at = _find_any(text, at, _LF if quote == NO_BYTE else quote, quote if other == NO_BYTE else other)
        if at == len(text):
            break
        if in_quotes and _is_escape(text, at, quote, escape):
            at += 1
        elif in_quotes:
            in_quotes = byte_at(text, at) != quote
        elif byte_at(text, at) == _LF:
            first, last = first or at + 1, at + 1
        else:
            in_quotes = _opens_cell(text, at, delimiter)
        at += 1
    return first, last


@inlined
def _cell_ends(text: Bytes, at: int, delimiter: int) -> np.uint64:
    return bytes_equal(text, at, delimiter) | bytes_equal(text, at, _LF)


@inlined
def _copy_quoted(text: Bytes, at: int, quote: int, escape: int, data: Bytes, size: int) -> tuple[int, int, int]:
    """Append a quoted cell's contents. Returns the offset after its closing quote, the new size, and its line feeds."""
    feeds = 0
    while True:
        special = bytes_equal(text, at, quote) | bytes_equal(text, at, quote if escape == NO_BYTE else escape)
        feeds += count_bits(bytes_equal(text, at, _LF) & (special - _ONE) & ~special)
        copy_bytes(data, size, text, at, STRIDE)
        at, size = at + trailing_zeros(special), size + trailing_zeros(special)
        if special:
            is_escape = _is_escape(text, at, quote, escape)
            if byte_at(text, at) == quote and not is_escape:
                return at + 1, size, feeds
            data[np.uint64(size)] = byte_at(text, at + is_escape)
            at, size = at + 1 + is_escape, size + 1


@with_reference(delimited_reference.split)
@compiled
def _split(records: Bytes, delimiter: int, quote: int, escape: int) -> tuple[Bytes, Ints, Ints, Ints, Ints, Flags]:
    text, data = np.empty(len(records) + STRIDE, np.uint8), np.empty(len(records) + STRIDE, np.uint8)
    copy_bytes(text, 0, records, 0, len(records))
    text[len(records) :] = _LF
    max_records = max_cells = 0
    for block in range(0, len(records), STRIDE):
        max_records += count_bits(bytes_equal(text, block, _LF))
        max_cells += count_bits(_cell_ends(text, block, delimiter))
    offsets, misquoted = np.empty(max_cells + 1, np.int64), np.zeros(max_records, np.bool_)
    starts, lines = np.zeros(max_records + 1, np.int64), np.zeros(max_records + 1, np.int64)
    filled_widths = np.zeros(max_records, np.int64)
    offsets[0] = at = size = cell = record = line = block = 0
    ends = _cell_ends(text, block, delimiter)  # Those of the block that are not yet passed.
    while at < len(records):
        is_quoted = False
        if byte_at(text, at) <= _SPACE or byte_at(text, at) == quote:
            while _is_padding(byte_at(text, at), delimiter):
                at += 1
            is_quoted = byte_at(text, at) == quote
            if is_quoted:
                at, size, feeds = _copy_quoted(text, at + 1, quote, escape, data, size)
                line, block, ends = line + feeds, at, _cell_ends(text, at, delimiter)
        while not ends:
            block += STRIDE
            ends = _cell_ends(text, block, delimiter)
        stop = end = block + trailing_zeros(ends)
        ends &= ends - _ONE
        while stop > at and byte_at(text, stop - 1) <= _SPACE and _is_padding(byte_at(text, stop - 1), delimiter):
            stop -= 1
        copy_bytes(data, size, text, at, SHORT)
        if stop - at > SHORT:
            copy_bytes(data, size, text, at, stop - at)
        if is_quoted and stop > at:
            misquoted[record] = True
        size, cell, at = size + stop - at, cell + 1, end + 1
        offsets[np.uint64(cell)] = size
        if byte_at(text, end) == _LF:
            filled = cell
            while filled > starts[record] and offsets[filled - 1] == size:
                filled -= 1
            filled_widths[record], record, line = filled - starts[record], record + 1, line + 1
            starts[record], lines[record] = cell, line
    return (
        data[:size],
        offsets[: cell + 1],
        starts[: record + 1],
        filled_widths[:record],
        lines[: record + 1],
        misquoted[:record],
    )
