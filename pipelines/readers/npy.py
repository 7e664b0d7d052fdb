"""NumPy's .npy and .npz files."""

import contextlib
import io
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardwright.pipelines.core.names import FEATURES
from shardwright.pipelines.core.sources import FileRange
from shardwright.pipelines.readers import base
from shardwright.pipelines.readers.arrays import ArrayHeader, ArrayReader, arrays_of, read_rows
from shardwright.pipelines.readers.base import Reader
from shardwright.pipelines.readers.streams import Stream
from shardwright.schemas.columns.row_batch import RowBatch
from shardwright.schemas.errors import ShardwrightError, option, quote

_MAX_HEADER_BYTES = 1 << 20


class NpyReader(ArrayReader):
    extensions = (".npy",)
    magic = (b"\x93NUMPY",)
    column = FEATURES

    def header(self, stream: Stream) -> ArrayHeader:
        return read_header(stream)


def _read_header_3(stream: Stream, max_bytes: int) -> tuple:
    """Version 3 is version 2 in UTF-8, and numpy has no public reader for it. Escapes spell the same names in ASCII."""
    size = int.from_bytes(stream.read_exactly(4, "the header"), "little")
    text = stream.read_exactly(min(size, max_bytes), "the header").decode().encode("ascii", "backslashreplace")
    return np.lib.format.read_array_header_2_0(io.BytesIO(len(text).to_bytes(4, "little") + text), max_bytes)


def read_header(stream: Stream) -> ArrayHeader:
    formats = np.lib.format
    try:
        with warnings.catch_warnings(action="ignore"):
            major, _ = formats.read_magic(stream)  # type: ignore[arg-type]
            read: Any = {1: formats.read_array_header_1_0, 2: formats.read_array_header_2_0, 3: _read_header_3}[major]
            shape, fortran_order, dtype = read(stream, _MAX_HEADER_BYTES)
    except ShardwrightError:
        raise
    except Exception:  # numpy passes on whatever its parsers raise.
        raise ShardwrightError(
            f"{stream.display_path}: the file does not start with a .npy header of version 1, 2 or 3. Save it again."
        ) from None
    for part in [dtype[name].base for name in dtype.names] if dtype.names else [dtype]:
        if part.kind not in "biufSU" or (part.kind == "f" and part.itemsize > 8):
            contents = "pickled objects, which are never loaded" if part.hasobject else f"values of type {part}"
            raise ShardwrightError(
                f"{stream.display_path}: the array holds {contents}. Save numbers or strings instead."
            )
    return ArrayHeader(dtype, shape, fortran_order and len(shape) > 1).check(stream.display_path)


class NpzReader(Reader):
    extensions = (".npz",)

    def read(self, file_range: FileRange) -> Iterator[RowBatch]:
        try:
            with self.source.open() as file, zipfile.ZipFile(file) as archive:
                yield from self._read(archive)
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
            raise ShardwrightError(
                f"{self.source.display_path}: cannot read this as an .npz archive ({error}). Copy or save it again."
            ) from None

    def _read(self, archive: zipfile.ZipFile) -> Iterator[RowBatch]:
        with contextlib.ExitStack() as opened:
            streams = {
                name: Stream(f"{self.source.display_path}[{name}]", opened.enter_context(archive.open(member)))
                for member in archive.namelist()
                if self.wants(name := member.removesuffix(".npy"))
            }
            headers = {name: read_header(stream) for name, stream in streams.items()}
            counts = {header.shape[0]: name for name, header in headers.items()}
            if len(counts) > 1:
                lengths = " and ".join(f"{quote(name)} has {count:,} rows" for count, name in counts.items())
                raise ShardwrightError(
                    f"{self.source.display_path}: {lengths}. Choose arrays of one length with {option('columns')}."
                )
            if any(header.dtype.names for header in headers.values()):
                raise ShardwrightError(
                    f"{self.source.display_path}: an array has named fields. Save it as a .npy file."
                )
            batch_rows = base.BATCH_BYTES // max(sum(header.row_bytes for header in headers.values()), 1) + 1
            parts = [
                read_rows(streams[name], header, 0, header.shape[0], batch_rows) for name, header in headers.items()
            ]
            for index, rows in enumerate(zip(*parts, strict=True)):
                columns = dict(zip(headers, map(arrays_of, rows), strict=True))
                yield RowBatch(columns, np.arange(len(rows[0])) + index * batch_rows + 1)
