"""The fast paths for a categorical column: counting its values, and turning them into ids."""

import numpy as np
import pyarrow as pa

from shardwright.pipelines.text import counts, pieces
from shardwright.pipelines.text.interning import Indices, PieceTable
from shardwright.schemas.format.categories import CategoryList
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.compiled import compiled
from shardwright.schemas.kernels.crc import INITIAL_CRC, finish_crc
from shardwright.schemas.kernels.ndarrays import Bytes, Ints

_BYTES_PER_VALUE = 80
"""Beside its text, a counted value takes up to four slots of 16 bytes, an offset and a count."""


class CategoryCounter:
    def __init__(self) -> None:
        self._table, self._counts = PieceTable(pieces.whole), np.zeros(0, np.int64)

    @property
    def num_bytes(self) -> int:
        return self._table.num_bytes + _BYTES_PER_VALUE * self._table.count

    def add(self, column: pa.Array) -> None:
        indices, _ = self._table.intern(*buffers.string_buffers(buffers.list_parts(column)[0]))
        if len(self._counts) < self._table.count:
            self._counts = np.pad(self._counts, (0, 2 * self._table.count - len(self._counts)))
        np.add.at(self._counts, indices, 1)

    def result(self) -> pa.Table:
        return pa.table([self._table.as_array(), self._counts[: self._table.count]], schema=counts.SCHEMA)


class CategoryEncoder:
    """`CategoryList.id_of` is the plain definition. The values must already be canonical. Threads may share one."""

    def __init__(self, categories: CategoryList) -> None:
        self._table, self._buckets = PieceTable(pieces.whole), categories.buckets
        self._table.intern(*buffers.string_buffers(pa.array(["", *categories.values], pa.large_string())))
        self.encode(pa.array([""], pa.large_string()))  # The first lookup may still make the table grow.

    def encode(self, column: pa.Array) -> pa.Array:
        values, offsets = buffers.list_parts(column)
        data, edges = buffers.string_buffers(values)
        indices, _ = self._table.intern(data, edges, adds=False)
        ids = _with_buckets(indices, data, edges, self._table.count, self._buckets)
        return buffers.lists_from(ids, offsets) if pa.types.is_large_list(column.type) else pa.array(ids)


@compiled
def _with_buckets(indices: Indices, data: Bytes, edges: Ints, first_bucket: int, buckets: int) -> Ints:
    ids = indices.astype(np.int64)
    for row in range(len(ids)):
        if ids[row] < 0:
            ids[row] = first_bucket + finish_crc(data, edges[row], edges[row + 1], INITIAL_CRC) % buckets
    return ids
