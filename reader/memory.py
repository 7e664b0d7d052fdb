"""Aligned memory that is used again once nothing refers to it."""

import collections
import weakref

import numpy as np

from shardwright.schemas.kernels.ndarrays import Bytes

ALIGNMENT = 64
"""TensorFlow and JAX share the memory of an array that starts at a multiple of this, and copy any other array."""


class MemoryPool:
    """Reuse matters because the page faults of new memory take as long as decoding into it. Threads may share it."""

    def __init__(self, max_free: int) -> None:
        self._free: collections.deque[Bytes] = collections.deque(maxlen=max_free)

    def allocate(self, num_bytes: int) -> Bytes:
        """Return uninitialized memory. It goes back to the pool when no array or tensor refers to it."""
        try:
            owner = self._free.pop()
        except IndexError:
            owner = np.empty(0, np.uint8)
        if len(owner) < num_bytes + ALIGNMENT:
            owner = np.empty(num_bytes + num_bytes // 16 + ALIGNMENT, np.uint8)  # The next may be a little larger.
        # Not a slice: NumPy makes views of a slice refer to `owner` directly, and the finalizer would run too early.
        memory = np.frombuffer(owner.data, np.uint8, num_bytes, -owner.ctypes.data % ALIGNMENT)
        weakref.finalize(memory, self._free.append, owner).atexit = False
        return memory
