"""`read_arrow`: a split as an Arrow table, with the values that people would write in place of ids and fill values."""

from __future__ import annotations

import importlib.util
import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from shardwright.reader.blocks import BlockEntry, ShardReader
from shardwright.reader.decoding.columns import BatchError, FlatColumn, decode_columns
from shardwright.reader.examples import ListKind
from shardwright.reader.manifests import open_dataset
from shardwright.reader.request import Location, check_columns
from shardwright.schemas.errors import ShardwrightError, quote
from shardwright.schemas.features.base import DatasetView, FlatBatch
from shardwright.schemas.features.registry import layout_companions, type_of
from shardwright.schemas.format import mixture
from shardwright.schemas.format.features import Feature, companions, names_by_key
from shardwright.schemas.format.manifest import SOURCE, Dataset, Shard
from shardwright.schemas.kernels.compiled import imported_later
from shardwright.schemas.kernels.ndarrays import Bytes, Ints, as_bytes, offsets_of

if TYPE_CHECKING:
    import pyarrow as pa
else:
    pa = imported_later("pyarrow")  # The reader may be installed without it.

BATCH_BYTES = 4 << 20
"""The records in one batch of rows."""


class TableView:
    """A dataset's features as the columns of a table.

    Attributes:
        features: Those of a row. In a packed dataset a row is a document.
        names: The columns of each.
        owners: The feature that each column comes from, in the order of the columns.
        has_whole_rows: Whether each record is a row, so that any block can be read alone.
    """

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._view = dataset, DatasetView(dataset)
        self.features = stored = dataset.manifest.features
        for name, feature in stored.items():
            self.features = type_of(feature).row_features(name, self.features)
        self.has_whole_rows, added = self.features == stored, companions(self.features)
        self.names = {n: type_of(f).source_names(self._view, n) for n, f in self.features.items() if n not in added}
        self.owners = {column: name for name, columns in self.names.items() for column in columns}

    def schema(self, columns: list[str]) -> pa.Schema:
        nothing = {name: _flat(name, feature, None, 0) for name, feature in self.features.items()}
        return self._as_columns(nothing, columns).schema

    def read(self, split: str, columns: list[str], blocks: slice = slice(None)) -> Iterator[pa.RecordBatch]:
        """`blocks` are numbered through all the split's shards."""
        stored = self._dataset.manifest.features
        wanted = {self.owners[column]: stored[self.owners[column]] for column in columns}
        wanted |= {name: feature for name, feature in stored.items() if layout_companions({name: feature})}
        wanted |= {name: stored[name] for name in companions(wanted)}
        for dataset, shards, source in self._parts(split):
            in_records = {name: feature for name, feature in wanted.items() if source is None or name != SOURCE}
            batches = _decoded(dataset, shards, blocks, in_records)
            for name, feature in wanted.items():
                batches = type_of(feature).whole_rows(name, stored, batches)
            for batch in batches:
                if source is not None:
                    ones = np.ones_like(next(iter(batch.values()))[1])
                    batch[SOURCE] = pa.array(source * ones), ones
                yield self._as_columns(batch, columns)

    def _parts(self, split: str) -> Iterator[tuple[Dataset, Iterable[Shard], int | None]]:
        """A mixture gives each of its sources once."""
        own = self._dataset.split(split)
        for part in mixture.open_parts(self._dataset, own):
            yield part.dataset, part.split.shards, part.source
        if not own.parts:
            yield self._dataset, own.shards, None

    def _as_columns(self, batch: FlatBatch, columns: list[str]) -> pa.RecordBatch:
        made: dict[str, pa.Array] = {}
        for name in dict.fromkeys(map(self.owners.__getitem__, columns)):
            arrays = type_of(self.features[name]).source_columns(self._view, name, _nested(name, self.features, batch))
            made |= zip(self.names[name], arrays, strict=True)
        return pa.record_batch([made[column] for column in columns], columns)


def _decoded(
    dataset: Dataset, shards: Iterable[Shard], blocks: slice, features: dict[str, Feature]
) -> Iterator[FlatBatch]:
    first = 0
    for shard in shards:
        start, stop = (blocks.start or 0) - first, shard.num_blocks if blocks.stop is None else blocks.stop - first
        numbers, first = range(max(start, 0), min(stop, shard.num_blocks)), first + shard.num_blocks
        reader, at_once = ShardReader(dataset, shard), BATCH_BYTES * shard.num_blocks // shard.record_bytes + 1
        for place in range(0, len(numbers), at_once):
            entries = list(map(reader.entry, numbers[place : place + at_once]))
            try:
                yield _decode(entries, reader.blocks_data(entries), features)
            except BatchError as error:
                raise reader.record_error(numbers[place] * shard.block_records + error.row, str(error)) from None


