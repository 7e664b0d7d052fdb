"""The flat NumPy arrays that compiled loops take."""

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


def frozen(array: NDArray) -> NDArray:
    """A contiguous, read-only view. numba compiles a loop again for each mix of writable arguments."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def as_bytes(buffer: object) -> Bytes:
    return frozen(np.frombuffer(buffer, np.uint8))  # type: ignore[call-overload]


def offsets_of(sizes: NDArray) -> Ints:
    """Where each of some runs starts if they are laid end to end, and last where they end."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets
