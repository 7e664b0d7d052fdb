"""`open_records`: a split as a sequence of records."""

import bisect
import contextlib
import functools
import operator
import os
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardwright.reader.blocks import ShardReader, shard_readers
from shardwright.reader.decoding.columns import BatchError
from shardwright.reader.decoding.single import Record, RecordDecoder
from shardwright.reader.layout import BatchLayout, ImageSize, MediaRequest, media_request
from shardwright.reader.manifests import open_dataset, shard_counts
from shardwright.reader.request import Location, chosen_columns
from shardwright.schemas.format import mixture
from shardwright.schemas.format.index import FRAMING
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.io import storage
from shardwright.schemas.kernels.ndarrays import offsets_of
from shardwright.schemas.media.codecs import MediaError

_CACHED_BLOCKS = 32
"""So that reading in order, even on many threads, reads each block once."""
_MAX_KNOWN_RECORDS = 1 << 24
"""The places and lengths of so many are remembered, at about 5 bytes each."""
_MAX_OPEN_FILES = 64
"""The first shards that are read stay open, since opening one takes longer than reading a short record."""
_PLACES_OVERHEAD = 128
"""A block counts as at least so many records, for the sake of its Python objects."""


class _Places(NamedTuple):
    """Of the records of a block that has been verified."""

    offset: int
    edges: memoryview
    lengths: list[memoryview]
    """For each of the layout's `sequence_names`. A view gives an element sooner than an array does."""


@dataclass
class _Shard:
    reader: ShardReader
    block_records: int
    reads_singly: bool
    """Whether one record can be read, at little cost, without its block."""
    verified: dict[int, _Places]
    """By the block's number."""
    descriptor: int | None = None


class Records:
    """A split's records by position. Threads may share it, and it can be pickled."""

    def __init__(
        self, dataset: Dataset, split: str, columns: list[str] | None, image_size: ImageSize | None = None
    ) -> None:
        self._arguments = dataset, split, columns, image_size
        self._split = dataset.split(split)
        media = MediaRequest() if image_size is None else media_request(dataset, columns, image_size, False)
        self._layout = BatchLayout(dataset.manifest, self._split, columns, media)
        self._decoder = RecordDecoder(dataset.manifest, self._layout, media)
        stored = mixture.joined(dataset, dataset.manifest.splits) if self._split.parts else dataset
        self._firsts = offsets_of(shard_counts(stored.split(split)).num_examples).tolist()
        self._reader_of = shard_readers(stored, stored.split(split))
        read_block = functools.partial(_read_block, self._layout.sequence_names)
        self._block_of = functools.lru_cache(_CACHED_BLOCKS)(read_block)
        self._shards: dict[int, _Shard] = {}
        self._latest: _Places | None = None
        self._room = _MAX_KNOWN_RECORDS
        self._count, self._is_mixture = self._split.num_examples, bool(self._split.parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return Records, self._arguments

    def __repr__(self) -> str:
        """Grain keeps this in its checkpoints to recognize the source, so it describes the data and not its place."""
        dataset, split, columns, image_size = self._arguments
        size = "" if image_size is None else f", image_size={image_size!r}"
        return f"Records({dataset.manifest.generation!r}, {split!r}, length={len(self)}, columns={columns!r}{size})"

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Record]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Record:
        position, sources = operator.index(index), None
        if not -self._count <= position < self._count:
            raise IndexError(f"There is no record {position:,}: the split has {self._count:,}, numbered from 0.")
        position %= self._count
        if self._is_mixture:
            sources, places = mixture.stored_places(self._split, np.array([position]))
            position = int(places[0])
        number = bisect.bisect(self._firsts, position) - 1
        shard, record = self._shards.get(number) or self._open(number), position - self._firsts[number]
        try:
            framed, lengths = self._read(shard, record)
            values = self._decoder.decode(framed, lengths, sources)
        except (BatchError, MediaError) as error:
            raise shard.reader.record_error(record, str(error)) from None
        if values is None:
            raise shard.reader.record_error(record)
        return values

    def _open(self, number: int) -> _Shard:
        reader = self._reader_of(number)
        reads_singly = not (reader.shard.compression or storage.is_remote(reader.path))
        shard = _Shard(reader, reader.shard.block_records, reads_singly, {})
        if reads_singly and len(self._shards) < _MAX_OPEN_FILES:
            with contextlib.suppress(OSError):  # Reading a block will say what is wrong.
                shard.descriptor = os.open(reader.path, os.O_RDONLY)
                weakref.finalize(shard, os.close, shard.descriptor).atexit = False
        return self._shards.setdefault(number, shard)

    def _read(self, shard: _Shard, record: int) -> tuple[bytes, tuple[int, ...]]:
        """A framed record and its lengths. Once its block has matched the index, its own checksum is enough."""
        block, row = divmod(record, shard.block_records)
        places = shard.verified.get(block)
        if places is None or places is self._latest:
            places, data = self._block_of(shard.reader, block)
            framed = data[places.edges[row] : places.edges[row + 1]]
            if shard.reads_singly and self._room > 0 and block not in shard.verified:
                shard.verified[block], self._room = places, self._room - max(len(places.edges), _PLACES_OVERHEAD)
            self._latest = shard.verified.get(block)
        else:
            start = places.edges[row]
            framed = shard.reader.framed_record(
                record, places.offset + start, places.edges[row + 1] - start, shard.descriptor
            )
        return framed, tuple([each[row] for each in places.lengths])


def _read_block(sequence_names: list[str], reader: ShardReader, block: int) -> tuple[_Places, bytes]:
    entry = reader.entry(block)
    edges = offsets_of(entry.sizes + FRAMING).astype(np.min_scalar_type(entry.num_bytes))
    lengths = [entry.lengths[name].astype(np.uint32).data for name in sequence_names]
    return _Places(entry.offset, edges.data, lengths), reader.data(entry)


def open_records(
    manifest: Location,
    split: str = "train",
    *,
    columns: Iterable[str] | None = None,
    image_size: ImageSize | None = None,
) -> Records:
    """Open a split for random access, with `len(records)` and `records[i]`, as Grain and PyTorch expect of a source.

    A record is a dict of NumPy arrays and scalars, with no padding, and a string is `bytes`. The first access to
    a block reads and verifies all of it, and so does every access to a shard that is compressed or in a bucket.
    `read_batches` is much faster wherever its order will do.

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
