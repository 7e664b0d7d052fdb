"""Opens a large manifest without making an object for each shard.

A dataset of 10 TB has some 200,000 shards, and validating them all takes about ten seconds. The order needs only three
numbers of each, so the rest of a shard's entry is validated when the shard is first read.
`schemas.format.manifest.read_manifest` is the plain definition, and words every error about the manifest as a whole.
"""

import json
import operator
import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import google_crc32c
import msgspec
import numpy as np
import pydantic

from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format.manifest import DAMAGE_REMEDY, Dataset, Manifest, Shard, Split, read_manifest
from shardwright.schemas.io import storage, stored
from shardwright.schemas.kernels.ndarrays import Ints

_MIN_LAZY_BYTES = 1 << 20
"""A smaller manifest has under 3,000 shards, which are validated in about a tenth of a second."""

_Count = Annotated[int, msgspec.Meta(gt=0, lt=1 << 62)]
_Fields = dict[str, msgspec.Raw]


class ShardCounts(NamedTuple):
    """Some fields of `Shard`, with an element for each shard of a split."""

    num_examples: Ints
    block_records: Ints
    record_bytes: Ints


class _CountedShard(msgspec.Struct, gc=False):
    num_examples: _Count
    block_records: _Count
    record_bytes: _Count


class _LazyShards(Sequence[Shard]):
    """Stands for the tuple `Split.shards`, and keeps it as JSON."""

    def __init__(self, text: msgspec.Raw, path: str, split: str) -> None:
        self._arguments = text, path, split
        self._entries = msgspec.json.decode(text, type=list[msgspec.Raw])
        self.counts = _counts_of(msgspec.json.decode(text, type=list[_CountedShard]))

    def __reduce__(self) -> tuple[Any, ...]:
        return _LazyShards, self._arguments

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, number: Any) -> Any:
        try:
            return Shard.model_validate_json(bytes(self._entries[operator.index(number)]))
        except pydantic.ValidationError as error:
            _, path, split = self._arguments
            problem = f"splits.{split}.shards.{number}: {stored.first_problem(error)}"
            raise ShardwrightError(f"{path}: the manifest is damaged: {problem}. {DAMAGE_REMEDY}") from None


def open_dataset(location: str | os.PathLike[str]) -> Dataset:
    """Open a dataset to read its records. Its manifest may not be fit to write or to compare."""
    return Dataset.open(location, _read_manifest)


def shard_counts(split: Split) -> ShardCounts:
    shards: Sequence[Shard] = split.shards
    return shards.counts if isinstance(shards, _LazyShards) else _counts_of(shards)


def _counts_of(shards: Sequence[Shard | _CountedShard]) -> ShardCounts:
    return ShardCounts(*(np.fromiter(map(operator.attrgetter(name), shards), np.int64) for name in ShardCounts._fields))


def _read_manifest(path: str) -> Manifest:
    is_large = (storage.size(path) or 0) >= _MIN_LAZY_BYTES
    return (is_large and _parse_lazily(storage.read(path), path)) or read_manifest(path)


def _parse_lazily(data: bytes, path: str) -> Manifest | None:
    """Return None if anything is amiss."""
    try:
        raw_fields = msgspec.json.decode(msgspec.json.format(data, indent=-1), type=_Fields)
        raw_splits = msgspec.json.decode(raw_fields["splits"], type=dict[str, _Fields])
        shards = {name: _LazyShards(split["shards"], path, name) for name, split in raw_splits.items()}
        fields: dict[str, Any] = _parsed(raw_fields, without="splits") | {"splits": {}}
        for name, split in raw_splits.items():
            # For the validation of the other fields, the first shard stands for them all.
            stand_in = shards[name][0].replace(num_examples=sum(shards[name].counts.num_examples.tolist()))
            fields["splits"][name] = _parsed(split, without="shards") | {"shards": [stand_in]}
        if type(fields["format_version"]) is not int:
            return None
        if "checksum" in fields and fields["checksum"] != _checksum_of(raw_fields, raw_splits):
            return None
        manifest = Manifest.model_validate(fields)
    except (LookupError, RecursionError, ShardwrightError, ValueError, msgspec.MsgspecError):
        return None
    return manifest.replace(
        splits={name: split.replace(shards=shards[name]) for name, split in manifest.splits.items()}
    )


def _parsed(fields: _Fields, without: str) -> dict[str, Any]:
    return {name: json.loads(bytes(text)) for name, text in fields.items() if name != without}


def _checksum_of(fields: _Fields, splits: Mapping[str, _Fields]) -> str:
    """The checksum is of the JSON as Python spells it. The shards are spelled so already, if their paths are ASCII."""

    def respelled(texts: _Fields, without: str) -> dict[str, Any]:
        values = _parsed(texts, without)
        return texts | {name: msgspec.Raw(json.dumps(value, separators=(",", ":"))) for name, value in values.items()}

    covered = respelled(fields, "splits") | {"splits": {name: respelled(s, "shards") for name, s in splits.items()}}
    del covered["checksum"]
    return f"crc32c:{google_crc32c.value(msgspec.json.encode(covered)):08x}"
