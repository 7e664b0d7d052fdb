"""Opens a large manifest without validating every shard.

A dataset of 10 TB has some 200,000 shards, and validating them all takes about ten seconds. The order needs only three
numbers of each, so the rest of a shard's entry is validated when the shard is first read.
`schemas.format.manifest.read_manifest` is the reference implementation, and words every error about the manifest as a
whole.
"""

import json
import operator
import os
import types
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
import pydantic

from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format.checksums import checksum_of
from shardwright.schemas.format.manifest import DAMAGE_REMEDY, Dataset, File, Manifest, Shard, Split, read_manifest
from shardwright.schemas.io import storage, stored
from shardwright.schemas.kernels.ndarrays import Ints

_MIN_LAZY_BYTES = 1 << 20
"""A smaller manifest has under 3,000 shards, which are validated in about a tenth of a second."""


class ShardCounts(NamedTuple):
    """Some fields of `Shard`, with an element for each shard of a split."""

    num_examples: Ints
    block_records: Ints
    record_bytes: Ints


class _LazyShards(Sequence[Shard]):
    """Stands for the tuple `Split.shards`."""

    def __init__(self, entries: list[msgspec.Struct], path: str, split: str) -> None:
        self._entries, self._path, self._split = entries, path, split
        self.counts = _counts_of(entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, number: Any) -> Any:
        try:
            return Shard.model_validate(msgspec.to_builtins(self._entries[operator.index(number)]))
        except pydantic.ValidationError as error:
            problem = f"splits.{self._split}.shards.{number}.{stored.first_problem(error)}"
            raise ShardwrightError(f"{self._path}: the manifest is damaged: {problem}. {DAMAGE_REMEDY}") from None


def _unvalidated(name: str, model: type[stored.Stored], **required: Any) -> Any:
    """Return a struct with the model's fields. Only those in `required` have a type."""
    fields = [(key, required[key]) if key in required else (key, Any, msgspec.UNSET) for key in model.model_fields]
    return msgspec.defstruct(name, fields, module=__name__, kw_only=True, forbid_unknown_fields=True, gc=False)


_COUNTS = dict.fromkeys(ShardCounts._fields, Annotated[int, msgspec.Meta(gt=0, lt=1 << 62)])
_FileEntry = _unvalidated("_FileEntry", File)
_ShardEntry = _unvalidated("_ShardEntry", Shard, index=_FileEntry, **_COUNTS)
_SplitEntry = _unvalidated("_SplitEntry", Split, shards=types.GenericAlias(list, _ShardEntry))
_Document = _unvalidated("_Document", Manifest, format_version=int, splits=types.GenericAlias(dict, (str, _SplitEntry)))


def open_dataset(location: str | os.PathLike[str]) -> Dataset:
    """Open a dataset to read its records. Its manifest may not be fit to write or to compare."""
    return Dataset.open(location, _read_manifest)


def shard_counts(split: Split) -> ShardCounts:
    shards: Sequence[Shard] = split.shards
    return shards.counts if isinstance(shards, _LazyShards) else _counts_of(shards)


def _counts_of(shards: Sequence[Any]) -> ShardCounts:
    return ShardCounts(*(np.fromiter(map(operator.attrgetter(name), shards), np.int64) for name in ShardCounts._fields))


def _read_manifest(path: str) -> Manifest:
    is_large = (storage.size(path) or 0) >= _MIN_LAZY_BYTES
    return (is_large and _parse_lazily(storage.read(path), path)) or read_manifest(path)


def _parse_lazily(data: bytes, path: str) -> Manifest | None:
    """Return None if anything is amiss."""
    try:
        fields = _fields_of(msgspec.json.decode(data, type=_Document))
        splits = fields["splits"] = {name: _fields_of(split) for name, split in fields["splits"].items()}
        if "checksum" in fields and fields["checksum"] != _checksum_of(fields):
            return None
        shards = {name: _LazyShards(split["shards"], path, name) for name, split in splits.items()}
        for name, split in splits.items():
            # For the validation of the other fields, the first shard stands for them all.
            split["shards"] = [shards[name][0].replace(num_examples=sum(shards[name].counts.num_examples.tolist()))]
        manifest = Manifest.model_validate(fields)
    except (IndexError, RecursionError, ShardwrightError, ValueError, msgspec.MsgspecError):
        return None
    return manifest.replace(
        splits={name: split.replace(shards=shards[name]) for name, split in manifest.splits.items()}
    )


def _fields_of(struct: msgspec.Struct) -> dict[str, Any]:
    return {name: value for name, value in msgspec.structs.asdict(struct).items() if value is not msgspec.UNSET}


def _checksum_of(fields: dict[str, Any]) -> str:
    """The checksum is of the JSON as Python spells it. msgspec spells the shards alike, if their paths are ASCII."""

    def spelled(values: dict[str, Any], except_for: str) -> dict[str, Any]:
        others = values.keys() - {except_for}
        return values | {name: msgspec.Raw(json.dumps(values[name], separators=(",", ":"))) for name in others}

    splits = {name: spelled(split, "shards") for name, split in fields["splits"].items()}
    covered = spelled(fields, "splits") | {"splits": splits}
    del covered["checksum"]
    return checksum_of(msgspec.json.encode(covered))
