"""Decompressing a file that holds any number of compressed streams, with or without zeros after them.

The libraries' own file classes will not do. Some refuse the zeros, and those of bz2 and xz end without an error at a
second stream whose start is damaged.
"""

import bz2
import functools
import lzma
import sys
import zlib
from collections.abc import Callable
from typing import IO, Any

_STORED_BYTES = 128 << 10
"""The end of each stream copies what is left of one read, so larger reads would be slow for many small streams."""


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
