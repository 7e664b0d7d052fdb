"""`open_records`: a split as a sequence of records."""

import bisect
import functools
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from shardwright.reader.blocks import BlockEntry, ShardReader, shard_readers
from shardwright.reader.decoding.chunk import ChunkBuffer, batches_of
from shardwright.reader.decoding.columns import BatchError
from shardwright.reader.decoding.media import MediaDecoder
from shardwright.reader.decoding.rows import RowDecoder
from shardwright.reader.layout import BatchLayout, ImageSize, MediaRequest, media_request
from shardwright.reader.manifests import open_dataset, shard_counts
from shardwright.reader.request import Location, chosen_columns
from shardwright.schemas.features.registry import type_of
from shardwright.schemas.format import mixture
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.mixture import stored_places
from shardwright.schemas.kernels.ndarrays import Bytes, Ints, as_bytes, offsets_of
from shardwright.schemas.media.codecs import MediaError

Record = dict[str, Any]

_CACHED_BLOCKS = 32
"""So that reading in order, even on many threads, reads each block once."""


class Records:
    """A split's records by position. Threads may share it, and it can be pickled."""

    def __init__(
        self, dataset: Dataset, split: str, columns: list[str] | None, image_size: ImageSize | None = None
    ) -> None:
        self._arguments = dataset, split, columns, image_size
        self._split = dataset.split(split)
        media = MediaRequest() if image_size is None else media_request(dataset, columns, image_size, False)
        self._layout = BatchLayout(dataset.manifest, self._split, columns, media)
        # Without an `image_size`, each image has its own size, so it is decoded after the rest of its record.
        self._whole = [n for n, f in self._layout.features.items() if type_of(f).is_decoded_by_default(f)]
        self._media = MediaDecoder(dataset.manifest, media)
        self._decoder = RowDecoder(dataset.manifest.features, self._layout)
        stored = mixture.joined(dataset, dataset.manifest.splits) if self._split.parts else dataset
        self._firsts = offsets_of(shard_counts(stored.split(split)).num_examples).tolist()
        self._reader_of = shard_readers(stored, stored.split(split))
        self._block_of = functools.lru_cache(_CACHED_BLOCKS)(_read_block)

    def __reduce__(self) -> tuple[Any, ...]:
        return Records, self._arguments

    def __repr__(self) -> str:
        """Grain keeps this in its checkpoints to recognize the source, so it describes the data and not its place."""
        dataset, split, columns, image_size = self._arguments
        size = "" if image_size is None else f", image_size={image_size!r}"
        return f"Records({dataset.manifest.generation!r}, {split!r}, length={len(self)}, columns={columns!r}{size})"

    def __len__(self) -> int:
        return self._split.num_examples

    def __iter__(self) -> Iterator[Record]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Record:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"There is no record {position:,}: the split has {len(self):,}, numbered from 0.")
        position, sources = position % len(self), None
        if self._split.parts:
            sources, places = stored_places(self._split, np.array([position]))
            position = int(places[0])
        shard = bisect.bisect(self._firsts, position) - 1
        reader, record = self._reader_of(shard), position - self._firsts[shard]
        block, row = divmod(record, reader.shard.block_records)
        entry, starts, data = self._block_of(reader, block)

        layout, sizes = self._layout, entry.sizes[row : row + 1]
        lengths = {name: int(entry.lengths[name][row]) for name in layout.sequence_names}
        steps = np.array([[lengths.get(group.names[0], 1) for group in layout.groups]])
        buffer = ChunkBuffer(layout, steps, 1, int(sizes[0]), lambda size: np.empty(size, np.uint8))
        buffer.destination.lengths[:, 0] = list(lengths.values())
        if self._decoder.decode(data, starts[row : row + 1], sizes, buffer.destination) is not None:
            raise reader.record_error(record)
        try:
            if layout.media or layout.moves_targets:
                self._media.decode(data, starts[row : row + 1], sizes, layout, buffer.destination, 0, np.zeros((1, 4)))
            chunk = buffer.finish(1, np.zeros((1, 1), np.int64), entry.document_starts[row : row + 1], sources)
            [batch] = batches_of(chunk, layout)
            values = {name: batch[name][0] for name in layout.features}
            return values | {name: self._media.whole(name, values[name]) for name in self._whole}
        except (BatchError, MediaError) as error:
            raise reader.record_error(record, str(error)) from None


def _read_block(reader: ShardReader, block: int) -> tuple[BlockEntry, Ints, Bytes]:
    entry = reader.entry(block)
    return entry, entry.starts, as_bytes(reader.data(entry))


def open_records(
    manifest: Location,
    split: str = "train",
    *,
    columns: Iterable[str] | None = None,
    image_size: ImageSize | None = None,
) -> Records:
    """Open a split for random access, with `len(records)` and `records[i]`, as Grain and PyTorch expect of a source.

    A record is a dict of NumPy arrays and scalars, with no padding, and a string is `bytes`. Each access reads and
    verifies the record's whole block, so `read_batches` is much faster wherever its order will do.

    Args:
        manifest: The path of a manifest.json or of its folder. It may be local, `gs://` or `s3://`.
        split: The split's name.
        columns: The features to decode. By default, all of them.
        image_size: As in `read_batches`. By default, each image has its own size.

    Raises:
        ShardwrightError: The manifest cannot be read, or, on access, a shard is missing or damaged.
    """
    dataset = open_dataset(manifest)
    return Records(dataset, split, chosen_columns(dataset, columns), image_size)
