"""Cutting strings into pieces that can each be tokenized alone, 64 bytes at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.pipelines.core.utf8 import SPACES, character_at, is_in
from shardwright.schemas.kernels.compiled import compiled, inlined
from shardwright.schemas.kernels.intrinsics import (
    STRIDE,
    bytes_below,
    bytes_equal,
    copy_bytes,
    count_bits,
    trailing_zeros,
)
from shardwright.schemas.kernels.ndarrays import Bytes, Ints

PADDING = 2 * STRIDE
"""The spare bytes after a text, which lets loops read past its end."""
_SPACE, _TAB, _LF, _CR = b" \t\n\r"
_ONE, _LAST_BIT = np.uint64(1), np.uint64(STRIDE - 1)


class Pieces(NamedTuple):
    text: Bytes
    edges: NDArray[np.uint32]
    """The start and the end of each piece in `text`, interleaved."""
    offsets: Ints
    """The position of each string's first piece."""


def between_whitespace(data: Bytes, rows: Ints) -> Pieces:
    """The runs of text between whitespace."""
    text = _join_with_spaces(data, rows)
    return Pieces(text, *_find_pieces(text, rows))


def with_whitespace(data: Bytes, rows: Ints) -> Pieces:
    """Pieces that make up the whole text. One starts at each space, tab or line break that follows no whitespace."""
    text = np.concatenate([data[rows[0] : rows[-1]], np.zeros(PADDING, np.uint8)])
    return Pieces(text, *_cut_at(_find_cuts(text, False), rows - rows[0]))


def with_line_ends(data: Bytes, rows: Ints) -> Pieces:
    """The same, but a line break stays with the text before it, and a piece starts at any visible ASCII after one."""
    text = np.concatenate([data[rows[0] : rows[-1]], np.zeros(PADDING, np.uint8)])
    return Pieces(text, *_cut_at(_find_cuts(text, True), rows - rows[0]))


def whole(data: Bytes, rows: Ints) -> Pieces:
    """Each string as one piece, even if it is empty."""
    text = np.concatenate([data[rows[0] : rows[-1]], np.zeros(PADDING, np.uint8)])
    return Pieces(text, *_whole_rows(rows))


@compiled
def _whole_rows(rows: Ints) -> tuple[NDArray[np.uint32], Ints]:
    edges, first = np.empty(2 * len(rows) - 2, np.uint32), rows[0]
    for row in range(len(rows) - 1):
        edges[2 * row], edges[2 * row + 1] = rows[row] - first, rows[row + 1] - first
    return edges, np.arange(len(rows))


@compiled
def _join_with_spaces(data: Bytes, rows: Ints) -> Bytes:
    """Concatenate the strings with a space after each, and replace every byte of whitespace by a space."""
    size = rows[-1] - rows[0] + len(rows) - 1
    text = np.full(size + PADDING, _SPACE, np.uint8)
    for row in range(len(rows) - 1):
        copy_bytes(text, rows[row] - rows[0] + row, data, rows[row], rows[row + 1] - rows[row])
    for block in range(0, size, STRIDE):
        candidates = bytes_below(text, block, _SPACE)
        while candidates:
            at = block + trailing_zeros(candidates)
            candidates &= candidates - _ONE
            if text[at] & 0xC0 != 0x80:  # The first byte of a character.
                code, following = character_at(text, at)
                if is_in(SPACES, code):
                    for byte in range(at, following):
                        text[byte] = _SPACE
    return text


@compiled
def _find_pieces(text: Bytes, rows: Ints) -> tuple[NDArray[np.uint32], Ints]:
    """The start and end offsets of the pieces, interleaved, and the position of each row's first piece."""
    blocks = (len(text) - PADDING) // STRIDE + 1
    edges = np.empty(len(text), np.uint32)
    edge_bits, edges_before = np.empty(blocks, np.uint64), np.empty(blocks, np.int64)
    count, before = 0, np.uint64(0)
    for block in range(blocks):
        non_space = ~bytes_equal(text, block * STRIDE, _SPACE)
        changes = non_space ^ (non_space << _ONE | before)
        before = non_space >> np.uint64(STRIDE - 1)
        edge_bits[block], edges_before[block] = changes, count
        at, count = count, count + count_bits(changes)
        # One round of 32 is nearly always enough. The next block overwrites any surplus entries.
        while at < count:
            for step in range(32):
                edges[np.uint64(at + step)] = block * STRIDE + trailing_zeros(changes)
                changes &= changes - _ONE
            at += 32
    offsets = np.empty(len(rows), np.int64)
    for row in range(len(rows)):
        block, bit = divmod(rows[row] - rows[0] + row, STRIDE)
        offsets[row] = (edges_before[block] + count_bits(edge_bits[block] & ((_ONE << np.uint64(bit)) - _ONE))) // 2
    return edges[:count], offsets


@inlined
def _follows_whitespace(text: Bytes, at: int) -> bool:
    start = at - 1
    while text[start] & 0xC0 == 0x80:
        start -= 1
    return is_in(SPACES, character_at(text, start)[0])


@compiled
def _find_cuts(text: Bytes, keeps_line_ends: bool) -> NDArray[np.uint64]:
    """A bit for each byte, which is set where a piece starts."""
    bits = np.empty((len(text) - PADDING) // STRIDE + 1, np.uint64)
    blank_before, rare_before, break_before = _ONE, np.uint64(0), np.uint64(0)
    for block in range(len(bits)):
        at = block * STRIDE
        breaks = bytes_equal(text, at, _LF) | bytes_equal(text, at, _CR)
        blank = bytes_equal(text, at, _SPACE) | bytes_equal(text, at, _TAB) | breaks
        rare = bytes_below(text, at, _SPACE)
        starts = blank & ~(blank << _ONE | blank_before)
        unsure = starts & (rare << _ONE | rare_before)
        while unsure:
            if _follows_whitespace(text, at + trailing_zeros(unsure)):
                starts ^= _ONE << np.uint64(trailing_zeros(unsure))
            unsure &= unsure - _ONE
        if keeps_line_ends:
            starts = starts & ~breaks | (breaks << _ONE | break_before) & ~(blank | rare)
        bits[block], blank_before = starts, blank >> _LAST_BIT
        rare_before, break_before = rare >> _LAST_BIT, breaks >> _LAST_BIT
    return bits


@compiled
def _cut_at(bits: NDArray[np.uint64], rows: Ints) -> tuple[NDArray[np.uint32], Ints]:
    """The edges and the offsets of the pieces that start at the set bits, and where a row does."""
    for start in rows:
        bits[start // STRIDE] |= _ONE << np.uint64(start % STRIDE)
    cuts_before, count = np.empty(len(bits), np.int64), 0
    for block in range(len(bits)):
        cuts_before[block], count = count, count + count_bits(bits[block])
    edges = np.empty(2 * count + 32, np.uint32)
    for block in range(len(bits)):
        at, left = 2 * cuts_before[block], bits[block]
        while left:  # One round of 16 is nearly always enough. The next block overwrites any surplus entries.
            for step in range(0, 32, 2):
                edges[np.uint64(at + step)] = edges[np.uint64(at + step + 1)] = block * STRIDE + trailing_zeros(left)
                left &= left - _ONE
            at += 32
    offsets = np.empty(len(rows), np.int64)
    for row in range(len(rows)):
        block, bit = divmod(rows[row], STRIDE)
        offsets[row] = cuts_before[block] + count_bits(bits[block] & ((_ONE << np.uint64(bit)) - _ONE))
    return edges[1 : 2 * count - 1], offsets
