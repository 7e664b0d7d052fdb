"""The parts of a feature's statistics. Each takes batches, and the stored statistics of other parts of a split."""

import collections
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwright.schemas.format import statistics
from shardwright.schemas.format.features import Feature
from shardwright.schemas.format.statistics import EXACT_LENGTHS, Lengths, Statistics
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.compiled import compiled, inlined, with_reference
from shardwright.schemas.kernels.ndarrays import Flags, frozen

Floats = NDArray[np.float64]

_NO_MASK = frozen(np.zeros((0, 0), np.bool_))
_MAX_COUNTED_VALUE_LENGTH = 200
"""A feature with a longer string is free text rather than a category, so its values are not counted."""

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


class Tally:
    """One field of the statistics, which counts the values that pass a test."""

    def __init__(self, field: str, test: Callable[[NDArray], Flags] | None) -> None:
        self._field, self._test, self._count = field, test, 0

    def add(self, values: pa.Array, is_valid: Flags | None) -> None:
        if self._test:
            passes = self._test(buffers.numbers_of(values))
            self._count += int(np.count_nonzero(passes if is_valid is None else passes & is_valid))

    def add_stored(self, other: Statistics) -> None:
        self._count += getattr(other, self._field) or 0

    def fields(self) -> dict[str, Any]:
        return {self._field: self._count}


class ValueCounts:
    """The number of each class or value. `counts` is None once there are too many, or they look like free text."""

    def __init__(self, feature: Feature, is_label: bool) -> None:
        self._feature, self._field = feature, "class_counts" if is_label else "value_counts"
        self._limit = statistics.MAX_CLASSES if is_label else statistics.MAX_VALUE_COUNTS
        self.counts: collections.Counter[str] | None = collections.Counter()

    def add(self, values: pa.Array, is_valid: Flags | None) -> None:
        if self.counts is None:
            return
        values = values if is_valid is None else values.filter(is_valid)
        classes, is_text = self._feature.classes, self._feature.dtype == "string"
        if is_text and (pc.max(pc.binary_length(values)).as_py() or 0) > _MAX_COUNTED_VALUE_LENGTH:
            self.counts = None
            return
        found, counts = pc.value_counts(values).flatten()
        keys = (classes[key] if classes else key if is_text else str(int(key)) for key in found.to_pylist())
        self._merge(dict(zip(keys, counts.to_pylist(), strict=True)))

    def add_stored(self, other: Statistics) -> None:
        self._merge(getattr(other, self._field))

    def _merge(self, counts: Mapping[str, int] | None) -> None:
        if self.counts is not None and counts is not None:
            self.counts.update(counts)
        if counts is None or len(self.counts or ()) > self._limit:
            self.counts = None

    def fields(self) -> dict[str, Any]:
        if (counts := self.counts) is None:
            return {}
        by_value = self._feature.dtype != "string" and self._feature.classes is None
        return {self._field: {key: counts[key] for key in sorted(counts, key=int if by_value else str)}}


class Moments:
    """Counts, means and sums of squared deviations. They are merged by Chan's method, which avoids cancellation."""

    def __init__(self, feature: Feature) -> None:
        step = feature.step_shape
        width = next(width for width in (math.prod(step), *step[-1:], 1) if width <= statistics.MAX_MOMENTS)
        self.count, self.mean, self.squares = np.zeros(width), np.zeros(width), np.zeros(width)
        self.low, self.high, self.non_finite = np.inf, -np.inf, 0

    def add(self, values: pa.Array, is_valid: Flags | None) -> None:
        numbers, shape = buffers.numbers_of(values), (-1, len(self.count))
        if numbers.dtype not in (np.float32, np.float64):
            numbers = numbers.astype(np.float32 if numbers.itemsize <= 2 else np.float64)
        if len(numbers):
            where = _NO_MASK if is_valid is None else frozen(is_valid.reshape(shape))
            self._merge(*_moments_of(frozen(numbers.reshape(shape)), where))

    def add_stored(self, other: Statistics) -> None:
        if moments := other.moments:
            count = np.broadcast_to(np.array(moments.count, np.float64), self.count.shape)
            low, high = (np.inf, -np.inf) if moments.min is None or moments.max is None else (moments.min, moments.max)
            with np.errstate(over="ignore", invalid="ignore"):
                squares = np.square(moments.std) * count
            self._merge(count, np.array(moments.mean), squares, low, high, moments.non_finite)

    def _merge(self, count: Floats, mean: Floats, squares: Floats, low: float, high: float, non_finite: int) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            share, delta = count / np.maximum(self.count + count, 1), mean - self.mean
            self.squares = self.squares + squares + delta * delta * self.count * share
            self.mean, self.count = self.mean + delta * share, self.count + count
        self.low, self.high = min(self.low, low), max(self.high, high)
        self.non_finite += non_finite

    def fields(self) -> dict[str, Any]:
        counts, seen = self.count.astype(np.int64).tolist(), self.low <= self.high
        moments = statistics.Moments(
            count=tuple(counts[:1] if len(set(counts)) == 1 else counts),
            # Squares of values near float64's limit overflow, and JSON has no infinity.
            mean=np.nan_to_num(self.mean).tolist(),
            std=np.nan_to_num(np.sqrt(self.squares / np.maximum(self.count, 1))).tolist(),
            min=self.low if seen else None,
            max=self.high if seen else None,
            non_finite=self.non_finite,
        )
        return {"moments": moments}


