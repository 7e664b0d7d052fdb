"""Putting Arrow data from any producer into one form, so that equal rows give equal batches and equal hashes.

A pandas DataFrame is converted here. Its own conversion leaves out a named index if the values happen to be evenly
spaced, turns a period into a bare number, and coerces a column of mixed Python objects to the type of the first.

A row's hash orders a PCollection, and shows whether a transform's rows have changed. Datasets store sums of it. The
types that Arrow infers depend on which rows share a batch, so the hash must not depend on them: 1 hashes like 1.0, a
null like an absent column, and the order of the columns does not matter.
"""

import base64
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.core.names import PANDAS_INDEX
from shardwright.pipelines.readers import base
from shardwright.pipelines.readers.columnar import check_distinct
from shardwright.schemas.columns import python_values
from shardwright.schemas.columns.nesting import is_list, list_lengths
from shardwright.schemas.errors import ShardwrightError, printable, quote
from shardwright.schemas.format.permutation import derive_key, scramble
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.compiled import with_reference
from shardwright.schemas.kernels.hashing import Hashes, add_number_hashes, hash_runs, hash_spans
from shardwright.schemas.kernels.ndarrays import Ints

_VALUE_BYTES = 4
"""What any value but a string counts as. It does not depend on the type, which may be widened later."""
_MAX_BATCH_ROWS = 1 << 16


def batches_of(table: Any, display_path: str) -> Iterator[pa.RecordBatch]:
    """The checked batches of anything that has `__arrow_c_stream__`."""
    table = to_table(table, display_path) if is_dataframe(table) else table
    try:
        with pa.RecordBatchReader.from_stream(table) as reader:
            check_distinct(reader.schema.names, display_path)
            for batch in reader:
                batch.validate(full=True)
                yield batch
    except (pa.ArrowException, ValueError, OverflowError) as error:
        cause = printable("; ".join(map(str, error.args))).rstrip(".")
        raise ShardwrightError(
            f"{display_path}: Arrow cannot read this as a table ({cause}). Pass a table with named columns. A Series "
            "becomes one with to_frame()."
        ) from None


def encode_type(kind: pa.DataType) -> str:
    """A type as text, for a result or a plan."""
    return base64.b64encode(pa.schema([("", kind)]).serialize()).decode()


def decode_type(text: str) -> pa.DataType:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text))).field(0).type


def common_type(kinds: list[pa.DataType]) -> pa.DataType | None:
    """The narrowest type that holds values of all these, if there is one."""
    try:
        schemas = [pa.schema([("", kind)]) for kind in (pa.null(), *kinds)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return None


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type with `string`, `binary` and `list` in place of their large, view and dictionary forms."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return pa.string()
    if pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind):
        return pa.binary()
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, plain_type(field.type)) for field in kind])
    return pa.list_(plain_type(kind.value_type), getattr(kind, "list_size", -1)) if is_list(kind) else kind


def plain_array(array: pa.Array) -> pa.Array:
    kind = plain_type(array.type)
    if pa.types.is_dictionary(array.type):  # Arrow cannot decode a dictionary of views.
        return plain_array(array.dictionary).take(array.indices)
    return array if array.type == kind else array.cast(kind)


def plain_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The batch with plain types, and without metadata or the column in which pandas keeps an unnamed index."""
    kept = [number for number, name in enumerate(batch.schema.names) if not name.startswith(PANDAS_INDEX)]
    return pa.record_batch([plain_array(batch[number]) for number in kept], [batch.schema.names[n] for n in kept])


def sum_by_list(lists: pa.Array, values: np.ndarray) -> np.ndarray:
    """Given a number for each value in `lists.flatten()`, add them up for each list."""
    totals = np.concatenate([np.zeros(1, values.dtype), np.cumsum(values, dtype=values.dtype)])
    return np.diff(totals[ndarrays.offsets_of(list_lengths(lists))])


def row_sizes(batch: pa.RecordBatch) -> Ints:
    """Roughly the bytes in each row. It depends only on the row's values, and a null counts as nothing."""
    return sum(map(_value_sizes, batch.columns), np.full(len(batch), _VALUE_BYTES, np.int64))


