"""The file that holds staged rows.

It is a sequence of frames. Each is an Arrow IPC stream of one batch, so the columns may differ from one frame to the
next. A footer of little-endian int64 values follows: the offset and the first row of each frame, the same pair for
the end of the data, and last the number of frames.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.pipelines.core.request import InputTable, Request
from shardwright.pipelines.core.sources import FileRange, Source
from shardwright.pipelines.readers import arrow_batches
from shardwright.pipelines.readers.columnar import ColumnarReader
from shardwright.schemas.columns.row_batch import RowBatch
from shardwright.schemas.format import checksums
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io import storage

_NUMBER = np.dtype("<i8")
TABLE = "table"
"""The format of a staged table, and the start of its name."""


class StagedFile(NamedTuple):
    path: str
    num_bytes: int
    num_rows: int
    crc: int


def to_frame(batch: pa.RecordBatch | pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write(batch)
    return sink.getvalue().to_pybytes()


def from_frame(frame: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(frame).read_next_batch()


def write_frames(path: str, batches: Iterable[pa.RecordBatch]) -> StagedFile:
    """The file appears whole, or not at all."""
    starts, crc = [(0, 0)], 0
    with storage.create(path) as file:
        for batch in batches:
            frame = to_frame(batch)
            crc = checksums.crc32c(frame, crc)
            starts.append((starts[-1][0] + file.write(frame), starts[-1][1] + len(batch)))
        footer = np.append(np.ravel(starts), len(starts) - 1).astype(_NUMBER).tobytes()
        file.write(footer)
    return StagedFile(path, starts[-1][0] + len(footer), starts[-1][1], crc)


def frame_starts(path: str, num_bytes: int) -> list[tuple[int, int]]:
    """The offset and the first row of each frame, and then of the end."""
    end = num_bytes - _NUMBER.itemsize
    size = 2 * _NUMBER.itemsize * (int.from_bytes(storage.read(path, end), "little") + 1)
    numbers = np.frombuffer(storage.read(path, end - size, size), _NUMBER).tolist()
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def read_frames(path: str, num_bytes: int, frames: slice = slice(None)) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield each frame's first row, counted from 0, and its batch."""
    starts = frame_starts(path, num_bytes)
    for number in range(len(starts) - 1)[frames]:
        (offset, first_row), (end, _) = starts[number : number + 2]
        yield first_row, from_frame(storage.read(path, offset, end - offset))


class TableReader(ColumnarReader):
    """Reads a table that was given in memory, such as a DataFrame."""

    def extent(self) -> int:
        return max(len(frame_starts(self.source.path, self.source.num_bytes)) - 1, 1)

    def read(self, file_range: FileRange) -> Iterator[RowBatch]:
        wanted = slice(file_range.start, file_range.stop)
        for first_row, batch in read_frames(self.source.path, self.source.num_bytes, wanted):
            yield RowBatch(self.columns_of(batch), np.arange(len(batch)) + first_row + 1)


class CollectionReader(TableReader):
    """Reads part of a PCollection."""

    has_positions = False
    same_columns = False


def stage_tables(request: Request, folder: Callable[[], str]) -> Request:
    """Replace each table among the inputs by a file. `folder` is called only if there is a table."""
    inputs = list(request.inputs)
    for number, given in enumerate(inputs):
        if isinstance(given, InputTable):
            display_path = type(given.table).__name__ + (f" for {given.split}" if given.split else "")
            display_path += f" (input {number + 1})" if sum(other.split == given.split for other in inputs) > 1 else ""
            path = storage.join(folder(), f"table-{number}")
            staged = write_frames(path, arrow_batches.even_batches(arrow_batches.batches_of(given.table, display_path)))
            inputs[number] = Source(
                path=path,
                display_path=display_path,
                name=f"{TABLE}-{staged.crc:08x}",
                num_bytes=staged.num_bytes,
                format=TABLE,
                is_staged=True,
                split=given.split or TRAIN,
            )
    return dataclasses.replace(request, inputs=tuple(inputs))