def _moments_in_numpy(values: NDArray, is_valid: Flags) -> tuple[Floats, Floats, Floats, float, float, int]:
    def sums(terms: Floats) -> Floats:
        """In the order of the rows, as the compiled loop adds them. `sum` would round differently."""
        return np.cumsum(np.vstack([np.zeros(terms.shape[1]), np.where(use, terms, 0.0)]), axis=0)[-1]

    with np.errstate(all="ignore"):
        values, selected = values.astype(np.float64), is_valid if is_valid.size else np.ones(values.shape, np.bool_)
        use = selected & np.isfinite(values)
        count = use.sum(axis=0, dtype=np.float64)
        mean = sums(values) / np.maximum(count, 1)
        squares = sums((values - mean) ** 2)
    used = values.T[use.T]  # Of 0.0 and -0.0, the compiled loop keeps the first, column by column.
    low, high = (used[used.argmin()].item(), used[used.argmax()].item()) if len(used) else (np.inf, -np.inf)
    return count, mean, squares, low, high, int(selected.sum()) - len(used)


@inlined
def _moments_of_column(values: NDArray, is_valid: Flags) -> tuple[float, float, float, float, float]:
    """For a single column, whose sums can stay in registers."""
    count, total, squares, low, high = 0, 0.0, 0.0, np.inf, -np.inf
    for row in range(len(values)):
        value = np.float64(values[row, 0])
        if (is_valid.size == 0 or is_valid[row, 0]) and abs(value) < np.inf:
            count, total = count + 1, total + value
            low, high = value if value < low else low, value if value > high else high
    mean = total / max(count, 1)
    for row in range(len(values)):
        value = np.float64(values[row, 0])
        if (is_valid.size == 0 or is_valid[row, 0]) and abs(value) < np.inf:
            squares += (value - mean) ** 2
    return count, mean, squares, low, high


@with_reference(_moments_in_numpy)
@compiled
def _moments_of(values: NDArray, is_valid: Flags) -> tuple[Floats, Floats, Floats, float, float, int]:
    """The moments of each column's finite values where `is_valid` is set. An empty mask selects every value."""
    rows, width = values.shape
    count, mean, squares = np.zeros(width), np.zeros(width), np.zeros(width)
    low, high = np.full(width, np.inf), np.full(width, -np.inf)
    is_unmasked = is_valid.size == 0
    num_selected = values.size if is_unmasked else is_valid.sum()
    if width == 1:
        count[0], mean[0], squares[0], low[0], high[0] = _moments_of_column(values, is_valid)
        return count, mean, squares, low[0], high[0], num_selected - int(count[0])
    for row in range(rows):
        for column in range(width):
            value = np.float64(values[row, column])
            use = (is_unmasked or is_valid[row, column]) and abs(value) < np.inf
            count[column] += use
            mean[column] += value if use else 0.0
            low[column] = value if use & (value < low[column]) else low[column]
            high[column] = value if use & (value > high[column]) else high[column]
    mean /= np.maximum(count, 1)
    for row in range(rows):
        for column in range(width):
            value = np.float64(values[row, column])
            use = (is_unmasked or is_valid[row, column]) and abs(value) < np.inf
            squares[column] += (value - mean[column]) ** 2 if use else 0.0
    return count, mean, squares, low.min(), high.max(), num_selected - int(count.sum())
