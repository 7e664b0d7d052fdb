"""What a report needs from the records themselves, gathered in one pass and in bounded memory.

A small split is read whole. Of a large one, blocks are read at even intervals.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.pipelines.dataset import figures
from shardwright.pipelines.records import decoding
from shardwright.pipelines.records.decoding import Column
from shardwright.reader.blocks import ShardReader
from shardwright.reader.examples import ListKind
from shardwright.schemas.errors import ShardwrightError, quote
from shardwright.schemas.format.features import Feature
from shardwright.schemas.format.index import FRAMING
from shardwright.schemas.format.manifest import Dataset, Manifest, Split
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.compiled import compiled, inlined, load_word
from shardwright.schemas.kernels.ndarrays import Bytes, Ints, frozen

Hashes = NDArray[np.uint64]

MAX_RECORDS = 5_000_000
"""Of a split. Each leaves a hash and a position, so this is 80 MB."""
MAX_BYTES = 1 << 30
_BATCH_BYTES = 4 << 20
BINS = 64


@dataclass(frozen=True)
class Bins:
    """Equal intervals over a feature's range. For integers, each holds as many of them as the next."""

    low: float
    high: float
    count: int

    @classmethod
    def of(cls, manifest: Manifest, name: str) -> "Bins | None":
        if (ends := figures.value_range(manifest, name)) is None:
            return None
        low, high = ends
        if manifest.features[name].is_float:
            return cls(low, high, BINS if low < high else 1)
        width = -(-(high - low + 1) // BINS)
        count = int(-(-(high - low + 1) // width))
        return cls(low, low + count * width, count)

    def tally(self, values: NDArray) -> Ints:
        # In halves, since the distance between two large float64s may overflow.
        halves = values[np.isfinite(values)].astype(np.float64) / 2 - self.low / 2
        places = halves / ((self.high / 2 - self.low / 2) / self.count or 1)
        return np.bincount(places.astype(np.int64).clip(0, self.count - 1), minlength=self.count)


@dataclass
class Sample:
    """Of one split."""

    total: int
    hashes: Hashes
    """Of each record that was read, over all its features but the label."""
    positions: Ints
    histograms: dict[str, Ints] = field(default_factory=dict)
    """For numbers, counts by bin; for tokens, by id. Missing values and padding are not counted."""
    contents: dict[str, set[int]] = field(default_factory=dict)
    """For each feature, the hashes of at most two of its different values."""

    @property
    def is_whole(self) -> bool:
        return len(self.hashes) == self.total


def take_sample(dataset: Dataset, name: str, most: int | None) -> Sample:
    """Read about `most` records of a split, or else as many as the limits allow."""
    manifest, split = dataset.manifest, dataset.split(name)
    if most is None:
        most = min(MAX_RECORDS, MAX_BYTES * split.num_examples // sum(s.record_bytes for s in split.shards))
    sample = Sample(split.num_examples, np.zeros(0, np.uint64), np.zeros(0, np.int64))
    bins = {feature: Bins.of(manifest, feature) for feature in manifest.main_features}
    hashes, positions = [], []
    for data, offsets, numbers in _batches(dataset, split, most):
        try:
            decoded = decoding.decode(data, offsets, manifest.features.__contains__)
            columns = {column.name: _typed(column, manifest.features[column.name]) for column in decoded}
        except decoding.BatchError as error:
            raise ShardwrightError(
                f"{dataset.folder or '.'}: record {numbers[error.row]:,} of {name}: {error}. Prepare the dataset again."
            ) from None
        hashes.append(_add_hashes(sample, manifest, columns, len(numbers)))
        positions.append(numbers)
        for feature in bins.keys() & columns.keys():
            if (counts := _tally(manifest, feature, columns, bins[feature])) is not None:
                sample.histograms[feature] = sample.histograms.get(feature, 0) + counts
    sample.hashes, sample.positions = np.concatenate(hashes), np.concatenate(positions)
    return sample


def _chosen_blocks(split: Split, most: int) -> Iterator[tuple[int, Ints]]:
    """Each shard's number with some of its blocks."""
    counts = ndarrays.offsets_of(np.array([shard.num_blocks for shard in split.shards]))
    total = int(counts[-1])
    wanted = min(max(-(-total * most // split.num_examples), 1), total)
    chosen = (2 * np.arange(wanted) + 1) * total // (2 * wanted)
    edges = np.searchsorted(chosen, counts)
    for number, shard in enumerate(split.shards):
        blocks = chosen[edges[number] : edges[number + 1]] - counts[number]
        # To skip a block of a sequential shard costs as much as to read it.
        yield number, np.arange(len(blocks)) if shard.sequential else blocks


def _batches(dataset: Dataset, split: Split, most: int) -> Iterator[tuple[Bytes, Ints, Ints]]:
    """Framed records, their offsets, and their positions in the split."""
    firsts = ndarrays.offsets_of(np.array([shard.num_examples for shard in split.shards]))
    held: list[tuple[bytes, Ints, Ints]] = []
    held_bytes = 0

    def joined() -> tuple[Bytes, Ints, Ints]:
        data, sizes, positions = zip(*held, strict=True)
        offsets = ndarrays.offsets_of(np.concatenate(sizes) + FRAMING)
        return ndarrays.as_bytes(b"".join(data)), offsets, np.concatenate(positions)

    for number, blocks in _chosen_blocks(split, most):
        shard = split.shards[number]
        reader = ShardReader(dataset, shard)
        for entry in map(reader.entry, blocks.tolist()):
            first = firsts[number] + entry.number * shard.block_records
            held.append((reader.data(entry), entry.sizes, first + np.arange(len(entry.sizes))))
            held_bytes += len(held[-1][0])
            if held_bytes >= _BATCH_BYTES:
                yield joined()
                held, held_bytes = [], 0
    if held:
        yield joined()


def _typed(column: Column, feature: Feature) -> Column:
    if column.kind != ListKind.of(feature.encoding):
        problem = f"its {quote(column.name)} is not the {feature} that the manifest describes"
        raise decoding.BatchError(int(column.rows[0]), problem)
    return column.as_numbers(feature.dtype) if feature.encoding == "raw" else column


def _tally(manifest: Manifest, name: str, columns: dict[str, Column], bins: Bins | None) -> Ints | None:
    feature, column = manifest.features[name], columns[name]
    if not (feature.tokens or bins):
        return None
    values = buffers.numbers_of(column.values)
    # A missing sequence is empty, or else all padding, so it needs no look at its `present` companion.
    if companion := feature.mask or (None if feature.is_variable else feature.present):
        flags = buffers.numbers_of(columns[companion].values) > 0
        values = values[np.repeat(flags, len(values) // len(flags))]
    if bins:
        return bins.tally(values)
    assert manifest.vocabulary is not None
    return np.bincount(values, minlength=manifest.vocabulary.size)


def _add_hashes(sample: Sample, manifest: Manifest, columns: dict[str, Column], count: int) -> Hashes:
    label = manifest.features[manifest.label] if manifest.label else None
    answers = {manifest.label, label.present, label.mask} if label else set()
    if answers >= manifest.features.keys():
        answers = set()
    whole = np.zeros(count, np.uint64)
    for name in manifest.features:
        own = _hashes_of(columns.get(name), count)
        seen = sample.contents.setdefault(name, set())
        if len(seen) < 2:
            seen.update({int(own.min()), int(own.max())})
        if name not in answers:
            whole = _hash_rows(np.stack([whole, own], axis=1), np.full(count, 2))
    return whole


def _hashes_of(column: Column | None, count: int) -> Hashes:
    """Of each record's values. An absent feature is the same as an empty one."""
    counts = np.zeros(count, np.int64)
    if column is None:
        return _hash_rows(np.zeros(0), counts)
    counts[column.rows] = column.counts
    if pa.types.is_large_binary(column.values.type):
        return _hash_rows(_hash_spans(*buffers.string_buffers(column.values)), counts)
    return _hash_rows(buffers.numbers_of(column.values), counts)


def _hash_rows(values: NDArray, counts: Ints) -> Hashes:
    cuts = ndarrays.offsets_of(counts) * values.itemsize
    return _hash_spans(frozen(values.reshape(-1).view(np.uint8)), frozen(cuts))


@inlined
def _mixed(word: Any) -> Any:
    """The finalizer of SplitMix64: one to one, and each bit moves half of the others."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@compiled
def _hash_spans(data: Bytes, cuts: Ints) -> Hashes:
    hashes = np.empty(len(cuts) - 1, np.uint64)
    for span in range(len(hashes)):
        at, stop = cuts[span], cuts[span + 1]
        state = _mixed(np.uint64(stop - at + 1))
        while at + 8 <= stop:
            state = _mixed(state ^ load_word(data, at))
            at += 8
        for rest in range(at, stop):
            state = _mixed(state ^ np.uint64(data[rest]))
        hashes[span] = state
    return hashes
