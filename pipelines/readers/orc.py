"""ORC files. A range is a run of stripes."""

import contextlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from shardwright.pipelines.core.sources import FileRange, RangeScan, Source
from shardwright.pipelines.readers import base
from shardwright.pipelines.readers.columnar import ColumnarFileReader, resized
from shardwright.schemas.columns.row_batch import RowBatch

_MAGIC = b"ORC"


class OrcReader(ColumnarFileReader):
    extensions = (".orc",)

    @classmethod
    def recognizes(cls, source: Source, start: bytes) -> bool:
        # Text may start with the same three letters. An ORC file also has them before its last byte.
        ending = b"\x03" + _MAGIC
        return start.startswith(_MAGIC) and source.read(max(source.num_bytes - 5, 0), 4) == ending

    def extent(self) -> int:
        with self._open() as file:
            return max(file.nstripes, 1)

    def file_schema(self) -> pa.Schema:
        with self._open() as file:
            return file.schema

    def scan(self, file_range: FileRange) -> RangeScan:
        """Arrow tells a stripe's number of rows only by reading a column of it."""
        with self._open() as file:
            names = self.choose_columns(file.schema)[:1]
            return RangeScan(lines=sum(map(len, _stripes(file, file_range, names))))

    def read(self, file_range: FileRange) -> Iterator[RowBatch]:
        with self._open() as file:
            stripes = _stripes(file, file_range, self.choose_columns(file.schema))
            yield from self.row_batches(resized(stripes, base.BATCH_BYTES), file_range.first_line)

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        from pyarrow import orc  # Slow to load, and only this reader needs it.

        with self.open_uncompressed("ORC") as file:
            yield orc.ORCFile(file)


def _stripes(file: Any, file_range: FileRange, names: list[str]) -> Iterator[pa.RecordBatch]:
    # By name, Arrow would take a dot for a path into a struct.
    columns = list(map(file.schema.get_field_index, names))
    return (file.read_stripe(number, columns) for number in range(file.nstripes)[file_range.start : file_range.stop])
