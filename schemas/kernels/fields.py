"""Finding the sized fields of a serialized Example, for compiled loops. No size is taken on trust."""

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas.kernels.compiled import byte_at, inlined
from shardwright.schemas.kernels.wire import SIZE_BYTES

BAD = -1


@inlined
def body_at(data: NDArray[np.uint8], at: int, stop: int) -> tuple[int, int]:
    """The span of the sized field whose tag is at `at`; or BAD twice, if it goes past `stop`."""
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
    """The same, but only for a field with `tag`. `at` may itself be BAD."""
    if at < 0 or at >= stop or byte_at(data, at) != tag:
        return BAD, BAD
    return body_at(data, at, stop)