def _decode(entries: list[BlockEntry], blocks: list[bytes], features: dict[str, Feature]) -> FlatBatch:
    offsets = itertools.accumulate(map(len, blocks), initial=0)
    starts = np.concatenate([entry.starts + offset for entry, offset in zip(entries, offsets, strict=False)])
    sizes = np.concatenate([entry.sizes for entry in entries])
    names = names_by_key(features)
    found = {names[c.name]: c for c in decode_columns(as_bytes(b"".join(blocks)), starts, sizes, names.__contains__)}
    batch = {name: _flat(name, feature, found.get(name), len(sizes)) for name, feature in features.items()}
    return batch or {SOURCE: (pa.nulls(len(sizes)), np.ones_like(sizes))}  # It only counts the rows.


def _flat(name: str, feature: Feature, column: FlatColumn | None, num_rows: int) -> tuple[pa.Array, Ints]:
    """An adopted record may lack a sequence, which is then empty."""
    kind = pa.type_for_alias({"string": "large_string", "bytes": "large_binary"}.get(feature.dtype, feature.dtype))
    values, counts = pa.array([], kind), np.zeros(num_rows, np.int64)
    misfit = f"{quote(name)} is not the {feature} that the manifest describes"
    if column and column.kind != ListKind.of(feature.encoding):
        raise BatchError(int(column.rows[0]), misfit)
    if column and column.string_offsets is None:
        values, counts[column.rows] = pa.array(column.values.astype(feature.dtype, copy=False)), column.counts
    elif column and column.string_offsets is not None and not feature.is_numeric:
        values, counts[column.rows] = _strings(column.values, column.string_offsets, kind), column.counts
    elif column and column.string_offsets is not None:
        element = np.dtype(feature.dtype).newbyteorder("<")
        counts[column.rows] = np.diff(column.string_offsets[offsets_of(column.counts)]) // element.itemsize
        values = pa.array(column.values[: counts.sum() * element.itemsize].view(element))
    for row in np.flatnonzero(counts % feature.width if feature.is_variable else counts != feature.width)[:1].tolist():
        raise BatchError(row, misfit)
    return values, counts


def _strings(data: Bytes, offsets: Ints, kind: pa.DataType) -> pa.Array:
    return pa.Array.from_buffers(kind, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def _nested(name: str, features: dict[str, Feature], batch: FlatBatch) -> pa.Array:
    """A feature in its shape, without padding, and with a null wherever it is missing."""
    feature, (values, counts), is_missing = features[name], batch[name], None
    if feature.present:
        is_missing = batch[feature.present][0].to_numpy() == 0
        if features[feature.present].shape or not feature.shape:
            values, is_missing = values.take(pa.array(np.arange(len(values)), mask=is_missing)), None
    if not feature.shape:
        return values
    for size in reversed(feature.shape[1:]):
        values, counts = pa.FixedSizeListArray.from_arrays(values, size), counts // (size or 1)
    if not feature.is_sequence and is_missing is None:
        return pa.FixedSizeListArray.from_arrays(values, feature.shape[0])
    if feature.mask or (is_missing is not None and is_missing.any()):
        is_kept = batch[feature.mask][0].to_numpy() > 0 if feature.mask else np.ones(len(values), np.bool_)
        is_kept = is_kept if is_missing is None else is_kept & ~is_missing.repeat(counts)
        values, counts = values.filter(is_kept), np.diff(offsets_of(is_kept)[offsets_of(counts)])
    mask = None if is_missing is None else pa.array(is_missing)
    return pa.LargeListArray.from_arrays(offsets_of(counts), values, mask=mask)


def read_arrow(
    manifest: Location, split: str = "train", *, columns: Iterable[str] | None = None
) -> pa.RecordBatchReader:
    """Stream a split as Arrow batches, for pandas (`.read_pandas()`), Polars or DuckDB. It needs `pyarrow`.

    Rows come in their stored order. Classes and categories are given by name, a missing value is null, a sequence has
    no padding, and an image or a clip is its file's bytes. Tokens give two columns: `text` and `ids`, or for another
    feature `<name>` and `<name>_ids`. A packed dataset gives a row for each document, and is first sorted in a
    temporary file. A mixture gives each of its sources once.

    Args:
        manifest: The path of a manifest.json, of its folder, or of a mixture. It may be local, `gs://` or `s3://`.
        split: The split's name.
        columns: The columns to read. By default, all of them.

    Raises:
        ShardwrightError: At the call, if the manifest cannot be read or an argument is not valid. While reading, if a
            shard is missing or damaged.
    """
    if importlib.util.find_spec("pyarrow") is None:
        raise ShardwrightError("read_arrow needs Arrow. Install it with `pip install pyarrow`.")
    view = TableView(dataset := open_dataset(manifest))
    dataset.split(split)
    names = list(dict.fromkeys(view.owners if columns is None else [columns] if isinstance(columns, str) else columns))
    check_columns(dataset, names, view.owners, "column")
    return pa.RecordBatchReader.from_batches(view.schema(names), view.read(split, names))
