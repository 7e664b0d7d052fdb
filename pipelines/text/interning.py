"""Interning pieces of text in a compiled hash table, which gives each distinct piece an index.

Finding the pieces, hashing them and looking them up are separate loops. That way no loop branches on a piece's length,
and each slot is already in the CPU's cache when it is needed.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.pipelines.text import pieces
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.compiled import compiled, inlined
from shardwright.schemas.kernels.intrinsics import copy_bytes, load_word, prefetch
from shardwright.schemas.kernels.ndarrays import Bytes, Ints

Indices = NDArray[np.int32]
_Slots = NDArray[np.uint64]
"""The hash table, with two 64-bit words in each slot.

The first word holds a piece's first 8 bytes. The second holds its next 3 bytes, its size capped at 255 in one byte,
and its index plus 1 in four bytes.
"""
_KEY_BYTES = 11
_KEY_BITS, _SIZE_SHIFT = np.uint64(0xFFFFFFFF), np.uint64(8 * (_KEY_BYTES - 8))

_END = 0xFF
"""Follows each interned piece. UTF-8 never has this byte."""
_ONE, _HALF_WORD_BITS = np.uint64(1), np.uint64(32)
_PREFIX_MASKS = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_SIZES = np.arange(256, dtype=np.uint64)
_KEY_MASKS = np.stack([_PREFIX_MASKS[np.minimum(_SIZES, 8)], _PREFIX_MASKS[np.clip(_SIZES, 8, _KEY_BYTES) - 8]], axis=1)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_INITIAL_SLOTS = 1 << 12
_MAX_PIECES = 1_000_000
_MAX_PIECE_BYTES = 32 << 20
"""Past either of these limits a cache of pieces is discarded, which keeps its memory to about 150 MB."""
_PREFETCH_COUNT = 256
"""This many pieces are hashed, and their slots prefetched, before the first of them is looked up."""


class PieceTable:
    """The distinct pieces seen so far, indexed in order of first appearance."""

    def __init__(self, find: Callable[[Bytes, Ints], pieces.Pieces] = pieces.between_whitespace) -> None:
        self._find = find
        self._slots = np.zeros((_INITIAL_SLOTS, 2), np.uint64)
        self._starts = np.zeros(_INITIAL_SLOTS // 2 + 1, np.int64)
        self._text = np.zeros(pieces.PADDING, np.uint8)
        self.count = 0

    @property
    def num_bytes(self) -> int:
        return int(self._starts[self.count])

    @property
    def is_full(self) -> bool:
        return self.count > _MAX_PIECES or self.num_bytes > _MAX_PIECE_BYTES

    def intern(self, data: Bytes, rows: Ints, adds: bool = True) -> tuple[Indices, Ints]:
        """Return the index of every piece in some strings, and the offset of each string's first piece among them.

        Unless it `adds` them, new pieces get -1.
        """
        text, edges, offsets = self._find(data, rows)
        if adds and len(self._text) < (needed := self.num_bytes + len(text) + len(edges) // 2):
            self._text = np.concatenate([self._text[: self.num_bytes], np.empty(needed, np.uint8)])
        indices, done = np.empty(len(edges) // 2, np.int32), 0
        while True:
            done, self.count = _intern(
                text, edges, indices, done, self._slots, self._starts, self._text, self.count, adds
            )
            if done == len(indices):
                return indices, offsets
            # The table is allocated here because numpy asks for huge pages, and numba does not.
            self._slots = np.zeros((2 * len(self._slots), 2), np.uint64)
            _rehash(self._slots, self._starts, self._text, self.count)
            self._starts = np.resize(self._starts, len(self._slots) // 2 + 1)

    def as_array(self) -> pa.Array:
        text = self._text[: self.num_bytes]
        return buffers.strings_from(text[text != _END], self._starts[: self.count + 1] - np.arange(self.count + 1))

    def strings(self, first: int, stop: int) -> list[str]:
        """The text of the pieces whose indices are at least `first` and below `stop`."""
        text = self._text[self._starts[first] : self._starts[min(stop, self.count)]].tobytes()
        return text.decode(errors="surrogateescape").split(chr(0xDC00 + _END))[:-1]


@inlined
def _partial_word(data: Bytes, at: int, stop: int) -> np.uint64:
    """Up to 8 bytes from `at`, with zeros in place of those past `stop`."""
    return load_word(data, at) & _PREFIX_MASKS[np.uint64(min(stop - at, 8))]


@inlined
def _key(data: Bytes, start: int, stop: int, num_slots: int) -> tuple[np.uint64, np.uint64, np.uint64]:
    """The two words of a piece's slot, without its index, and the slot at which probing starts."""
    size = np.uint64(min(stop - start, 255))
    first = load_word(data, start) & _KEY_MASKS[size, 0]
    second = load_word(data, start + 8) & _KEY_MASKS[size, 1] | size << _SIZE_SHIFT
    mixed = first * _MULTIPLIER
    mixed = (mixed ^ (mixed >> _HALF_WORD_BITS) ^ second) * _MULTIPLIER
    at = start + _KEY_BYTES
    while at < stop:
        mixed = (mixed ^ (mixed >> _HALF_WORD_BITS) ^ _partial_word(data, at, stop)) * _MULTIPLIER
        mixed = (mixed ^ (mixed >> _HALF_WORD_BITS)) * _MULTIPLIER
        at += 8
    return first, second, (mixed >> _HALF_WORD_BITS) & np.uint64(num_slots - 1)


