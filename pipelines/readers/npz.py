"""NumPy's `.npz` archives. Each array gives a column, and the arrays are read in step."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator

import numpy as np

from shardwright.pipelines.core.sources import FileRange
from shardwright.pipelines.readers import base
from shardwright.pipelines.readers.arrays import arrays_of, read_rows
from shardwright.pipelines.readers.base import Reader
from shardwright.pipelines.readers.npy import read_header
from shardwright.pipelines.readers.streams import Stream
from shardwright.schemas.columns.rows import RowBatch
from shardwright.schemas.errors import ShardwrightError, option, quote


class NpzReader(Reader):
    extensions = (".npz",)

    def read(self, file_range: FileRange) -> Iterator[RowBatch]:
        try:
            with self.source.open() as file, zipfile.ZipFile(file) as archive:
                yield from self._read(archive)
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
            raise ShardwrightError(
                f"{self.source.shown}: cannot read this as an .npz archive ({error}). Copy or save it again."
            ) from None

    def _read(self, archive: zipfile.ZipFile) -> Iterator[RowBatch]:
        with contextlib.ExitStack() as opened:
            streams = {
                name: Stream(f"{self.source.shown}[{name}]", opened.enter_context(archive.open(member)))
                for member in archive.namelist()
                if self.wants(name := member.removesuffix(".npy"))
            }
            headers = {name: read_header(stream) for name, stream in streams.items()}
            counts = {header.shape[0]: name for name, header in headers.items()}
            if len(counts) > 1:
                lengths = " and ".join(f"{quote(name)} has {count:,} rows" for count, name in counts.items())
                raise ShardwrightError(
                    f"{self.source.shown}: {lengths}. Choose arrays of one length with {option('columns')}."
                )
            if any(header.dtype.names for header in headers.values()):
                raise ShardwrightError(f"{self.source.shown}: an array has named fields. Save it as a .npy file.")
            batch_rows = base.BATCH_BYTES // max(sum(header.row_bytes for header in headers.values()), 1) + 1
            parts = [
                read_rows(streams[name], header, 0, header.shape[0], batch_rows) for name, header in headers.items()
            ]
            for index, rows in enumerate(zip(*parts, strict=True)):
                columns = dict(zip(headers, map(arrays_of, rows), strict=True))
                yield RowBatch(columns, np.arange(len(rows[0])) + index * batch_rows + 1)
