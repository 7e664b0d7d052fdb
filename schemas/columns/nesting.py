"""Taking Arrow's lists apart into leaf values of a few simple types, and putting them together again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwright.schemas.columns import coded
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.compiled import compiled, with_reference
from shardwright.schemas.kernels.ndarrays import Flags, Ints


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


def flatten(array: pa.Array, untyped: bool, keeps_codes: bool = False) -> Nested:
    """If it `keeps_codes`, a column of single strings that `is_coded` is left so."""
    count, array = len(array), array if keeps_codes and coded.is_coded(array) else _unwrapped(array)
    missing, has_fixed_length = buffers.nulls_of(array), pa.types.is_fixed_size_list(array.type)
    offsets, ragged, sizes = ndarrays.unit_offsets(count), np.zeros(count, np.bool_), []
    while is_list(array.type):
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


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(kind)


def leaf_type(kind: pa.DataType) -> pa.DataType:
    return leaf_type(kind.value_type) if is_list(kind) else kind


def list_lengths(lists: pa.Array) -> Ints:
    return buffers.numbers_of(pc.list_value_length(lists).fill_null(0)).astype(np.int64)


def with_values(lists: pa.Array, values: pa.Array) -> pa.Array:
    """Lists of the same lengths, which hold `values` in place of `lists.flatten()`."""
    return pa.LargeListArray.from_arrays(ndarrays.offsets_of(list_lengths(lists)), values, mask=lists.is_null())


def map_leaves(array: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    return with_values(array, map_leaves(array.flatten(), function)) if is_list(array.type) else function(array)


def map_numbers(array: pa.Array, function: Callable[[NDArray], NDArray]) -> pa.Array:
    """The leaves may not be null."""
    return map_leaves(array, lambda leaves: pa.array(function(buffers.numbers_of(leaves))))


def map_as_list(array: pa.Array) -> pa.Array:
    """A map as a list of structs with the fields `key` and `value`."""
    entries = pa.StructArray.from_arrays([array.keys, array.items], ["key", "value"])
    return pa.ListArray.from_arrays(pa.array(array.offsets.to_numpy()), entries, mask=array.is_null())


def map_each(array: pa.Array, function: Callable[[Any], int]) -> pa.Array:
    """Replace each leaf by an integer, in plain Python."""
    return map_leaves(array, lambda leaves: pa.array(map(function, leaves.to_pylist()), pa.int64()))


def map_distinct(values: pa.Array, function: Callable[[Any], str | None]) -> pa.Array:
    """Replace each flat value by a string. The function is called once for each distinct value."""
    coded = values.dictionary_encode()
    return pa.array(map(function, coded.dictionary.to_pylist()), pa.large_string()).take(coded.indices)


def map_rows(array: pa.Array, function: Callable[[Any], Any], as_bytes: bool = False) -> pa.Array:
    """Replace each row of numbers that is not null by a string. The function is given a flat NumPy array."""
    nested = flatten(array, untyped=False)
    rows = np.split(buffers.numbers_of(nested.leaves), nested.offsets[1:-1])
    made = (None if is_missing else function(row) for row, is_missing in zip(rows, nested.missing, strict=False))
    return pa.array(made, pa.large_binary() if as_bytes else pa.large_string())


def interleaved(is_first: Flags, first: pa.Array, second: pa.Array) -> pa.Array:
    """The rows of two arrays of one type, which `is_first` chooses between."""
    return pa.concat_arrays([first, second]).take(np.argsort(np.argsort(~is_first, kind="stable")))


def lists_of(rows: Sequence[Any], kind: str) -> pa.Array:
    return pa.array(rows, pa.large_list(pa.type_for_alias(kind)))


def bytes_of(values: Sequence[bytes]) -> pa.Array:
    return pa.array(values, pa.large_binary())


def integer_lists(rows: Sequence[Sequence[int] | Ints]) -> pa.Array:
    return lists_of(rows, "int64")


def with_last_item(lists: pa.Array, item: int) -> pa.Array:
    """Append to each list of ids that is not empty."""
    values, offsets = buffers.list_parts(lists)
    ended = _with_last_item(buffers.numbers_of(values), offsets, item)
    return buffers.lists_from(ended, offsets + ndarrays.offsets_of(np.diff(offsets) > 0))


def _with_last_item_in_numpy(items: Ints, offsets: Ints, item: int) -> NDArray[np.int32]:
    return np.insert(items.astype(np.int32), offsets[1:][np.diff(offsets) > 0], item)


@with_reference(_with_last_item_in_numpy)
@compiled
def _with_last_item(items: Ints, offsets: Ints, item: int) -> NDArray[np.int32]:
    ended, at = np.empty(len(items) + len(offsets), np.int32), np.uint64(0)
    for row in range(len(offsets) - 1):
        for each in items[offsets[row] : offsets[row + 1]]:
            ended[at] = each
            at += np.uint64(1)
        ended[at] = item
        at += np.uint64(offsets[row] < offsets[row + 1])
    return ended[:at]


def names_at(names: Sequence[str | None], ids: pa.Array) -> pa.Array:
    """The name of each id, or null for one that has none."""
    numbers = ids.fill_null(-1).to_numpy()
    return pa.array(names, pa.large_string()).take(pa.array(numbers, mask=(numbers < 0) | (numbers >= len(names))))
