"""Which source fills each place of a mixture. It is a closed function of the place, in integers.

The sources are halved again and again. Of the first `n` places that a group fills, its first half fills `n` times its
share, rounded to the nearest. So each source is within half an example, for each halving, of its exact share.
Stored runs depend on this function.
"""

import itertools
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from shardwright.schemas.format.manifest import Split
from shardwright.schemas.kernels.ndarrays import Ints

N = TypeVar("N", int, Ints)


class Schedule:
    """The places of a weighted split. With several lanes, a place holds one example for each.

    In each epoch, a phase goes on where it stopped in the epoch before. So rounding does not add up.
    """

    def __init__(self, split: Split, lanes: int = 1) -> None:
        assert split.phases is not None
        starts = [*(-(-phase.start // lanes) for phase in split.phases), -(-split.num_examples // lanes)]
        self._spans = [range(start, stop) for start, stop in itertools.pairwise(starts)]
        self._weights = [phase.weights for phase in split.phases]

    def counts_before(self, epoch: int, place: int) -> Ints:
        """How many places each part has filled before this one, since the start of epoch 0."""
        done = (epoch * len(span) + min(max(place - span.start, 0), len(span)) for span in self._spans)
        return np.sum(list(map(_counts, self._weights, done)), axis=0)

    def locate(self, epoch: int, places: Ints) -> tuple[Ints, Ints]:
        """The part that fills each place, and how many places it has filled before."""
        parts, turns = np.empty((2, len(places)), np.int64)
        phases = np.searchsorted([span.start for span in self._spans], places, "right") - 1
        for phase in np.unique(phases).tolist():
            span, weights, chosen = self._spans[phase], self._weights[phase], phases == phase
            first = epoch * len(span) % sum(weights)  # The pattern repeats after that many places.
            parts[chosen], within = _locate(weights, places[chosen] - span.start + first)
            turns[chosen] = within + (self.counts_before(epoch, span.start) - _counts(weights, first))[parts[chosen]]
        return parts, turns


def stored_places(split: Split, positions: Ints) -> tuple[Ints, Ints]:
    """For the records of a mixture's unshuffled split: their sources, and their positions among its joined parts."""
    parts = split.parts or ()
    sizes = np.array([part.num_examples for part in parts])
    firsts = np.cumsum(sizes) - sizes
    if split.phases:
        found, turns = Schedule(split).locate(0, positions)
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
