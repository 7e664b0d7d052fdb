"""Which source fills each place of a mixture. It is a closed function of the place, in integers.

The sources are halved again and again. Of the first `n` places that a group fills, its first half fills `n` times its
share, rounded to the nearest. So each source is within half an example, for each halving, of its exact share.
Stored runs depend on this function.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from shardwright.schemas.format.manifest import Split
from shardwright.schemas.kernels.ndarrays import Ints

N = TypeVar("N", int, Ints)


class Schedule:
    """The places of one epoch of a weighted split. With several lanes, a place holds one example for each."""

    def __init__(self, split: Split, lanes: int = 1) -> None:
        assert split.phases is not None
        self.num_places = -(-split.num_examples // lanes)
        self._starts = [*(-(-phase.start // lanes) for phase in split.phases), self.num_places]
        self._weights = [phase.weights for phase in split.phases]

    def counts_before(self, place: int) -> Ints:
        """How many places each part has filled before this one."""
        spans = zip(self._weights, self._starts, self._starts[1:], strict=False)
        return np.sum([_counts(weights, max(min(place, stop) - start, 0)) for weights, start, stop in spans], axis=0)

    def locate(self, places: Ints) -> tuple[Ints, Ints]:
        """The part that fills each place, and how many places it has filled before."""
        parts, turns = np.empty((2, len(places)), np.int64)
        phases = np.searchsorted(self._starts[:-1], places, "right") - 1
        for phase in np.unique(phases).tolist():
            start, chosen = self._starts[phase], phases == phase
            found, within = _locate(self._weights[phase], places[chosen] - start)
            parts[chosen], turns[chosen] = found, within + self.counts_before(start)[found]
        return parts, turns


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
