"""The fast paths for a categorical column: counting its values, and turning them into ids."""

from collections.abc import Callable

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
    """`CategoryList.id_of` is the reference implementation. The values must be cast first. Threads may share one."""

    def __init__(self, categories: CategoryList, respell: Callable[[pa.Array], pa.Array] | None = None) -> None:
        """For a list of release 0.1, `respell` gives the spellings of `ids_by_identity`."""
        self._table, self._buckets = _table_of(["", *categories.values]), categories.buckets
        self._by_identity = None
        if respell:
            ids = categories.ids_by_identity
            known_ids = np.array([*(number or -1 for number in ids.values()), -1])
            self._by_identity = respell, _table_of(list(ids)), known_ids

    def encode(self, column: pa.Array) -> pa.Array:
        values, offsets = buffers.list_parts(column)
        data, edges = buffers.string_buffers(values)
        indices, _ = self._table.intern(data, edges, adds=False)
        if self._by_identity and len(unknown := np.flatnonzero(indices < 0)):
            respell, table, known_ids = self._by_identity
            found, _ = table.intern(*buffers.string_buffers(respell(values.take(unknown))), adds=False)
            indices[unknown] = known_ids[found]
        ids = _with_buckets(indices, data, edges, self._table.count, self._buckets)
        return buffers.lists_from(ids, offsets) if pa.types.is_large_list(column.type) else pa.array(ids)


def _table_of(values: list[str]) -> PieceTable:
    table = PieceTable(pieces.whole)
    table.intern(*buffers.string_buffers(pa.array(values, pa.large_string())))
    # The first lookup may still make the table grow.
    table.intern(*buffers.string_buffers(pa.array([""], pa.large_string())), adds=False)
    return table


@compiled
def _with_buckets(indices: Indices, data: Bytes, edges: Ints, first_bucket: int, buckets: int) -> Ints:
    ids = indices.astype(np.int64)
    for row in range(len(ids)):
        if ids[row] < 0:
            ids[row] = first_bucket + finish_crc(data, edges[row], edges[row + 1], INITIAL_CRC) % buckets
    return ids
