"""Arrow's own files: Feather, and the streams that Hugging Face's `save_to_disk` writes."""

import contextlib
from collections.abc import Iterator

import pyarrow as pa

from shardwright.pipelines.core.sources import FileRange
from shardwright.pipelines.readers import base
from shardwright.pipelines.readers.columnar import ColumnarFileReader, resized
from shardwright.schemas.columns.row_batch import RowBatch

_FILE_MAGIC = b"ARROW1\0\0"
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


class ArrowReader(ColumnarFileReader):
    extensions = (".arrow", ".arrows", ".feather")
    magic = (_FILE_MAGIC,)

    def file_schema(self) -> pa.Schema:
        with self._open() as (schema, _):
            return schema

    def read(self, file_range: FileRange) -> Iterator[RowBatch]:
        with self._open() as (schema, batches):
            names = self.choose_columns(schema)
            yield from self.row_batches(resized((batch.select(names) for batch in batches), base.BATCH_BYTES), 1)

    @contextlib.contextmanager
    def _open(self) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
        with self.open_uncompressed("Arrow") as file:
            if self.source.read(0, len(_FILE_MAGIC)) == _FILE_MAGIC:
                table = pa.ipc.open_file(file)
                yield table.schema, map(table.get_batch, range(table.num_record_batches))
                return
            # Arrow would take a stream that was cut between two batches for a whole one.
            size = len(_END_OF_STREAM)
            if self.source.read(max(self.source.num_bytes - size, 0), size) != _END_OF_STREAM:
                raise pa.ArrowInvalid("it does not end as a stream must")
            stream = pa.ipc.open_stream(file)
            yield stream.schema, iter(stream)
