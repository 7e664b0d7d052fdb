"""Sampling the records for a report, in one pass and in bounded memory.

A small split is read whole. From a large one, evenly spaced blocks are read.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.pipelines.dataset import figures
from shardwright.pipelines.records import scanning
from shardwright.pipelines.records.scanning import Column
from shardwright.reader.blocks import ShardReader
from shardwright.reader.examples import ListKind
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.features.base import DatasetView, IdNames
from shardwright.schemas.features.registry import layout_companions, type_of
from shardwright.schemas.format.features import Feature, names_by_key
from shardwright.schemas.format.index import FRAMING
from shardwright.schemas.format.manifest import Dataset, Manifest, Split
from shardwright.schemas.formatting import counted, listed
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.hashing import Hashes, hash_runs, hash_spans
from shardwright.schemas.kernels.ndarrays import Bytes, Ints

MAX_RECORDS = 5_000_000
"""The default limit for one split. Each record takes 16 bytes for its hash and position, so this is 80 MB."""
MAX_BYTES = 1 << 30
_BATCH_BYTES = 4 << 20
BINS = 64
_MAX_NAMES = 8
_DEDUPE = f"To drop the duplicates among them, which were equal as read, label included, use {option('dedupe', True)}."


@dataclass(frozen=True)
class Bins:
    """Bins of equal width over a feature's range. For an integer feature, the width is a whole number."""

    low: float
    high: float
    count: int

    @classmethod
    def of(cls, manifest: Manifest, name: str) -> "Bins | None":
        if (bounds := figures.value_range(manifest, name)) is None:
            return None
        low, high = bounds
        if manifest.features[name].is_float:
            return cls(low, high, BINS if low < high else 1)
        width = -(-(high - low + 1) // BINS)
        count = int(-(-(high - low + 1) // width))
        return cls(low, low + count * width, count)

    def histogram(self, values: NDArray) -> Ints:
        # Values are halved first, because the distance between two large float64s may overflow.
        halves = values[np.isfinite(values)].astype(np.float64) / 2 - self.low / 2
        indices = halves / ((self.high / 2 - self.low / 2) / self.count or 1)
        return np.bincount(indices.astype(np.int64).clip(0, self.count - 1), minlength=self.count)


@dataclass
class Sample:
    """What was learned from the sampled records of one split."""

    total: int
    hashes: Hashes
    """The hash of each sampled record, over all its features except the label."""
    positions: Ints
    histograms: dict[str, Ints] = field(default_factory=dict)
    """Counts by bin for numbers, and by id for tokens. Missing values and padding are not counted."""
    value_hashes: dict[str, set[int]] = field(default_factory=dict)
    """For each feature, the hashes of a few distinct values: enough to tell whether it is constant."""
    num_in_buckets: int = 0
    """The records that have a category in a hash bucket, and so are equal to no other."""

    @property
    def is_complete(self) -> bool:
        return len(self.hashes) == self.total


def take_sample(dataset: Dataset, name: str, max_records: int | None) -> Sample:
    """Read about `max_records` records of a split, or if that is None, as many as the limits allow."""
    manifest, split = dataset.manifest, dataset.split(name)
    if max_records is None:
        max_records = min(MAX_RECORDS, MAX_BYTES * split.num_examples // sum(s.record_bytes for s in split.shards))
    sample = Sample(split.num_examples, np.zeros(0, np.uint64), np.zeros(0, np.int64))
    view, names = DatasetView(dataset), names_by_key(manifest.features)
    bins = {n: type_of(view.features[n]).id_names(view, n) or Bins.of(manifest, n) for n in manifest.main_features}
    hashes, positions = [], []
    for data, offsets, numbers in _batches(dataset, split, max_records):
        try:
            decoded = scanning.decode_records(data, offsets, names.__contains__)
            columns = {names[each.name]: _typed(each, manifest.features[names[each.name]]) for each in decoded}
        except scanning.BatchError as error:
            raise ShardwrightError(
                f"{dataset.display_path}: record {numbers[error.row]:,} of {name}: {error}. Prepare the dataset again."
            ) from None
        hashes.append(_add_hashes(sample, manifest, columns, len(numbers)))
        # The values in one hash bucket may differ, so such a record gets a hash that equals no other's.
        rows = _inexact_rows(manifest, columns)
        sample.num_in_buckets += len(np.unique(rows))
        unique = numbers[rows] * len(manifest.splits) + list(manifest.splits).index(name)
        hashes[-1][rows] = hash_runs(unique, np.ones(len(rows), np.int64))
        positions.append(numbers)
        for feature in bins.keys() & columns.keys():
            if own := bins[feature]:
                counts = _histogram(manifest, feature, columns, own)
                sample.histograms[feature] = sample.histograms.get(feature, 0) + counts
    sample.hashes, sample.positions = np.concatenate(hashes), np.concatenate(positions)
    return sample


def _chosen_blocks(split: Split, max_records: int) -> Iterator[tuple[int, Ints]]:
    """Yield each shard's index, and the blocks to read from it."""
    counts = ndarrays.offsets_of(np.array([shard.num_blocks for shard in split.shards]))
    total = int(counts[-1])
    wanted = min(max(-(-total * max_records // split.num_examples), 1), total)
    chosen = (2 * np.arange(wanted) + 1) * total // (2 * wanted)
    edges = np.searchsorted(chosen, counts)
    for number, shard in enumerate(split.shards):
        blocks = chosen[edges[number] : edges[number + 1]] - counts[number]
        # Skipping a block of a sequential shard costs as much as reading it, so take its first blocks.
        yield number, np.arange(len(blocks)) if shard.sequential else blocks


def _batches(dataset: Dataset, split: Split, max_records: int) -> Iterator[tuple[Bytes, Ints, Ints]]:
    """Framed records, their offsets, and their positions in the split."""
    firsts = ndarrays.offsets_of(np.array([shard.num_examples for shard in split.shards]))
    pending: list[tuple[bytes, Ints, Ints]] = []
    pending_bytes = 0

    def joined() -> tuple[Bytes, Ints, Ints]:
        data, sizes, positions = zip(*pending, strict=True)
        offsets = ndarrays.offsets_of(np.concatenate(sizes) + FRAMING)
        return ndarrays.as_bytes(b"".join(data)), offsets, np.concatenate(positions)

    for number, blocks in _chosen_blocks(split, max_records):
        shard = split.shards[number]
        reader = ShardReader(dataset, shard)
        for entry in map(reader.entry, blocks.tolist()):
            first = firsts[number] + entry.number * shard.block_records
            pending.append((reader.data(entry), entry.sizes, first + np.arange(len(entry.sizes))))
            pending_bytes += len(pending[-1][0])
            if pending_bytes >= _BATCH_BYTES:
                yield joined()
                pending, pending_bytes = [], 0
    if pending:
        yield joined()


def _typed(column: Column, feature: Feature) -> Column:
    if column.kind != ListKind.of(feature.encoding):
        problem = f"its {quote(column.name)} is not the {feature} that the manifest describes"
        raise scanning.BatchError(int(column.rows[0]), problem)
    return column.as_numbers(feature.dtype) if feature.encoding == "raw" else column


def _histogram(manifest: Manifest, name: str, columns: dict[str, Column], bins: Bins | IdNames) -> Ints:
    feature, column = manifest.features[name], columns[name]
    values = buffers.numbers_of(column.values)
    # A missing sequence is empty or all padding, so only flags for single elements need to be checked.
    by_element = feature.present if feature.present and manifest.features[feature.present].shape else None
    if companion := by_element or feature.mask or (None if feature.is_variable else feature.present):
        flags = buffers.numbers_of(columns[companion].values) > 0
        values = values[np.repeat(flags, len(values) // len(flags))]
    if (are_filled := type_of(feature).are_filled(feature, lambda key: columns[key].flat())) is not None:
        values = values[are_filled]
    return bins.histogram(values) if isinstance(bins, Bins) else np.bincount(values, minlength=bins.size)


def _add_hashes(sample: Sample, manifest: Manifest, columns: dict[str, Column], count: int) -> Hashes:
    label = manifest.features[manifest.label] if manifest.label else None
    left_out = {manifest.label, label.present, label.mask} if label else set()
    if left_out >= manifest.features.keys():
        left_out = set()
    # Spans and the names of files differ in equal rows.
    left_out |= {*layout_companions(manifest.features), *manifest.non_inputs}
    record_hashes = np.zeros(count, np.uint64)
    for name in manifest.features:
        feature_hashes = _hashes_of(columns.get(name), count)
        seen = sample.value_hashes.setdefault(name, set())
        if len(seen) < 2:
            seen.update({int(feature_hashes.min()), int(feature_hashes.max())})
        if name not in left_out:
            record_hashes = hash_runs(np.stack([record_hashes, feature_hashes], axis=1), np.full(count, 2))
    return record_hashes


def _inexact_rows(manifest: Manifest, columns: dict[str, Column]) -> Ints:
    rows = [np.zeros(0, np.int64)]
    for name in columns.keys() - manifest.non_inputs:
        feature, column = manifest.features[name], columns[name]
        if (are_inexact := type_of(feature).are_inexact(feature, column.values)) is not None:
            rows.append(np.repeat(column.rows, column.counts)[are_inexact])
    return np.concatenate(rows)


def _hashes_of(column: Column | None, count: int) -> Hashes:
    """The hash of each record's values. An absent feature has the same hash as an empty one."""
    counts = np.zeros(count, np.int64)
    if column is None:
        return hash_runs(np.zeros(0), counts)
    counts[column.rows] = column.counts
    if pa.types.is_large_binary(column.values.type):
        return hash_runs(hash_spans(*buffers.string_buffers(column.values)), counts)
    return hash_runs(buffers.numbers_of(column.values), counts)


def find_concerns(manifest: Manifest, samples: dict[str, Sample]) -> list[str]:
    return [*_leaks(manifest, samples), *_constants(manifest, samples), *_absent_classes(manifest)]


def not_compared(samples: dict[str, Sample]) -> str:
    """Say which records a leak could hide among, if any."""
    count = sum(sample.num_in_buckets for sample in samples.values())
    if not count or len(samples) < 2:
        return ""
    return f"Not compared between splits: {counted(count, 'record')} with a category in a hash bucket."


def _listed(names: Iterable[str]) -> str:
    return listed([quote(name) for name in names], _MAX_NAMES)


def _leaks(manifest: Manifest, samples: dict[str, Sample]) -> Iterator[str]:
    for (first_split, first), (second_split, second) in itertools.combinations(samples.items(), 2):
        if not (shared := np.flatnonzero(np.isin(second.hashes, first.hashes))).size:
            continue
        duplicate_of = first.positions[np.argmax(first.hashes == second.hashes[shared[0]])]
        is_exact = first.is_complete and second.is_complete
        share = f" ({len(shared) / second.total:.2%})" if is_exact else ""
        yield (
            f"{'' if is_exact else 'At least '}{counted(len(shared), 'example')} of {second_split}{share} "
            f"{'is' if len(shared) == 1 else 'are'} also in {first_split}, as far as a model's inputs show: "
            f"{second_split}[{second.positions[shared[0]]}] equals {first_split}[{duplicate_of}]."
            + ("" if is_exact else " Only samples were compared.")
            + ("" if manifest.adopted or manifest.options.get("dedupe") else f" {_DEDUPE}")
        )


def _constants(manifest: Manifest, samples: dict[str, Sample]) -> Iterator[str]:
    if manifest.num_examples == 1:
        return
    names = []
    for name in manifest.main_features:
        values = set().union(*(sample.value_hashes[name] for sample in samples.values()))
        if _is_constant(manifest, name, is_constant_in_sample=len(values) == 1):
            names.append(name)
        elif count := _constant_elements(manifest, name):
            width = manifest.features[name].width
            yield f"{count:,} of the {width:,} elements of {quote(name)} never change."
    if names:
        is_exact = all(sample.is_complete for sample in samples.values())
        have = "has" if len(names) == 1 else "each have"
        yield f"{_listed(names)} {have} the same value in every record{'' if is_exact else ' of the sample'}."


def _is_constant(manifest: Manifest, name: str, is_constant_in_sample: bool) -> bool:
    """Prefer a scalar's statistics to the sample, because they cover every record and leave out fill values."""
    feature, parts = manifest.features[name], figures.by_split(manifest, name).values()
    counts = [part.value_counts if part.class_counts is None else part.class_counts for part in parts]
    if all(count is not None for count in counts):
        return len({value for count in counts for value in count or ()}) <= 1
    if not feature.shape and (bounds := figures.value_range(manifest, name)):
        # Statistics are in float64, which cannot tell large integers apart.
        return bounds[0] == bounds[1] and (is_constant_in_sample or feature.present is not None)
    return is_constant_in_sample


def _constant_elements(manifest: Manifest, name: str) -> int:
    width = manifest.features[name].width
    moments = [part.moments for part in figures.by_split(manifest, name).values() if part.moments]
    if width == 1 or not moments or len(moments[0].std) != width:
        return 0
    means, deviations = np.array([part.mean for part in moments]), np.array([part.std for part in moments])
    return int(((deviations == 0) & (means == means[0])).all(axis=0).sum())


def _absent_classes(manifest: Manifest) -> Iterator[str]:
    balance = figures.class_balance(manifest)
    for split, labelled in figures.split_totals(balance).items():
        if not labelled:
            yield f"No example of {split} has a label."
        elif absent := [name for name, counts in balance.items() if not counts[split]]:
            yield f"{split} has no example of {counted(len(absent), 'class')}: {_listed(absent)}."
