"""Reading a column of times, and counting them in a histogram whose size is bounded."""

import datetime
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwright.pipelines.columns import nesting
from shardwright.pipelines.columns.nesting import Nested
from shardwright.pipelines.core import cells
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Flags, Ints

MAX_BINS = 1 << 14
_MAGNITUDE = np.int64((1 << 63) - 1)


@dataclass(frozen=True)
class Times:
    values: NDArray[np.float64]
    """The numbers, or for dates the seconds since 1970. Anything else is NaN."""
    is_date: Flags

    def take(self, rows: Ints) -> "Times":
        return Times(self.values[rows], self.is_date[rows])

    @property
    def keys(self) -> Ints:
        """Integers in the same order as the values."""
        bits = (self.values + 0.0).view(np.int64)  # The sum turns -0 into 0.
        return np.where(bits < 0, bits ^ _MAGNITUDE, bits)


def parse_times(column: Nested, decimal: str) -> Times:
    count = len(column.missing)
    if column.depth or not (nesting.is_text(column.leaves) or nesting.is_number(column.leaves)):
        return Times(np.full(count, np.nan), np.zeros(count, np.bool_))
    texts = nesting.as_text(column.leaves).fill_null("")
    parsed = cells.parse(texts, decimal if nesting.is_text(column.leaves) else ".")
    values = np.where(
        np.isin(parsed.kinds, (cells.INT, cells.FLOAT, cells.CODE, cells.HUGE_INT)), parsed.floats, np.nan
    )
    is_date = parsed.kinds == cells.TEXT
    dates = pc.dictionary_encode(texts.filter(is_date))
    values[is_date] = np.array(list(map(_seconds, dates.dictionary.to_pylist())))[buffers.numbers_of(dates.indices)]
    return Times(values, is_date)


def _seconds(text: str) -> float:
    try:
        time = datetime.datetime.fromisoformat(text)
    except ValueError:
        return np.nan
    return time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp()


@dataclass(frozen=True)
class TimeHistogram:
    """Counts by the leading bits of `Times.keys`. It keeps as many bits as fit, so no order of adding changes it."""

    shift: int = 0
    bins: list[int] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    dates: int = 0

    def with_times(self, times: Times) -> "TimeHistogram":
        return self._with(0, times.keys, np.ones(len(times.values), np.int64), int(times.is_date.sum()))

    def __add__(self, other: "TimeHistogram") -> "TimeHistogram":
        return self._with(other.shift, np.array(other.bins, np.int64), np.array(other.counts, np.int64), other.dates)

    def _with(self, other_shift: int, bins: Ints, counts: Ints, dates: int) -> "TimeHistogram":
        if not len(bins):
            return self
        shift = max(self.shift, other_shift)
        keys = np.concatenate([np.array(self.bins, np.int64) >> shift - self.shift, bins >> shift - other_shift])
        order = np.argsort(keys)
        keys, counts = keys[order], np.concatenate([np.array(self.counts, np.int64), counts])[order]
        while np.count_nonzero(np.diff(keys)) >= MAX_BINS:
            keys, shift = keys >> 1, shift + 1
        keys, starts = np.unique(keys, return_index=True)
        return TimeHistogram(shift, keys.tolist(), np.add.reduceat(counts, starts).tolist(), self.dates + dates)

    def describe(self, key: int) -> str:
        """The time that has a key, as the column would spell it."""
        value = float(np.int64(key ^ _MAGNITUDE if key < 0 else key).view(np.float64))
        if self.dates:
            return f"{datetime.datetime.fromtimestamp(value, datetime.UTC):%Y-%m-%d %H:%M:%S} UTC"
        return f"{value:.15g}"
