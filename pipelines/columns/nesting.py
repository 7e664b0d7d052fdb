"""Flattening any Arrow column into leaf values of a few simple types, with the shape of each row."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.ndarrays import Flags, Ints

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


@dataclass(frozen=True)
class Nested:
    """A column as its flat leaf values, and the structure of the lists that held them."""

    leaves: pa.Array
    offsets: Ints
    """The index of each row's first leaf."""
    missing: Flags
    sizes: Ints
    """The size of each row at each level of nesting, or -1 if the row has no list at that level."""
    ragged: Flags
    """Whether the row's inner lists differ in size."""
    has_fixed_length: bool
    """Whether the file's own type fixes the first dimension."""
    untyped: bool

    @property
    def depth(self) -> int:
        return self.sizes.shape[1]

    def rows_of(self, leaves: Ints) -> Ints:
        return np.searchsorted(self.offsets, leaves, "right") - 1


def flatten(array: pa.Array, untyped: bool) -> Nested:
    count, array = len(array), _unwrapped(array)
    missing, has_fixed_length = buffers.nulls_of(array), pa.types.is_fixed_size_list(array.type)
    offsets, ragged, sizes = np.arange(count + 1), np.zeros(count, np.bool_), []
    while isinstance(array.type, _LISTS) and not pa.types.is_map(array.type):
        lengths = buffers.numbers_of(pc.list_value_length(array).fill_null(-1))
        nonempty = np.flatnonzero(offsets[1:] > offsets[:-1])
        sizes.append(np.full(count, -1, np.int64))
        if len(nonempty):
            sizes[-1][nonempty] = longest = np.maximum.reduceat(lengths, offsets[nonempty])
            shortest = np.minimum.reduceat(lengths, offsets[nonempty])
            ragged[nonempty] |= (shortest != longest) | (shortest < 0)
        offsets = ndarrays.offsets_of(np.maximum(lengths, 0))[offsets]
        array = _unwrapped(array.flatten())
    untyped = untyped or pa.types.is_decimal(array.type)
    shape = np.stack(sizes, axis=1) if sizes else np.zeros((count, 0), np.int64)
    return Nested(_simplify_type(array), offsets, missing, shape, ragged & ~missing, has_fixed_length, untyped)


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


def _simplify_type(leaves: pa.Array) -> pa.Array:
    """Convert strings and bytes to their large types. Times and decimals become text, which loses nothing."""
    kind, types = leaves.type, pa.types
    if types.is_string(kind) or types.is_string_view(kind) or types.is_decimal(kind):
        return as_text(leaves)
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_time(kind):
        return as_text(leaves)
    if types.is_binary(kind) or types.is_binary_view(kind) or types.is_fixed_size_binary(kind):
        return leaves.cast(pa.large_binary())
    return leaves
