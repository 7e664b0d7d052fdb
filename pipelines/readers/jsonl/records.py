"""Lines of JSON to columns, in compiled loops. Python's parser, in `jsonl`, is the plain definition.

This takes the usual lines: objects of numbers, strings, truth values, nulls, and lists of those to any depth. For a
batch with anything else, a fault included, it gives nothing, and leaves the explaining to Python.

One walk notes every value as a node in a **lane**, which is one key at one depth of lists. A lane is then an array.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.pipelines.core.cells import EXACT
from shardwright.pipelines.core.limits import NESTING
from shardwright.pipelines.readers.jsonl.scalars import (
    BOOL,
    FLOAT,
    INT,
    LIST,
    LONG_FLOAT,
    NULL,
    STRING,
    UNUSUAL,
    next_mark,
    read_scalar,
    read_string,
)
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.compiled import byte_at, compiled, inlined
from shardwright.schemas.kernels.ndarrays import Bytes, Ints

_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST, _COLON, _COMMA, _QUOTE = b'{}[]:,"'
_MAX_LANES = 8192
_KEY, _INNER, _NEXT_KEY, _LAST_ROW = range(4)
"""The columns of the table of lanes: the number of its key among the texts, or -1 for a lane inside lists; the lane
of its lists' elements; the lane of the key that last followed it; and the last row that had its key."""


class _Nodes(NamedTuple):
    """In the order of their lanes, and within each in the order of the text."""

    edges: Ints
    """Each lane's first node."""
    kinds: Bytes
    values: Ints
    """A truth value, an integer, a float's bits, a list's length, or a number among the texts."""
    rows: NDArray[np.int32]


def read_columns(lines: pa.Array) -> dict[str, pa.Array] | None:
    """A column for each key, with nulls where a line lacks it; or None, if Python's parser must decide."""
    is_usual, lanes, text, cuts, *walked = _walk(*buffers.string_buffers(lines))
    if not is_usual:
        return None
    texts, nodes, columns = buffers.strings_from(text, cuts), _Nodes(*_by_lane(len(lanes), *walked)), {}
    for lane in np.flatnonzero(lanes[:, _KEY] >= 0).tolist():
        if (array := _array(lane, lanes, nodes, texts)) is None:
            return None
        if len(array) < len(lines):
            places = np.full(len(lines), -1)
            places[nodes.rows[nodes.edges[lane] : nodes.edges[lane + 1]]] = np.arange(len(array))
            array = array.take(pa.array(places, mask=places < 0))
        columns[texts[lanes[lane, _KEY]].as_py()] = array
    return columns


def _array(lane: int, lanes: Ints, nodes: _Nodes, texts: pa.Array) -> pa.Array | None:
    own = slice(nodes.edges[lane], nodes.edges[lane + 1])
    kinds, values = nodes.kinds[own], nodes.values[own]
    found = int(np.bitwise_or.reduce(kinds, initial=0))
    nulls, found = kinds == NULL if found & NULL else None, found & ~NULL
    if not found:
        return pa.nulls(len(kinds))
    if found == LIST:
        elements = _array(lanes[lane, _INNER], lanes, nodes, texts)
        mask = None if nulls is None else pa.array(nulls)
        offsets = ndarrays.offsets_of(values)
        return None if elements is None else pa.LargeListArray.from_arrays(offsets, elements, mask=mask)
    if found in (BOOL, INT, STRING):
        array = pa.array(values != 0 if found == BOOL else values, mask=nulls)
        return texts.take(array) if found == STRING else array
    if found & ~(INT | FLOAT | LONG_FLOAT):
        return None
    floats = values.view(np.float64)
    if found & INT:
        whole = values[kinds == INT]
        if whole.max() > EXACT or whole.min() < -EXACT:
            return None
        floats[kinds == INT] = whole
    if found & LONG_FLOAT:
        floats[kinds == LONG_FLOAT] = texts.take(values[kinds == LONG_FLOAT]).cast(pa.float64())
    return pa.array(floats, mask=nulls) if np.isfinite(floats).all() else None


@inlined
def _is_same_text(text: Bytes, cuts: Ints, one: int, other: int) -> bool:
    size = cuts[one + 1] - cuts[one]
    if size != cuts[other + 1] - cuts[other]:
        return False
    at = 0
    while at < size and byte_at(text, cuts[one] + at) == byte_at(text, cuts[other] + at):
        at += 1
    return at == size


@inlined
def _lane_of(key: int, likely: int, lanes: Ints, num_lanes: int, text: Bytes, cuts: Ints) -> int:
    """The lane whose key is the same as the text numbered `key`; or else the first that is free."""
    if likely > 0 and _is_same_text(text, cuts, lanes[likely, _KEY], key):
        return likely
    for lane in range(1, num_lanes):
        if lanes[lane, _KEY] >= 0 and _is_same_text(text, cuts, lanes[lane, _KEY], key):
            return lane
    return num_lanes


