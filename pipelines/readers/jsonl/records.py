"""Parsing lines of JSON into columns, in compiled loops.

This is the fast path, and Python's parser, in `jsonl.reader`, is the plain definition. The fast path supports
objects whose values are numbers, strings, booleans, nulls, or nested lists of those. If a batch has anything else,
including invalid JSON, it returns None and leaves any error message to Python's parser.

One pass records every value as a node of a field. A field is one key at one depth of list nesting, and the nodes of
each field become one Arrow array.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.pipelines.core.limits import NESTING
from shardwright.pipelines.readers.jsonl.scalars import (
    BOOL,
    FLOAT,
    INT,
    LIST,
    LONG_FLOAT,
    NULL,
    STRING,
    UNSUPPORTED,
    next_nonspace,
    read_scalar,
    read_string,
)
from shardwright.schemas.columns.cells import EXACT
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.compiled import compiled, inlined
from shardwright.schemas.kernels.intrinsics import byte_at
from shardwright.schemas.kernels.ndarrays import Bytes, Ints

_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST, _COLON, _COMMA, _QUOTE = b'{}[]:,"'
_MAX_FIELDS = 8192
_KEY, _INNER, _NEXT_KEY, _LAST_ROW = range(4)
"""The columns of the table of fields.

_KEY: The index of the field's key in the parsed strings, or -1 for a field of list elements.
_INNER: The field that holds the elements of this field's lists.
_NEXT_KEY: The field whose key most recently followed this one's.
_LAST_ROW: The last row that had this key.
"""


class _Nodes(NamedTuple):
    """All parsed values, grouped by field, and in input order within each field."""

    field_offsets: Ints
    """The index of each field's first node."""
    kinds: Bytes
    values: Ints
    """A boolean, an integer, a float's bits, a list's length, or an index into the parsed strings."""
    rows: NDArray[np.int32]


def read_columns(lines: pa.Array) -> dict[str, pa.Array] | None:
    """A column for each key, with nulls where a line lacks the key. None means that Python's parser is needed."""
    is_supported, fields, text, text_offsets, *node_arrays = _parse_lines(*buffers.string_buffers(lines))
    if not is_supported:
        return None
    texts = buffers.strings_from(text, text_offsets)
    nodes = _Nodes(*_group_by_field(len(fields), *node_arrays))
    columns = {}
    for field in np.flatnonzero(fields[:, _KEY] >= 0).tolist():
        if (array := _array(field, fields, nodes, texts)) is None:
            return None
        if len(array) < len(lines):
            indices = np.full(len(lines), -1)
            indices[nodes.rows[nodes.field_offsets[field] : nodes.field_offsets[field + 1]]] = np.arange(len(array))
            array = array.take(pa.array(indices, mask=indices < 0))
        columns[texts[fields[field, _KEY]].as_py()] = array
    return columns


def _array(field: int, fields: Ints, nodes: _Nodes, texts: pa.Array) -> pa.Array | None:
    node_range = slice(nodes.field_offsets[field], nodes.field_offsets[field + 1])
    kinds, values = nodes.kinds[node_range], nodes.values[node_range]
    found = int(np.bitwise_or.reduce(kinds, initial=0))
    nulls, found = kinds == NULL if found & NULL else None, found & ~NULL
    if not found:
        return pa.nulls(len(kinds))
    if found == LIST:
        elements = _array(fields[field, _INNER], fields, nodes, texts)
        mask = None if nulls is None else pa.array(nulls)
        offsets = ndarrays.offsets_of(values)
        return None if elements is None else pa.LargeListArray.from_arrays(offsets, elements, mask=mask)
    if found == STRING and nulls is None and values[-1] - values[0] == len(values) - 1:
        return texts.slice(values[0], len(values))  # No other column has strings, so nothing need be copied.
    if found in (BOOL, INT, STRING):
        array = pa.array(values != 0 if found == BOOL else values, mask=nulls)
        return texts.take(array) if found == STRING else array
    if found & ~(INT | FLOAT | LONG_FLOAT):
        return None
    floats = values.view(np.float64)
    if found & INT:
        integers = values[kinds == INT]
        if integers.max() > EXACT or integers.min() < -EXACT:
            return None
        floats[kinds == INT] = integers
    if found & LONG_FLOAT:
        floats[kinds == LONG_FLOAT] = texts.take(values[kinds == LONG_FLOAT]).cast(pa.float64())
    return pa.array(floats, mask=nulls) if np.isfinite(floats).all() else None


@inlined
def _is_same_text(text: Bytes, text_offsets: Ints, one: int, other: int) -> bool:
    size = text_offsets[one + 1] - text_offsets[one]
    if size != text_offsets[other + 1] - text_offsets[other]:
        return False
    at = 0
    while at < size and byte_at(text, text_offsets[one] + at) == byte_at(text, text_offsets[other] + at):
        at += 1
    return at == size


