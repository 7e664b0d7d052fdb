"""The base of the readers of binary arrays, whose rows all have one size and are stored one after another."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from shardwright.pipelines.core import limits
from shardwright.pipelines.core.names import LABEL
from shardwright.pipelines.core.sources import FileRange
from shardwright.pipelines.readers import base, streams
from shardwright.pipelines.readers.base import Reader
from shardwright.pipelines.readers.streams import Stream
from shardwright.schemas.columns.row_batch import RowBatch
from shardwright.schemas.errors import ShardwrightError


@dataclass(frozen=True)
class ArrayHeader:
    """The dtype, shape and memory order that a file declares for its array."""

    dtype: np.dtype
    shape: tuple[int, ...]
    fortran_order: bool = False

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def check(self, display_path: str) -> "ArrayHeader":
        """Raise an error if the array cannot be read as rows, and otherwise return the header."""
        if not self.shape or min(self.shape) < 0 or not self.row_bytes or len(self.shape) > limits.NESTING:
            raise ShardwrightError(
                f"{display_path}: an array of shape {self.shape} has no rows to read. Save it again."
            )
        if self.row_bytes > limits.RECORD_BYTES:
            raise ShardwrightError(
                f"{display_path}: a row has {self.row_bytes:,} bytes, and a record holds at most "
                f"{limits.megabytes(limits.RECORD_BYTES)}. Save the array with one example for each index of its "
                "first axis."
            )
        if self.fortran_order and self.row_bytes * self.shape[0] > limits.WHOLE_FILE_BYTES:
            raise ShardwrightError(
                f"{display_path}: the array is in Fortran order, and too large to transpose in memory. "
                "Save numpy.ascontiguousarray(array) instead."
            )
        return self


def read_rows(stream: Stream, header: ArrayHeader, start: int, stop: int, batch_rows: int) -> Iterator[np.ndarray]:
    """Yield rows `start` to `stop`, `batch_rows` at a time. The stream must be positioned just after the header."""
    total = header.shape[0]
    if header.fortran_order:
        data = stream.read_exactly(header.row_bytes * total, "the array")
        array = np.frombuffer(data, header.dtype).reshape(header.shape, order="F")
        yield from (array[first : min(first + batch_rows, stop)] for first in range(start, stop, batch_rows))
    else:
        if start:
            stream.skip_to(stream.position + start * header.row_bytes)
        data_start = stream.position - start * header.row_bytes
        for first in range(start, stop, batch_rows):
            count = min(batch_rows, stop - first)
            data = stream.read(count * header.row_bytes)
            if len(data) < count * header.row_bytes:
                row = (stream.position - data_start) // header.row_bytes + 1
                stream.read_exactly(1, f"row {row:,} of {total:,}")
            yield np.frombuffer(data, header.dtype).reshape(count, *header.shape[1:])
    if stop == total and stream.read(1):
        raise ShardwrightError(
            f"{stream.display_path}: more data follows the {total:,} rows that the header counts, from byte "
            f"{stream.position - 1:,}. Save each array to a file of its own."
        )


def arrays_of(rows: np.ndarray) -> pa.Array:
    """Convert a numpy array to nested fixed-size Arrow lists, with one element for each index of its first axis."""
    flat = rows.astype(rows.dtype.newbyteorder("="), copy=False).ravel()
    array = pa.array(flat.tolist() if flat.dtype.kind in "SU" else flat)
    for size in reversed(rows.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


class ArrayReader(Reader):
    """Reads a file that holds one array. The array's rows become one column."""

    column: ClassVar[str]

    @abstractmethod
    def header(self, stream: Stream) -> ArrayHeader: ...

    def extent(self) -> int:
        if streams.compression_of(self.source, self.options):
            return 1
        with streams.open_stream(self.source, self.options) as stream:
            header = self.header(stream)
        return 1 if header.fortran_order else max(header.shape[0], 1)

    def read(self, file_range: FileRange) -> Iterator[RowBatch]:
        with streams.open_stream(self.source, self.options) as stream:
            header = self.header(stream)
            position, stop = file_range.start + 1, header.shape[0] if file_range.stop is None else file_range.stop
            for rows in read_rows(stream, header, file_range.start, stop, base.BATCH_BYTES // header.row_bytes + 1):
                yield self._batch(rows, np.arange(position, position + len(rows)))
                position += len(rows)

    def _batch(self, rows: np.ndarray, positions: np.ndarray) -> RowBatch:
        if rows.dtype.names:
            return RowBatch({name: arrays_of(rows[name]) for name in rows.dtype.names}, positions)
        label = base.label_index(self.context, rows.shape[1]) if rows.ndim == 2 else None
        if label is None:
            return RowBatch({self.column: arrays_of(rows)}, positions)
        # All columns share one dtype, so class 3 may be saved as 3.0. Cast to text it is "3", which is inferred as an
        # integer.
        labels = rows[:, label].astype(np.float64) if rows.dtype.kind == "f" else rows[:, label]
        columns = {
            self.column: arrays_of(np.delete(rows, label, axis=1)),
            LABEL: arrays_of(labels).cast(pa.large_string()),
        }
        return RowBatch(columns, positions, untyped=frozenset([LABEL]))
