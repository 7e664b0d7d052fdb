"""The global shuffle: records are sorted by a seeded key, and each pile covers one range of keys.

The order of a split depends only on the keys, so the number of piles affects only where shards begin and end.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from shardwright.pipelines.records.shards import Records
from shardwright.schemas.kernels import ndarrays
from shardwright.schemas.kernels.compiled import compiled, with_reference
from shardwright.schemas.kernels.intrinsics import copy_bytes
from shardwright.schemas.kernels.ndarrays import Bytes, Ints, frozen

Keys = NDArray[np.uint64]

_BUFFER_BYTES = 32 << 20
"""Records are buffered up to this size, so that each pile's message holds more than a record or two."""
_OUTPUT_BATCH_BYTES = 8 << 20


class Scatterer:
    """Partitions one split's records by key, and yields pairs of a pile and a message with some of its records."""

    def __init__(self, num_piles: int) -> None:
        self._num_piles = num_piles
        self._buffered: list[tuple[Records, Keys]] = []

    def add(self, records: Records, keys: Keys) -> Iterator[tuple[int, bytes]]:
        self._buffered.append((records, keys))
        if sum(len(buffered.framed) for buffered, _ in self._buffered) >= _BUFFER_BYTES:
            yield from self.flush()

    def flush(self) -> Iterator[tuple[int, bytes]]:
        if not self._buffered:
            return
        records, keys = _concatenate(self._buffered)
        self._buffered = []
        for pile, rows in group_by_hash(keys, self._num_piles):
            yield pile, _pack(_take(records, rows), keys[rows])


def group_by_hash(keys: Keys, num_piles: int) -> Iterator[tuple[int, Ints]]:
    """Yield each pile that has any of the keys, and their indices. The piles cover equal ranges of keys."""
    piles = ((keys >> np.uint64(32)) * np.uint64(num_piles) >> np.uint64(32)).astype(np.min_scalar_type(num_piles))
    order = np.argsort(piles, kind="stable")  # For 16 bits or fewer it is a radix sort.
    edges = np.searchsorted(piles[order], np.arange(num_piles + 1))
    for pile in np.flatnonzero(np.diff(edges)).tolist():
        yield pile, order[edges[pile] : edges[pile + 1]]


def gather(messages: Iterable[bytes]) -> Iterator[Records]:
    """Yield the records in all the messages of one pile, sorted by key."""
    records, keys = _concatenate([_unpack(message) for message in messages])
    order = np.argsort(keys)
    for rows in np.array_split(order, min(len(records.data) // _OUTPUT_BATCH_BYTES + 1, len(order))):
        yield _take(records, rows)


def _pack(records: Records, keys: Keys) -> bytes:
    counts = np.array(records.lengths.shape[::-1], "<u4")
    numbers = np.vstack([np.diff(records.offsets), records.lengths]).astype("<u4", order="C")
    return b"".join([counts.data, keys.astype("<u8").data, numbers.data, records.framed.data])


def _unpack(message: bytes) -> tuple[Records, Keys]:
    count, num_variable = np.frombuffer(message, "<u4", 2).tolist()
    keys = np.frombuffer(message, "<u8", count, 8)
    numbers = np.frombuffer(message, "<u4", count * (1 + num_variable), 8 + keys.nbytes).reshape(-1, count)
    data = np.frombuffer(message, np.uint8, offset=8 + keys.nbytes + numbers.nbytes)
    lengths = numbers[1:].astype(np.int64)
    return Records(data, ndarrays.offsets_of(numbers[0]), lengths, np.zeros(count, np.bool_)), keys


def _concatenate(parts: list[tuple[Records, Keys]]) -> tuple[Records, Keys]:
    keys = np.concatenate([keys for _, keys in parts])
    records = Records(
        np.concatenate([part.framed for part, _ in parts]),
        ndarrays.offsets_of(np.concatenate([np.diff(part.offsets) for part, _ in parts])),
        np.concatenate([part.lengths for part, _ in parts], axis=1),
        np.zeros(len(keys), np.bool_),
    )
    return records, keys


def _take(records: Records, rows: Ints) -> Records:
    offsets = ndarrays.offsets_of(records.offsets[rows + 1] - records.offsets[rows])
    data = _copy_records(frozen(records.data), records.offsets[rows], offsets)
    return Records(data, offsets, records.lengths[:, rows], np.zeros(len(rows), np.bool_))


@with_reference(lambda source, starts, offsets: source[ndarrays.expand_ranges(starts, np.diff(offsets))])
@compiled
def _copy_records(source: Bytes, starts: Ints, offsets: Ints) -> Bytes:
    data = np.empty(offsets[-1], np.uint8)
    for row in range(len(starts)):
        copy_bytes(data, offsets[row], source, starts[row], offsets[row + 1] - offsets[row])
    return data