@compiled
def _walk(data: Bytes, lines: Ints) -> tuple[Any, ...]:
    """Whether all lines are usual; the lanes; the texts' bytes and offsets; each node's lane, kind, value and row."""
    size = lines[-1] - lines[0]
    most = size // 2 + NESTING + 2  # A value takes a byte, and then a comma or a bracket.
    node_lanes, kinds = np.empty(most, np.int32), np.empty(most, np.uint8)
    values, rows = np.empty(most, np.int64), np.empty(most, np.int32)
    text, cuts = np.empty(size + 8, np.uint8), np.empty(most, np.int64)
    lanes, open_lists = np.full((_MAX_LANES + NESTING, 4), -1, np.int64), np.empty(NESTING, np.int64)
    # Lane 0 stands for the start of a line.
    cuts[0], count, num_texts, num_lanes, is_usual = 0, 0, 0, 1, True
    for row in range(len(lines) - 1):
        stop, key_lane = lines[row + 1], 0
        mark, at = next_mark(data, lines[row], stop)
        is_usual = mark == _OPEN_OBJECT
        if next_mark(data, at, stop)[0] == _CLOSE_OBJECT:
            mark, at = next_mark(data, at, stop)
        while is_usual and mark != _CLOSE_OBJECT:
            is_usual = False
            mark, at = next_mark(data, at, stop)
            if mark != _QUOTE or num_lanes >= _MAX_LANES:
                break
            at, cuts[num_texts + 1] = read_string(data, at, stop, text, cuts[num_texts])
            mark, at = next_mark(data, at, stop)
            if mark != _COLON:
                break
            lane = _lane_of(num_texts, lanes[key_lane, _NEXT_KEY], lanes, num_lanes, text, cuts)
            if lane == num_lanes:
                lanes[lane, _KEY], num_lanes, num_texts = num_texts, num_lanes + 1, num_texts + 1
            if lanes[lane, _LAST_ROW] == row:
                break
            lanes[key_lane, _NEXT_KEY], lanes[lane, _LAST_ROW], key_lane, depth = lane, row, lane, 0
            while True:  # A value, and then the ends of any lists.
                node = np.uint64(count)
                node_lanes[node], rows[node], count = lane, row, count + 1
                if depth:
                    values[open_lists[depth - 1]] += 1
                mark, after = next_mark(data, at, stop)
                if mark == _OPEN_LIST and depth < NESTING:
                    kinds[node], values[node], open_lists[depth], depth, at = LIST, 0, node, depth + 1, after
                    if lanes[lane, _INNER] < 0:
                        lanes[lane, _INNER], num_lanes = num_lanes, num_lanes + 1
                    lane = lanes[lane, _INNER]
                    if next_mark(data, at, stop)[0] != _CLOSE_LIST:
                        continue
                else:
                    kind, value, at, end = read_scalar(data, mark, after, stop, text, cuts[num_texts])
                    if kind == UNUSUAL:
                        break
                    if kind & (STRING | LONG_FLOAT):
                        cuts[num_texts + 1], value, num_texts = end, num_texts, num_texts + 1
                    kinds[node], values[node] = kind, value
                mark, at = next_mark(data, at, stop)
                while depth and mark == _CLOSE_LIST:
                    depth -= 1
                    lane = node_lanes[open_lists[depth]]
                    mark, at = next_mark(data, at, stop)
                if not depth or mark != _COMMA:
                    is_usual = not depth and mark in (_COMMA, _CLOSE_OBJECT)
                    break
        if not (is_usual and next_mark(data, at, stop)[1] == stop + 1):
            is_usual = False
            break
    texts = text[: cuts[num_texts]], cuts[: num_texts + 1]
    return (is_usual, lanes[:num_lanes], *texts, node_lanes[:count], kinds, values, rows)


@compiled
def _by_lane(num_lanes: int, lanes: NDArray, kinds: Bytes, values: Ints, rows: NDArray) -> tuple[NDArray, ...]:
    edges = np.zeros(num_lanes + 1, np.int64)
    for lane in lanes:
        edges[np.uint32(lane + 1)] += 1
    edges = np.cumsum(edges)
    ends, count = edges.copy(), len(lanes)
    nodes = np.empty(count, np.uint8), np.empty(count, np.int64), np.empty(count, np.int32)
    for node in range(np.uint64(count)):
        to = np.uint64(ends[np.uint32(lanes[node])])
        nodes[0][to], nodes[1][to], nodes[2][to] = kinds[node], values[node], rows[node]
        ends[np.uint32(lanes[node])] += 1
    return (edges, *nodes)
