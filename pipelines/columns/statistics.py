"""Computing the manifest's statistics from batches, and merging the statistics of work units and of appends."""

import collections
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwright.pipelines.columns.conversion import FeatureBatch
from shardwright.pipelines.columns.label_lists import describe_label_lists
from shardwright.pipelines.columns.lengths import LengthCounter
from shardwright.pipelines.columns.media_statistics import MediaStatistics
from shardwright.schemas.format.categories import MISSING_ID
from shardwright.schemas.format.features import Feature, companions
from shardwright.schemas.format.statistics import (
    MAX_CLASSES,
    MAX_MOMENTS,
    MAX_VALUE_COUNTS,
    LabelLists,
    Moments,
    Packing,
    Statistics,
)
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.compiled import compiled
from shardwright.schemas.kernels.ndarrays import Flags, frozen
from shardwright.schemas.kernels.reference import with_reference

Floats = NDArray[np.float64]
_NO_MASK = frozen(np.zeros((0, 0), np.bool_))
_MAX_COUNTED_VALUE_LENGTH = 200
"""A feature with a longer string is free text rather than a category, so its values are not counted."""


class _Moments:
    """Counts, means and sums of squared deviations. They are merged by Chan's method, which avoids cancellation."""

    def __init__(self, width: int) -> None:
        self.count, self.mean, self.squares = np.zeros(width), np.zeros(width), np.zeros(width)
        self.low, self.high, self.non_finite = np.inf, -np.inf, 0

    def add(self, count: Floats, mean: Floats, squares: Floats, low: float, high: float, non_finite: int) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            share, delta = count / np.maximum(self.count + count, 1), mean - self.mean
            self.squares = self.squares + squares + delta * delta * self.count * share
            self.mean, self.count = self.mean + delta * share, self.count + count
        self.low, self.high = min(self.low, low), max(self.high, high)
        self.non_finite += non_finite

    def add_stored(self, other: Moments) -> None:
        count = np.broadcast_to(np.array(other.count, np.float64), self.count.shape)
        low, high = (np.inf, -np.inf) if other.min is None or other.max is None else (other.min, other.max)
        with np.errstate(over="ignore", invalid="ignore"):
            self.add(count, np.array(other.mean), np.square(other.std) * count, low, high, other.non_finite)

    def stored(self) -> Moments:
        counts, seen = self.count.astype(np.int64).tolist(), self.low <= self.high
        return Moments(
            count=tuple(counts[:1] if len(set(counts)) == 1 else counts),
            # Squares of values near float64's limit overflow, and JSON has no infinity.
            mean=np.nan_to_num(self.mean).tolist(),
            std=np.nan_to_num(np.sqrt(self.squares / np.maximum(self.count, 1))).tolist(),
            min=self.low if seen else None,
            max=self.high if seen else None,
            non_finite=self.non_finite,
        )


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


@with_reference(_moments_in_numpy)
@compiled
def _moments_of(values: NDArray, is_valid: Flags) -> tuple[Floats, Floats, Floats, float, float, int]:
    """The moments of each column's finite values where `is_valid` is set. An empty mask selects every value."""
    rows, width = values.shape
    count, mean, squares = np.zeros(width), np.zeros(width), np.zeros(width)
    low, high = np.full(width, np.inf), np.full(width, -np.inf)
    is_unmasked = is_valid.size == 0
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
    return (
        count,
        mean,
        squares,
        low.min(),
        high.max(),
        (values.size if is_unmasked else is_valid.sum()) - int(count.sum()),
    )


