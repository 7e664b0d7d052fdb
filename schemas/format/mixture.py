"""A mixture: a manifest whose splits have no shards of their own, and name parts of other datasets instead."""

import os
from collections.abc import Callable, Collection
from typing import NamedTuple

from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format.manifest import SOURCE, Dataset, Split
from shardwright.schemas.io import storage

Opener = Callable[[str | os.PathLike[str]], Dataset]
_REMEDY = "Restore it, or make the mixture again with `prep mix`."


class OpenPart(NamedTuple):
    source: int
    dataset: Dataset
    split: Split
    """Without any shards that were appended after the mixture was made."""


def open_parts(mixture: Dataset, split: Split, open_dataset: Opener = Dataset.open) -> list[OpenPart]:
    """Open the sources of one of a mixture's splits, and check that they still hold what it was made of."""
    opened = []
    for part in split.parts or ():
        source = (mixture.manifest.sources or ())[part.source]
        path = storage.join(mixture.folder, source.path)
        try:
            dataset = open_dataset(path)
        except storage.MissingFileError:
            raise ShardwrightError(f"{mixture.location}: its source {path} is missing. {_REMEDY}") from None
        own = dataset.manifest.splits.get(part.split)
        if own and len(own.shards) > part.num_shards:
            shards = tuple(own.shards[number] for number in range(part.num_shards))
            own = own.replace(shards=shards, num_examples=sum(shard.num_examples for shard in shards))
        if own is None or (dataset.manifest.generation, own.num_examples) != (source.generation, part.num_examples):
            raise ShardwrightError(f"{mixture.location}: its source {path} is now another dataset. {_REMEDY}")
        opened.append(OpenPart(part.source, dataset, own))
    return opened


def open_sources(mixture: Dataset) -> list[Dataset]:
    """The datasets that a mixture is made of, in its order."""
    splits = mixture.manifest.splits.values()
    by_number = {part.source: part.dataset for split in splits for part in open_parts(mixture, split)}
    return [by_number[number] for number in sorted(by_number)]


def joined(mixture: Dataset, names: Collection[str]) -> Dataset:
    """Some of a mixture's splits as those of a plain dataset, in which each holds its parts once, end to end."""
    manifest, splits = mixture.manifest, {}
    for name in names:
        split, shards = mixture.split(name), []
        for part in open_parts(mixture, split):
            folder = storage.parent((manifest.sources or ())[part.source].path)
            for shard in part.split.shards:
                index = shard.index.replace(path=storage.join(folder, shard.index.path))
                shards.append(shard.replace(path=storage.join(folder, shard.path), index=index))
        num_examples = sum(shard.num_examples for shard in shards)
        splits[name] = split.replace(shards=tuple(shards), num_examples=num_examples, phases=None)
    features = {name: feature for name, feature in manifest.features.items() if name != SOURCE}
    return Dataset(mixture.folder, manifest.replace(features=features, splits=splits, sources=None), mixture.name)
