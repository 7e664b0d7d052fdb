"""What the readers of binary arrays share: rows of one size, one after another."""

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
from shardwright.pipelines.readers.base import Reader, RowBatch
from shardwright.pipelines.readers.streams import Stream
from shardwright.schemas.errors import ShardwrightError


@dataclass(frozen=True)
class ArrayHeader:
    dtype: np.dtype
    shape: tuple[int, ...]
    fortran_order: bool = False

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def check(self, shown: str) -> "ArrayHeader":
        if not self.shape or min(self.shape) < 0 or not self.row_bytes or len(self.shape) > limits.NESTING:
            raise ShardwrightError(f"{shown}: an array of shape {self.shape} has no rows to read. Save it again.")
        if self.row_bytes > limits.RECORD_BYTES:
            raise ShardwrightError(
                f"{shown}: a row has {self.row_bytes:,} bytes, and a record holds at most "
                f"{limits.megabytes(limits.RECORD_BYTES)}. The first axis must count the examples."
            )
        if self.fortran_order and self.row_bytes * self.shape[0] > limits.WHOLE_FILE_BYTES:
            raise ShardwrightError(
                f"{shown}: the array is in Fortran order, and too large to turn in memory. "
                "Save numpy.ascontiguousarray(array) instead."
            )
        return self


def read_rows(stream: Stream, header: ArrayHeader, start: int, stop: int, step: int) -> Iterator[np.ndarray]:
    """Rows `start` to `stop`, `step` at a time, from a stream that stands just past the header."""
    total = header.shape[0]
    if header.fortran_order:
        data = stream.read_exactly(header.row_bytes * total, "the array")
        array = np.frombuffer(data, header.dtype).reshape(header.shape, order="F")
        yield from (array[first : min(first + step, stop)] for first in range(start, stop, step))
    else:
        if start:
            stream.skip_to(stream.position + start * header.row_bytes)
        begin = stream.position - start * header.row_bytes
        for first in range(start, stop, step):
            count = min(step, stop - first)
            data = stream.read(count * header.row_bytes)
            if len(data) < count * header.row_bytes:
                row = (stream.position - begin) // header.row_bytes + 1
                stream.read_exactly(1, f"row {row:,} of {total:,}")
            yield np.frombuffer(data, header.dtype).reshape(count, *header.shape[1:])
    if stop == total and stream.read(1):
        raise ShardwrightError(
            f"{stream.shown}: more data follows the {total:,} rows that the header counts, from byte "
            f"{stream.position - 1:,}. Save one array to a file."
        )


def arrays_of(rows: np.ndarray) -> pa.Array:
    """A numpy array as Arrow lists of fixed sizes, one for each index along its first axis."""
    flat = rows.astype(rows.dtype.newbyteorder("="), copy=False).ravel()
    array = pa.array(flat.tolist() if flat.dtype.kind in "SU" else flat)
    for size in reversed(rows.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


class ArrayReader(Reader):
    """A file of one array, whose rows become one column."""

    column: ClassVar[str]

    @abstractmethod
    def header(self, stream: Stream) -> ArrayHeader: ...

    def extent(self) -> int:
        if streams.compression_of(self.source, self.options):
            return 1
        with streams.open_stream(self.source, self.options) as stream:
            header = self.header(stream)
        return 1 if header.fortran_order else max(header.shape[0], 1)

    def read(self, piece: FileRange) -> Iterator[RowBatch]:
        with streams.open_stream(self.source, self.options) as stream:
            header = self.header(stream)
            position, stop = piece.start + 1, header.shape[0] if piece.stop is None else piece.stop
            for rows in read_rows(stream, header, piece.start, stop, base.BATCH_BYTES // header.row_bytes + 1):
                yield self._batch(rows, np.arange(position, position + len(rows)))
                position += len(rows)

    def _batch(self, rows: np.ndarray, positions: np.ndarray) -> RowBatch:
        if rows.dtype.names:
            return RowBatch({name: arrays_of(rows[name]) for name in rows.dtype.names}, positions)
        label = base.label_index(self.context, rows.shape[1]) if rows.ndim == 2 else None
        if label is None:
            return RowBatch({self.column: arrays_of(rows)}, positions)
        # All columns have one type, so a class is saved as 3.0. As text it is 3, and infers as an integer.
        labels = rows[:, label].astype(np.float64) if rows.dtype.kind == "f" else rows[:, label]
        columns = {
            self.column: arrays_of(np.delete(rows, label, axis=1)),
            LABEL: arrays_of(labels).cast(pa.large_string()),
        }
        return RowBatch(columns, positions, untyped=frozenset([LABEL]))
