"""From the shares that the user asked for to the sizes of the splits."""

import itertools

import numpy as np

from shardwright.pipelines.core.options import Options, SplitShare
from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.format.naming import TRAIN

GROUP_BINS = 1 << 16
"""Groups are hashed into this many bins, and each bin belongs to one split."""


def ordered_shares(options: Options) -> dict[str, SplitShare]:
    """The splits in the order of their cuts. By time, train is the first and test the last."""
    if options.time:
        return dict(sorted(options.split, key=lambda pair: (pair[0] != TRAIN, pair[0] == "test")))
    return dict(options.split)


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


def top_up(shares: list[SplitShare], held: list[int], count: int) -> list[int]:
    """Divide `count` more things among splits that hold some already, so that all of them come near the shares."""
    total, numbers = sum(held) + count, [share for share in shares if share != "rest"]
    if numbers and isinstance(numbers[0], int) and len(numbers) < len(shares):
        wanted = [total - sum(numbers) if share == "rest" else share for share in shares]
    else:
        whole = sum(numbers) if len(numbers) == len(shares) else 1
        wanted = [*split_sizes([s if s == "rest" else s / whole for s in shares], total, "", may_be_empty=True)]
    lacking = np.maximum(np.subtract(wanted, held), 0)
    return split_sizes((lacking / lacking.sum()).tolist(), count, "", may_be_empty=True) if count else [0] * len(held)


def stratified_cuts(strata: dict[int, int], sizes: list[int]) -> dict[int, list[int]]:
    """Each split takes its share of what is left of each class. Rounding is carried on, so sizes are exact."""
    classes = sorted(strata)
    left = [strata[key] for key in classes]
    taken = []
    for size in sizes:
        whole = max(sum(left), 1)
        marks = [0, *((2 * size * running + whole) // (2 * whole) for running in itertools.accumulate(left))]
        taken.append([high - low for low, high in itertools.pairwise(marks)])
        left = [count - took for count, took in zip(left, taken[-1], strict=True)]
    return dict(zip(classes, np.cumsum(taken, axis=0).T.tolist(), strict=True))


def topped_up_strata(
    strata: dict[int, int], held_by_class: dict[int, list[int]], held: list[int], sizes: list[int]
) -> dict[int, list[int]]:
    """As `stratified_cuts`, for splits that hold rows already. A class's new rows go where it is short of its share."""
    classes = sorted(strata)
    counts, had = np.array([strata[key] for key in classes]), np.array([held_by_class[key] for key in classes])
    totals = np.add(held, sizes)
    lacking = np.outer(had.sum(axis=1) + counts, totals / totals.sum()) - had
    weights = np.maximum(lacking, 0) * np.greater(sizes, 0)
    taken = np.floor(weights * (counts / np.maximum(weights.sum(axis=1), counts))[:, None]).astype(np.int64)
    room, left = np.maximum(sizes - taken.sum(axis=0), 0), counts - taken.sum(axis=1)
    while left.any():
        # The rows that rounding left over go, one at a time, where they are lacking most and there is room.
        for row, split in zip(*np.unravel_index(np.argsort(taken - lacking, None, "stable"), taken.shape), strict=True):
            if left[row] and room[split]:
                taken[row, split], left[row], room[split] = taken[row, split] + 1, left[row] - 1, room[split] - 1
    return dict(zip(classes, np.cumsum(taken, axis=1).tolist(), strict=True))


def group_cuts(bins: dict[int, int], sizes: list[int]) -> list[int]:
    """The bin at which each split ends, given the rows in each bin. Every split gets at least one group."""
    keys = sorted(bins)
    if len(keys) < len(sizes):
        raise ShardwrightError(f"There are {len(keys)} groups for {len(sizes)} splits. Check {option('group')}.")
    lasts = last_bins([bins[key] for key in keys], sizes)
    return [*((keys[last] + keys[last + 1] + 1) // 2 for last in lasts), GROUP_BINS]


def nearest_ends(counts: list[int], sizes: list[int]) -> list[int]:
    """For each split but the last, the number of bins that ends it nearest to its size. A split may get none."""
    running = np.cumsum([0, *counts])
    return [int(np.abs(running - wanted).argmin()) for wanted in itertools.accumulate(sizes[:-1])]


def last_bins(counts: list[int], sizes: list[int]) -> list[int]:
    """For each split but the last, the index of the bin that ends it nearest to its size. Each gets one or more."""
    running, lasts = np.cumsum(counts), [-1]
    for done, wanted in enumerate(itertools.accumulate(sizes[:-1]), 1):
        nearest = max(int(np.abs(running - wanted).argmin()), lasts[-1] + 1)
        lasts.append(min(nearest, len(counts) - 1 - (len(sizes) - done)))
    return lasts[1:]
