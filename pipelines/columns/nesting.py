"""Any Arrow column as flat leaves of a few plain types, with the shape of each row."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.ndarrays import Flags, Ints

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


@dataclass(frozen=True)
class Nested:
    leaves: pa.Array
    offsets: Ints
    """Each row's first leaf."""
    missing: Flags
    sizes: Ints
    """A column for each level of lists: the row's size there, or -1 if it has no list at that level."""
    ragged: Flags
    """Whether the row's inner lists differ in size."""
    rigid: bool
    """Whether the file itself fixes the first dimension."""
    untyped: bool

    @property
    def depth(self) -> int:
        return self.sizes.shape[1]

    def rows_of(self, leaves: Ints) -> Ints:
        return np.searchsorted(self.offsets, leaves, "right") - 1


def flatten(array: pa.Array, untyped: bool) -> Nested:
    count, array = len(array), _unwrapped(array)
    missing, rigid = buffers.nulls_of(array), pa.types.is_fixed_size_list(array.type)
    offsets, ragged, sizes = np.arange(count + 1), np.zeros(count, np.bool_), []
    while isinstance(array.type, _LISTS) and not pa.types.is_map(array.type):
        lengths = buffers.numbers_of(pc.list_value_length(array).fill_null(-1))
        filled = np.flatnonzero(offsets[1:] > offsets[:-1])
        sizes.append(np.full(count, -1, np.int64))
        if len(filled):
            sizes[-1][filled] = longest = np.maximum.reduceat(lengths, offsets[filled])
            shortest = np.minimum.reduceat(lengths, offsets[filled])
            ragged[filled] |= (shortest != longest) | (shortest < 0)
        offsets = ndarrays.offsets_of(np.maximum(lengths, 0))[offsets]
        array = _unwrapped(array.flatten())
    untyped = untyped or pa.types.is_decimal(array.type)
    shape = np.stack(sizes, axis=1) if sizes else np.zeros((count, 0), np.int64)
    return Nested(_plain(array), offsets, missing, shape, ragged & ~missing, rigid, untyped)


def is_text(array: pa.Array) -> bool:
    return pa.types.is_large_string(array.type)


def is_bytes(array: pa.Array) -> bool:
    return pa.types.is_large_binary(array.type)


def is_number(array: pa.Array) -> bool:
    return any(test(array.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean))


def as_text(array: pa.Array) -> pa.Array:
    return (array.cast(pa.float32()) if array.type == pa.float16() else array).cast(pa.large_string())


def _unwrapped(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _plain(leaves: pa.Array) -> pa.Array:
    """Times and decimals become their text, which loses nothing."""
    kind, types = leaves.type, pa.types
    if types.is_string(kind) or types.is_string_view(kind) or types.is_decimal(kind):
        return as_text(leaves)
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_time(kind):
        return as_text(leaves)
    if types.is_binary(kind) or types.is_binary_view(kind) or types.is_fixed_size_binary(kind):
        return leaves.cast(pa.large_binary())
    return leaves
