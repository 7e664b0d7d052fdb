"""Reading back the rows of a dataset, and hashing rows by their stored values, to compare new rows with them."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa

from shardwright.pipelines.records import scanning
from shardwright.pipelines.records.shards import Records
from shardwright.pipelines.text.packer import DOCUMENT, LENGTH, START
from shardwright.reader.blocks import ShardReader
from shardwright.schemas.format.features import SPAN_WIDTH, Feature
from shardwright.schemas.format.index import FRAMING
from shardwright.schemas.format.manifest import Dataset, Shard
from shardwright.schemas.format.permutation import derive_key, scramble
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.hashing import Hashes, hash_runs, hash_spans
from shardwright.schemas.kernels.ndarrays import Ints


def read_blocks(dataset: Dataset, shard: Shard, numbers: Iterable[int]) -> Iterator[Records]:
    """Yield the verified records of some blocks, without their lengths and document starts."""
    reader = ShardReader(dataset, shard)
    for entry in map(reader.entry, numbers):
        data, count = ndarrays.as_bytes(reader.data(entry)), len(entry.sizes)
        offsets = ndarrays.offsets_of(entry.sizes + FRAMING)
        yield Records(data, offsets, np.zeros((0, count), np.int64), np.zeros(count, np.bool_))


def values_of(records: Records, name: str, feature: Feature) -> pa.Array:
    """The values of one feature in all the records, end to end."""
    (column,) = scanning.decode_records(records.data, records.offsets, name.__eq__)
    return column.as_numbers(feature.dtype).values if feature.encoding == "raw" else column.values


def hash_records(records: Records, names: Collection[str] | None = None) -> Hashes:
    """Hash each record whole, or only its values of some features."""
    if names is None:
        return hash_spans(ndarrays.frozen(records.data), ndarrays.frozen(records.offsets))
    hashes = np.zeros(len(records), np.uint64)
    for column in scanning.decode_records(records.data, records.offsets, names.__contains__):
        is_bytes = pa.types.is_large_binary(column.values.type)
        values = hash_spans(*buffers.string_buffers(column.values)) if is_bytes else buffers.numbers_of(column.values)
        hashes[column.rows] += scramble(hash_runs(values, column.counts), derive_key(column.name))
    return hashes


def hash_segments(ids: np.ndarray, spans: Ints, max_tokens: int | None = None) -> Hashes:
    """Hash segments whose tokens lie end to end, so that the sum over a document does not depend on its cuts.

    Args:
        max_tokens: Only this many tokens at the start of each document count.
    """
    lengths = spans[:, LENGTH]
    counted = lengths if max_tokens is None else np.clip(max_tokens - spans[:, START], 0, lengths)
    tokens = ids[ndarrays.expand_ranges(ndarrays.offsets_of(lengths)[:-1], counted)]
    sums = np.cumsum(scramble(ndarrays.expand_ranges(spans[:, START], counted) << 32 | tokens, 1), dtype=np.uint64)
    return np.diff(np.append(np.uint64(0), sums)[ndarrays.offsets_of(counted)])


def hash_documents(blocks: Iterable[Records], name: str, feature: Feature, max_tokens: int | None = None) -> Hashes:
    """The hash of each document that starts in some blocks of packed rows, from its segments in those blocks."""
    assert feature.spans is not None
    found = [(np.zeros((0, SPAN_WIDTH), np.int64), np.zeros(0, np.uint64))]
    for records in blocks:
        columns = {
            c.name: c
            for c in scanning.decode_records(records.data, records.offsets, (name, feature.spans).__contains__)
        }
        spans = buffers.numbers_of(columns[feature.spans].values).reshape(-1, SPAN_WIDTH)
        ends = ndarrays.offsets_of(spans[:, LENGTH])[ndarrays.offsets_of(columns[feature.spans].counts // SPAN_WIDTH)]
        rows = buffers.numbers_of(columns[name].values).reshape(len(records), -1)
        found.append((spans, hash_segments(rows[np.arange(rows.shape[1]) < np.diff(ends)[:, None]], spans, max_tokens)))
    spans, segment_hashes = map(np.concatenate, zip(*found, strict=True))
    documents, places = np.unique(spans[:, DOCUMENT], return_inverse=True)
    hashes = np.zeros(len(documents), np.uint64)
    np.add.at(hashes, places, segment_hashes)
    return hashes[places[spans[:, START] == 0]]