@inlined
def _find_field(key: int, predicted: int, fields: Ints, num_fields: int, text: Bytes, text_offsets: Ints) -> int:
    """The field whose key equals the parsed string at index `key`, or else the first unused field."""
    if predicted > 0 and _is_same_text(text, text_offsets, fields[predicted, _KEY], key):
        return predicted
    for field in range(1, num_fields):
        if fields[field, _KEY] >= 0 and _is_same_text(text, text_offsets, fields[field, _KEY], key):
            return field
    return num_fields


@compiled
def _parse_lines(data: Bytes, lines: Ints) -> tuple[Any, ...]:
    """Parse every line into nodes.

    Returns whether all the lines are supported, the table of fields, the bytes and offsets of the parsed strings,
    and the field, kind, value and row of each node.
    """
    size = lines[-1] - lines[0]
    max_nodes = size // 2 + NESTING + 2  # A value takes at least one byte, plus a comma or a bracket.
    node_fields, kinds = np.empty(max_nodes, np.int32), np.empty(max_nodes, np.uint8)
    values, rows = np.empty(max_nodes, np.int64), np.empty(max_nodes, np.int32)
    text, text_offsets = np.empty(size + 8, np.uint8), np.empty(max_nodes, np.int64)
    fields, open_lists = np.full((_MAX_FIELDS + NESTING, 4), -1, np.int64), np.empty(NESTING, np.int64)
    # Field 0 stands for the start of a line.
    text_offsets[0], count, num_texts, num_fields, is_supported = 0, 0, 0, 1, True
    for row in range(len(lines) - 1):
        stop, key_field = lines[row + 1], 0
        byte, at = next_nonspace(data, lines[row], stop)
        is_supported = byte == _OPEN_OBJECT
        if next_nonspace(data, at, stop)[0] == _CLOSE_OBJECT:
            byte, at = next_nonspace(data, at, stop)
        while is_supported and byte != _CLOSE_OBJECT:
            is_supported = False
            byte, at = next_nonspace(data, at, stop)
            if byte != _QUOTE or num_fields >= _MAX_FIELDS:
                break
            at, text_offsets[num_texts + 1] = read_string(data, at, stop, text, text_offsets[num_texts])
            byte, at = next_nonspace(data, at, stop)
            if byte != _COLON:
                break
            field = _find_field(num_texts, fields[key_field, _NEXT_KEY], fields, num_fields, text, text_offsets)
            if field == num_fields:
                fields[field, _KEY], num_fields, num_texts = num_texts, num_fields + 1, num_texts + 1
            if fields[field, _LAST_ROW] == row:
                break
            fields[key_field, _NEXT_KEY], fields[field, _LAST_ROW], key_field, depth = field, row, field, 0
            while True:  # Read one value, and then any closing brackets.
                node = np.uint64(count)
                node_fields[node], rows[node], count = field, row, count + 1
                if depth:
                    values[open_lists[depth - 1]] += 1
                byte, after = next_nonspace(data, at, stop)
                if byte == _OPEN_LIST and depth < NESTING:
                    kinds[node], values[node], open_lists[depth], depth, at = LIST, 0, node, depth + 1, after
                    if fields[field, _INNER] < 0:
                        fields[field, _INNER], num_fields = num_fields, num_fields + 1
                    field = fields[field, _INNER]
                    if next_nonspace(data, at, stop)[0] != _CLOSE_LIST:
                        continue
                else:
                    kind, value, at, end = read_scalar(data, byte, after, stop, text, text_offsets[num_texts])
                    if kind == UNSUPPORTED:
                        break
                    if kind & (STRING | LONG_FLOAT):
                        text_offsets[num_texts + 1], value, num_texts = end, num_texts, num_texts + 1
                    kinds[node], values[node] = kind, value
                byte, at = next_nonspace(data, at, stop)
                while depth and byte == _CLOSE_LIST:
                    depth -= 1
                    field = node_fields[open_lists[depth]]
                    byte, at = next_nonspace(data, at, stop)
                if not depth or byte != _COMMA:
                    is_supported = not depth and byte in (_COMMA, _CLOSE_OBJECT)
                    break
        if not (is_supported and next_nonspace(data, at, stop)[1] == stop + 1):
            is_supported = False
            break
    texts = text[: text_offsets[num_texts]], text_offsets[: num_texts + 1]
    return (is_supported, fields[:num_fields], *texts, node_fields[:count], kinds, values, rows)


@compiled
def _group_by_field(num_fields: int, fields: NDArray, kinds: Bytes, values: Ints, rows: NDArray) -> tuple[NDArray, ...]:
    field_offsets = np.zeros(num_fields + 1, np.int64)
    for field in fields:
        field_offsets[np.uint32(field + 1)] += 1
    field_offsets = np.cumsum(field_offsets)
    ends, count = field_offsets.copy(), len(fields)
    nodes = np.empty(count, np.uint8), np.empty(count, np.int64), np.empty(count, np.int32)
    for node in range(np.uint64(count)):
        target = np.uint64(ends[np.uint32(fields[node])])
        nodes[0][target], nodes[1][target], nodes[2][target] = kinds[node], values[node], rows[node]
        ends[np.uint32(fields[node])] += 1
    return (field_offsets, *nodes)
