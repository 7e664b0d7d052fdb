"""Cutting delimited text into records and cells, in compiled loops.

A quote opens only at the start of a cell, after any spaces. Inside, two quotes are one, and delimiters and
line feeds are text. Spaces around a cell are not part of it unless they are quoted.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardwright.pipelines import buffers
from shardwright.pipelines.buffers import Bytes, Flags, Ints
from shardwright.pipelines.compiled import compiled, inlined

QUOTE = ord('"')
NO_QUOTE = -1
_LF, _SPACE, _TAB = b"\n \t"


@dataclass(frozen=True)
class Table:
    """Records of any widths."""

    cells: pa.Array
    """Of all records, end to end. An empty cell is null."""
    starts: Ints
    """Each record's first cell, and last the number of cells."""
    filled: Ints
    """Each record's width, up to its last cell that is not empty."""
    lines: Ints
    """Each record's first line, from 0, and last the number of lines."""
    misquoted: Flags
    """Whether text follows a closing quote."""

    def record(self, row: int) -> list[str]:
        cells = self.cells.slice(self.starts[row], self.starts[row + 1] - self.starts[row])
        return [(cell or b"").decode(errors="replace") for cell in cells.cast(pa.large_binary()).to_pylist()]


def split(text: Bytes, delimiter: int, quote: int) -> Table:
    """`text` must be whole records, each with its line feed."""
    data, offsets, starts, filled, lines, misquoted = _split(buffers.frozen(text), delimiter, quote)
    valid = pa.py_buffer(np.packbits(offsets[1:] > offsets[:-1], bitorder="little"))
    cells = pa.LargeStringArray.from_buffers(
        len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data), valid
    )
    return Table(cells, starts, filled, lines, misquoted)


@inlined
def _is_padding(byte: int, delimiter: int) -> bool:
    return (byte == _SPACE) | (byte == _TAB) and byte != delimiter


@compiled
def record_ends(text: Bytes, delimiter: int, quote: int, in_quotes: bool) -> tuple[int, int]:
    """Where the first and the last record end in whole lines that start in quotes or not; 0 if none does."""
    if not in_quotes and not (text == quote).any():
        return np.argmax(text == _LF) + 1, len(text)  # type: ignore[return-value]
    first = last = 0
    may_open = True
    at = 0
    while at < len(text):
        byte = text[at]
        at += 1
        if in_quotes:
            if byte == quote and text[at] == quote:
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


@compiled
def _split(text: Bytes, delimiter: int, quote: int) -> tuple[Bytes, Ints, Ints, Ints, Ints, Flags]:
    most_records = most_cells = 0
    for byte in text:
        most_records += byte == _LF
        most_cells += byte == delimiter
    data, offsets = np.empty(len(text), np.uint8), np.zeros(most_cells + most_records + 1, np.int64)
    starts, lines = np.zeros(most_records + 1, np.int64), np.zeros(most_records + 1, np.int64)
    filled, misquoted = np.zeros(most_records, np.int64), np.zeros(most_records, np.bool_)
    at = size = cell = record = line = 0
    while at < len(text):
        while _is_padding(text[at], delimiter):
            at += 1
        quoted = text[at] == quote
        if quoted:
            at += 1
            while text[at] != quote or text[at + 1] == quote:
                line += text[at] == _LF
                data[size] = text[at]
                size, at = size + 1, at + 1 + (text[at] == quote)
            at += 1
        kept = size
        while text[at] != delimiter and text[at] != _LF:
            data[size] = text[at]
            size, at = size + 1, at + 1
        while size > kept and _is_padding(data[size - 1], delimiter):
            size -= 1
        misquoted[record] |= quoted and size > kept
        cell += 1
        offsets[cell] = size
        if size > offsets[cell - 1]:
            filled[record] = cell - starts[record]
        if text[at] == _LF:
            record, line = record + 1, line + 1
            starts[record], lines[record] = cell, line
        at += 1
    return (
        data[:size],
        offsets[: cell + 1],
        starts[: record + 1],
        filled[:record],
        lines[: record + 1],
        misquoted[:record],
    )