@inlined
def _same_tail(data: Bytes, start: int, stop: int, text: Bytes, starts: Ints, index: int) -> bool:
    """Whether a piece equals the interned piece `index` in the bytes that a slot does not hold."""
    if stop - start <= _KEY_BYTES:
        return True
    other, other_stop = starts[index], starts[index + 1] - 1
    if stop - start != other_stop - other:
        return False
    at = _KEY_BYTES
    while start + at < stop and _partial_word(data, start + at, stop) == _partial_word(text, other + at, other_stop):
        at += 8
    return start + at >= stop


@inlined
def _slot_matches(slots: _Slots, slot: np.uint64, first: np.uint64, second: np.uint64) -> bool:
    return (slots[slot, 0] ^ first) | (slots[slot, 1] & _KEY_BITS ^ second) == 0


@inlined
def _look_up(
    data: Bytes, edges: NDArray, done: int, group_size: int, keys: NDArray, indices: Indices, slots: _Slots
) -> None:
    """Look up the short pieces that are found at the first probe, which is nearly all. The others get -1."""
    for member in range(np.uint64(group_size)):
        edge = np.uint64(2 * done) + member + member
        first, second, slot = _key(data, np.int64(edges[edge]), np.int64(edges[edge + _ONE]), len(slots))
        keys[member, 0], keys[member, 1], keys[member, 2] = first, second, slot
        prefetch(slots, slot + slot)
    for member in range(np.uint64(group_size)):
        first, second, slot = keys[member, 0], keys[member, 1], keys[member, 2]
        is_found = _slot_matches(slots, slot, first, second) & (second >> _SIZE_SHIFT <= _KEY_BYTES)
        indices[np.uint64(done) + member] = (slots[slot, 1] >> _HALF_WORD_BITS) * np.uint64(is_found) - _ONE


@compiled
def _intern(
    data: Bytes,
    edges: NDArray,
    indices: Indices,
    done: int,
    slots: _Slots,
    starts: Ints,
    text: Bytes,
    count: int,
    adds: bool,
) -> tuple[int, int]:
    """Intern the pieces from position `done` on, until none is left or the table is half full."""
    keys = np.empty((_PREFETCH_COUNT, 3), np.uint64)
    while done < len(indices) and count + _PREFETCH_COUNT < len(starts):
        group_size = min(_PREFETCH_COUNT, len(indices) - done)
        _look_up(data, edges, done, group_size, keys, indices, slots)
        for piece in range(done, done + group_size):
            if indices[np.uint64(piece)] >= 0:
                continue
            start, stop = np.int64(edges[2 * piece]), np.int64(edges[2 * piece + 1])
            first, second, slot = keys[piece - done, 0], keys[piece - done, 1], keys[piece - done, 2]
            while slots[slot, 1]:
                index = np.int64(slots[slot, 1] >> _HALF_WORD_BITS) - 1
                if _slot_matches(slots, slot, first, second) and _same_tail(data, start, stop, text, starts, index):
                    break
                slot = (slot + _ONE) & np.uint64(len(slots) - 1)
            if adds and not slots[slot, 1]:
                copy_bytes(text, starts[count], data, start, stop - start)
                starts[count + 1] = starts[count] + stop - start + 1
                text[starts[count + 1] - 1] = _END
                count += 1
                slots[slot, 0], slots[slot, 1] = first, second | np.uint64(count) << _HALF_WORD_BITS
            indices[piece] = (slots[slot, 1] >> _HALF_WORD_BITS) - _ONE
        done += group_size
    return done, count


@compiled
def _rehash(slots: _Slots, starts: Ints, text: Bytes, count: int) -> None:
    # Insert in index order, so that common pieces, which appear early, are still found at the first probe.
    for index in range(count):
        first, second, slot = _key(text, starts[index], starts[index + 1] - 1, len(slots))
        while slots[slot, 1]:
            slot = (slot + _ONE) & np.uint64(len(slots) - 1)
        slots[slot, 0], slots[slot, 1] = first, second | np.uint64(index + 1) << _HALF_WORD_BITS


def count_pieces(pieces: Indices, counts: Ints, num_distinct: int) -> Ints:
    """Add 1 to the count of each piece. Return the counts, which may have moved to a longer array."""
    _count_pieces(pieces, counts := with_room(counts, num_distinct))
    return counts


@compiled
def _count_pieces(pieces: Indices, counts: Ints) -> None:
    for piece in pieces:
        counts[np.uint32(piece)] += 1


def with_room(counts: Ints, size: int) -> Ints:
    return counts if len(counts) >= size else np.pad(counts, (0, 2 * size - len(counts)))
