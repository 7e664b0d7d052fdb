"""Fast hashes of many short values. They are not cryptographic.

The order in which `WriteDataset` writes rows depends on them, so changing one changes the bytes of new datasets.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas.kernels import ndarrays
from shardwright.schemas.kernels.compiled import compiled, inlined
from shardwright.schemas.kernels.intrinsics import load_word
from shardwright.schemas.kernels.ndarrays import Bytes, Ints, frozen

Hashes = NDArray[np.uint64]


def hash_runs(values: NDArray, counts: Ints) -> Hashes:
    """Hash each run of consecutive values. `counts` gives the lengths of the runs."""
    offsets = ndarrays.offsets_of(counts) * values.itemsize
    return hash_spans(frozen(values.reshape(-1).view(np.uint8)), frozen(offsets))


@inlined
def mix(word: Any) -> Any:
    """The finalizer of SplitMix64. It is a bijection, and each input bit flips about half of the output bits."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@inlined
def _scramble(word: Any, key: Any) -> Any:
    """`permutation.scramble` of one word."""
    return mix(word * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key))


@compiled
def add_number_hashes(total: Hashes, values: NDArray, key: np.uint64, are_integers: bool) -> None:
    """Add each number's hash to its row's. An integer counts as the float that equals it, if it is small enough."""
    for row in range(len(total)):
        value = values[row]
        is_large = are_integers and not -(1 << 53) <= value <= 1 << 53
        word = np.uint64(np.int64(value)) if is_large else np.float64(value).view(np.uint64)
        total[row] += _scramble(_scramble(word, 1 + is_large), key)


@compiled
def hash_spans(data: Bytes, offsets: Ints) -> Hashes:
    """Hash the bytes between each offset and the next."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for span in range(len(hashes)):
        at, stop = offsets[span], offsets[span + 1]
        state = mix(np.uint64(stop - at + 1))
        while at + 8 <= stop:
            state = mix(state ^ load_word(data, at))
            at += 8
        for rest in range(at, stop):
            state = mix(state ^ np.uint64(data[rest]))
        hashes[span] = state
    return hashes


@inlined
def hash_padded(data: Bytes, start: int, stop: int) -> Any:
    """Hash some bytes, of which there is at least one. Seven more must follow them."""
    state = np.uint64(stop - start)
    while stop - start > 8:
        state = mix(state ^ load_word(data, start))
        start += 8
    return mix(state ^ load_word(data, start) << np.uint64(64 - 8 * (stop - start)))


@compiled
def absorb(states: Hashes, data: Bytes, offsets: Ints) -> None:
    """Mix the bytes between each offset and the next into a 128-bit hash, which is a row of `states`."""
    for span in range(len(states)):
        at, stop = offsets[span], offsets[span + 1]
        first = mix(states[span, 0] ^ np.uint64(stop - at + 1))
        second = mix(states[span, 1] + first)
        while at + 8 <= stop:
            first = mix(first ^ load_word(data, at))
            second = mix(second + first)
            at += 8
        word = np.uint64(0)
        for rest in range(at, stop):
            word = word << np.uint64(8) | np.uint64(data[rest])
        states[span, 0] = first = mix(first ^ word)
        states[span, 1] = mix(second + first)
