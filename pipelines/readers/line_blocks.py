"""A block of whole lines in memory, and the compiled loops that find its lines."""

import codecs
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardwright.pipelines.core.utf8 import SPACES, skip_over
from shardwright.pipelines.readers import base, streams
from shardwright.schemas.columns.row_batch import BadRow
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.compiled import compiled, inlined, with_reference
from shardwright.schemas.kernels.intrinsics import STRIDE, bytes_equal, copy_bytes, count_bits, trailing_zeros
from shardwright.schemas.kernels.ndarrays import Bytes, Flags, Ints
from shardwright.schemas.text.tokenizer import WHITESPACE

_LF, _CR = 10, 13
_EXCERPT_BYTES = 200


@dataclass(frozen=True)
class LineBlock:
    """Consecutive whole lines, each ending in a line feed."""

    data: Bytes
    offsets: Ints
    first_line: int

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def line(self, row: int) -> bytes:
        return self.data[self.offsets[row] : self.offsets[row + 1] - 1].tobytes()

    def slice(self, start: int, stop: int) -> "LineBlock":
        """The lines between two offsets at which lines start."""
        first, last = np.searchsorted(self.offsets, [start, stop]).tolist()
        return LineBlock(self.data[start:stop], self.offsets[first : last + 1] - start, self.first_line + first)

    def long_lines(self, num_bytes: int) -> list[int]:
        return np.flatnonzero(np.diff(self.offsets) > num_bytes).tolist() if len(self.data) > num_bytes else []

    def excerpt(self, row: int) -> str:
        """The start of a line, for the rejects file."""
        line = self.data[self.offsets[row] : self.offsets[row + 1] - 1]
        return line[:_EXCERPT_BYTES].tobytes().decode(errors="backslashreplace")

    def undecodable(self, encoding: str | None) -> dict[int, BadRow]:
        """The lines that are not valid text, by their index in the block."""
        try:
            buffers.strings_from(self.data, np.array([0, len(self.data)])).validate(full=True)
        except pa.ArrowInvalid:
            problems = ((row, streams.decoding_problem(self.line(row), encoding)) for row in range(len(self)))
            return {
                row: BadRow(self.first_line + row, problem[0], text=self.excerpt(row), remedy=problem[1])
                for row, problem in problems
                if problem
            }
        return {}


def block_of(text: bytes, first_line: int) -> LineBlock:
    """`text` must end a line. Each CRLF and each CR becomes a line feed."""
    data = ndarrays.as_bytes(text)
    if b"\r" in text:
        data = ndarrays.frozen(_with_line_feeds(data))
    # Room for a line at every byte costs nothing until it is used, but a very long line would reserve gigabytes.
    max_lines = text.count(b"\n") + text.count(b"\r") if len(text) > 4 * base.BATCH_BYTES else len(text)
    return LineBlock(data, ndarrays.frozen(_line_offsets(data, max_lines)), first_line)


@inlined
def _match_mask(text: Bytes, block: int, byte: int) -> np.uint64:
    """A bit mask of the bytes that equal `byte`, among the `STRIDE` bytes that start at `block`."""
    if block + STRIDE <= len(text):
        return bytes_equal(text, block, byte)
    found = np.uint64(0)
    for at in range(block, len(text)):
        found |= np.uint64(text[at] == byte) << np.uint64(at - block)
    return found


@with_reference(lambda text: ndarrays.as_bytes(re.sub(b"\r\n?", b"\n", text.tobytes())))
@compiled
def _with_line_feeds(text: Bytes) -> Bytes:
    """A copy of the text in which each CRLF and each CR is replaced by LF."""
    data, size, start = np.empty(len(text), np.uint8), 0, 0
    for block in range(0, len(text), STRIDE):
        returns = _match_mask(text, block, _CR)
        while returns:
            end = block + trailing_zeros(returns)
            returns &= returns - np.uint64(1)
            copy_bytes(data, size, text, start, end - start)
            size += end - start + 1
            data[size - 1] = _LF
            start = end + 1 + (end + 1 < len(text) and text[end + 1] == _LF)
    copy_bytes(data, size, text, start, len(text) - start)
    return data[: size + len(text) - start]


@with_reference(lambda text, max_lines: np.append(0, np.flatnonzero(text == _LF) + 1))
@compiled
def _line_offsets(text: Bytes, max_lines: int) -> Ints:
    offsets = np.empty(max_lines + 3, np.int64)
    offsets[0], count = 0, 1
    for block in range(0, len(text), STRIDE):
        feeds = _match_mask(text, block, _LF)
        at, count = count, count + count_bits(feeds)
        # Writing two offsets at a time, whether or not both exist, avoids most mispredicted branches.
        while True:
            for step in range(2):
                offsets[np.uint64(at + step)] = block + trailing_zeros(feeds) + 1
                feeds &= feeds - np.uint64(1)
            at += 2
            if at >= count:
                break
    return offsets[:count].copy()


def _nonblank_in_python(text: Bytes, lines: Ints, keep: Flags) -> tuple[Bytes, Ints, Ints]:
    kept = {
        row: line
        for row in np.flatnonzero(keep).tolist()
        if (line := text[lines[row] : lines[row + 1] - 1].tobytes().removeprefix(codecs.BOM_UTF8))
        and line.decode().strip(WHITESPACE)
    }
    sizes = np.array([len(line) for line in kept.values()], np.int64)
    return ndarrays.as_bytes(b"".join(kept.values())), ndarrays.offsets_of(sizes), np.array(list(kept), np.int64)


@with_reference(_nonblank_in_python)
@compiled
def nonblank_lines(text: Bytes, lines: Ints, keep: Flags) -> tuple[Bytes, Ints, Ints]:
    """The bytes, offsets and indices of the lines that are kept and not blank. Line feeds are removed."""
    data, offsets = np.empty(len(text), np.uint8), np.zeros(len(lines), np.int64)
    rows = np.empty(len(keep), np.int64)
    count = 0
    for row in range(len(keep)):
        start, stop = lines[row], lines[row + 1] - 1
        # Concatenated files keep a byte order mark where each one starts.
        if stop - start >= 3 and text[start] == 0xEF and text[start + 1] == 0xBB and text[start + 2] == 0xBF:
            start += 3
        if keep[row] and skip_over(SPACES, text, start, stop) < stop:
            copy_bytes(data, offsets[count], text, start, stop - start)
            offsets[count + 1], rows[count] = offsets[count] + stop - start, row
            count += 1
    return data[: offsets[count]], offsets[: count + 1], rows[:count]
