"""Parquet files. A range is a run of row groups."""

import contextlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardwright.pipelines.core.sources import FileRange
from shardwright.pipelines.readers import base, streams
from shardwright.pipelines.readers.base import RowBatch
from shardwright.pipelines.readers.columnar import ColumnarReader, check_distinct
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.io import storage

_PAGE_BUFFER = 1 << 20
_MAX_ROWS = 1 << 16
"""Dictionaries and runs make a row look far smaller in the file than it is in memory."""


class ParquetReader(ColumnarReader):
    extensions = (".parquet", ".pq")
    magic = (b"PAR1\x15",)

    def extent(self) -> int:
        with self._open() as file:
            return max(file.num_row_groups, 1)

    def read(self, file_range: FileRange) -> Iterator[RowBatch]:
        with self._open() as file:
            groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
            position = 1 + sum(group.num_rows for group in groups[: file_range.start])
            # pandas stores an unnamed index as a column of its own.
            names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            check_distinct(names, self.source.shown)
            wanted = list(filter(self.wants, names)) or names[:1]
            for number in range(len(groups))[file_range.start : file_range.stop]:
                group = groups[number]
                values = sum(group.column(column).num_values for column in range(group.num_columns))
                rows = base.BATCH_BYTES * group.num_rows // max(group.total_byte_size, 4 * values, 1)
                for batch in file.iter_batches(min(rows + 1, _MAX_ROWS), [number], wanted, use_threads=False):
                    batch.validate(full=True)
                    yield RowBatch(self.columns_of(batch), np.arange(position, position + len(batch)))
                    position += len(batch)

    @contextlib.contextmanager
    def _open(self) -> Iterator["pa.parquet.ParquetFile"]:
        from pyarrow import parquet  # Slow to load, and only this reader needs it.

        if compression := streams.compression_of(self.source, self.options):
            raise ShardwrightError(
                f"{self.source.shown}: Parquet is read from its end, which {compression} does not allow. "
                "Unpack the file; Parquet compresses itself."
            )
        with storage.open_file(self.source.path) as file:
            try:
                yield parquet.ParquetFile(
                    file, buffer_size=_PAGE_BUFFER, pre_buffer=False, page_checksum_verification=True
                )
            except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
                cause = " ".join(str(error).split()).rstrip(".")
                raise ShardwrightError(
                    f"{self.source.shown}: cannot read this as Parquet: {cause}. Copy or write the file again."
                ) from None
