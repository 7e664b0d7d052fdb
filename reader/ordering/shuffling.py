"""Shuffling the records of a window, and sorting them by length."""

import numpy as np

from shardwright.schemas.format.permutation import scramble
from shardwright.schemas.kernels.ndarrays import Ints

POOL_BATCHES = 16
"""Records are sorted by length within pools of this many batches. Larger pools pad less, but also mix less."""


def shuffled(count: int, key: int) -> Ints:
    """Return a seeded permutation of `range(count)`."""
    # `sort` is several times faster than `argsort`, so each random number carries its index in its low bits.
    bits = np.uint64(count.bit_length())
    packed = scramble(np.arange(count), key) << bits | np.arange(count, dtype=np.uint64)
    packed.sort()
    return (packed & ((np.uint64(1) << bits) - np.uint64(1))).astype(np.int64)


def narrowed(lengths: Ints) -> Ints:
    """Return the lengths in the smallest dtype that holds them, because narrow keys sort faster."""
    return lengths.astype(np.min_scalar_type(int(lengths.max())))


def sorted_in_pools(indices: Ints, lengths: Ints, batch_size: int) -> Ints:
    """Sort each pool of `indices` by `lengths[indices]`."""
    keys, pool = lengths[indices], POOL_BATCHES * batch_size
    pools = [np.argsort(keys[at : at + pool], kind="stable") + at for at in range(0, len(keys), pool)]
    return indices[np.concatenate(pools)] if pools else indices
