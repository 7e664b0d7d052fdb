"""Reading the characters of valid UTF-8 in compiled loops."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas.kernels.compiled import inlined
from shardwright.schemas.kernels.ndarrays import Bytes
from shardwright.schemas.text.tokenizer import WHITESPACE


def character_set(characters: str) -> NDArray[np.bool_]:
    """A lookup table for `is_in`, indexed by code point."""
    table = np.zeros(max(map(ord, characters)) + 1, np.bool_)
    table[list(map(ord, characters))] = True
    return table


SPACES = character_set(WHITESPACE)


@inlined
def is_in(table: NDArray[np.bool_], code: int) -> bool:
    return code < len(table) and table[code]


@inlined
def character_at(data: Bytes, at: int) -> tuple[int, int]:
    """The code point that starts at offset `at`, and the offset of the next one."""
    code: Any = np.int64(data[at])
    if code < 0x80:
        return code, at + 1
    size = 2 if code < 0xE0 else 3 if code < 0xF0 else 4
    code &= 0x7F >> size
    for continuation in range(at + 1, at + size):
        code = (code << 6) | (np.int64(data[continuation]) & 0x3F)
    return code, at + size


@inlined
def skip_over(table: NDArray[np.bool_], data: Bytes, at: int, stop: int) -> int:
    """Skip the characters from `at` on that are in `table`, and return the offset after them."""
    while at < stop:
        code, next_at = character_at(data, at)
        if not is_in(table, code):
            break
        at = next_at
    return at
