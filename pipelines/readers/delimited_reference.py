"""The reference implementation of the loops in `delimited`, as regular expressions. That module states the rules."""

import functools
import re
from typing import NamedTuple

import numpy as np

from shardwright.schemas.kernels import ndarrays
from shardwright.schemas.kernels.ndarrays import Bytes, Flags, Ints


class _Grammar(NamedTuple):
    padding: bytes
    escaped: re.Pattern[bytes]
    cell: re.Pattern[bytes]
    """Its groups are the quoted part with its quotes, the text after that, and the delimiter or line feed."""
    record: re.Pattern[bytes]


@functools.cache
def _grammar(delimiter: int, quote: int, escape: int) -> _Grammar:
    """A negative number is a byte that the dialect lacks."""
    d, q, e = (rb"\x%02x" % byte if byte >= 0 else rb"(?!)" for byte in (delimiter, quote, escape))
    padding = b" \t".replace(bytes([delimiter]), b"")
    escaped = rb"%b%b|%b(?:%b|%b)" % (q, q, e, q, e)
    cell = rb"[%b]*+(%b(?:%b|(?!%b).)*+%b|(?!%b))([^%b\n]*+)" % (padding, q, escaped, q, q, q, d)
    patterns = escaped, cell + rb"(%b|\n)" % d, rb"(?:%b%b)*%b\n" % (cell, d, cell)
    return _Grammar(padding, *(re.compile(pattern, re.DOTALL) for pattern in patterns))


def record_ends(text: Bytes, delimiter: int, quote: int, escape: int, in_quotes: bool) -> tuple[int, int]:
    return _record_ends(bytes([quote]) if in_quotes else b"", text.tobytes(), _grammar(delimiter, quote, escape).record)


@functools.lru_cache(maxsize=1)  # Each pass of a job reads the same text.
def _record_ends(opening: bytes, text: bytes, record: re.Pattern[bytes]) -> tuple[int, int]:
    data, ends = opening + text, [0]
    while found := record.match(data, ends[-1]):
        ends.append(found.end())
    return (ends[1] - len(opening), ends[-1] - len(opening)) if len(ends) > 1 else (0, 0)


def split(text: Bytes, delimiter: int, quote: int, escape: int) -> tuple[Bytes, Ints, Ints, Ints, Ints, Flags]:
    return _split(text.tobytes(), _grammar(delimiter, quote, escape))


@functools.lru_cache(maxsize=1)  # Each pass of a job splits the same text.
def _split(text: bytes, grammar: _Grammar) -> tuple[Bytes, Ints, Ints, Ints, Ints, Flags]:
    cells, starts, filled_widths, lines, misquoted = [], [0], [], [0], []
    line, filled_width, is_misquoted = 0, 0, False
    for quoted, rest, end in grammar.cell.findall(text):
        cell = rest.rstrip(grammar.padding)
        if quoted:
            line, is_misquoted = line + quoted.count(b"\n"), is_misquoted or bool(cell)
            cell = grammar.escaped.sub(lambda pair: pair[0][1:], quoted[1:-1]) + cell
        cells.append(cell)
        filled_width = len(cells) - starts[-1] if cell else filled_width
        if end == b"\n":
            starts.append(len(cells))
            lines.append(line := line + 1)
            filled_widths.append(filled_width)
            misquoted.append(is_misquoted)
            filled_width, is_misquoted = 0, False
    return (
        ndarrays.as_bytes(b"".join(cells)),
        ndarrays.offsets_of(np.array([len(cell) for cell in cells], np.int64)),
        np.array(starts, np.int64),
        np.array(filled_widths, np.int64),
        np.array(lines, np.int64),
        np.array(misquoted, np.bool_),
    )


def transpose(text: Bytes, cells: Ints, starts: Ints, column_indices: Ints) -> tuple[Bytes, Ints]:
    chosen = (column_indices[:, None] + starts).ravel()
    sizes = cells[chosen + 1] - cells[chosen]
    return text[ndarrays.expand_ranges(cells[chosen], sizes)], ndarrays.offsets_of(sizes)
