"""Packing documents' tokens into rows of one length.

`concat` joins the documents and cuts wherever a row is full. `best-fit` cuts only the documents that are longer than a
row, and then puts the segments, longest first, each into the fullest row that has room (Ding et al., 2024).

Tokens are packed a window at a time, which bounds the memory. The rows do not depend on how documents were batched.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas.features.packed_tokens import DOCUMENT, LENGTH, START
from shardwright.schemas.kernels import ndarrays
from shardwright.schemas.kernels.compiled import compiled
from shardwright.schemas.kernels.intrinsics import trailing_zeros
from shardwright.schemas.kernels.ndarrays import Ints

WINDOW_TOKENS = 1 << 22
MIN_WINDOW_ROWS = 16
_YIELDED_TOKENS = 1 << 17
"""Rows are yielded in batches of about this size, which stay in the CPU's cache while they are encoded."""


class PackedRows(NamedTuple):
    ids: Ints
    """A matrix with the rows."""
    spans: Ints
    offsets: Ints
    """Where each row's spans start."""


class Packer:
    """Takes the documents of one split in order."""

    def __init__(self, length: int, is_best_fit: bool, pad_id: int) -> None:
        self._length, self._is_best_fit, self._pad_id = length, is_best_fit, pad_id
        self._window = max(WINDOW_TOKENS // length, MIN_WINDOW_ROWS) * length
        self._ids: list[NDArray[np.int32]] = []
        self._spans: list[Ints] = []
        self._num_pending = 0

    def add(self, ids: NDArray, spans: Ints) -> Iterator[PackedRows]:
        """No span may be empty. The first may go on with the last document of the call before."""
        self._ids.append(ids.astype(np.int32, copy=False))
        self._spans.append(spans)
        self._num_pending += len(ids)
        if self._num_pending > self._window:
            yield from self._pack(keep=self._window)

    @property
    def first_waiting(self) -> int:
        """The number of the first document that has tokens in no row yet. After `add` there always is one."""
        return int(self._spans[0][0, DOCUMENT])

    def finish(self) -> Iterator[PackedRows]:
        if self._num_pending:
            yield from self._pack(keep=0)

    def _pack(self, keep: int) -> Iterator[PackedRows]:
        """Pack windows until at most `keep` tokens are left. So a document that may go on keeps its last segment."""
        ids, spans = np.concatenate(self._ids), _merged(np.concatenate(self._spans))
        phases = spans[:, START] if self._is_best_fit else ndarrays.offsets_of(spans[:, LENGTH])[:-1]
        segments = _cut(spans, phases, self._length)
        starts, first = ndarrays.offsets_of(segments[:, LENGTH]), 0
        while len(ids) - starts[first] > keep:
            stop = int(np.searchsorted(starts, starts[first] + self._window, "right")) - 1
            yield from self._rows(ids, starts[first:stop], segments[first:stop])
            first = stop
        self._ids, self._spans = [ids[starts[first] :].copy()], [segments[first:].copy()]
        self._num_pending = len(self._ids[0])

    def _rows(self, ids: NDArray[np.int32], starts: Ints, segments: Ints) -> Iterator[PackedRows]:
        rows = (starts - starts[0]) // self._length
        if self._is_best_fit:
            lengths = np.ascontiguousarray(segments[:, LENGTH])
            rows = _in_input_order(_best_fit(lengths, np.argsort(-lengths, kind="stable"), self._length))
        order = np.argsort(rows, kind="stable")
        starts, segments, offsets = starts[order], segments[order], ndarrays.offsets_of(np.bincount(rows))
        step = max(_YIELDED_TOKENS // self._length, 1)
        for first in range(0, len(offsets) - 1, step):
            edges = offsets[first : first + step + 1]
            filled = np.empty((len(edges) - 1, self._length), np.int64)
            _fill(filled, ids, starts, segments, edges, self._pad_id)
            yield PackedRows(filled, segments[edges[0] : edges[-1]], edges - edges[0])


def _merged(spans: Ints) -> Ints:
    """Join the spans of each document."""
    firsts = np.flatnonzero(np.diff(spans[:, DOCUMENT], prepend=-1))
    merged = spans[firsts]
    merged[:, LENGTH] = np.add.reduceat(spans[:, LENGTH], firsts)
    return merged


def _cut(spans: Ints, phases: Ints, length: int) -> Ints:
    """Number each span's tokens from its phase, and cut before every multiple of `length`."""
    ends = phases + spans[:, LENGTH]
    counts = (ends - 1) // length - phases // length + 1
    parents, cells = np.repeat(np.arange(len(spans)), counts), ndarrays.expand_ranges(phases // length, counts)
    lows, highs = np.maximum(cells * length, phases[parents]), np.minimum((cells + 1) * length, ends[parents])
    return np.stack([highs - lows, spans[parents, DOCUMENT], (spans[:, START] - phases)[parents] + lows], axis=1)


def _in_input_order(rows: Ints) -> Ints:
    """Number the rows by their last segments. A document's segments then come in order."""
    lasts = np.zeros(rows.max() + 1, np.int64)
    np.maximum.at(lasts, rows, np.arange(len(rows)))
    return np.argsort(np.argsort(lasts))[rows]


@compiled
def _best_fit(lengths: Ints, order: Ints, length: int) -> Ints:
    """The row of each segment. The rows with equal room form a stack, and a bit says which stacks have any row."""
    rows, below = np.empty(len(lengths), np.int64), np.empty(len(lengths), np.int64)
    tops, bits = np.full(length + 1, -1, np.int64), np.zeros(length // 64 + 1, np.uint64)
    one, num_rows = np.uint64(1), 0
    for segment in order:
        word, bit = divmod(lengths[segment], 64)
        fitting = bits[word] >> np.uint64(bit) << np.uint64(bit)
        while not fitting and word + 1 < len(bits):
            word += 1
            fitting = bits[word]
        if fitting:
            room = 64 * word + trailing_zeros(fitting)
            row = tops[room]
            tops[room] = below[row]
            if tops[room] < 0:
                bits[word] ^= one << np.uint64(room % 64)
        else:
            room, row, num_rows = length, num_rows, num_rows + 1
        rows[segment], room = row, room - lengths[segment]
        below[row], tops[room] = tops[room], row
        bits[room // 64] |= one << np.uint64(room % 64)
    return rows


@compiled
def _fill(rows: Ints, ids: NDArray[np.int32], starts: Ints, segments: Ints, edges: Ints, pad_id: int) -> None:
    for row in range(len(rows)):
        at = 0
        for segment in range(edges[row], edges[row + 1]):
            source, target = ids[starts[segment] :], rows[row, at:]
            for place in range(segments[segment, LENGTH]):
                target[place] = source[place]
            at += segments[segment, LENGTH]
        rows[row, at:] = pad_id
