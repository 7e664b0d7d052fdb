"""Parsing an Example's wire format. An entry is one name and its Feature message, in the map of features."""

import numpy as np

from shardwright.schemas.kernels.compiled import byte_at, copy_bytes, inlined
from shardwright.schemas.kernels.fields import BAD, body_at, field_at
from shardwright.schemas.kernels.ndarrays import Bytes, Ints
from shardwright.schemas.kernels.wire import FIELD_1, FIELD_2, FIELD_3, INTEGER_BYTES, ONE_FLOAT, ONE_INTEGER

NO_LIST = 0
"""The kind of a Feature message that holds no list. Such a feature counts as absent."""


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
def copy_numbers(
    data: Bytes, kind: int, at: int, stop: int, tagged: int, words: Ints, memory: Bytes, to: int, capacity: int
) -> int:
    """Decode a list into `memory` at byte `to`. Return the bytes written, or BAD if malformed or over `capacity`.

    `words` is the same memory as int64. A bytes list must hold exactly one value, as the `raw` encoding does.
    """
    size = 0
    if kind == FIELD_3:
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
