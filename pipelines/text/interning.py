"""Numbers the distinct whitespace-separated pieces of text, in a compiled hash table.

Finding the pieces and looking them up are separate loops. Neither then branches on a piece's length, so the
processor runs many look-ups at once instead of waiting out each cache miss.
"""

import numpy as np
from numpy.typing import NDArray

from shardwright.pipelines.buffers import Bytes, Ints
from shardwright.pipelines.text.utf8 import SPACES, character_at, is_in
from shardwright.schemas.compiled import compiled, copy_bytes, inlined, load_word, trailing_zeros

Numbers = NDArray[np.int32]
_Slots = NDArray[np.uint64]
"""Three words a slot: a piece's first 16 bytes, then its size and 1 + its number."""

_SPACE = 0x20
_ONES = np.uint64(0x0101010101010101)
_HIGH_BITS, _LOW_BITS = _ONES * np.uint64(0x80), _ONES * np.uint64(0x7F)
_GATHER_HIGH_BITS = np.uint64(0x0002040810204081)
"""Multiplying by this moves the high bit of each byte into the top byte."""
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_FIRST_SLOTS = 1 << 12
_PADDING = 128
"""The loops read 64 bytes at a time, and 16 from the start of any piece."""


class Pieces:
    """The pieces seen so far, numbered in the order in which they came."""

    def __init__(self) -> None:
        self._slots = np.zeros((_FIRST_SLOTS, 3), np.uint64)
        self._starts = np.zeros(_FIRST_SLOTS // 2 + 1, np.int64)
        self._text = np.zeros(_PADDING, np.uint8)
        self.count = 0

    @property
    def num_bytes(self) -> int:
        return int(self._starts[self.count])

    def intern(self, data: Bytes, rows: Ints) -> tuple[Numbers, Ints]:
        """The number of each piece of some strings, and each string's offset among those pieces."""
        text = _spaced(data, rows)
        edges, offsets = _find_pieces(text, rows)
        if len(self._text) < (needed := self.num_bytes + len(text)):
            self._text = np.concatenate([self._text[: self.num_bytes], np.empty(needed, np.uint8)])
        numbers, done = np.empty(len(edges) // 2, np.int32), 0
        while True:
            done, self.count = _intern(text, edges, numbers, done, self._slots, self._starts, self._text, self.count)
            if done == len(numbers):
                return numbers, offsets
            self._slots = _rehash(2 * len(self._slots), self._starts, self._text, self.count)
            self._starts = np.resize(self._starts, len(self._slots) // 2 + 1)

    def since(self, first: int) -> list[str]:
        """The pieces from number `first` on."""
        return self._text[self._starts[first] : self.num_bytes].tobytes().decode().split(" ")[:-1]


@compiled
def _spaced(data: Bytes, rows: Ints) -> Bytes:
    """The strings end to end with a space after each, and every byte of whitespace made a space."""
    size = rows[-1] - rows[0] + len(rows) - 1
    text = np.full(size + _PADDING, _SPACE, np.uint8)
    for row in range(len(rows) - 1):
        copy_bytes(text, rows[row] - rows[0] + row, data, rows[row], rows[row + 1] - rows[row])
    at = 0
    while at < size:
        # Pass over printable ASCII a word at a time. A borrow only spoils bytes after the first one found.
        word = load_word(text, at)
        unusual = ((word - _ONES * np.uint64(_SPACE)) | word) & _HIGH_BITS
        if unusual == 0:
            at += 8
            continue
        at += trailing_zeros(unusual) >> 3
        code, following = character_at(text, at)
        if is_in(SPACES, code):
            for byte in range(at, following):
                text[byte] = _SPACE
        at = following
    return text


@compiled
def _find_pieces(text: Bytes, rows: Ints) -> tuple[NDArray[np.uint32], Ints]:
    """Each piece's start and end, in turn, and each row's first piece."""
    edges = np.empty(len(text), np.uint32)
    count, before = 0, np.uint64(0)
    for block in range(0, len(text) - _PADDING, 64):
        filled = np.uint64(0)
        for part in range(8):
            word = load_word(text, block + 8 * part) ^ (_ONES * np.uint64(_SPACE))
            high = (((word & _LOW_BITS) + _LOW_BITS) | word) & _HIGH_BITS
            filled |= (high * _GATHER_HIGH_BITS) >> np.uint64(56) << np.uint64(8 * part)
        changes = filled ^ ((filled << np.uint64(1)) | before)
        before = filled >> np.uint64(63)
        while changes:
            edges[np.uint64(count)] = block + trailing_zeros(changes)
            changes &= changes - np.uint64(1)
            count += 1
    offsets, edge = np.zeros(len(rows), np.int64), 0
    for row in range(1, len(rows)):
        while edge < count and edges[edge] < rows[row] - rows[0] + row:
            edge += 2
        offsets[row] = edge // 2
    return edges[:count], offsets


@inlined
def _word(data: Bytes, at: int, stop: int) -> np.uint64:
    """Up to 8 bytes from `at`, with zeros in place of those past `stop`."""
    return load_word(data, at) & _FIRST_BYTES[np.uint64(max(min(stop - at, 8), 0))]


@inlined
def _home(data: Bytes, start: int, stop: int, num_slots: int) -> np.uint64:
    mixed = _word(data, start, stop) * _MULTIPLIER
    mixed = (mixed ^ (mixed >> np.uint64(32)) ^ _word(data, start + 8, stop)) * _MULTIPLIER
    at = start + 16
    while at < stop:
        mixed = (mixed ^ (mixed >> np.uint64(32)) ^ _word(data, at, stop)) * _MULTIPLIER
        at += 8
    return ((mixed ^ (mixed >> np.uint64(32))) * _MULTIPLIER >> np.uint64(32)) & np.uint64(num_slots - 1)


@inlined
def _same_tail(data: Bytes, start: int, size: int, text: Bytes, other: int) -> bool:
    at = 16
    while at < size and _word(data, start + at, start + size) == _word(text, other + at, other + size):
        at += 8
    return at >= size


@inlined
def _fill(slots: _Slots, slot: np.uint64, data: Bytes, start: int, stop: int, number: int) -> None:
    slots[slot, 0], slots[slot, 1] = _word(data, start, stop), _word(data, start + 8, stop)
    slots[slot, 2] = ((stop - start) << 32) | (number + 1)


@compiled
def _intern(
    data: Bytes, edges: NDArray, numbers: Numbers, done: int, slots: _Slots, starts: Ints, text: Bytes, count: int
) -> tuple[int, int]:
    """Go on from piece `done` until the pieces end or the table is half full."""
    last = np.uint64(len(slots) - 1)
    for piece in range(done, len(numbers)):
        start, stop = np.int64(edges[np.uint64(2 * piece)]), np.int64(edges[np.uint64(2 * piece + 1)])
        first, second, size = _word(data, start, stop), _word(data, start + 8, stop), stop - start
        slot = _home(data, start, stop, len(slots))
        while True:
            tag = np.int64(slots[slot, 2])
            number = (tag & 0xFFFFFFFF) - 1
            starts_alike = (slots[slot, 0] == first) & (slots[slot, 1] == second) & (tag >> 32 == size)
            if starts_alike and (size <= 16 or _same_tail(data, start, size, text, starts[number])):
                break
            if tag == 0:
                if count == len(starts) - 1:
                    return piece, count
                copy_bytes(text, starts[count], data, start, size + 1)  # With the space after it.
                starts[count + 1] = starts[count] + size + 1
                _fill(slots, slot, data, start, stop, count)
                number, count = np.int64(count), count + 1
                break
            slot = (slot + np.uint64(1)) & last
        numbers[np.uint64(piece)] = number
    return len(numbers), count


@compiled
def _rehash(num_slots: int, starts: Ints, text: Bytes, count: int) -> _Slots:
    # In the order of the numbers, so that common pieces, which come early, keep their first choice of slot.
    slots = np.zeros((num_slots, 3), np.uint64)
    for number in range(count):
        start, stop = starts[number], starts[number + 1] - 1
        slot = _home(text, start, stop, num_slots)
        while slots[slot, 2]:
            slot = (slot + np.uint64(1)) & np.uint64(num_slots - 1)
        _fill(slots, slot, text, start, stop, number)
    return slots
