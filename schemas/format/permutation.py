"""Seeded order from integer arithmetic alone, so that no library's upgrade can change it.

Splits, shuffles and the order of an epoch all rest on these functions. Changing one changes stored data.
"""

import hashlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

_ROUNDS = 6


def derive_key(*parts: int | str) -> int:
    """A 64-bit key that is unrelated to the key of any other list of parts."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8], "little")


def scramble(values: ArrayLike, key: int) -> NDArray[np.uint64]:
    """Random-looking 64-bit numbers that are distinct for distinct values (SplitMix64's finalizer)."""
    mixed = np.array(values, ndmin=1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def permute(positions: ArrayLike, size: int, key: int) -> NDArray[np.int64]:
    """Where a seeded permutation of range(size) sends `positions`, without building the permutation.

    A Feistel network permutes the next power of four; a result past `size` goes through it again.
    """
    half = np.uint64(max((size - 1).bit_length() + 1, 2) // 2)
    low = (np.uint64(1) << half) - np.uint64(1)
    keys = scramble(np.arange(_ROUNDS), key).tolist()
    result = np.array(positions, ndmin=1).astype(np.uint64)
    if len(result) and int(result.max()) >= size:
        raise ValueError(f"a position lies outside range({size})")
    unsettled = np.arange(len(result))
    while len(unsettled):
        left, right = result[unsettled] >> half, result[unsettled] & low
        for round_key in keys:
            left, right = right, left ^ (scramble(right, round_key) & low)
        moved = result[unsettled] = (left << half) | right
        unsettled = unsettled[moved >= size]
    return result.astype(np.int64)
