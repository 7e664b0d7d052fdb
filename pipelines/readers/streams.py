"""An input file as a stream of bytes, whatever its compression."""

import contextlib
import posixpath
import re
from collections.abc import Iterator
from typing import IO, Any

from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.readers.decompression import DamagedDataError, DecompressedFile
from shardwright.schemas.errors import ShardwrightError

_COMPRESSION_EXTENSIONS = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd")
_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
}
_MAGIC_BYTES = 10
_CHUNK_BYTES = 1 << 20


def plain_name(name: str) -> str:
    """A file's name without its compression suffix, if it has one."""
    stem, extension = posixpath.splitext(name)
    return stem if extension.lower() in _COMPRESSION_EXTENSIONS else name


def extension_of(source: Source) -> str:
    """The file's extension in lower case, ignoring a compression suffix such as `.gz`."""
    return posixpath.splitext(plain_name(source.name))[1].lower()


def compression_of(source: Source, options: ReadOptions) -> str | None:
    return compression_in(source.read(0, _MAGIC_BYTES), options)


def compression_in(start: bytes, options: ReadOptions) -> str | None:
    """The compression that the options name, or else the one that the first bytes show. File names are not trusted."""
    if options.input_compression:
        return None if options.input_compression == "none" else options.input_compression
    return next((name for name, magic in _MAGIC.items() if magic.match(start)), None)


class Stream:
    """A file's uncompressed bytes, read sequentially."""

    def __init__(self, shown: str, file: IO[bytes], compression: str | None = None) -> None:
        self.shown = shown
        self.position = 0
        self._compression = compression
        self._file: Any = DecompressedFile(file, compression) if compression else file

    def read(self, size: int) -> bytes:
        """Read `size` bytes, or fewer at the end of the file. Memory is allocated only for the bytes that exist."""
        parts = []
        while size and (part := self._read(min(size, _CHUNK_BYTES << 4))):
            parts.append(part)
            size -= len(part)
        return b"".join(parts)

    def read_exactly(self, size: int, what: str) -> bytes:
        data = self.read(size)
        if len(data) < size:
            raise ShardwrightError(
                f"{self.shown}: the data ends at byte {self.position:,}, inside {what}: the file was cut short. "
                "Copy or download it again."
            )
        return data

    def skip_to(self, position: int) -> None:
        if self._compression is None:
            self.position = self._file.seek(position)
        while self.position < position and self._read(min(position - self.position, _CHUNK_BYTES)):
            pass

    def _read(self, size: int) -> bytes:
        try:
            data = self._file.read(size)
        except (DamagedDataError, OSError) as error:  # A source raises our own errors, and a member of a zip does not.
            cause = " ".join(str(error).split())
            raise ShardwrightError(
                f"{self.shown}: the {self._compression or 'stored'} data is damaged or cut short, past byte "
                f"{self.position:,} of its contents ({cause}). Copy or download the file again."
            ) from None
        self.position += len(data)
        return data


@contextlib.contextmanager
def open_stream(source: Source, options: ReadOptions) -> Iterator[Stream]:
    with source.open() as file:
        yield Stream(source.shown, file, compression_of(source, options))


def head(source: Source, options: ReadOptions, size: int) -> bytes:
    """The first `size` bytes of a file, after decompression."""
    with open_stream(source, options) as stream:
        return stream.read(size)
