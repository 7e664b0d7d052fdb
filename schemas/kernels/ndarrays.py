"""The flat NumPy arrays that compiled loops take."""

import functools

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


def frozen(array: NDArray) -> NDArray:
    """Return a contiguous, read-only view. numba compiles once for each mix of writable and read-only arguments."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@functools.lru_cache(maxsize=2)
def unit_offsets(count: int) -> Ints:
    """The offsets of rows that each have one value. Every column of a batch asks for the same."""
    return frozen(np.arange(count + 1))


def as_bytes(buffer: object) -> Bytes:
    return frozen(np.frombuffer(buffer, np.uint8))  # type: ignore[call-overload]


def offsets_of(sizes: NDArray) -> Ints:
    """Return the cumulative sums of `sizes` with a leading 0: where each item starts, and where the last one ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def expand_ranges(starts: Ints, counts: Ints) -> Ints:
    """Return `range(start, start + count)` for each start and count, end to end."""
    offsets = offsets_of(counts)
    return np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])
