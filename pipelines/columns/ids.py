"""Columns that are named as ids. One that names each row is no input, and a model embeds any other."""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from shardwright.schemas.columns import cells, nesting
from shardwright.schemas.format.permutation import scramble
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.hashing import hash_spans

_NAME = re.compile(
    r"(?i:(^|[\W_])(uu|gu|user|item|row|customer|product|order|session|account|movie|store)?id)$|[a-z]I[dD]$"
)
_SAMPLE_SIZE = 1024
"""The count of distinct ids is exact up to this many, and beyond it within about 3%."""
_UNIQUE_SHARE = 0.99
"""A few rows that were saved twice do not make a row's id something to learn from."""


def is_named_as_id(column: str) -> bool:
    return _NAME.search(column) is not None


@dataclass
class IdSample:
    """The smallest hashes of a column's values, with their counts. No order of merging changes it."""

    hashes: list[int] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    has_fractions: bool = False

    @classmethod
    def of(cls, leaves: pa.Array, parsed: cells.Cells | None = None) -> "IdSample":
        """`parsed` are the leaves, if they have been parsed already."""
        leaves, has_fractions = leaves.drop_null(), False
        if nesting.is_text(leaves) and (parsed is None or cells.TEXT in parsed.kinds):
            parsed = cells.as_numbers(leaves)
        if nesting.is_number(leaves):
            numbers = buffers.numbers_of(leaves)
            whole, has_fractions = _as_integers(numbers) if numbers.dtype.kind == "f" else (numbers, False)
            hashes = scramble(whole, 0)
        elif parsed and not (parsed.kinds == cells.HUGE_INT).any():
            is_int = parsed.kinds == cells.INT
            whole, has_fractions = _as_integers(parsed.floats[~is_int & (parsed.kinds > cells.NAN)])
            hashes = scramble(np.concatenate([parsed.ints[is_int], whole]), 0)
        elif nesting.is_text(leaves):
            hashes = hash_spans(*buffers.string_buffers(leaves))
        else:
            return cls()
        hashes >>= np.uint64(1)
        # Sorting the smallest eighth is enough if it fills the sample.
        found, counts = np.unique(hashes[hashes < 1 << 60], return_counts=True)
        if len(found) < _SAMPLE_SIZE:
            found, counts = np.unique(hashes, return_counts=True)
        return cls(found[:_SAMPLE_SIZE].tolist(), counts[:_SAMPLE_SIZE].tolist(), has_fractions)

    def merge(self, other: "IdSample") -> None:
        found, places = np.unique(np.array(self.hashes + other.hashes, np.int64), return_inverse=True)
        counts = np.bincount(places, self.counts + other.counts).astype(np.int64)
        self.hashes, self.counts = found[:_SAMPLE_SIZE].tolist(), counts[:_SAMPLE_SIZE].tolist()
        self.has_fractions |= other.has_fractions

    @property
    def is_unique(self) -> bool:
        return len(self.hashes) > _UNIQUE_SHARE * sum(self.counts)

    @property
    def num_distinct(self) -> int:
        """Hashes are spread evenly below 2^63, so the largest in a full sample shows how many there are."""
        if len(self.hashes) < _SAMPLE_SIZE:
            return len(self.hashes)
        return max(((_SAMPLE_SIZE - 1) << 63) // self.hashes[-1], _SAMPLE_SIZE)


def _as_integers(floats: np.ndarray) -> tuple[np.ndarray, bool]:
    """The values that are integers, and whether any other is a number."""
    floats = floats[~np.isnan(floats)].astype(np.float64)
    is_whole = (floats == np.trunc(floats)) & (np.abs(floats) < 2.0**63)
    return floats[is_whole].astype(np.int64), not is_whole.all()
