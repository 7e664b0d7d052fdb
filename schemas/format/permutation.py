"""Seeded permutations that use only integer arithmetic, so that no library upgrade can change them.

Splits, shuffles and the order of an epoch all depend on these functions. Changing one changes stored data.
"""

import hashlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

_ROUNDS = 6
_MAX_TABLE = 256


def derive_key(*parts: int | str) -> int:
    """Hash the parts to a 64-bit key. Different parts give unrelated keys."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8], "little")


def scramble(values: ArrayLike, key: int) -> NDArray[np.uint64]:
    """Hash values to 64-bit numbers with SplitMix64's finalizer. Distinct values give distinct numbers."""
    mixed = np.array(values, ndmin=1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def permute(positions: ArrayLike, size: int, key: int) -> NDArray[np.int64]:
    """Apply a seeded permutation of `range(size)` to `positions`, without building the whole permutation.

    A Feistel network permutes the range up to the next power of four. A result outside `range(size)` is permuted
    again until it is inside, which is known as cycle walking.
    """
    half = np.uint64(max((size - 1).bit_length() + 1, 2) // 2)
    low = (np.uint64(1) << half) - np.uint64(1)
    keys = scramble(np.arange(_ROUNDS), key).tolist()
    result = np.array(positions, ndmin=1).astype(np.uint64)
    if len(result) and int(result.max()) >= size:
        raise ValueError(f"a position lies outside range({size})")

    def network(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
        left, right = values >> half, values & low
        for round_key in keys:
            left, right = right, left ^ (scramble(right, round_key) & low)
        return (left << half) | right

    # NumPy takes as long for a small range as for one value, so that is permuted once and then looked up.
    table = network(np.arange(1 << 2 * int(half), dtype=np.uint64)) if size <= _MAX_TABLE else None
    pending = np.arange(len(result))
    while len(pending):
        moved = result[pending] = network(result[pending]) if table is None else table[result[pending]]
        pending = pending[moved >= size]
    return result.astype(np.int64)
