"""Numbers the distinct whitespace-separated pieces of text, in a compiled hash table.

Finding the pieces, hashing them and looking them up are separate loops. None then branches on a piece's length,
and a slot is already in the processor's cache when its turn comes.
"""

import numpy as np
from numpy.typing import NDArray

from shardwright.pipelines.core.utf8 import SPACES, character_at, is_in
from shardwright.schemas.kernels.compiled import (
    STRIDE,
    bytes_below,
    bytes_equal,
    compiled,
    copy_bytes,
    count_bits,
    inlined,
    load_word,
    prefetch,
    trailing_zeros,
)
from shardwright.schemas.kernels.ndarrays import Bytes, Ints

Numbers = NDArray[np.int32]
_Slots = NDArray[np.uint64]
"""Two words a slot: a piece's first 8 bytes; then 3 more, its size up to 255, and in 4 bytes 1 + its number."""
_KEY_BYTES = 11
_KEY_BITS, _SIZE_SHIFT = np.uint64(0xFFFFFFFF), np.uint64(8 * (_KEY_BYTES - 8))

_SPACE = 0x20
_ONE, _HALF = np.uint64(1), np.uint64(32)
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_SIZES = np.arange(256, dtype=np.uint64)
_KEY_MASKS = np.stack([_FIRST_BYTES[np.minimum(_SIZES, 8)], _FIRST_BYTES[np.clip(_SIZES, 8, _KEY_BYTES) - 8]], axis=1)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_FIRST_SLOTS = 1 << 12
_AHEAD = 256
"""So many pieces are hashed, and their slots fetched, before the first is looked up."""
_PADDING = 2 * STRIDE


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
        text = _spaced(data, rows)
        edges, offsets = _find_pieces(text, rows)
        if len(self._text) < (needed := self.num_bytes + len(text)):
            self._text = np.concatenate([self._text[: self.num_bytes], np.empty(needed, np.uint8)])
        numbers, done = np.empty(len(edges) // 2, np.int32), 0
        while True:
            done, self.count = _intern(text, edges, numbers, done, self._slots, self._starts, self._text, self.count)
            if done == len(numbers):
                return numbers, offsets
            self._slots = np.zeros((2 * len(self._slots), 2), np.uint64)  # numpy asks for huge pages, and numba not.
            _rehash(self._slots, self._starts, self._text, self.count)
            self._starts = np.resize(self._starts, len(self._slots) // 2 + 1)

    def spelled(self, first: int, stop: int) -> list[str]:
        """The pieces from number `first` to before `stop`, or to the last."""
        return self._text[self._starts[first] : self._starts[min(stop, self.count)]].tobytes().decode().split(" ")[:-1]


@compiled
def _spaced(data: Bytes, rows: Ints) -> Bytes:
    """The strings end to end with a space after each, and every byte of whitespace made a space."""
    size = rows[-1] - rows[0] + len(rows) - 1
    text = np.full(size + _PADDING, _SPACE, np.uint8)
    for row in range(len(rows) - 1):
        copy_bytes(text, rows[row] - rows[0] + row, data, rows[row], rows[row + 1] - rows[row])
    for block in range(0, size, STRIDE):
        unusual = bytes_below(text, block, _SPACE)
        while unusual:
            at = block + trailing_zeros(unusual)
            unusual &= unusual - _ONE
            if text[at] & 0xC0 != 0x80:  # The first byte of a character.
                code, following = character_at(text, at)
                if is_in(SPACES, code):
                    for byte in range(at, following):
                        text[byte] = _SPACE
    return text


@compiled
def _find_pieces(text: Bytes, rows: Ints) -> tuple[NDArray[np.uint32], Ints]:
    """Each piece's start and end, in turn, and each row's first piece."""
    blocks = (len(text) - _PADDING) // STRIDE + 1
    edges = np.empty(len(text), np.uint32)
    edge_bits, edges_before = np.empty(blocks, np.uint64), np.empty(blocks, np.int64)
    count, before = 0, np.uint64(0)
    for block in range(blocks):
        filled = ~bytes_equal(text, block * STRIDE, _SPACE)
        changes = filled ^ (filled << _ONE | before)
        before = filled >> np.uint64(STRIDE - 1)
        edge_bits[block], edges_before[block] = changes, count
        at, count = count, count + count_bits(changes)
        while at < count:  # 32 at a time is nearly always once. The next block overwrites the spare ones.
            for spare in range(32):
                edges[np.uint64(at + spare)] = block * STRIDE + trailing_zeros(changes)
                changes &= changes - _ONE
            at += 32
    offsets = np.empty(len(rows), np.int64)
    for row in range(len(rows)):
        block, bit = divmod(rows[row] - rows[0] + row, STRIDE)
        offsets[row] = (edges_before[block] + count_bits(edge_bits[block] & ((_ONE << np.uint64(bit)) - _ONE))) // 2
    return edges[:count], offsets


@inlined
def _word(data: Bytes, at: int, stop: int) -> np.uint64:
    """Up to 8 bytes from `at`, with zeros in place of those past `stop`."""
    return load_word(data, at) & _FIRST_BYTES[np.uint64(min(stop - at, 8))]


@inlined
def _key(data: Bytes, start: int, stop: int, num_slots: int) -> tuple[np.uint64, np.uint64, np.uint64]:
    """A piece's two words, without its number, and its first choice of slot."""
    size = np.uint64(min(stop - start, 255))
    first = load_word(data, start) & _KEY_MASKS[size, 0]
    second = load_word(data, start + 8) & _KEY_MASKS[size, 1] | size << _SIZE_SHIFT
    mixed = first * _MULTIPLIER
    mixed = (mixed ^ (mixed >> _HALF) ^ second) * _MULTIPLIER
    at = start + _KEY_BYTES
    while at < stop:
        mixed = (mixed ^ (mixed >> _HALF) ^ _word(data, at, stop)) * _MULTIPLIER
        mixed = (mixed ^ (mixed >> _HALF)) * _MULTIPLIER
        at += 8
    return first, second, (mixed >> _HALF) & np.uint64(num_slots - 1)


@inlined
def _same_tail(data: Bytes, start: int, stop: int, text: Bytes, starts: Ints, number: int) -> bool:
    """Whether a piece whose slot would be that of the one with `number` is the same to its end."""
    if stop - start <= _KEY_BYTES:
        return True
    other, other_stop = starts[number], starts[number + 1] - 1
    if stop - start != other_stop - other:
        return False
    at = _KEY_BYTES
    while start + at < stop and _word(data, start + at, stop) == _word(text, other + at, other_stop):
        at += 8
    return start + at >= stop


@inlined
def _holds(slots: _Slots, slot: np.uint64, first: np.uint64, second: np.uint64) -> bool:
    return (slots[slot, 0] ^ first) | (slots[slot, 1] & _KEY_BITS ^ second) == 0


@inlined
def _look_up(data: Bytes, edges: NDArray, done: int, some: int, keys: NDArray, numbers: Numbers, slots: _Slots) -> None:
    """Number the short pieces that are in their first choice of slot, which is nearly all. The others get -1."""
    for turn in range(np.uint64(some)):
        edge = np.uint64(2 * done) + turn + turn
        first, second, slot = _key(data, np.int64(edges[edge]), np.int64(edges[edge + _ONE]), len(slots))
        keys[turn, 0], keys[turn, 1], keys[turn, 2] = first, second, slot
        prefetch(slots, slot + slot)
    for turn in range(np.uint64(some)):
        first, second, slot = keys[turn, 0], keys[turn, 1], keys[turn, 2]
        is_found = _holds(slots, slot, first, second) & (second >> _SIZE_SHIFT <= _KEY_BYTES)
        numbers[np.uint64(done) + turn] = (slots[slot, 1] >> _HALF) * np.uint64(is_found) - _ONE


@compiled
def _intern(
    data: Bytes, edges: NDArray, numbers: Numbers, done: int, slots: _Slots, starts: Ints, text: Bytes, count: int
) -> tuple[int, int]:
    """Go on from piece `done` until the pieces end or the table is half full."""
    keys = np.empty((_AHEAD, 3), np.uint64)
    while done < len(numbers) and count + _AHEAD < len(starts):
        some = min(_AHEAD, len(numbers) - done)
        _look_up(data, edges, done, some, keys, numbers, slots)
        for piece in range(done, done + some):
            if numbers[np.uint64(piece)] >= 0:
                continue
            start, stop = np.int64(edges[2 * piece]), np.int64(edges[2 * piece + 1])
            first, second, slot = keys[piece - done, 0], keys[piece - done, 1], keys[piece - done, 2]
            while slots[slot, 1]:
                number = np.int64(slots[slot, 1] >> _HALF) - 1
                if _holds(slots, slot, first, second) and _same_tail(data, start, stop, text, starts, number):
                    break
                slot = (slot + _ONE) & np.uint64(len(slots) - 1)
            if not slots[slot, 1]:
                copy_bytes(text, starts[count], data, start, stop - start + 1)  # With the space after it.
                starts[count + 1] = starts[count] + stop - start + 1
                count += 1
                slots[slot, 0], slots[slot, 1] = first, second | np.uint64(count) << _HALF
            numbers[piece] = (slots[slot, 1] >> _HALF) - _ONE
        done += some
    return done, count


@compiled
def _rehash(slots: _Slots, starts: Ints, text: Bytes, count: int) -> None:
    # In the order of the numbers, so that common pieces, which come early, keep their first choice of slot.
    for number in range(count):
        first, second, slot = _key(text, starts[number], starts[number + 1] - 1, len(slots))
        while slots[slot, 1]:
            slot = (slot + _ONE) & np.uint64(len(slots) - 1)
        slots[slot, 0], slots[slot, 1] = first, second | np.uint64(number + 1) << _HALF
