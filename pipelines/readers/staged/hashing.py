"""A hash of each row's content, which orders a PCollection and shows whether a transform's rows have changed.

Datasets store sums of it. The types that Arrow infers depend on which rows share a batch, so the hash must not depend
on them: 1 hashes like 1.0, a null like an absent column, and the order of the columns does not matter.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from shardwright.pipelines.readers.staged import arrow
from shardwright.schemas.format.permutation import derive_key, scramble
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.hashing import Hashes, add_number_hashes, hash_runs, hash_spans
from shardwright.schemas.kernels.reference import with_reference


def row_hashes(batch: pa.RecordBatch) -> Hashes:
    """The batch must have plain types."""
    return _hash_fields(batch.schema.names, batch.columns, len(batch))


def _hash_fields(names: Iterable[str], arrays: Iterable[pa.Array], count: int) -> Hashes:
    total = np.zeros(count, np.uint64)
    for name, array in zip(names, arrays, strict=True):
        if not array.null_count and array.type in (pa.float32(), pa.float64(), pa.int64()):
            _add_number_hashes(total, buffers.numbers_of(array), np.uint64(derive_key(name)))
        else:
            total += scramble(_hash_values(array), derive_key(name)) * ~buffers.nulls_of(array)
    return scramble(total, 1)


def _add_in_numpy(total: Hashes, values: np.ndarray, key: np.uint64) -> None:
    total += scramble(_hash_numbers(values), int(key))


@with_reference(_add_in_numpy)
def _add_number_hashes(total: Hashes, values: np.ndarray, key: np.uint64) -> None:
    add_number_hashes(total, values, key, values.dtype.kind == "i")


def _hash_values(array: pa.Array) -> Hashes:
    """Each value's hash, which is 0 for a null."""
    if not array.null_count:
        return _hash_present(array)
    hashes = np.zeros(len(array), np.uint64)
    hashes[~buffers.nulls_of(array)] = _hash_present(array.drop_null())
    return hashes


def _hash_present(array: pa.Array) -> Hashes:
    kind, types = array.type, pa.types
    if not len(array):
        return np.zeros(0, np.uint64)
    if isinstance(array, pa.ExtensionArray):
        return _hash_present(array.storage)
    if arrow.is_list(kind):
        return hash_runs(_hash_values(array.flatten()), arrow.list_lengths(array))
    if types.is_struct(kind):
        return _hash_fields(kind.names, array.flatten(), len(array))
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return _hash_numbers(buffers.numbers_of(array))
    if types.is_temporal(kind) and kind.bit_width <= 64:
        return _hash_numbers(buffers.numbers_of(array.view(pa.int64() if kind.bit_width == 64 else pa.int32())))
    if types.is_decimal(kind):  # The number of zeros after the point depends on the other rows.
        array = pa.array([str(value.as_integer_ratio()) for value in array.to_pylist()])
    elif kind not in (pa.string(), pa.binary()):
        array = pa.array([ascii(value) for value in array.to_pylist()])
    return hash_spans(*buffers.string_buffers(array))


def _hash_numbers(values: np.ndarray) -> Hashes:
    hashes = scramble(values.astype(np.float64).view(np.uint64), 1)
    if values.dtype.kind in "iu" and values.itemsize == 8:
        # A float64 drops up to 11 low bits of a large integer.
        is_large = (values > 1 << 53) | (values < -(1 << 53))
        hashes[is_large] = scramble(values[is_large], 2)
    return hashes
