"""Columns that do not come from the rows themselves, but from a file of labels or from each file's path."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.core.names import LABEL
from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import FileRange, Source
from shardwright.pipelines.readers import registry
from shardwright.pipelines.readers.base import ReadContext, Reader
from shardwright.schemas.columns.rows import RowBatch
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.kernels.ndarrays import Ints
from shardwright.schemas.text.cells import fold_name


def labelled_batches(reader: Reader, file_range: FileRange) -> Iterator[RowBatch]:
    """Yield the batches of a range, with the columns that come from outside the rows."""
    source = reader.source
    cursor = _LabelsCursor(source, source.labels, reader.context) if source.labels else None
    for batch in reader.read(file_range):
        if cursor:
            _check_has_no_label(batch, source)
            cursor.attach(batch, by_position=reader.counts == "row")
        add_path_columns(batch, reader, [source], np.zeros(len(batch), np.int64))
        yield batch
    if cursor and file_range.stop is None:
        cursor.check_end()


def add_path_columns(batch: RowBatch, reader: Reader, sources: list[Source], of_row: Ints) -> None:
    """Add the partitions and the label. `of_row` indexes `sources`, which all have the same partition keys."""
    first = sources[0]
    own = set(map(fold_name, batch.columns)) if first.partitions else ()
    for place, (key, _) in enumerate(first.partitions):
        if fold_name(key) not in own and reader.wants(key):
            column = {key: pa.array([source.partitions[place][1] for source in sources]).take(of_row)}
            batch.columns = column | batch.columns if reader.options.label == "last" else batch.columns | column
    if first.label is not None:
        _check_has_no_label(batch, first)
        batch.columns[LABEL] = pa.array([source.label for source in sources], pa.large_string()).take(of_row)


def _check_has_no_label(batch: RowBatch, source: Source) -> None:
    if LABEL in map(fold_name, batch.columns):
        given = option("labels" if source.labels else "label_from_name")
        raise ShardwrightError(
            f"{source.shown}: the file already has a column `label`. Leave out {given}, and pass "
            f"{option('label', LABEL)} to use it."
        )


class _LabelsCursor:
    """Reads a labels file in step with its data file. Label N belongs to row N, even if that row is bad."""

    def __init__(self, data: Source, labels: Source, context: ReadContext) -> None:
        self._data, self._labels = data, labels
        shared = {name: getattr(context.options, name) for name in ("encoding", "decimal")}
        self._arrays = self._read(ReadContext(ReadOptions(**shared), has_known_length=True))
        self._buffered: list[pa.Array] = []
        self._buffer_start = self._rows_seen = 0
        self._untyped = False

    def _read(self, context: ReadContext) -> Iterator[pa.Array]:
        line = 1
        for batch in registry.reader_for(self._labels, context).read(FileRange(source=0)):
            if batch.bad:
                bad = min(batch.bad)
                raise ShardwrightError(f"{self._labels.shown}:{bad.position}: {bad.reason}. {bad.remedy}.")
            if not len(batch):
                continue
            array = self._only_column(batch)
            if self._labels.format == "text":
                # A blank line is a missing label. Skipping it would shift all the labels after it.
                indices = np.full(batch.positions[-1] + 1 - line, -1)
                indices[batch.positions - line] = np.arange(len(batch))
                array = pc.utf8_trim_whitespace(array).take(pa.array(indices, mask=indices < 0))
                line = batch.positions[-1] + 1
            self._untyped = self._labels.format == "text" or bool(batch.untyped)
            yield array

    def _only_column(self, batch: RowBatch) -> pa.Array:
        named = [array for name, array in batch.columns.items() if fold_name(name) == LABEL or len(batch.columns) == 1]
        if len(named) != 1:
            raise ShardwrightError(
                f"{self._labels.shown}: the labels file has several columns. Name one of them `label`."
            )
        array = named[0]
        return array.flatten() if pa.types.is_fixed_size_list(array.type) and array.type.list_size == 1 else array

    def attach(self, batch: RowBatch, by_position: bool) -> None:
        all_positions = np.sort(np.concatenate([batch.positions, [bad.position for bad in batch.bad]]))
        if not len(all_positions):
            return
        first = int(all_positions[0]) - 1 if by_position else self._rows_seen
        self._rows_seen = first + len(all_positions)
        while self._buffer_start + sum(map(len, self._buffered)) < self._rows_seen:
            if (array := next(self._arrays, None)) is None:
                raise self._count_mismatch(f"row {self._buffer_start + sum(map(len, self._buffered)) + 1:,} has none")
            self._buffered.append(array)
            while self._buffered and self._buffer_start + len(self._buffered[0]) <= first:
                self._buffer_start += len(self._buffered.pop(0))
        labels = self._buffered[0] if len(self._buffered) == 1 else pa.concat_arrays(self._buffered)
        batch.columns[LABEL] = labels.take(first - self._buffer_start + np.searchsorted(all_positions, batch.positions))
        batch.untyped |= {LABEL} if self._untyped else set()
        self._buffered, self._buffer_start = [labels.slice(self._rows_seen - self._buffer_start)], self._rows_seen

    def check_end(self) -> None:
        self._buffered += self._arrays
        if any(map(len, self._buffered)):
            raise self._count_mismatch(f"it has {self._rows_seen:,} rows")

    def _count_mismatch(self, cause: str) -> ShardwrightError:
        count = self._buffer_start + sum(map(len, self._buffered))
        return ShardwrightError(
            f"{self._labels.shown}: there are {count:,} labels for {self._data.shown}, and {cause}. "
            "Pass the labels file that belongs to this input."
        )
