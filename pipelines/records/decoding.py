"""Decodes a batch of framed Examples to Arrow columns, with the compiled decoder in `reader.decoding`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardwright.reader.decoding.columns import BatchError, decode_columns, two_kinds
from shardwright.reader.examples import ListKind
from shardwright.schemas.errors import quote
from shardwright.schemas.format.index import FRAMING, FRAMING_BEFORE
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Bytes, Ints

__all__ = ["BatchError", "Column", "decode", "two_kinds"]


@dataclass(frozen=True)
class Column:
    """One feature of a batch of records.

    Attributes:
        rows: The records that have the feature, in ascending order.
        counts: The number of values in each of those records.
        values: All the values, concatenated, as int64, float32 or large binary.
    """

    name: str
    kind: ListKind
    rows: Ints
    counts: Ints
    values: pa.Array

    def row_of(self, value: int) -> int:
        """Return the record that holds the value at an index of `values`."""
        return int(self.rows[np.searchsorted(np.cumsum(self.counts), value, "right")])

    def as_numbers(self, dtype: str) -> "Column":
        """Reinterpret the byte strings of a feature in the `raw` encoding as numbers of `dtype`."""
        element = np.dtype(dtype).newbyteorder("<")
        if (wrong := np.flatnonzero(self.counts != 1)).size:
            problem = f"{quote(self.name)} has {self.counts[wrong[0]]:,} byte strings, and {dtype} needs exactly one"
            raise BatchError(int(self.rows[wrong[0]]), problem)
        data, offsets = buffers.string_buffers(self.values)
        sizes = np.diff(offsets)
        if (wrong := np.flatnonzero(sizes % element.itemsize)).size:
            problem = f"the {sizes[wrong[0]]:,} bytes of {quote(self.name)} are no whole number of {dtype}"
            raise BatchError(int(self.rows[wrong[0]]), problem)
        numbers = pa.array(data[offsets[0] : offsets[-1]].view(element))
        return Column(self.name, self.kind, self.rows, sizes // element.itemsize, numbers)


def decode(data: Bytes, offsets: Ints, wanted: Callable[[str], bool]) -> Iterator[Column]:
    """Yield the wanted features of the framed records at `offsets`, one at a time. Raises `BatchError`."""
    for column in decode_columns(data, offsets[:-1] + FRAMING_BEFORE, np.diff(offsets) - FRAMING, wanted):
        if column.string_offsets is None:
            values = pa.array(column.values)
        else:
            values = buffers.strings_from(column.values, column.string_offsets).view(pa.large_binary())
        yield Column(column.name, column.kind, column.rows, column.counts, values)
