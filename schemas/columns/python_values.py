"""Converting Python's own values, such as the dicts in a PCollection, to Arrow without changing any of them."""

import datetime
import functools
import itertools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.schemas.errors import ShardwrightError, literal, printable, quote
from shardwright.schemas.kernels.ndarrays import offsets_of

_KINDS: dict[str, Any] = {
    "booleans": bool | np.bool_,
    "numbers": numbers.Real,
    "strings": str,
    "bytes": bytes | bytearray,
    "times": datetime.datetime,
    "lists": list | tuple | np.ndarray,
}


def as_mapping(row: Any) -> Mapping | None:
    """The fields of a dict, a `beam.Row` or a named tuple. Anything else gives None."""
    if isinstance(row, dict | Mapping):
        return row
    return row._asdict() if hasattr(row, "_asdict") else None


def column_ranks(rows: Sequence[Mapping]) -> dict[str, int]:
    """For each column, the earliest index that it has in any row."""
    ranks: dict[str, int] = {}
    for names in set(map(tuple, rows)):
        ranks |= {name: min(index, ranks.get(name, index)) for index, name in enumerate(names)}
    return ranks


def to_batch(rows: Sequence[Mapping], display_path: str) -> pa.RecordBatch:
    """A column that a row lacks is null there. Errors start with `display_path`."""
    return pa.RecordBatch.from_struct_array(_struct_array(rows, display_path, ""))


def _struct_array(rows: Sequence[Mapping | None], display_path: str, prefix: str) -> pa.Array:
    filled = [row or {} for row in rows]
    names = set(itertools.chain.from_iterable(filled))
    for name in (name for name in names if not isinstance(name, str)):
        raise ShardwrightError(
            f"{display_path}: a row has the key {literal(name)}, which is not a string. Name each column."
        )
    if not names:
        return pa.array(rows, pa.struct([]))
    columns = {name: to_array([row.get(name) for row in filled], display_path, prefix + name) for name in sorted(names)}
    return pa.StructArray.from_arrays(list(columns.values()), list(columns), mask=_nulls(rows))


def to_array(values: Sequence[Any], display_path: str, name: str) -> pa.Array:
    """Convert the values of the column `name`, and refuse a mix of kinds.

    Arrow's own conversion would read a string among lists as a list of letters, and True among floats as 1.
    """
    types = set(map(type, values)) - {type(None)}
    kinds = sorted(set(map(_kind_of, types)))
    remedy = "Convert its values to one type, or remove it first"
    if len(kinds) > 1:
        raise ShardwrightError(f"{display_path}: column {quote(name)} holds both {kinds[0]} and {kinds[1]}. {remedy}.")
    try:
        if kinds == ["records"]:
            return _struct_array(list(map(as_mapping, values)), display_path, f"{name}.")
        if kinds == ["times"]:
            return _time_array(values)
        if kinds != ["lists"]:
            return pa.array(values)
        present = [value for value in values if value is not None]
        are_like_arrays = types == {np.ndarray} and len({(each.dtype, each.ndim) for each in present}) == 1
        if are_like_arrays and present[0].dtype.kind in "biuf":
            items = _rows_of_arrays(present)
        else:
            items = to_array(list(itertools.chain.from_iterable(present)), display_path, name)
        return _list_array([0 if value is None else len(value) for value in values], items, _nulls(values))
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        cause = printable(str(error)).rstrip(".")
        raise ShardwrightError(f"{display_path}: Arrow cannot hold column {quote(name)} ({cause}). {remedy}.") from None


@functools.cache
def _kind_of(value_type: type) -> str:
    if issubclass(value_type, Mapping) or hasattr(value_type, "_asdict"):
        return "records"
    kinds = (kind for kind, types in _KINDS.items() if issubclass(value_type, types))
    return next(kinds, f"{value_type.__name__} values")


def _time_array(values: Sequence[datetime.datetime | None]) -> pa.Array:
    """Arrow would give all of them the time zone of the first. Here times that have a zone are put in UTC."""
    is_naive = {value.utcoffset() is None for value in values if value is not None}
    if len(is_naive) > 1:
        raise ValueError("only some of its times have a time zone")
    return pa.array(values, pa.timestamp("us", None if all(is_naive) else "UTC"))


def _rows_of_arrays(arrays: list[np.ndarray]) -> pa.Array:
    """The items along the first axis of each array, without a Python object for each number."""
    shapes = np.array([array.shape for array in arrays], np.int64)
    items = pa.array(np.concatenate([array.ravel() for array in arrays]))
    for axis in reversed(range(1, shapes.shape[1])):
        items = _list_array(np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1)), items)
    return items


def _list_array(lengths: Any, items: pa.Array, nulls: pa.Array | None = None) -> pa.Array:
    return pa.LargeListArray.from_arrays(offsets_of(np.asarray(lengths, np.int64)), items, mask=nulls)


def _nulls(values: Sequence[Any]) -> pa.Array:
    return pa.array([value is None for value in values], pa.bool_())
