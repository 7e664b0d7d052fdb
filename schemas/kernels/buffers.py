"""Converts between Arrow arrays and the flat NumPy buffers that compiled loops take."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.schemas.kernels.ndarrays import Bytes, Flags, Ints, as_bytes, frozen, unit_offsets


def string_buffers(array: pa.Array) -> tuple[Bytes, Ints]:
    """Return the bytes of a string or binary array, and each value's offset in them."""
    array = array if pa.types.is_large_string(array.type) else array.cast(pa.large_binary())
    _, offsets, data = array.buffers()
    if not len(array):
        return as_bytes(b""), frozen(np.zeros(1, np.int64))
    return as_bytes(data or b""), frozen(np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset))


def strings_from(data: Bytes, offsets: Ints, valid: pa.Buffer | None = None) -> pa.Array:
    """Wrap buffers in an Arrow string array, without copying them or checking that they are UTF-8."""
    if offsets[0]:  # Arrow allows this, but kernels such as ascii_lower then return other bytes than the strings'.
        data, offsets = data[offsets[0] : offsets[-1]], offsets - offsets[0]
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data), valid)


def list_parts(array: pa.Array) -> tuple[pa.Array, Ints]:
    """Return an array's flattened values, and each row's offset in them. A scalar row counts as one value."""
    if not pa.types.is_large_list(array.type):
        return array, unit_offsets(len(array))
    offsets = array.offsets.to_numpy()
    return array.values.slice(offsets[0], offsets[-1] - offsets[0]), frozen(offsets - offsets[0])


def lists_from(values: pa.Array | NDArray, offsets: Ints) -> pa.Array:
    return pa.LargeListArray.from_arrays(offsets, values)


def numbers_of(array: pa.Array) -> NDArray:
    """Return a numeric or boolean array, which must have no nulls, as a read-only NumPy array."""
    return frozen(array.to_numpy(zero_copy_only=False))


def dtype_of(array: pa.Array) -> np.dtype:
    return array.slice(0, 0).to_numpy(zero_copy_only=False).dtype


def nulls_of(array: pa.Array) -> Flags:
    return numbers_of(array.is_null()) if array.null_count else np.zeros(len(array), np.bool_)


def shown_value(array: pa.Array, row: int) -> object:
    """A value for a message. Python has no type for a time with nanoseconds, so that is given as Arrow prints it."""
    try:
        return array[row].as_py()
    except (ValueError, OverflowError):
        return array.slice(row, 1).to_string(skip_new_lines=True)[1:-1]
