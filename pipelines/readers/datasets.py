"""A dataset of ours as an input. Each of its splits is a source, whose digest is that of the manifest."""

import functools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from shardwright.pipelines.core.request import InputPattern, Request
from shardwright.pipelines.core.sources import FileRange, Source
from shardwright.pipelines.readers.base import Reader
from shardwright.pipelines.readers.finding import single_file
from shardwright.schemas.columns.row_batch import RowBatch
from shardwright.schemas.errors import UsageError, option
from shardwright.schemas.format import naming
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.formatting import listed
from shardwright.schemas.io import storage

if TYPE_CHECKING:
    from shardwright.reader.arrow import TableView

FORMAT = "dataset"
EXPORTED_FROM = b"shardwright.exported_from"
"""In the metadata of a Parquet file that `prep export` wrote, the fingerprint of its dataset."""
_START = re.compile(rb'\s*\{\s*"format_version":\s*[0-9]+,\s*("checksum":\s*"[^"]*",\s*)?"generation"')
_START_BYTES = 256


def manifest_at(pattern: str) -> Source | None:
    """The manifest that an input names, itself or by its folder."""
    path = pattern if pattern.endswith(".json") else storage.join(pattern, naming.MANIFEST)
    if not (info := storage.info(path)) or not info.is_regular:
        return None
    return single_file(path, info) if _START.match(storage.read(path, 0, _START_BYTES)) else None


def first_dataset(request: Request) -> Dataset | None:
    """The request's first input, if that is a dataset."""
    first = next(iter(request.inputs), None)
    found = manifest_at(first.pattern) if isinstance(first, InputPattern) else None
    return Dataset.open(found.display_path) if found else None


def sources_of(file: Source, split: str | None, request: Request) -> list[Source]:
    """Rows stay in their splits, except that those of a split which the `split` option names are divided anew.

    Args:
        split: The one that the user gave the dataset to. It takes the split of that name, or else the only one.
    """
    dataset = Dataset.open(file.display_path)
    names, where = list(dataset.manifest.splits), dataset.display_path
    if dataset.manifest.sources:
        raise UsageError(f"{where} is a mixture. Give its sources as the inputs.")
    if storage.absolute(dataset.folder or ".") == storage.absolute(request.output):
        raise UsageError(f"{where} is both an input and the {option('output')}. Choose another output.")
    if split and split not in names and names[1:]:
        raise UsageError(f"{where} has no split {split}, but {listed(names)}. Name one of those, or none for them all.")
    divided = dict(request.options.split)
    return [
        file.replace(
            display_path=f"{where} ({name})",
            name=f"{dataset.title} ({name})",
            format=FORMAT,
            split=split or (TRAIN if name in divided else name),
            is_split_given=True,
            is_staged=True,
            named_bytes=sum(shard.record_bytes for shard in dataset.split(name).shards),
            stored_split=name,
        )
        for name in ([split] if split in names else names)
    ]


@functools.lru_cache(maxsize=1)
def _opened(path: str, stamp: int | None) -> tuple[Dataset, "TableView"]:
    from shardwright.reader.arrow import TableView  # Every job looks for manifests, and few have one to read.

    return (dataset := Dataset.open(path)), TableView(dataset)


class DatasetReader(Reader):
    """Its ranges count blocks."""

    @functools.cached_property
    def _block_rows(self) -> np.ndarray:
        """The number of records before each block."""
        shards = _opened(self.source.path, self.source.stamp)[0].split(self.source.stored_split or TRAIN).shards
        firsts = np.cumsum([0, *(shard.num_examples for shard in shards)])
        return np.concatenate(
            [np.arange(firsts[n], firsts[n + 1], each.block_records) for n, each in enumerate(shards)]
        )

    @property
    def _table(self) -> "TableView":
        return _opened(self.source.path, self.source.stamp)[1]

    def extent(self) -> int:
        return len(self._block_rows) if self._table.has_whole_rows else 1

    def may_hold_media(self) -> bool:
        return self._table.has_whole_rows

    def read(self, file_range: FileRange) -> Iterator[RowBatch]:
        columns = list(filter(self.wants, self._table.owners)) or list(self._table.owners)[:1]
        position, blocks = self._block_rows[file_range.start] + 1, slice(file_range.start, file_range.stop)
        for batch in self._table.read(self.source.stored_split or TRAIN, columns, blocks):
            yield RowBatch(dict(zip(columns, batch.columns, strict=True)), position + np.arange(len(batch)))
            position += len(batch)
