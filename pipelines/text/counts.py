"""Tables of counted strings, with the columns `token` and `count`, as they travel between workers and are summed."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwright.pipelines.text import pieces
from shardwright.pipelines.text.interning import PieceTable, count_pieces, with_room
from shardwright.schemas.columns import coded
from shardwright.schemas.kernels import buffers

SCHEMA = pa.schema({"token": pa.large_string(), "count": pa.int64()})
_BYTES_PER_STRING = 80
"""Beside its text, a counted string takes up to four slots of 16 bytes, an offset and a count."""
_RANKING = [("count", "descending"), ("token", "ascending")]


def from_payload(payload: bytes) -> pa.Table:
    return pa.ipc.open_stream(payload).read_all()


def most_frequent(counts: pa.Table, limit: int | None) -> pa.Table:
    """The most frequent come first, and ties are broken by the strings' bytes."""
    return (counts if limit is None else cut_to(counts, limit)).sort_by(_RANKING)


def cut_to(counts: pa.Table, limit: int) -> pa.Table:
    """The rows of `most_frequent` in any order. Numbers settle nearly all of them, and sorting strings is slow."""
    if len(counts) <= limit or not limit:
        return counts.slice(0, limit)
    numbers = counts["count"].to_numpy()
    least = np.partition(numbers, -limit)[-limit]
    above, tied = counts.filter(numbers > least), counts.filter(numbers == least)
    places = limit - len(above)
    heads = _heads(tied["token"].combine_chunks())
    last = np.partition(heads, places - 1)[places - 1]
    before, level = tied.filter(heads < last), tied.filter(heads == last).combine_chunks()
    return pa.concat_tables([above, before, level.take(pc.select_k_unstable(level, places - len(before), _RANKING))])


def _heads(strings: pa.Array) -> NDArray[np.uint64]:
    """The first 8 bytes of each string, padded with zeros, as a number that sorts as they do."""
    data, offsets = buffers.string_buffers(strings)
    padded = np.concatenate([data, np.zeros(8, np.uint8)])
    words = np.ndarray(len(data) + 1, ">u8", padded, strides=(1,))[offsets[:-1]].astype(np.uint64)
    surplus = (8 * np.maximum(8 - np.diff(offsets), 0)).astype(np.uint64)
    return words >> surplus << surplus


class StringCounter:
    """Counts strings, or sums their counts, with no Python object for any of them."""

    def __init__(self) -> None:
        self._table, self._counts = PieceTable(pieces.whole), np.zeros(0, np.int64)

    @property
    def num_bytes(self) -> int:
        return self._table.num_bytes + _BYTES_PER_STRING * self._table.count

    def add(self, strings: pa.Array) -> None:
        if pa.types.is_dictionary(strings.type):
            self.add_table(pa.table(list(coded.counted_entries(strings)), schema=SCHEMA))
        else:
            indices, _ = self._table.intern(*buffers.string_buffers(strings))
            self._counts = count_pieces(indices, self._counts, self._table.count)

    def add_table(self, table: pa.Table) -> None:
        indices, _ = self._table.intern(*buffers.string_buffers(table["token"].combine_chunks()))
        self._counts = with_room(self._counts, self._table.count)
        np.add.at(self._counts, indices, table["count"].to_numpy())

    def result(self) -> pa.Table:
        return pa.table([self._table.as_array(), self._counts[: self._table.count]], schema=SCHEMA)
