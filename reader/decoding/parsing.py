"""Parsing an Example's wire format. An entry is one name and its Feature message, in the map of features."""

import numpy as np

from shardwright.schemas.kernels.compiled import inlined
from shardwright.schemas.kernels.intrinsics import (
    STRIDE,
    byte_at,
    bytes_below,
    copy_bytes,
    count_bits,
    load_word,
    trailing_zeros,
)
from shardwright.schemas.kernels.ndarrays import Bytes, Ints
from shardwright.schemas.kernels.wire import (
    BAD,
    FIELD_1,
    FIELD_2,
    FIELD_3,
    INTEGER_BYTES,
    ONE_FLOAT,
    ONE_INTEGER,
    body_at,
    field_at,
)

NO_LIST = 0
"""The kind of a Feature message that holds no list. Such a feature counts as absent."""

_MIN_STRIDED_BYTES = 8
_ALL_BITS = np.uint64(2**64 - 1)
_PAYLOAD_BITS = np.uint64(0x7F7F7F7F7F7F7F7F)


@inlined
def entry_at(data: Bytes, at: int, stop: int) -> tuple[int, int, int, int]:
    """Return the start and stop of an entry's name, and of its Feature. The Feature's start is BAD if malformed."""
    start, entry_stop = field_at(data, at, stop, FIELD_1)
    name_start, name_stop = field_at(data, start, entry_stop, FIELD_1)
    start, stop = field_at(data, name_stop, entry_stop, FIELD_2)
    return name_start, name_stop, start if stop == entry_stop else BAD, entry_stop


@inlined
def list_at(data: Bytes, at: int, stop: int) -> tuple[int, int, int]:
    """Return a Feature's list kind (or BAD), where its values start, and 1 if each value has a tag or 0 if packed."""
    if at == stop:
        return NO_LIST, at, 0
    kind = byte_at(data, at)
    start, end = body_at(data, at, stop)
    tagged = 1
    if end == stop and kind != FIELD_1 and start < stop and byte_at(data, start) == FIELD_1:
        start, end = body_at(data, start, stop)
        tagged = 0
    if end != stop or not (kind == FIELD_1 or kind == FIELD_2 or kind == FIELD_3):  # noqa: SIM109
        return BAD, at, 0
    return kind, start, tagged


@inlined
def _integer_at(data: Bytes, at: int, stop: int, tagged: int) -> tuple[int, int]:
    """Return one value of an int64 list and the position after it, which is BAD if malformed. Needs `at < stop`."""
    if tagged:
        if byte_at(data, at) != ONE_INTEGER or at + 1 == stop:
            return 0, BAD
        at += 1
    first, second = byte_at(data, at), byte_at(data, at + 1) if at + 1 < stop else 0x80
    if first & second < 0x80:
        # Token ids of one and of two bytes are mixed at random, so a branch between them would be mispredicted.
        is_long = first >> 7
        return first & 0x7F | (second << 7) & -is_long, at + 1 + is_long
    value = 0
    for count in range(INTEGER_BYTES):
        if at + count == stop:
            break
        byte = byte_at(data, at + count)
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            # Nine bytes hold 63 bits, so the tenth may hold only one.
            return value, BAD if count == INTEGER_BYTES - 1 and byte > 1 else at + count + 1
    return 0, BAD


@inlined
def count_values(data: Bytes, kind: int, at: int, stop: int, tagged: int) -> int:
    """Check a list and return the number of its values, or BAD."""
    if kind == BAD:
        return BAD
    if kind == FIELD_2 and not tagged:
        return BAD if (stop - at) % 4 else (stop - at) // 4
    count = 0
    while at < stop:
        if kind == FIELD_1:
            at = field_at(data, at, stop, FIELD_1)[1]
        elif kind == FIELD_2:
            at = at + 5 if byte_at(data, at) == ONE_FLOAT else BAD
        else:
            at = _integer_at(data, at, stop, tagged)[1]
        if at < 0 or at > stop:
            return BAD
        count += 1
    return count


