"""A mixture: a manifest whose splits have no shards of their own, and name parts of other datasets instead.

The source that fills each place is a closed function of the place, in integers, on which stored runs depend. The
sources are halved again and again. Of the first `n` places that a group fills, its first half fills `n` times its
share, rounded to the nearest. So each source is within half an example, for each halving, of its exact share.
"""

import os
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format.manifest import SOURCE, Dataset, Split
from shardwright.schemas.io import storage
from shardwright.schemas.kernels.ndarrays import Ints

Opener = Callable[[str | os.PathLike[str]], Dataset]
_REMEDY = "Restore it, or make the mixture again with `prep mix`."
N = TypeVar("N", int, Ints)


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


class Schedule:
    """The places of a weighted split. With several lanes, a place holds one example for each.

    The examples of all epochs are laid end to end and cut into places, so a place may span the end of an epoch. It
    belongs to the epoch and the phase of its first example. In each epoch, a phase goes on where it stopped in the
    epoch before. So rounding does not add up.
    """

    def __init__(self, split: Split, lanes: int = 1, examples_per_epoch: int | None = None) -> None:
        assert split.phases is not None
        self._lanes, self._epoch_size = lanes, examples_per_epoch or split.num_examples
        self._edges = np.minimum([*(phase.start for phase in split.phases), self._epoch_size], self._epoch_size)
        self._weights = [phase.weights for phase in split.phases]
        # After `lanes` epochs, an epoch starts with a whole place again, and the phases' sizes repeat.
        sizes = [np.diff(self._phase_edges(epoch)) for epoch in range(lanes)]
        self._filled = np.cumsum([np.zeros_like(sizes[0]), *sizes], axis=0)

    def counts_before(self, place: int) -> Ints:
        """How many places each part has filled before this one. Places are counted from the start of epoch 0."""
        return np.sum(list(map(_counts, self._weights, self._filled_before(place))), axis=0)

    def locate(self, places: Ints) -> tuple[Ints, Ints]:
        """The part that fills each place, and how many places it has filled before."""
        parts, turns = np.empty((2, len(places)), np.int64)
        epochs, positions = np.divmod(places * self._lanes, self._epoch_size)
        spans = epochs * len(self._weights) + np.searchsorted(self._edges, positions, "right") - 1
        for span in np.unique(spans).tolist():
            (epoch, phase), chosen = divmod(span, len(self._weights)), spans == span
            weights, start = self._weights[phase], int(self._phase_edges(epoch)[phase])
            first = self._filled_before(start)[phase] % sum(weights)  # The pattern repeats after that many places.
            parts[chosen], within = _locate(weights, places[chosen] - start + first)
            turns[chosen] = within + (self.counts_before(start) - _counts(weights, first))[parts[chosen]]
        return parts, turns

    def _phase_edges(self, epoch: int) -> Ints:
        """The first place of each phase of an epoch, and then that of the next epoch."""
        return -(-(epoch * self._epoch_size + self._edges) // self._lanes)

    def _filled_before(self, place: int) -> list[int]:
        """How many of the places before this one belong to each phase."""
        epoch = place * self._lanes // self._epoch_size
        cycles, within = divmod(epoch, self._lanes)
        return (
            cycles * self._filled[-1] + self._filled[within] + np.diff(self._phase_edges(epoch).clip(max=place))
        ).tolist()


def stored_places(split: Split, positions: Ints) -> tuple[Ints, Ints]:
    """For the records of a mixture's unshuffled split: their sources, and their positions among its joined parts."""
    parts = split.parts or ()
    sizes = np.array([part.num_examples for part in parts])
    firsts = np.cumsum(sizes) - sizes
    if split.phases:
        found, turns = Schedule(split).locate(positions)
        positions = firsts[found] + turns % sizes[found]
    return np.array([part.source for part in parts])[np.searchsorted(firsts, positions, "right") - 1], positions


def _first_half(weights: Sequence[int], count: N) -> N:
    total = sum(weights) or 1
    return (count * sum(weights[: len(weights) // 2]) + total // 2) // total


def _counts(weights: Sequence[int], count: int) -> list[int]:
    if len(weights) == 1:
        return [count]
    middle, first = len(weights) // 2, _first_half(weights, count)
    return _counts(weights[:middle], first) + _counts(weights[middle:], count - first)


def _locate(weights: Sequence[int], places: Ints) -> tuple[Ints, Ints]:
    parts, turns = np.zeros_like(places), places.copy()
    if len(weights) > 1 and len(places):
        middle, before = len(weights) // 2, _first_half(weights, places)
        is_first = _first_half(weights, places + 1) > before
        parts[is_first], turns[is_first] = _locate(weights[:middle], before[is_first])
        parts[~is_first], turns[~is_first] = _locate(weights[middle:], (places - before)[~is_first])
        parts[~is_first] += middle
    return parts, turns
