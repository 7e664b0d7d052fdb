"""A histogram of lengths, which can be merged."""

import collections

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas.format.statistics import EXACT_LENGTHS, Lengths

_PRECISION_BITS = 5


class LengthCounter:
    def __init__(self) -> None:
        self.truncated = self._total = 0
        self._extremes: list[int] = []
        self._histogram: collections.Counter[int] = collections.Counter()

    def add(self, lengths: NDArray) -> None:
        if not len(lengths):
            return
        self._total += int(lengths.sum())
        self._extremes = [min([*self._extremes, int(lengths.min())]), max([*self._extremes, int(lengths.max())])]
        counts = np.bincount(np.minimum(lengths, EXACT_LENGTHS + 1))[: EXACT_LENGTHS + 1]
        self._histogram.update({length: int(counts[length]) for length in np.flatnonzero(counts).tolist()})
        long = lengths[lengths > EXACT_LENGTHS]
        units = np.int64(1) << (np.frexp(long)[1] - _PRECISION_BITS)
        self._histogram.update((-(-long // units) * units).tolist())

    def add_stored(self, other: Lengths | None) -> None:
        if other:
            self._total += other.total
            self.truncated += other.truncated
            self._extremes += [other.min, other.max]
            self._histogram.update(dict(other.histogram))

    def stored(self) -> Lengths | None:
        if not self._extremes:
            return None
        return Lengths(
            min=min(self._extremes),
            max=max(self._extremes),
            total=self._total,
            truncated=self.truncated,
            histogram=tuple(sorted(self._histogram.items())),
        )
