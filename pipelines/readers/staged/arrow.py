"""Putting Arrow data from any producer into one form, so that equal rows give equal batches."""

import base64
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.core.names import PANDAS_INDEX
from shardwright.pipelines.readers import base
from shardwright.pipelines.readers.columnar import check_distinct
from shardwright.pipelines.readers.staged import dataframes
from shardwright.schemas.columns.nesting import is_list, list_lengths
from shardwright.schemas.errors import ShardwrightError, printable
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.ndarrays import Ints

_VALUE_BYTES = 4
"""What any value but a string counts as. It does not depend on the type, which may be widened later."""
_MAX_BATCH_ROWS = 1 << 16


def batches_of(table: Any, shown: str) -> Iterator[pa.RecordBatch]:
    """The checked batches of anything that has `__arrow_c_stream__`."""
    table = dataframes.to_table(table, shown) if dataframes.is_dataframe(table) else table
    try:
        with pa.RecordBatchReader.from_stream(table) as reader:
            check_distinct(reader.schema.names, shown)
            for batch in reader:
                batch.validate(full=True)
                yield batch
    except (pa.ArrowException, ValueError, OverflowError) as error:
        cause = printable("; ".join(map(str, error.args))).rstrip(".")
        raise ShardwrightError(
            f"{shown}: Arrow cannot read this as a table ({cause}). Pass a table with named columns. A Series "
            "becomes one with to_frame()."
        ) from None


def encode_type(kind: pa.DataType) -> str:
    """A type as text, for a receipt or a plan."""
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
