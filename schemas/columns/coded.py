"""Strings that come as indices into a dictionary. Whatever depends on a string alone is done once for each entry."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Ints


def is_coded(array: pa.Array) -> bool:
    """Whether it holds strings in a dictionary that is no longer than itself, and whose nulls are in its indices."""
    is_text = pa.types.is_dictionary(array.type) and array.type.value_type in (pa.string(), pa.large_string())
    return is_text and len(array.dictionary) <= len(array) and not array.dictionary.null_count


def map_entries(array: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply a function of large strings to the dictionary, and to a null if there is any. The result is still coded."""
    entries, indices = array.dictionary.cast(pa.large_string()), array.indices.cast(pa.int32())
    if indices.null_count:
        entries, indices = pa.concat_arrays([entries, pa.nulls(1, entries.type)]), indices.fill_null(len(entries))
    return pa.DictionaryArray.from_arrays(indices, function(entries), safe=False)


def counted_entries(array: pa.Array) -> tuple[pa.Array, Ints]:
    """The entries that some row has, which may repeat each other, and how many rows have each."""
    entries = array.dictionary.cast(pa.large_string())
    counts = np.bincount(buffers.numbers_of(array.indices.drop_null().cast(pa.int32())), minlength=len(entries))
    return (entries, counts) if counts.all() else (entries.filter(counts > 0), counts[counts > 0])
