"""Converting a pandas DataFrame to Arrow.

Its own conversion leaves out a named index if the values happen to be evenly spaced, turns a period into a bare number,
and coerces a column of mixed Python objects to the type of the first.
"""

import sys
from typing import Any

import pyarrow as pa

from shardwright.schemas.columns import python_values
from shardwright.schemas.errors import ShardwrightError, printable, quote


def is_dataframe(table: object) -> bool:
    """pandas is optional, and a caller who has a DataFrame has imported it."""
    return "pandas" in sys.modules and isinstance(table, sys.modules["pandas"].DataFrame)


def to_table(frame: Any, shown: str) -> pa.Table:
    """The frame's columns, followed by the levels of its index that have names."""
    columns = [(_name_of(key), column) for key, column in frame.items()]
    taken = {name for name, _ in columns}
    for level, key in enumerate(frame.index.names):
        if key is not None and _name_of(key) not in taken:
            columns.append((_name_of(key), frame.index.get_level_values(level).to_series()))
    return pa.table([_to_array(column, shown, name) for name, column in columns], [name for name, _ in columns])


def _name_of(key: object) -> str:
    """The levels of a MultiIndex are joined by dots, as the fields of a struct are."""
    return ".".join(str(part) for part in key if part != "") if isinstance(key, tuple) else str(key)


def _to_array(column: Any, shown: str, name: str) -> pa.Array | pa.ChunkedArray:
    if column.dtype == object:
        values = [
            None if is_missing else value
            for value, is_missing in zip(column.tolist(), column.isna().tolist(), strict=True)
        ]
        return python_values.to_array(values, shown, name)
    is_period = isinstance(column.dtype, sys.modules["pandas"].PeriodDtype)
    try:
        return pa.array(column.astype("string") if is_period else column, from_pandas=True)
    except (pa.ArrowException, TypeError) as error:
        raise ShardwrightError(
            f"{shown}: Arrow cannot hold column {quote(name)}, of type {printable(str(column.dtype))} "
            f"({printable(str(error)).rstrip('.')}). Convert it with astype(), or remove it first."
        ) from None
