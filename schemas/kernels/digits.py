"""Reading decimal digits in compiled loops, eight at a time, so that no branch depends on a number's length."""

import numpy as np

from shardwright.schemas.kernels.compiled import inlined
from shardwright.schemas.kernels.intrinsics import little_endian_at, load_word, trailing_zeros
from shardwright.schemas.kernels.ndarrays import Bytes

POWERS = 10.0 ** np.arange(23)
"""These powers and the integers up to `EXACT` are exact doubles, so one multiplication or division rounds correctly."""
EXACT = 1 << 53
_TENS = 10 ** np.arange(9, dtype=np.uint64)
_ZEROS, _TO_HIGH_BIT, _HIGH_BITS = (np.uint64(0x0101010101010101 * byte) for byte in (ord("0"), 0x80 - 10, 0x80))


@inlined
def _joined(word: np.uint64, scale: int, width: int, mask: int) -> np.uint64:
    """Join each pair of fields that are `width` bits wide. The lower field is the more significant."""
    return (word * np.uint64((scale << width) + 1) >> np.uint64(width)) & np.uint64(mask)


@inlined
def last_values(word: np.uint64, count: int) -> np.uint64:
    """The last `count` bytes of a word of text, as values from 0 to 9 if they are digits. The others become zeros."""
    half = np.uint64(32 - 4 * min(max(count, 0), 8))  # One shift by 64 would be undefined.
    return (word ^ _ZEROS) >> half >> half << half << half


@inlined
def non_digits(values: np.uint64) -> np.uint64:
    """A word with a 1 in each byte whose value is above 9. After a byte that is not ASCII, any may have one."""
    return ((values + _TO_HIGH_BIT | values) & _HIGH_BITS) >> np.uint64(7)


@inlined
def value_of_digits(values: np.uint64) -> np.uint64:
    pairs = _joined(values, 10, 8, 0x00FF00FF00FF00FF)
    return _joined(_joined(pairs, 100, 16, 0x0000FFFF0000FFFF), 10_000, 32, 0xFFFFFFFF)


@inlined
def read_digits(data: Bytes, at: int, stop: int, number: int) -> tuple[int, int]:
    """Append the digits at `at` to `number`, modulo 2^64. Returns the result and the offset after the digits."""
    while True:
        word = load_word(data, at) if at + 8 <= len(data) else np.uint64(little_endian_at(data, at, len(data) - at))
        count = min(trailing_zeros(non_digits(word ^ _ZEROS)) >> 3, max(stop - at, 0))
        half = np.uint64(32 - 4 * count)
        word = value_of_digits((word ^ _ZEROS) << half << half)
        number, at = np.int64(np.uint64(number) * _TENS[np.uint64(count)] + word), at + count  # type: ignore[assignment]
        if count < 8:
            return number, at