class _FeatureStatistics:
    """Accumulates the statistics of one feature."""

    def __init__(self, feature: Feature, is_label: bool, unk_id: int | None, has_gaps: bool) -> None:
        """`has_gaps` says that single elements of the feature may be missing, and not only whole rows."""
        self._has_gaps = has_gaps
        self._feature, self._is_label, self._unk_id = feature, is_label, unk_id
        self._missing = self._narrowed = self._unknown = self._hashed = 0
        self._is_sequence = feature.is_variable or feature.mask is not None
        self._step = feature.shape[1:] if self._is_sequence else feature.shape
        self._step_width = int(np.prod(self._step))  # type: ignore[arg-type]
        self.lengths = LengthCounter()
        self._moments: _Moments | None = None
        self._packing: Packing | None = None
        if feature.is_numeric and not (feature.tokens or feature.categories) and feature.classes is None:
            widths = (self._step_width, *self._step[-1:], 1)
            self._moments = _Moments(next(width for width in widths if width and width <= MAX_MOMENTS))
        counted = feature.dtype == "string" or (is_label and feature.is_numeric and not feature.is_float)
        counted = counted and len(feature.shape) <= is_label and not feature.tokens
        self._counts: collections.Counter[str] | None = collections.Counter() if counted else None
        self.label_lists: LabelLists | None = None

    @property
    def is_list_of_classes(self) -> bool:
        return bool(self._feature.shape) and self._counts is not None

    def add_label_lists(self, other: LabelLists | None) -> None:
        self.label_lists = self.label_lists + other if self.label_lists and other else self.label_lists or other

    def add_batch(self, name: str, typed: FeatureBatch) -> None:
        feature = self._feature
        values, offsets = buffers.list_parts(typed.columns[name])
        is_valid = present = mask = None
        if feature.mask:
            mask = buffers.numbers_of(buffers.list_parts(typed.columns[feature.mask])[0]) > 0
            is_valid = np.repeat(mask, self._step_width)
        if feature.present:
            present = buffers.numbers_of(buffers.list_parts(typed.columns[feature.present])[0]) > 0
            self._missing += int((~present if mask is None or not self._has_gaps else ~present & mask).sum())
            by_value = present if self._has_gaps or not feature.shape else np.repeat(present, np.diff(offsets))
            is_valid = by_value if is_valid is None else is_valid & by_value
        if self._is_sequence:
            steps = np.diff(offsets) // self._step_width
            steps = steps if mask is None else mask.reshape(len(steps), -1).sum(axis=1)
            self.lengths.truncated += int((typed.lengths.get(name, steps) > steps).sum())
            self.lengths.add(steps if present is None or self._has_gaps else steps[present])
        self._narrowed += int(np.sum(typed.narrowed.get(name, 0)))
        if feature.tokens and self._unk_id is not None:
            is_unknown = buffers.numbers_of(values) == self._unk_id
            self._unknown += int(np.count_nonzero(is_unknown if mask is None else is_unknown & mask))
        if feature.categories:
            ids = buffers.numbers_of(values)
            self._missing += int(np.count_nonzero((ids if mask is None else ids[mask]) == MISSING_ID))
            self._hashed += int(np.count_nonzero(ids > feature.categories.known))
        if self._moments:
            self._add_moments(self._moments, buffers.numbers_of(values), is_valid)
        if self._counts is not None:
            self._count(values if is_valid is None else values.filter(is_valid))

    def add_stored(self, other: Statistics) -> None:
        self._missing += other.missing
        self._narrowed += other.narrowed or 0
        self._unknown += other.unknown_tokens or 0
        self._hashed += other.hashed or 0
        self.add_label_lists(other.label_lists)
        self.lengths.add_stored(other.lengths)
        if self._moments and other.moments:
            self._moments.add_stored(other.moments)
        if other.packing:
            self._packing = self._packing + other.packing if self._packing else other.packing
        self._add_counts(other.class_counts if self._is_label else other.value_counts)

    def stored(self) -> Statistics:
        counts = None
        if self._counts is not None:
            by_value = self._feature.dtype != "string" and self._feature.classes is None
            counts = {key: self._counts[key] for key in sorted(self._counts, key=int if by_value else str)}
        return Statistics(
            missing=self._missing,
            lengths=self.lengths.stored(),
            packing=self._packing,
            moments=self._moments.stored() if self._moments else None,
            narrowed=self._narrowed or None,
            unknown_tokens=self._unknown if self._feature.tokens else None,
            hashed=self._hashed if self._feature.categories else None,
            class_counts=counts if self._is_label else None,
            label_lists=self.label_lists if counts is not None else None,
            value_counts=None if self._is_label else counts,
        )

    @staticmethod
    def _add_moments(moments: _Moments, values: NDArray, is_valid: Flags | None) -> None:
        if values.dtype not in (np.float32, np.float64):
            values = values.astype(np.float32 if values.itemsize <= 2 else np.float64)
        shape = (-1, len(moments.count))
        if len(values):
            where = _NO_MASK if is_valid is None else frozen(is_valid.reshape(shape))
            moments.add(*_moments_of(frozen(values.reshape(shape)), where))

    def _count(self, values: pa.Array) -> None:
        classes, is_text = self._feature.classes, self._feature.dtype == "string"
        if is_text and (pc.max(pc.binary_length(values)).as_py() or 0) > _MAX_COUNTED_VALUE_LENGTH:
            self._counts = None
            return
        found, counts = pc.value_counts(values).flatten()
        keys = (classes[key] if classes else key if is_text else str(int(key)) for key in found.to_pylist())
        self._add_counts(dict(zip(keys, counts.to_pylist(), strict=True)))

    def _add_counts(self, counts: Mapping[str, int] | None) -> None:
        if self._counts is not None and counts is not None:
            self._counts.update(counts)
        if counts is None or len(self._counts or ()) > (MAX_CLASSES if self._is_label else MAX_VALUE_COUNTS):
            self._counts = None


class SplitStatistics:
    """The statistics of every feature in one split."""

    def __init__(self, features: Mapping[str, Feature], label: str | None, unk_id: int | None = None) -> None:
        added, self._features, self._label = companions(features), features, label
        self._by_feature: dict[str, MediaStatistics | _FeatureStatistics] = {
            name: MediaStatistics(feature)
            if feature.media
            else _FeatureStatistics(
                feature, name == label, unk_id, bool(feature.present and features[feature.present].shape)
            )
            for name, feature in features.items()
            if name not in added
        }

    def add_batch(self, typed: FeatureBatch) -> None:
        for name, statistics in self._by_feature.items():
            statistics.add_batch(name, typed)
        label = self._by_feature.get(self._label or "")
        if self._label and typed.label and isinstance(label, _FeatureStatistics) and label.is_list_of_classes:
            label.add_label_lists(describe_label_lists(typed, self._features, self._label))

    def add_lengths(self, name: str, lengths: NDArray) -> None:
        """For a packed feature, whose records do not show the lengths of its documents."""
        self._by_feature[name].lengths.add(lengths)

    def add_stored(self, others: Iterable[tuple[str, Statistics]]) -> None:
        for name, other in others:
            self._by_feature[name].add_stored(other)

    def stored(self) -> dict[str, Statistics]:
        return {name: statistics.stored() for name, statistics in self._by_feature.items()}
