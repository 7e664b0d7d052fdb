"""Observing the type, size and statistics of one feature in one file's records.

Whether a feature has a fixed size is known only after every file is read. To avoid reading any file twice,
statistics are kept both for a fixed size and for a sequence, for as long as both are possible.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardwright.pipelines.columns.profile import IdSample, is_named_as_id
from shardwright.pipelines.columns.statistics import SplitStatistics
from shardwright.pipelines.records.scanning import Column, Position, ScannedRecords
from shardwright.reader.decoding.columns import BatchError, two_kinds
from shardwright.reader.examples import ListKind
from shardwright.schemas.errors import quote
from shardwright.schemas.features.conversion import FeatureBatch
from shardwright.schemas.features.registry import class_names, holds_files
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.format.features import DType, Feature, FeatureSpec, Shape, encoding_of
from shardwright.schemas.format.statistics import Statistics
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.ndarrays import Ints
from shardwright.schemas.media.codecs import MediaError, kind_of
from shardwright.schemas.text.vocabulary import Vocabulary

DTYPES: dict[ListKind, DType] = {
    ListKind.INT64_LIST: "int64",
    ListKind.FLOAT_LIST: "float32",
    ListKind.BYTES_LIST: "string",
}
FILE_START = Position(0, 0)
IMAGE = FeatureSpec(dtype="bytes", shape=(), missing="never", media="image", as_bytes=True)


@dataclass
class ObservedFeature:
    """What one file's records show about a feature."""

    kind: ListKind
    first: Position
    first_absent: Position | None
    records: int = 0
    """The number of records that have the feature."""
    min_count: int = 0
    max_count: int = 0
    """`min_count` and `max_count` bound the number of values in one of those records."""
    is_text: bool = True
    """Whether all its byte strings are UTF-8."""
    unknown: int = 0
    first_invalid_id: tuple[Position, int] | None = None
    """The position and value of the first integer that is not an id in the vocabulary."""
    as_sequence: Statistics | None = None
    as_fixed: Statistics | None = None
    as_images: Statistics | None = None
    """Present if every value starts as a JPEG, PNG or WebP file does."""
    ids: IdSample | None = None
    """Present if it is named as an id, and the user has declared nothing about it."""


def fixed_shape(count: int) -> Shape:
    return () if count == 1 else (count,)


def describe_invalid_id(name: str, value: int, vocabulary: Vocabulary) -> str:
    return f"{quote(name)} holds the id {value}, and the vocabulary has {len(vocabulary.tokens):,} tokens"


