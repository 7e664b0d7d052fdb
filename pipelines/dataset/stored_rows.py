"""Reading back the rows of a dataset, and hashing rows by their stored values, to compare new rows with them."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa

from shardwright.pipelines.records import scanning
from shardwright.pipelines.records.shards import Records
from shardwright.reader.blocks import ShardReader
from shardwright.schemas.format.features import Feature
from shardwright.schemas.format.index import FRAMING
from shardwright.schemas.format.manifest import Dataset, Shard
from shardwright.schemas.format.permutation import derive_key, scramble
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.hashing import Hashes, hash_runs, hash_spans


def read_blocks(dataset: Dataset, shard: Shard, numbers: Iterable[int]) -> Iterator[Records]:
    """Yield the verified records of some blocks, without their lengths and document starts."""
    reader = ShardReader(dataset, shard)
    for entry in map(reader.entry, numbers):
        data, count = ndarrays.as_bytes(reader.data(entry)), len(entry.sizes)
        offsets = ndarrays.offsets_of(entry.sizes + FRAMING)
        yield Records(data, offsets, np.zeros((0, count), np.int64), np.zeros(count, np.bool_))


def values_of(records: Records, name: str, feature: Feature) -> pa.Array:
    """The values of one feature in all the records, end to end."""
    (column,) = scanning.decode_records(records.data, records.offsets, (feature.key or name).__eq__)
    return column.as_numbers(feature.dtype).values if feature.encoding == "raw" else column.values


def hash_records(records: Records, names: Collection[str] | None = None) -> Hashes:
    """Hash each record whole, or only its values under some keys."""
    if names is None:
        return hash_spans(ndarrays.frozen(records.data), ndarrays.frozen(records.offsets))
    hashes = np.zeros(len(records), np.uint64)
    for column in scanning.decode_records(records.data, records.offsets, names.__contains__):
        is_bytes = pa.types.is_large_binary(column.values.type)
        values = hash_spans(*buffers.string_buffers(column.values)) if is_bytes else buffers.numbers_of(column.values)
        hashes[column.rows] += scramble(hash_runs(values, column.counts), derive_key(column.name))
    return hashes
