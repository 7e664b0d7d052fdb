"""Parquet: a column for each column, with the fields of structs joined with dots. A piece is row groups."""

import contextlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardwright.pipelines.core.names import fold_name
from shardwright.pipelines.core.sources import FileRange
from shardwright.pipelines.readers import base, streams
from shardwright.pipelines.readers.arrays import arrays_of
from shardwright.pipelines.readers.base import Reader, RowBatch
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.io import storage

_PAGE_BUFFER = 1 << 20
_MAX_ROWS = 1 << 16
"""Dictionaries and runs make a row look far smaller in the file than it is in memory."""


class ParquetReader(Reader):
    extensions = (".parquet", ".pq")
    magic = (b"PAR1\x15",)

    def extent(self) -> int:
        with self._open() as file:
            return max(file.num_row_groups, 1)

    def read(self, piece: FileRange) -> Iterator[RowBatch]:
        with self._open() as file:
            groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
            position = 1 + sum(group.num_rows for group in groups[: piece.start])
            # pandas stores an unnamed index as a column of its own.
            names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            if len(set(map(fold_name, names))) < len(names):
                raise ShardwrightError(f"{self.source.shown}: two columns have one name. Rename one of them.")
            wanted = list(filter(self.wants, names)) or names[:1]
            for number in range(len(groups))[piece.start : piece.stop]:
                group = groups[number]
                values = sum(group.column(column).num_values for column in range(group.num_columns))
                rows = base.BATCH_BYTES * group.num_rows // max(group.total_byte_size, 4 * values, 1)
                for batch in file.iter_batches(min(rows + 1, _MAX_ROWS), [number], wanted, use_threads=False):
                    batch.validate(full=True)
                    columns = dict(self._flat(batch.schema.names, batch.columns))
                    yield RowBatch(columns, np.arange(position, position + len(batch)))
                    position += len(batch)

    def _flat(self, names: list[str], arrays: list[pa.Array]) -> Iterator[tuple[str, pa.Array]]:
        for name, array in zip(names, arrays, strict=True):
            if not self.wants(name):
                continue
            if pa.types.is_struct(array.type):
                yield from self._flat([f"{name}.{field.name}" for field in array.type], array.flatten())
            elif isinstance(array.type, pa.FixedShapeTensorType) and not array.null_count:
                yield name, arrays_of(array.to_numpy_ndarray())
            else:
                yield name, array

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
