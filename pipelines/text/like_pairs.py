"""What follows from pairs of like rows: which rows stay, or which make a cluster.

Rows are numbers, and `others` has the better row of each pair, or -1 for one that is sure to stay. The pairs may come
in several calls, which share an array with a number for each row. It starts as zeros.
"""

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas.kernels.compiled import compiled
from shardwright.schemas.kernels.ndarrays import Ints


@compiled
def drop_worse(rows: Ints, others: Ints, is_dropped: Ints) -> NDArray[np.bool_]:
    """Mark each row that is like one that stays. Returns which pair is the first to show that.

    A row's pairs must be adjacent, and must follow those of all its better rows.
    """
    is_cause, last = np.zeros(len(rows), np.bool_), -1
    for pair in range(len(rows)):
        if rows[pair] != last and (others[pair] < 0 or not is_dropped[others[pair]]):
            is_cause[pair], is_dropped[rows[pair]], last = True, 1, rows[pair]
    return is_cause


@compiled
def _root(row: int, steps_back: Ints) -> int:
    """Each row has its distance from an earlier row of its cluster, or 0. Finding the first shortens the way there."""
    while steps_back[row]:
        steps_back[row] += steps_back[row - steps_back[row]]
        row -= steps_back[row]
    return row


@compiled
def join(rows: Ints, others: Ints, steps_back: Ints) -> None:
    for pair in range(len(rows)):
        ours, theirs = _root(rows[pair], steps_back), _root(others[pair], steps_back)
        steps_back[max(ours, theirs)] = abs(ours - theirs)


@compiled
def roots(rows: Ints, steps_back: Ints) -> Ints:
    """The first row of each row's cluster."""
    return np.array([_root(row, steps_back) for row in rows], np.int64)
