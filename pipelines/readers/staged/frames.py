"""The file that holds staged rows.

It is a sequence of frames. Each is an Arrow IPC stream of one batch, so the columns may differ from one frame to the
next. A footer of little-endian int64 values follows: the offset and the first row of each frame, the same pair for
the end of the data, and last the number of frames.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.schemas.format import checksums
from shardwright.schemas.io import storage

_NUMBER = np.dtype("<i8")


class StagedFile(NamedTuple):
    path: str
    num_bytes: int
    num_rows: int
    crc: int


def to_frame(batch: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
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
