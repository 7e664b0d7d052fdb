"""Labels that are not in the rows: from a second file, or from each file's name."""

import posixpath
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.core.names import LABEL, fold_name
from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import FileRange, Source
from shardwright.pipelines.readers import registry, streams
from shardwright.pipelines.readers.base import ReadContext, Reader, RowBatch
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.io import storage


def label_from_name(source: Source, part: str) -> str:
    if part == "folder":
        return storage.name(storage.parent(source.path))
    return posixpath.splitext(streams.plain_name(storage.name(source.path)))[0]


def labelled_batches(reader: Reader, piece: FileRange) -> Iterator[RowBatch]:
    """A piece's batches, with the column `label` added if the labels come from elsewhere."""
    source, part = reader.source, reader.options.label_from_name
    cursor = _Cursor(source, source.labels, reader.context) if source.labels else None
    for batch in reader.read(piece):
        if (cursor or part) and LABEL in map(fold_name, batch.columns):
            raise ShardwrightError(f"{source.shown}: it has a column `label` already. Use --label label.")
        if cursor:
            cursor.attach(batch, by_position=reader.counts == "row")
        elif part:
            batch.columns[LABEL] = pa.repeat(pa.scalar(label_from_name(source, part), pa.large_string()), len(batch))
        yield batch
    if cursor and piece.stop is None:
        cursor.check_end()


class _Cursor:
    """Goes through a labels file in step with its data file: label N belongs to row N, good or bad."""

    def __init__(self, data: Source, labels: Source, context: ReadContext) -> None:
        self._data, self._labels = data, labels
        shared = {name: getattr(context.options, name) for name in ("encoding", "decimal")}
        self._arrays = self._read(ReadContext(ReadOptions(**shared)))
        self._held: list[pa.Array] = []
        self._first = self._rows = 0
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
                # A blank line is a missing label. To pass over it would shift all the labels after it.
                places = np.full(batch.positions[-1] + 1 - line, -1)
                places[batch.positions - line] = np.arange(len(batch))
                array = pc.utf8_trim_whitespace(array).take(pa.array(places, mask=places < 0))
                line = batch.positions[-1] + 1
            self._untyped = self._labels.format == "text" or bool(batch.untyped)
            yield array

    def _only_column(self, batch: RowBatch) -> pa.Array:
        named = [array for name, array in batch.columns.items() if fold_name(name) == LABEL or len(batch.columns) == 1]
        if len(named) != 1:
            raise ShardwrightError(f"{self._labels.shown}: it has several columns. Name one of them `label`.")
        array = named[0]
        return array.flatten() if pa.types.is_fixed_size_list(array.type) and array.type.list_size == 1 else array

    def attach(self, batch: RowBatch, by_position: bool) -> None:
        everything = np.sort(np.concatenate([batch.positions, [bad.position for bad in batch.bad]]))
        if not len(everything):
            return
        first = int(everything[0]) - 1 if by_position else self._rows
        self._rows = first + len(everything)
        while self._first + sum(map(len, self._held)) < self._rows:
            if (array := next(self._arrays, None)) is None:
                raise self._mismatch(f"row {self._first + sum(map(len, self._held)) + 1:,} has none")
            self._held.append(array)
            while self._held and self._first + len(self._held[0]) <= first:
                self._first += len(self._held.pop(0))
        labels = self._held[0] if len(self._held) == 1 else pa.concat_arrays(self._held)
        batch.columns[LABEL] = labels.take(first - self._first + np.searchsorted(everything, batch.positions))
        batch.untyped |= {LABEL} if self._untyped else set()
        self._held, self._first = [labels.slice(self._rows - self._first)], self._rows

    def check_end(self) -> None:
        self._held += self._arrays
        if any(map(len, self._held)):
            raise self._mismatch(f"it has {self._rows:,} rows")

    def _mismatch(self, cause: str) -> ShardwrightError:
        count = self._first + sum(map(len, self._held))
        return ShardwrightError(
            f"{self._labels.shown}: there are {count:,} labels for {self._data.shown}, and {cause}. "
            "Give the labels file that belongs to it."
        )
