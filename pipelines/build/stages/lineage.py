"""Tracing the rows that a function returned to the rows that it was given, by the values that it left unchanged.

The function sees only the user's own columns, so there is no row number to follow.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Ints

UNKNOWN = -1
_MAX_KEY_COLUMNS = 16
"""More columns seldom tell more rows apart, and each costs two passes."""


class Lineage(NamedTuple):
    parents: Ints
    """For each row that was returned, the index of the row that it came from, or `UNKNOWN`."""
    dropped: int
    added: int


def trace(given: pa.RecordBatch, returned: pa.RecordBatch) -> Lineage:
    """If some rows cannot be traced, only the difference between the two row counts is dropped or added."""
    parents = _parents(given, returned)
    survivors = min(len(given), len(returned)) if (parents == UNKNOWN).any() else len(np.unique(parents))
    return Lineage(parents, len(given) - survivors, len(returned) - survivors)


def _parents(given: pa.RecordBatch, returned: pa.RecordBatch) -> Ints:
    before = dict(zip(given.schema.names, given.columns, strict=True))
    pairs = [
        (before[name], column)
        for name, column in zip(returned.schema.names, returned.columns, strict=True)
        if name in before and before[name].type == column.type and _can_be_key(column.type)
    ][:_MAX_KEY_COLUMNS]
    same_length = len(given) == len(returned)
    if not len(returned) or (same_length and all(old.equals(new) for old, new in pairs)):
        return np.arange(len(returned))
    old_keys, new_keys, is_complete = _keys(pairs, len(given), len(returned))
    if same_length and (old_keys == new_keys).all():
        return np.arange(len(returned))
    old_counts, new_counts = (np.bincount(keys, minlength=len(given)) for keys in (old_keys, new_keys))
    # A key is the index of the first row that has it, which is the answer if no other row has it.
    parents = np.where(old_counts[new_keys] == 1, new_keys, UNKNOWN)
    if is_complete:
        # Rows that are equal in every column, and that all came through, are taken to have kept their order.
        intact = old_counts == new_counts
        old_rows, new_rows = (np.argsort(keys, kind="stable") for keys in (old_keys, new_keys))
        parents[new_rows[intact[new_keys[new_rows]]]] = old_rows[intact[old_keys[old_rows]]]
    return parents


def _can_be_key(kind: pa.DataType) -> bool:
    return (pa.types.is_primitive(kind) and not pa.types.is_float16(kind)) or kind in (pa.string(), pa.binary())


def _keys(pairs: list[tuple[pa.Array, pa.Array]], old_count: int, new_count: int) -> tuple[Ints, Ints, bool]:
    """Number the rows on both sides by the columns in which every returned row matches some given row.

    Returns the two arrays of keys, and whether every column could be used.
    """
    old_keys, new_keys = pa.array(np.zeros(old_count, np.int64)), pa.array(np.zeros(new_count, np.int64))
    is_complete = bool(pairs)
    for old, new in pairs:
        old_joint = pc.add(pc.multiply(old_keys, old_count), pc.index_in(old, old))
        new_joint = pc.add(pc.multiply(new_keys, old_count), pc.index_in(new, old))
        matches = pc.index_in(new_joint, old_joint)
        if matches.null_count:
            is_complete = False
            continue
        old_keys, new_keys = pc.index_in(old_joint, old_joint).cast(pa.int64()), matches.cast(pa.int64())
        if pc.max(pc.subtract(pa.array(np.arange(old_count)), old_keys)).as_py() == 0:  # Every row has its own key.
            break
    return buffers.numbers_of(old_keys), buffers.numbers_of(new_keys), is_complete
