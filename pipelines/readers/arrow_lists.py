"""Taking Arrow's lists apart, and putting them together again around other values."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.ndarrays import Ints


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(kind)


def leaf_type(kind: pa.DataType) -> pa.DataType:
    return leaf_type(kind.value_type) if is_list(kind) else kind


def list_lengths(lists: pa.Array) -> Ints:
    return buffers.numbers_of(pc.list_value_length(lists).fill_null(0)).astype(np.int64)


def with_values(lists: pa.Array, values: pa.Array) -> pa.Array:
    """Lists of the same lengths, which hold `values` in place of `lists.flatten()`."""
    return pa.LargeListArray.from_arrays(ndarrays.offsets_of(list_lengths(lists)), values, mask=lists.is_null())


def leaves_of(array: pa.Array) -> pa.Array:
    return leaves_of(array.flatten()) if is_list(array.type) else array


def map_leaves(array: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    return with_values(array, map_leaves(array.flatten(), function)) if is_list(array.type) else function(array)


def map_as_list(array: pa.Array) -> pa.Array:
    """A map as a list of structs with the fields `key` and `value`."""
    entries = pa.StructArray.from_arrays([array.keys, array.items], ["key", "value"])
    return pa.ListArray.from_arrays(pa.array(array.offsets.to_numpy()), entries, mask=array.is_null())
