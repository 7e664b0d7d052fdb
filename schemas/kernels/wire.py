"""The tags of protocol buffers' wire format, and reading its fields in compiled loops."""

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas.kernels.compiled import inlined
from shardwright.schemas.kernels.intrinsics import byte_at

FIELD_1, FIELD_2, FIELD_3 = 0x0A, 0x12, 0x1A
"""Length-delimited fields 1, 2 and 3. In a Feature, these are `bytes_list`, `float_list` and `int64_list`."""
ONE_FLOAT, ONE_INTEGER = 0x0D, 0x08
"""The tag before each value of a list that is not packed."""
SIZE_BYTES, INTEGER_BYTES = 5, 10
"""The maximum size in bytes of a 32-bit and of a 64-bit varint."""
BAD = -1
"""Returned in place of a position or a count when the data is malformed."""


@inlined
def body_at(data: NDArray[np.uint8], at: int, stop: int) -> tuple[int, int]:
    """Return the start and stop of the body of the field whose tag is at `at`, or (BAD, BAD) if it passes `stop`."""
    if at + 1 < stop and byte_at(data, at + 1) < 0x80:  # Most fields are short.
        end = at + 2 + byte_at(data, at + 1)
        return (at + 2, end) if end <= stop else (BAD, BAD)
    size = 0
    for count in range(min(SIZE_BYTES, stop - at - 1)):
        byte = byte_at(data, at + 1 + count)
        size |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            start = at + 2 + count
            return (start, start + size) if start + size <= stop else (BAD, BAD)
    return BAD, BAD


@inlined
def field_at(data: NDArray[np.uint8], at: int, stop: int, tag: int) -> tuple[int, int]:
    """Like `body_at`, but the field must have `tag`. `at` may be BAD, so that calls can be chained."""
    if at < 0 or at >= stop or byte_at(data, at) != tag:
        return BAD, BAD
    return body_at(data, at, stop)
