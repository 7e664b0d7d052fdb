"""Tables of counted strings, with the columns `token` and `count`, as they travel between workers and are summed."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas.kernels import buffers

SCHEMA = pa.schema({"token": pa.large_string(), "count": pa.int64()})
_RANKING = [("count", "descending"), ("token", "ascending")]


def from_payload(payload: bytes) -> pa.Table:
    return pa.ipc.open_stream(payload).read_all()


def most_frequent(counts: pa.Table, limit: int | None) -> pa.Table:
    """The most frequent come first, and ties are broken by the strings' bytes."""
    if limit is not None and len(counts) > limit:
        return counts.take(pc.select_k_unstable(counts.combine_chunks(), limit, _RANKING))
    return counts.sort_by(_RANKING)


class CountSum:
    """Sums tables. They wait until at least `min_rows` new rows have arrived, and as many as have been summed."""

    def __init__(self, min_rows: int) -> None:
        self._min_rows, self._tables, self._num_new = min_rows, [SCHEMA.empty_table()], 0

    def add(self, table: pa.Table) -> None:
        self._tables.append(table)
        self._num_new += len(table)
        if self._num_new > max(self._min_rows, len(self._tables[0])):
            self._tables, self._num_new = [self.result()], 0

    def result(self) -> pa.Table:
        """Arrow's own grouping of large strings takes several times the time and the memory."""
        table = pa.concat_tables(self._tables)
        coded = pc.dictionary_encode(table["token"]).combine_chunks()
        sums = np.zeros(len(coded.dictionary), np.int64)
        np.add.at(sums, buffers.numbers_of(coded.indices), table["count"].to_numpy())
        return pa.table([coded.dictionary, sums], schema=SCHEMA)
