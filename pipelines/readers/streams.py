"""An input file as a stream of bytes, whatever its compression.

A file may hold any number of compressed streams, with or without zeros after them. The libraries' own file classes do
not read all such files. Some refuse the zeros, and those of bz2 and xz end without an error at a second stream whose
start is damaged.
"""

import bz2
import codecs
import contextlib
import functools
import lzma
import posixpath
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import Source
from shardwright.schemas.errors import ShardwrightError, one_line, option
from shardwright.schemas.media.codecs import format_of

_COMPRESSION_EXTENSIONS = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd")
_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
}
_MAGIC_BYTES = 10
_CHUNK_BYTES = 1 << 20
_STORED_BYTES = 128 << 10
"""The end of each stream copies what is left of one read, so larger reads would be slow for many small streams."""
_DESCRIPTIONS = {
    b"PK\x03\x04": "a zip archive or a workbook. Give it a name that ends in .zip or in .xlsx",
    b"\xd0\xcf\x11\xe0": "an old Office file. Save it as .xlsx or as text",
    b"%PDF-": "a PDF. Extract its text",
    b"version https://git-lfs.github.com/spec/": "a Git LFS pointer, and not the data. Fetch that with `git lfs pull`",
}
_SIGNATURES = tuple(_DESCRIPTIONS)
NUM_BYTES = max(map(len, _SIGNATURES))
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF8, None),
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # This comes before UTF-16, whose mark is a prefix of this one.
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_SAMPLE_BYTES = 4096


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

    def __init__(self, display_path: str, file: IO[bytes], compression: str | None = None) -> None:
        self.display_path = display_path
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
                f"{self.display_path}: the data ends at byte {self.position:,}, inside {what}: the file was cut short. "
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
            cause = one_line(error)
            raise ShardwrightError(
                f"{self.display_path}: the {self._compression or 'stored'} data is damaged or cut short, past byte "
                f"{self.position:,} of its contents ({cause}). Copy or download the file again."
            ) from None
        self.position += len(data)
        return data


@contextlib.contextmanager
def open_stream(source: Source, options: ReadOptions) -> Iterator[Stream]:
    with source.open() as file:
        yield Stream(source.display_path, file, compression_of(source, options))


def head(source: Source, options: ReadOptions, size: int) -> bytes:
    """The first `size` bytes of a file, after decompression."""
    with open_stream(source, options) as stream:
        return stream.read(size)


class DamagedDataError(Exception):
    """The decompressor's own words, whichever library it is from."""


class _GzipDecompressor:
    """zlib's decompressor, with the interface that the other three share."""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(32 + zlib.MAX_WBITS)
        self.needs_input, self.eof, self.unused_data = True, False, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        plain = self._zlib.decompress(data or self._zlib.unconsumed_tail, max_length)
        self.needs_input = len(plain) < max_length
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        return plain


def _codec(compression: str) -> tuple[Callable[[], Any], type[Exception]]:
    """A function that makes the decompressor of one stream, and the error that the decompressor raises."""
    if compression == "gzip":
        return _GzipDecompressor, zlib.error
    if compression == "bz2":
        return bz2.BZ2Decompressor, OSError
    if compression == "xz":
        return functools.partial(lzma.LZMADecompressor, lzma.FORMAT_XZ), lzma.LZMAError
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    # By default zstd refuses a window above 128 MiB. Only the part of a window that the data fills takes memory.
    window = zstd.DecompressionParameter.window_log_max
    return functools.partial(zstd.ZstdDecompressor, options={window: window.bounds()[1]}), zstd.ZstdError


