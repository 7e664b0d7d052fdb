"""The files in which de-duplication tells later passes which rows to keep."""

import functools

import numpy as np

from shardwright.pipelines.engine.job import Artifact, Job
from shardwright.schemas.io import storage
from shardwright.schemas.kernels.ndarrays import Flags

FIRST_ROWS = Artifact("first-rows", list[int])
"""For each unit, the number of good rows before it, with their duplicates."""


def path_of(job: Job, unit: int) -> str:
    """The file has a set bit for each good row of the unit that stays. It may end after the last."""
    return job.path(f"kept/units/{unit}")


class KeptRows:
    """Reads one unit's bits in order."""

    def __init__(self, job: Job, unit: int) -> None:
        self._file, self.num_read = (job, unit), 0

    @functools.cached_property
    def _bits(self) -> np.ndarray:
        return np.frombuffer(storage.read(path_of(*self._file)), np.uint8)

    def next(self, count: int) -> Flags:
        byte, bit = divmod(self.num_read, 8)
        self.num_read += count
        found = np.unpackbits(self._bits[byte : self.num_read // 8 + 1])[bit : bit + count]
        return np.pad(found, (0, count - len(found))).astype(np.bool_)