def _value_sizes(array: pa.Array) -> Ints:
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    if is_list(array.type):
        values = array.flatten()
        if pa.types.is_primitive(values.type) and not values.null_count:
            return list_lengths(array) * _VALUE_BYTES
        return sum_by_list(array, _value_sizes(values))
    if pa.types.is_struct(array.type):
        return sum(map(_value_sizes, array.flatten()), np.zeros(len(array), np.int64))
    if array.type in (pa.string(), pa.binary()):
        return buffers.numbers_of(pc.binary_length(array).fill_null(0)).astype(np.int64)
    return ~buffers.nulls_of(array) * np.int64(_VALUE_BYTES)


def even_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same rows with plain types, in batches of about `BATCH_BYTES`, however they were divided before."""
    held: list[pa.RecordBatch] = []
    total = window = 0
    for whole in batches:
        for first in range(0, len(whole), _MAX_BATCH_ROWS):
            batch = whole.slice(first, _MAX_BATCH_ROWS)
            for plain in _plain_parts(batch):
                sizes = np.maximum(row_sizes(plain) + plain.num_columns, base.BATCH_BYTES // _MAX_BATCH_ROWS)
                starts = total + ndarrays.offsets_of(sizes)
                windows, start = starts[:-1] // base.BATCH_BYTES, 0
                for cut in np.flatnonzero(np.diff(windows, prepend=window)).tolist():
                    yield _copied([*held, plain.slice(start, cut - start)])
                    held, start = [], cut
                held.append(plain.slice(start))
                total, window = int(starts[-1]), int(windows[-1])
    if held:
        yield _copied(held)


def _plain_parts(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """A plain array holds at most 2 GiB, so a large batch is converted in parts."""
    if batch.nbytes > 16 * base.BATCH_BYTES and len(batch) > 1:
        yield from _plain_parts(batch.slice(0, len(batch) // 2))
        yield from _plain_parts(batch.slice(len(batch) // 2))
    else:
        # Casting a slice of lists would convert the values of the whole array.
        yield plain_batch(pa.concat_batches([batch]))


def _copied(parts: list[pa.RecordBatch]) -> pa.RecordBatch:
    """`take` writes new buffers, with zeros under the nulls and nothing of the neighbouring rows."""
    batch = pa.concat_batches(parts) if len(parts) > 1 else parts[0]
    return batch.take(np.arange(len(batch)))


def is_dataframe(table: object) -> bool:
    """pandas is optional, and a caller who has a DataFrame has imported it."""
    return "pandas" in sys.modules and isinstance(table, sys.modules["pandas"].DataFrame)


def to_table(frame: Any, display_path: str) -> pa.Table:
    """The frame's columns, followed by the levels of its index that have names."""
    columns = [(_name_of(key), column) for key, column in frame.items()]
    taken = {name for name, _ in columns}
    for level, key in enumerate(frame.index.names):
        if key is not None and _name_of(key) not in taken:
            columns.append((_name_of(key), frame.index.get_level_values(level).to_series()))
    return pa.table([_to_array(column, display_path, name) for name, column in columns], [name for name, _ in columns])


def _name_of(key: object) -> str:
    """The levels of a MultiIndex are joined by dots, as the fields of a struct are."""
    return ".".join(str(part) for part in key if part != "") if isinstance(key, tuple) else str(key)


def _to_array(column: Any, display_path: str, name: str) -> pa.Array | pa.ChunkedArray:
    if column.dtype == object:
        values = [
            None if is_missing else value
            for value, is_missing in zip(column.tolist(), column.isna().tolist(), strict=True)
        ]
        return python_values.to_array(values, display_path, name)
    is_period = isinstance(column.dtype, sys.modules["pandas"].PeriodDtype)
    try:
        return pa.array(column.astype("string") if is_period else column, from_pandas=True)
    except (pa.ArrowException, TypeError) as error:
        raise ShardwrightError(
            f"{display_path}: Arrow cannot hold column {quote(name)}, of type {printable(str(column.dtype))} "
            f"({printable(str(error)).rstrip('.')}). Convert it with astype(), or remove it first."
        ) from None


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
    if is_list(kind):
        return hash_runs(_hash_values(array.flatten()), list_lengths(array))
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