@inlined
def _copy_integers_by_strides(data: Bytes, at: int, stop: int, words: Ints, to: int, capacity: int) -> tuple[int, int]:
    """Decode the start of a packed list, and return the position reached and the bytes written.

    One comparison finds where all the integers in a stride end, so no branch depends on an integer's size. It stops
    at a stride that has an integer of over 8 bytes, that does not fit, or that is too near the end of `data`.
    """
    size = 0
    while at < stop and at + STRIDE + 8 <= len(data):
        inside = _ALL_BITS >> np.uint64(STRIDE - min(stop - at, STRIDE))
        continued = bytes_below(data, at, 0) & inside
        ends = inside & ~continued
        for shift in (1, 2, 4):
            continued &= continued >> np.uint64(shift)
        count = count_bits(ends)
        if continued or count == 0 or size + 8 * count > capacity:
            break
        first, done = (to + size) >> 3, 0
        for place in range(first, first + count):
            end = trailing_zeros(ends) + 1
            words[np.uint64(place)] = load_word(data, at + done)
            ends, done = ends & (ends - np.uint64(1)), end
        at, size = at + done, size + 8 * count
    # Each word now starts with its integer's bytes. This is a loop of its own so that the compiler vectorizes it.
    for place in range(to >> 3, (to + size) >> 3):
        word = np.uint64(words[np.uint64(place)])
        ends = ~(word | _PAYLOAD_BITS)
        word &= (ends ^ (ends - np.uint64(1))) & _PAYLOAD_BITS
        word = word & np.uint64(0x007F007F007F007F) | (word & np.uint64(0x7F007F007F007F00)) >> np.uint64(1)
        word = word & np.uint64(0x00003FFF00003FFF) | (word & np.uint64(0x3FFF00003FFF0000)) >> np.uint64(2)
        word = word & np.uint64(0x000000000FFFFFFF) | (word & np.uint64(0x0FFFFFFF00000000)) >> np.uint64(4)
        words[np.uint64(place)] = word
    return at, size


@inlined
def copy_strings(
    data: Bytes, at: int, stop: int, words: Ints, to: int, capacity: int, text: Bytes, text_size: int
) -> tuple[int, int]:
    """Append a bytes list's values to `text`, and write the start and size of each as int64 from byte `to` of `words`.

    Return the bytes written to `words`, or BAD if malformed or over `capacity`, and the new size of the text.
    """
    size = 0
    while at < stop:
        start, at = field_at(data, at, stop, FIELD_1)
        if start < 0 or size == capacity or text_size + at - start > len(text):
            return BAD, text_size
        copy_bytes(text, text_size, data, start, at - start)
        words[np.uint64((to + size) >> 3)], words[np.uint64((to + size + 8) >> 3)] = text_size, at - start
        size, text_size = size + 16, text_size + at - start
    return size, text_size


@inlined
def copy_numbers(
    data: Bytes, kind: int, at: int, stop: int, tagged: int, words: Ints, memory: Bytes, to: int, capacity: int
) -> int:
    """Decode a list into `memory` at byte `to`. Return the bytes written, or BAD if malformed or over `capacity`.

    `words` is the same memory as int64. A bytes list must hold exactly one value, as the `raw` encoding does.
    """
    size = 0
    if kind == FIELD_3:
        if not tagged and stop - at >= _MIN_STRIDED_BYTES:
            at, size = _copy_integers_by_strides(data, at, stop, words, to, capacity)
        while at < stop:
            value, at = _integer_at(data, at, stop, tagged)
            if at < 0 or size == capacity:
                return BAD
            words[np.uint64((to + size) >> 3)] = value
            size += 8
        return size
    if kind == FIELD_2 and tagged:
        while at < stop:
            if byte_at(data, at) != ONE_FLOAT or at + 5 > stop or size == capacity:
                return BAD
            copy_bytes(memory, to + size, data, at + 1, 4)
            at, size = at + 5, size + 4
        return size
    if kind == FIELD_1:
        at, end = field_at(data, at, stop, FIELD_1)
        if end != stop:
            return BAD
    if stop - at > capacity or (kind == FIELD_2 and (stop - at) % 4):
        return BAD
    copy_bytes(memory, to, data, at, stop - at)
    return stop - at


@inlined
def compare(data: Bytes, start: int, stop: int, other: Bytes, other_start: int, other_stop: int) -> int:
    """Compare two byte strings. The result is negative, zero or positive, as that of `memcmp` is."""
    while start < stop and other_start < other_stop:
        if byte_at(data, start) != byte_at(other, other_start):
            return byte_at(data, start) - byte_at(other, other_start)
        start, other_start = start + 1, other_start + 1
    return (stop - start) - (other_stop - other_start)
