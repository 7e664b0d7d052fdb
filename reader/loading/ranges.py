"""Reads and checksums many byte ranges of local files in one call, without the GIL."""

import os
from collections.abc import Sequence

import numpy as np

from shardwright.schemas.kernels.compiled import Deferred, compiled, imported_later
from shardwright.schemas.kernels.crc import INITIAL_CRC, finish_crc
from shardwright.schemas.kernels.fields import BAD
from shardwright.schemas.kernels.ndarrays import Bytes, Ints, offsets_of

types = imported_later("numba.types")
_open = Deferred(lambda: types.ExternalFunction("open", types.intc(types.uintp, types.intc)))
_pread = Deferred(
    lambda: types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))
)
_close = Deferred(lambda: types.ExternalFunction("close", types.intc(types.intc)))
_OPEN_FLAGS = os.O_RDONLY | os.O_CLOEXEC


def read_ranges(paths: Sequence[str], files: Ints, offsets: Ints, sizes: Ints, memory: Bytes, starts: Ints) -> Ints:
    """Read `sizes[i]` bytes from `offsets[i]` of `paths[files[i]]` into `memory` at `starts[i]`.

    Returns each range's CRC32C, or BAD if it could not be read whole. One file is open at a time.
    """
    encoded = [os.fsencode(path) + b"\0" for path in paths]
    path_starts = offsets_of(np.array([len(path) for path in encoded], np.int64))
    return _read_ranges(np.frombuffer(b"".join(encoded), np.uint8), path_starts[files], offsets, sizes, memory, starts)


@compiled
def _read_ranges(paths: Bytes, path_starts: Ints, offsets: Ints, sizes: Ints, memory: Bytes, starts: Ints) -> Ints:
    crcs, descriptor = np.full(len(offsets), BAD), BAD
    for number in range(len(offsets)):
        if number == 0 or path_starts[number] != path_starts[number - 1]:
            if descriptor >= 0:
                _close(descriptor)
            descriptor = _open(paths.ctypes.data + np.uint64(path_starts[number]), _OPEN_FLAGS)
        start, size = starts[number], sizes[number]
        fits = descriptor >= 0 and start >= 0 and 0 <= size <= len(memory) - start
        if fits and _pread(descriptor, memory.ctypes.data + np.uint64(start), size, offsets[number]) == size:
            crcs[number] = finish_crc(memory, start, start + size, INITIAL_CRC)
    if descriptor >= 0:
        _close(descriptor)
    return crcs


@compiled
def checksums(memory: Bytes, starts: Ints, sizes: Ints) -> Ints:
    """Return the CRC32C of each range of `memory`."""
    crcs = np.empty(len(starts), np.int64)
    for number in range(len(starts)):
        crcs[number] = finish_crc(memory, starts[number], starts[number] + sizes[number], INITIAL_CRC)
    return crcs
