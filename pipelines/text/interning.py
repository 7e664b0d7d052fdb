"""Numbers the distinct whitespace-separated pieces of text, in a compiled hash table."""

import numpy as np
from numpy.typing import NDArray

from shardwright.pipelines.buffers import Bytes, Ints
from shardwright.pipelines.compiled import compiled, copy_bytes, inlined, load_word, trailing_zeros
from shardwright.pipelines.text.utf8 import SPACES, character_at, is_in

Numbers = NDArray[np.int32]
_Slots = NDArray[np.uint64]
"""Two words a slot: a piece's first 8 bytes, then its size and 1 + its number. Most pieces are settled by
their slot alone, with one cache miss."""

_HIGH_BITS = np.uint64(0x8080808080808080)
_BELOW_PRINTABLE = np.uint64(0x2121212121212121)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_LOW_HALF = np.uint64(0xFFFFFFFF)
_FIRST_SLOTS = 1 << 12
_PADDING = 8


class Pieces:
    """The pieces seen so far, numbered in the order in which they came."""

    def __init__(self) -> None:
        self._slots = np.zeros((_FIRST_SLOTS, 2), np.uint64)
        self._starts = np.zeros(_FIRST_SLOTS // 2 + 1, np.int64)
        self._text = np.zeros(_PADDING, np.uint8)
        self.count = 0

    @property
    def num_bytes(self) -> int:
        return int(self._starts[self.count])

    def intern(self, data: Bytes, rows: Ints) -> tuple[Numbers, Ints]:
        """The number of each piece of some strings, and each string's offset among those pieces."""
        size = int(rows[-1] - rows[0])
        padded = np.empty(size + _PADDING, np.uint8)  # The loop reads a word at a time.
        padded[:size], padded[size:] = data[rows[0] : rows[-1]], 0
        if len(self._text) < (needed := self.num_bytes + size + len(rows) + _PADDING):
            self._text = np.concatenate([self._text[: self.num_bytes], np.empty(needed, np.uint8)])
        numbers = np.empty(size // 2 + len(rows), np.int32)
        offsets = np.zeros(len(rows), np.int64)
        rows = rows - rows[0]
        row = at = found = 0
        while True:
            row, at, found, self.count = _intern(
                padded,
                rows,
                row,
                at,
                numbers,
                offsets,
                found,
                self._slots,
                self._starts,
                self._text,
                self.count,
            )
            if row == len(rows) - 1:
                return numbers[:found], offsets
            self._slots = _rehash(2 * len(self._slots), self._starts, self._text, self.count)
            self._starts = np.resize(self._starts, len(self._slots) // 2 + 1)

    def since(self, first: int) -> list[str]:
        """The pieces from number `first` on."""
        return self._text[self._starts[first] : self.num_bytes].tobytes().decode().split(" ")[:-1]


@inlined
def _piece_end(data: Bytes, at: int, stop: int) -> int:
    while at < stop:
        # Pass over printable ASCII a word at a time. A borrow only spoils bytes after the first one found.
        word = load_word(data, at)
        plain = trailing_zeros(((word - _BELOW_PRINTABLE) | word) & _HIGH_BITS) >> 3
        at += plain
        if plain < 8 and at < stop:
            if data[at] == 0x20:
                break
            code, following = character_at(data, at)
            if is_in(SPACES, code):
                break
            at = following
    return min(at, stop)


@inlined
def _word(data: Bytes, at: int, stop: int) -> np.uint64:
    """Up to 8 bytes from `at`, with zeros in place of those past `stop`."""
    return load_word(data, at) & (~np.uint64(0) >> np.uint64(8 * max(at + 8 - stop, 0)))


@inlined
def _home(data: Bytes, start: int, stop: int, num_slots: int) -> int:
    mixed = _word(data, start, stop) * _MULTIPLIER
    for at in range(start + 8, stop, 8):
        mixed = ((mixed >> np.uint64(29)) ^ mixed ^ _word(data, at, stop)) * _MULTIPLIER
    mixed = (mixed ^ (mixed >> np.uint64(32))) * _MULTIPLIER
    return np.int64(mixed >> np.uint64(33)) & (num_slots - 1)  # type: ignore[return-value]


@inlined
def _same_tail(data: Bytes, start: int, size: int, text: Bytes, other: int) -> bool:
    for at in range(8, size, 8):
        if _word(data, start + at, start + size) != _word(text, other + at, other + size):
            return False
    return True


@compiled
def _intern(
    data: Bytes,
    rows: Ints,
    row: int,
    at: int,
    numbers: Numbers,
    offsets: Ints,
    found: int,
    slots: _Slots,
    starts: Ints,
    text: Bytes,
    count: int,
) -> tuple[int, int, int, int]:
    """Go on from `row` and `at` until the rows end or the table is half full."""
    while row < len(rows) - 1:
        stop = rows[row + 1]
        while at < stop:
            end = _piece_end(data, at, stop)
            if end == at:
                at = character_at(data, at)[1]
                continue
            head, size = _word(data, at, end), end - at
            slot = _home(data, at, end, len(slots))
            while True:
                tag = slots[slot, 1]
                number = np.int64(tag & _LOW_HALF) - 1
                if tag == 0:
                    if count == len(starts) - 1:
                        return row, at, found, count
                    copy_bytes(text, starts[count], data, at, size)
                    text[starts[count] + size] = 0x20
                    starts[count + 1] = starts[count] + size + 1
                    slots[slot, 0], slots[slot, 1] = head, (size << 32) | (count + 1)
                    numbers[found] = count
                    count += 1
                    break
                if (
                    slots[slot, 0] == head
                    and np.int64(tag >> np.uint64(32)) == size
                    and (size <= 8 or _same_tail(data, at, size, text, starts[number]))
                ):
                    numbers[found] = number
                    break
                slot = (slot + 1) & (len(slots) - 1)
            found += 1
            at = end + (end < stop and data[end] == 0x20)
        row += 1
        offsets[row] = found
    return row, at, found, count


@compiled
def _rehash(num_slots: int, starts: Ints, text: Bytes, count: int) -> _Slots:
    slots = np.zeros((num_slots, 2), np.uint64)
    for number in range(count):
        start, stop = starts[number], starts[number + 1] - 1
        slot = _home(text, start, stop, num_slots)
        while slots[slot, 1]:
            slot = (slot + 1) & (num_slots - 1)
        slots[slot, 0], slots[slot, 1] = _word(text, start, stop), ((stop - start) << 32) | (number + 1)
    return slots
