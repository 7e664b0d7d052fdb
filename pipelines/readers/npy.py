"""NumPy's `.npy` files. They give the column `features`, or a column for each field of a structured array."""

import io
import warnings
from typing import Any

import numpy as np

from shardwright.pipelines.core.names import FEATURES
from shardwright.pipelines.readers.arrays import ArrayHeader, ArrayReader
from shardwright.pipelines.readers.streams import Stream
from shardwright.schemas.errors import ShardwrightError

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
            f"{stream.shown}: the file does not start with a .npy header of version 1, 2 or 3. Save it again."
        ) from None
    for part in [dtype[name].base for name in dtype.names] if dtype.names else [dtype]:
        if part.kind not in "biufSU" or (part.kind == "f" and part.itemsize > 8):
            contents = "pickled objects, which are never loaded" if part.hasobject else f"values of type {part}"
            raise ShardwrightError(f"{stream.shown}: the array holds {contents}. Save numbers or strings instead.")
    return ArrayHeader(dtype, shape, fortran_order and len(shape) > 1).check(stream.shown)