class DecompressedFile:
    def __init__(self, file: IO[bytes], compression: str) -> None:
        self._file = file
        self._new_decompressor, self._error_type = _codec(compression)
        self._decompressor: Any = None
        """It is None before the first stream and after the last."""

    def read(self, size: int) -> bytes:
        """Read at most `size` bytes. The result is empty only at the end."""
        while True:
            data = b""
            if self._decompressor is None or self._decompressor.eof:
                if not (data := self._start_of_next_stream()):
                    self._decompressor = None
                    return b""
                self._decompressor = self._new_decompressor()
            elif self._decompressor.needs_input and not (data := self._file.read(_STORED_BYTES)):
                raise DamagedDataError("the stream has no end")
            try:
                if plain := self._decompressor.decompress(data, size):
                    return plain
            except self._error_type as error:
                raise DamagedDataError(str(error)) from None

    def _start_of_next_stream(self) -> bytes:
        if self._decompressor is None:
            return self._file.read(_STORED_BYTES)
        data = self._decompressor.unused_data.lstrip(b"\0")
        while not data and (stored := self._file.read(_STORED_BYTES)):
            data = stored.lstrip(b"\0")
        return data


def refuse_unreadable(start: bytes, display_path: str) -> None:
    if name := format_of(start):
        article = "an" if name[0] in "AMOR" else "a"
        raise ShardwrightError(
            f"{display_path}: this is {article} {name} file. Images and audio are read by themselves, from files with "
            f"their usual extensions, and with no {option('format')}. Give only those files, or leave this one out."
        )
    if start.startswith(_SIGNATURES):
        description = next(text for signature, text in _DESCRIPTIONS.items() if start.startswith(signature))
        raise ShardwrightError(f"{display_path}: this is {description}.")


def detect_encoding(source: Source, options: ReadOptions) -> str | None:
    """The file's encoding, or None for UTF-8. A byte order mark takes precedence over the `encoding` option."""
    return encoding_in(head(source, options, _SAMPLE_BYTES), source.display_path, options)


def encoding_in(data: bytes, display_path: str, options: ReadOptions) -> str | None:
    """The same, for a file whose first bytes are at hand."""
    start = data[:_SAMPLE_BYTES]
    for mark, name in _BYTE_ORDER_MARKS:
        if start.startswith(mark):
            return name
    refuse_unreadable(start, display_path)
    if options.encoding:
        name = codecs.lookup(options.encoding).name
        return {"utf-8": None, "utf-8-sig": None, "utf-16": "utf-16-le", "utf-32": "utf-32-le"}.get(name, name)
    if 0 not in start:
        return None
    raise ShardwrightError(
        f"{display_path}: byte {start.index(0):,} is zero, so this is not text in UTF-8. If it is UTF-16 with no byte "
        f"order mark, pass {option('encoding', 'utf-16-le')} or {option('encoding', 'utf-16-be')}. Otherwise specify "
        f"its {option('format')}, or pass {option('encoding', 'utf-8')} if it is text."
    )


def to_utf8(chunks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """Convert chunks of text to UTF-8.

    An undecodable byte becomes a lone surrogate. That is invalid UTF-8, so its line is later reported as a bad row.

    Raises:
        UnicodeDecodeError: For the few errors that Python cannot represent as a surrogate, such as a UTF-32 code
            point that is out of range.
    """
    errors = "surrogatepass" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    for chunk in chunks:
        yield decoder.decode(chunk).encode(errors="surrogatepass")
    if decoder.getstate()[0]:  # The file ends in the middle of a character.
        yield b"\xff"


def decoding_problem(line: bytes, encoding: str | None, characters_before: int = 0) -> tuple[str, str] | None:
    """The reason why a line is not valid text and the remedy, or None if the line is valid."""
    try:
        line.decode()
    except UnicodeDecodeError as error:
        character = characters_before + len(line[: error.start].decode()) + 1
        if encoding:
            return f"character {character} is not valid {encoding}", f"Pass the right {option('encoding')}"
        return (
            f"byte 0x{line[error.start]:02X} at character {character} is not valid UTF-8",
            f"Try {option('encoding', 'cp1252')} or {option('encoding', 'latin-1')}",
        )
    return None


def decoded(data: bytes, encoding: str, display_path: str) -> str:
    """The text of a small file, without any byte order mark."""
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise ShardwrightError(
            f"{display_path}:{line}: this is not valid {encoding.upper()}. Save the file as UTF-8."
        ) from None
