"""What one file's records show of a feature.

Whether a feature has a fixed size is known only once every file is read. So that none is read again,
statistics are kept both ways for as long as both are possible.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardwright.pipelines.columns.conversion import FeatureBatch
from shardwright.pipelines.columns.statistics import SplitStatistics
from shardwright.pipelines.core.schema import FeatureSpec
from shardwright.pipelines.records.decoding import BatchError, Column, two_kinds
from shardwright.pipelines.records.scanning import Batch, Position
from shardwright.reader.examples import ListKind
from shardwright.schemas.errors import quote
from shardwright.schemas.format.features import DType, Feature, Shape, encoding_of
from shardwright.schemas.format.statistics import Statistics
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.ndarrays import Ints
from shardwright.schemas.text.vocabulary import Vocabulary

DTYPES: dict[ListKind, DType] = {
    ListKind.INT64_LIST: "int64",
    ListKind.FLOAT_LIST: "float32",
    ListKind.BYTES_LIST: "string",
}
START = Position(0, 0)


@dataclass
class ObservedFeature:
    kind: ListKind
    first: Position
    first_absent: Position | None
    records: int = 0
    """That have the feature."""
    fewest: int = 0
    most: int = 0
    """Values in one of those records."""
    is_text: bool = True
    """Whether all its byte strings are UTF-8."""
    unknown: int = 0
    stray: tuple[Position, int] | None = None
    """The first value that is no id in the vocabulary."""
    as_sequence: Statistics | None = None
    as_fixed: Statistics | None = None


def fixed_shape(count: int) -> Shape:
    return () if count == 1 else (count,)


def stray_id(name: str, value: int, vocabulary: Vocabulary) -> str:
    return f"{quote(name)} holds the id {value}, and the vocabulary has {len(vocabulary.tokens):,} tokens"


class Observer:
    """Follows one feature through one file. A record that contradicts its `spec` raises `BatchError`."""

    def __init__(self, first: Column, batch: Batch, spec: FeatureSpec, is_label: bool, vocabulary: Vocabulary | None):
        self._name, self._spec, self._is_label, self._vocabulary = first.name, spec, is_label, vocabulary
        self._dtype = spec.dtype or DTYPES[first.kind]
        self._seen = ObservedFeature(first.kind, batch.position(first.rows[0]), START if batch.first.record else None)
        self._sequence: SplitStatistics | None = None
        self._fixed: SplitStatistics | None = None
        self._counts: list[tuple[range | Ints, Ints]] = []

    def add(self, column: Column, batch: Batch) -> None:
        seen, column = self._seen, self._checked(column, batch)
        fewest, most = int(column.counts.min()), int(column.counts.max())
        if not seen.records:
            self._start(fewest)
        seen.fewest, seen.most = min(seen.fewest, fewest), max(seen.most, most)
        seen.records += len(column.rows)
        if seen.fewest != seen.most:
            self._fixed = None
        first, is_everywhere = batch.first.record, len(column.rows) == len(batch.records)
        if not is_everywhere:
            self.add_absent(batch.position(np.setdiff1d(np.arange(len(batch.records)), column.rows)[0]))
        # Most features have one count in every record, which takes no memory this way.
        rows = range(first, first + len(column.rows)) if is_everywhere else first + column.rows
        self._counts.append((rows, np.broadcast_to(most, len(rows)) if fewest == most else column.counts))
        typed = FeatureBatch({self._name: buffers.lists_from(column.values, ndarrays.offsets_of(column.counts))})
        for gathered in filter(None, (self._sequence, self._fixed if seen.is_text else None)):
            gathered.add_batch(typed)

    def add_absent(self, position: Position) -> None:
        self._seen.first_absent = self._seen.first_absent or position

    def finish(self) -> ObservedFeature:
        seen = self._seen
        seen.as_sequence = self._sequence.stored()[self._name] if self._sequence else None
        seen.as_fixed = self._fixed.stored()[self._name] if self._fixed else None
        return seen

    def counts(self, num_records: int) -> np.ndarray:
        """The values in each of the file's records."""
        counts = np.zeros(num_records, np.min_scalar_type(self._seen.most))
        for rows, some in self._counts:
            counts[slice(rows.start, rows.stop) if isinstance(rows, range) else rows] = some
        return counts

    def _start(self, count: int) -> None:
        spec = self._spec
        self._seen.fewest = count
        if spec.shape is None or spec.is_variable:
            self._sequence = self._statistics(spec.shape or (None,))
        if count and not spec.is_variable:
            self._fixed = self._statistics(fixed_shape(count) if spec.shape is None else spec.shape)

    def _statistics(self, shape: Shape) -> SplitStatistics:
        feature = Feature(dtype=self._dtype, shape=shape, classes=self._spec.classes)
        return SplitStatistics({self._name: feature}, self._name if self._is_label else None)

    def _checked(self, column: Column, batch: Batch) -> Column:
        """The column in the feature's type."""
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

    def _check_range(self, column: Column, batch: Batch) -> None:
        values, classes, vocabulary = buffers.numbers_of(column.values), self._spec.classes, self._vocabulary
        if self._dtype == "bool" or classes is not None:
            limit = 2 if classes is None else len(classes)
            if (wrong := np.flatnonzero((values < 0) | (values >= limit))).size:
                problem = f"{quote(self._name)} holds {values[wrong[0]]}, and its values go from 0 to {limit - 1}"
                raise BatchError(column.row_of(wrong[0]), problem)
        elif vocabulary and not self._seen.stray:
            self._seen.unknown += int(np.count_nonzero(values == vocabulary.unk_id))
            if (wrong := np.flatnonzero((values < 0) | (values >= len(vocabulary.tokens)))).size:
                self._seen.stray = batch.position(column.row_of(wrong[0])), int(values[wrong[0]])

    def _check_shape(self, column: Column, feature: Feature) -> None:
        misfits = column.counts % feature.width if feature.is_variable else column.counts != feature.width
        if (wrong := np.flatnonzero(misfits)).size:
            problem = f"{quote(self._name)} has {column.counts[wrong[0]]:,} values, which make no {feature}"
            raise BatchError(int(column.rows[wrong[0]]), problem)
