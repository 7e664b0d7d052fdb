"""Reading a column of times, and counting them in a histogram whose size is bounded."""

import datetime
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwright.pipelines.columns import dates
from shardwright.schemas.columns import cells, nesting
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Ints

Times = NDArray[np.float64]
"""Numbers, or for dates the seconds since 1970. A value that is no time is NaN."""
Reading = Literal["number", "dmy", "mdy", "ymd"]
"""How a column of times is read: as plain numbers, or as dates whose parts are in that order where it is in doubt."""
READINGS: tuple[Reading, ...] = ("number", *dates.ORDERS)

MAX_BINS = 1 << 14
_MAGNITUDE = np.int64((1 << 63) - 1)
_FIRST_COMPACT_DATE, _LAST_COMPACT_DATE = 1800_00_00, 2200_00_00


def read_times(column: pa.Array, decimal: str) -> Times:
    """Read a column in each of `READINGS`. The result has a row for each reading."""
    times, nested = np.full((len(READINGS), len(column)), np.nan), nesting.flatten(column, untyped=False)
    if nested.depth or not (nesting.is_text(nested.leaves) or nesting.is_number(nested.leaves)):
        return times
    texts = pc.utf8_trim_whitespace(nesting.as_text(nested.leaves).fill_null(""))
    parsed = cells.parse(texts, decimal if nesting.is_text(nested.leaves) else ".")
    is_number = np.isin(parsed.kinds, (cells.INT, cells.FLOAT, cells.CODE, cells.HUGE_INT)) & np.isfinite(parsed.floats)
    times[0, is_number] = parsed.floats[is_number]
    for rows, spelled in [(parsed.kinds == cells.TEXT, texts.filter(parsed.kinds == cells.TEXT)), *_compact(times[0])]:
        coded = pc.dictionary_encode(spelled)
        seconds = np.array(list(map(dates.seconds_by_order, coded.dictionary.to_pylist())))
        times[1:, rows] = seconds.reshape(-1, len(dates.ORDERS))[buffers.numbers_of(coded.indices)].T
    return times


def _compact(numbers: Times) -> list[tuple[np.ndarray, pa.Array]]:
    """Which numbers may be dates without separators, as in 20241231 or 20241231235959, and their ISO 8601 spellings."""
    found = []
    for scale in (1, 10**6):
        rows = (_FIRST_COMPACT_DATE * scale < numbers) & (numbers < _LAST_COMPACT_DATE * scale)
        rows &= numbers == np.trunc(numbers)
        digits = nesting.as_text(pa.array(numbers[rows].astype(np.int64)))
        found.append((rows, digits if scale == 1 else pc.utf8_replace_slice(digits, 8, 8, "T")))
    return found


def time_keys(times: Times) -> Ints:
    """Integers in the same order as the times."""
    bits = (times + 0.0).view(np.int64)  # The sum turns -0 into 0.
    return np.where(bits < 0, bits ^ _MAGNITUDE, bits)


def time_of_key(key: int) -> float:
    return float(np.int64(key ^ _MAGNITUDE if key < 0 else key).view(np.float64))


def describe_time(time: float, reading: Reading) -> str:
    if reading == "number":
        return f"{time:.15g}"
    return f"{datetime.datetime.fromtimestamp(time, datetime.UTC):%Y-%m-%d %H:%M:%S} UTC"


@dataclass(frozen=True)
class TimeHistogram:
    """Counts by the leading bits of `time_keys`. It keeps as many bits as fit, so no order of adding changes it."""

    shift: int = 0
    bins: list[int] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)

    def with_keys(self, keys: Ints) -> "TimeHistogram":
        return self._with(0, keys, np.ones(len(keys), np.int64))

    def __add__(self, other: "TimeHistogram") -> "TimeHistogram":
        return self._with(other.shift, np.array(other.bins, np.int64), np.array(other.counts, np.int64))

    def _with(self, other_shift: int, bins: Ints, counts: Ints) -> "TimeHistogram":
        if not len(bins):
            return self
        shift = max(self.shift, other_shift)
        keys = np.concatenate([np.array(self.bins, np.int64) >> shift - self.shift, bins >> shift - other_shift])
        order = np.argsort(keys)
        keys, counts = keys[order], np.concatenate([np.array(self.counts, np.int64), counts])[order]
        while np.count_nonzero(np.diff(keys)) >= MAX_BINS:
            keys, shift = keys >> 1, shift + 1
        keys, starts = np.unique(keys, return_index=True)
        return TimeHistogram(shift, keys.tolist(), np.add.reduceat(counts, starts).tolist())
