"""From the shares that the user asked for to the sizes of the splits."""

import itertools

import numpy as np

from shardwright.pipelines.core.options import SplitShare
from shardwright.schemas.errors import ShardwrightError, option

GROUP_BINS = 1 << 16
"""Groups are hashed into this many bins, and splits are ranges of bins."""


def split_sizes(shares: list[SplitShare], count: int, what: str, may_be_empty: bool) -> list[int]:
    """Divide `count` things, which messages call `what`."""
    numbers = [share for share in shares if share != "rest"]
    if numbers and isinstance(numbers[0], int):
        sizes = [count - int(sum(numbers)) if share == "rest" else int(share) for share in shares]
        if sum(sizes) != count or min(sizes) < 1:
            raise ShardwrightError(
                f"The counts in {option('split')} add up to {sum(numbers):,}, and there are {count:,} {what}. "
                "Make them agree, give one split `rest`, or give fractions like 0.8."
            )
        return sizes
    fractions = np.array([1 - sum(numbers) if share == "rest" else share for share in shares], np.float64)
    sizes = np.diff(np.floor(np.cumsum(fractions) / fractions.sum() * count + 0.5), prepend=0).astype(int).tolist()
    if count < len(sizes) and not may_be_empty:
        raise ShardwrightError(f"There are {count:,} {what} for {len(sizes)} splits. Add data, or split another way.")
    while 0 in sizes and not may_be_empty:
        sizes[sizes.index(max(sizes))] -= 1
        sizes[sizes.index(0)] = 1
    return sizes


def group_cuts(bins: dict[int, int], sizes: list[int]) -> list[int]:
    """The bin at which each split ends, given the rows in each bin. Every split gets at least one group."""
    keys = sorted(bins)
    if len(keys) < len(sizes):
        raise ShardwrightError(f"There are {len(keys)} groups for {len(sizes)} splits. Check {option('group')}.")
    lasts = last_bins([bins[key] for key in keys], sizes)
    return [*((keys[last] + keys[last + 1] + 1) // 2 for last in lasts), GROUP_BINS]


def last_bins(counts: list[int], sizes: list[int]) -> list[int]:
    """For each split but the last, the index of the bin that ends it nearest to its size. Each gets one or more."""
    running, lasts = np.cumsum(counts), [-1]
    for done, wanted in enumerate(itertools.accumulate(sizes[:-1]), 1):
        nearest = max(int(np.abs(running - wanted).argmin()), lasts[-1] + 1)
        lasts.append(min(nearest, len(counts) - 1 - (len(sizes) - done)))
    return lasts[1:]