class Observer:
    """Observes one feature throughout one file. A record that contradicts its `spec` raises `BatchError`."""

    def __init__(
        self, first: Column, batch: ScannedRecords, spec: FeatureSpec, is_label: bool, vocabulary: Vocabulary | None
    ):
        self._name, self._spec, self._is_label, self._vocabulary = first.name, spec, is_label, vocabulary
        self._dtype = spec.dtype or DTYPES[first.kind]
        first_absent = FILE_START if batch.first.record else None
        self._seen = ObservedFeature(first.kind, batch.position(first.rows[0]), first_absent)
        self._sequence: SplitStatistics | None = None
        self._fixed: SplitStatistics | None = None
        self._images: SplitStatistics | None = None
        if first.kind == ListKind.BYTES_LIST and not (spec.dtype or spec.shape or is_label):
            feature = Schema(features={"image": IMAGE}).stored_features()["image"]
            self._images = SplitStatistics({self._name: feature}, None)
        if is_named_as_id(self._name) and spec == FeatureSpec() and not is_label:
            self._seen.ids = IdSample()
        self._counts: list[tuple[range | Ints, Ints]] = []

    def add(self, column: Column, batch: ScannedRecords) -> None:
        seen, column = self._seen, self._checked(column, batch)
        min_count, max_count = int(column.counts.min()), int(column.counts.max())
        if not seen.records:
            self._start(min_count)
        seen.min_count, seen.max_count = min(seen.min_count, min_count), max(seen.max_count, max_count)
        seen.records += len(column.rows)
        if seen.min_count != seen.max_count:
            self._fixed = None
        first, is_in_every_record = batch.first.record, len(column.rows) == len(batch.records)
        if not is_in_every_record:
            self.add_absent(batch.position(np.setdiff1d(np.arange(len(batch.records)), column.rows)[0]))
        # Most features have the same count in every record, and a range with a broadcast value takes no memory.
        rows = range(first, first + len(column.rows)) if is_in_every_record else first + column.rows
        self._counts.append((rows, np.broadcast_to(max_count, len(rows)) if min_count == max_count else column.counts))
        typed = FeatureBatch({self._name: buffers.lists_from(column.values, ndarrays.offsets_of(column.counts))})
        for statistics in filter(None, (self._sequence, self._fixed if seen.is_text else None)):
            statistics.add_batch(typed)
        if seen.ids and max_count == 1:
            seen.ids.merge(IdSample.of(column.values))
        if self._images:
            self._add_images(self._images, column.values.cast(pa.large_binary()), min_count == max_count == 1)

    def _add_images(self, statistics: SplitStatistics, files: pa.Array, has_one_each: bool) -> None:
        try:
            if not (has_one_each and kind_of(files[0].as_py())):
                raise MediaError("it is not one image file")
            statistics.add_batch(FeatureBatch({self._name: files}))
        except MediaError as error:
            if holds_files(self._spec):
                raise BatchError(0, f"{quote(self._name)}, in this record or one soon after: {error}") from None
            self._images = None

    def add_absent(self, position: Position) -> None:
        self._seen.first_absent = self._seen.first_absent or position

    def finish(self) -> ObservedFeature:
        seen = self._seen
        seen.as_sequence = self._sequence.stored()[self._name] if self._sequence else None
        seen.as_fixed = self._fixed.stored()[self._name] if self._fixed else None
        seen.as_images = self._images.stored()[self._name] if self._images else None
        return seen

    def counts(self, num_records: int) -> np.ndarray:
        """The number of values in each of the file's records."""
        counts = np.zeros(num_records, np.min_scalar_type(self._seen.max_count))
        for rows, batch_counts in self._counts:
            counts[slice(rows.start, rows.stop) if isinstance(rows, range) else rows] = batch_counts
        return counts

    def _start(self, count: int) -> None:
        spec = self._spec
        self._seen.min_count = count
        if spec.shape is None or spec.is_variable:
            self._sequence = self._statistics(spec.shape or (None,))
        if count and not spec.is_variable:
            self._fixed = self._statistics(fixed_shape(count) if spec.shape is None else spec.shape)

    def _statistics(self, shape: Shape) -> SplitStatistics:
        feature = Feature(dtype=self._dtype, shape=shape, classes=class_names(self._spec) or None)
        return SplitStatistics({self._name: feature}, self._name if self._is_label else None)

    def _checked(self, column: Column, batch: ScannedRecords) -> Column:
        """Check the column against the feature's spec, and return it in the feature's dtype."""
        encoding, first_row = encoding_of(self._dtype), int(column.rows[0])
        if column.kind != self._seen.kind:
            raise BatchError(first_row, two_kinds(self._name, column.kind, self._seen.kind))
        if column.kind != ListKind.of(encoding):
            wanted = f"{self._dtype} is read from {ListKind.of(encoding)}"
            raise BatchError(first_row, f"{quote(self._name)} is stored as {column.kind}, and {wanted}")
        if encoding == "raw":
            column = column.as_numbers(self._dtype)
        elif self._dtype == "string":
            column = self._as_text(column)
        elif column.kind == ListKind.INT64_LIST:
            self._check_range(column, batch)
        if self._spec.shape is not None:
            self._check_shape(column, Feature(dtype=self._dtype, shape=self._spec.shape))
        return column

    def _as_text(self, column: Column) -> Column:
        try:
            return Column(column.name, column.kind, column.rows, column.counts, column.values.cast(pa.large_string()))
        except pa.ArrowInvalid:
            self._seen.is_text = False
        if self._spec.dtype == "string":
            values = enumerate(column.values.to_pylist())
            wrong = next(at for at, value in values if value.decode(errors="ignore").encode() != value)
            raise BatchError(column.row_of(wrong), f"{quote(self._name)} is not valid UTF-8, so its type is bytes")
        return column

    def _check_range(self, column: Column, batch: ScannedRecords) -> None:
        values, classes, vocabulary = buffers.numbers_of(column.values), class_names(self._spec), self._vocabulary
        if limit := 2 if self._dtype == "bool" else len(classes):
            if (wrong := np.flatnonzero((values < 0) | (values >= limit))).size:
                problem = f"{quote(self._name)} holds {values[wrong[0]]}, but its values must be from 0 to {limit - 1}"
                raise BatchError(column.row_of(wrong[0]), problem)
        elif vocabulary and not self._seen.first_invalid_id:
            self._seen.unknown += int(np.count_nonzero(values == vocabulary.unk_id))
            if (wrong := np.flatnonzero((values < 0) | (values >= len(vocabulary.tokens)))).size:
                self._seen.first_invalid_id = batch.position(column.row_of(wrong[0])), int(values[wrong[0]])

    def _check_shape(self, column: Column, feature: Feature) -> None:
        mismatches = column.counts % feature.width if feature.is_variable else column.counts != feature.width
        if (wrong := np.flatnonzero(mismatches)).size:
            problem = f"{quote(self._name)} has {column.counts[wrong[0]]:,} values, which do not fit {feature}"
            raise BatchError(int(column.rows[wrong[0]]), problem)
