"""Parsing lines of JSON into columns, in compiled loops.

This is the fast path, and Python's parser, in `json_lines`, is the reference implementation. The fast path supports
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
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.compiled import compiled, inlined
from shardwright.schemas.kernels.digits import EXACT, POWERS, read_digits
from shardwright.schemas.kernels.intrinsics import (
    STRIDE,
    byte_at,
    bytes_below,
    bytes_equal,
    copy_bytes,
    load_word,
    prefetch,
    trailing_zeros,
)
from shardwright.schemas.kernels.ndarrays import Bytes, Ints

UNSUPPORTED, NULL, BOOL, INT, FLOAT, LONG_FLOAT, STRING, LIST = 0, 1, 2, 4, 8, 16, 32, 64
"""The kinds of value, as bits. A LONG_FLOAT has too many digits for one exact division, and is kept as text."""

_END = -1
_SPACE, _TAB, _QUOTE, _BACKSLASH, _ZERO, _PLUS, _MINUS, _POINT, _LOWER_E, _LOWER_U = b' \t"\\0+-.eu'
_TRUE, _FALSE, _NULL = (int.from_bytes(word) for word in (b"true", b"false", b"null"))
_ESCAPES = np.zeros(257, np.uint8)
_ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX_DIGITS = np.full(257, -1)
_HEX_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
_MAX_DIGITS = 19
"""An unsigned 64-bit integer holds any 19 digits."""
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST, _COLON, _COMMA = b"{}[]:,"
_MAX_FIELDS = 8192
_KEY, _INNER, _NEXT_KEY, _LAST_ROW, _SPELLED_AT, _SPELLED_SIZE = range(6)
"""The columns of the table of fields.

_KEY: The index of the field's key in the parsed strings, or -1 for a field of list elements.
_INNER: The field that holds the elements of this field's lists.
_NEXT_KEY: The field whose key most recently followed this one's.
_LAST_ROW: The last row that had this key.
_SPELLED_AT, _SPELLED_SIZE: Where the input last had this key, with its quotes, its colon and any spaces between.
"""


@inlined
def _peek(data: Bytes, at: int, stop: int) -> int:
    return byte_at(data, at) if at < stop else _END


@inlined
def next_nonspace(data: Bytes, at: int, stop: int) -> tuple[int, int]:
    """The next byte that is not a space or a tab, or -1 at the end of the line, and the offset after it."""
    while _peek(data, at, stop) == _SPACE or _peek(data, at, stop) == _TAB:
        at += 1
    return _peek(data, at, stop), at + 1


@inlined
def _code_unit(data: Bytes, at: int, stop: int) -> int:
    """The code unit of an escape such as \\u00e9 at `at`, or a negative number if there is no such escape."""
    code = 0 if _peek(data, at, stop) == _BACKSLASH and _peek(data, at + 1, stop) == _LOWER_U else -1
    for digit in range(at + 2, at + 6):
        code = code << 4 | _HEX_DIGITS[_peek(data, digit, stop)]
    return code


@inlined
def _write_utf8(text: Bytes, end: int, code: int) -> int:
    num_continuations = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    text[end] = code >> 6 * num_continuations | (0xFF80 >> num_continuations & 0xFF if num_continuations else 0)
    for index in range(1, num_continuations + 1):
        text[end + index] = 0x80 | code >> 6 * (num_continuations - index) & 0x3F
    return end + num_continuations + 1


@inlined
def read_string(data: Bytes, at: int, stop: int, text: Bytes, end: int) -> tuple[int, int]:
    """Unescape the string whose contents start at `at`, and append it to `text` at offset `end`.

    Returns the offset after the closing quote, and the new end of `text`. If the string is invalid or holds a lone
    surrogate, the first of these is past `stop`.
    """
    while True:
        while at + STRIDE <= stop:  # What is copied beyond the first special byte is overwritten later.
            special = bytes_equal(data, at, _QUOTE) | bytes_equal(data, at, _BACKSLASH)
            special |= bytes_below(data, at, _SPACE) & ~bytes_below(data, at, 0)
            copy_bytes(text, end, data, at, STRIDE)
            at, end = at + trailing_zeros(special), end + trailing_zeros(special)
            if special:
                break
        byte = _peek(data, at, stop)
        if byte == _QUOTE:
            return at + 1, end
        if byte < _SPACE:
            return stop + 1, end
        if byte != _BACKSLASH:
            text[np.uint64(end)], at, end = byte, at + 1, end + 1
        elif _ESCAPES[_peek(data, at + 1, stop)]:
            text[end], at, end = _ESCAPES[data[at + 1]], at + 2, end + 1
        else:
            code, at = _code_unit(data, at, stop), at + 6
            if 0xD800 <= code < 0xDC00 <= _code_unit(data, at, stop) < 0xE000:
                code, at = 0x10000 + (code - 0xD800 << 10) + _code_unit(data, at, stop) - 0xDC00, at + 6
            if code < 0 or 0xD800 <= code < 0xE000:
                return stop + 1, end
            end = _write_utf8(text, end, code)


@inlined
def _read_number(data: Bytes, start: int, stop: int) -> tuple[int, int, int]:
    is_negative = _peek(data, start, stop) == _MINUS
    first = start + is_negative
    mantissa, at = read_digits(data, first, stop, 0)
    digits, exponent, kind = at - first, 0, INT
    if digits == 0 or (digits > 1 and data[first] == _ZERO):
        return UNSUPPORTED, 0, at
    if _peek(data, at, stop) == _POINT:
        point = at + 1
        mantissa, at = read_digits(data, point, stop, mantissa)
        digits, exponent, kind = digits + at - point, point - at, FLOAT if at > point else UNSUPPORTED
    if kind != UNSUPPORTED and _peek(data, at, stop) | 0x20 == _LOWER_E:
        sign = _peek(data, at + 1, stop)
        first = at + 1 + (sign in (_PLUS, _MINUS))
        power, at = read_digits(data, first, stop, 0)
        exponent, kind = exponent + (-power if sign == _MINUS else power), FLOAT if 0 < at - first < 4 else UNSUPPORTED
    fits = digits <= _MAX_DIGITS and mantissa >= 0
    if kind != FLOAT:
        return kind if fits else UNSUPPORTED, -mantissa if is_negative else mantissa, at
    if not fits or mantissa > EXACT or abs(exponent) >= len(POWERS):
        return LONG_FLOAT, 0, at
    value = mantissa / POWERS[-exponent] if exponent < 0 else mantissa * POWERS[exponent]
    return FLOAT, np.float64(-value if is_negative else value).view(np.int64), at  # type: ignore[return-value]


@inlined
def read_scalar(data: Bytes, first_byte: int, at: int, stop: int, text: Bytes, end: int) -> tuple[int, int, int, int]:
    """Read the value that starts with `first_byte`, which is the byte just before `at`.

    Returns its kind, its bits, the offset after it, and the new end of `text`. A STRING or a LONG_FLOAT is appended
    to `text`.
    """
    if first_byte == _QUOTE:
        at, end = read_string(data, at, stop, text, end)
        return STRING if at <= stop else UNSUPPORTED, 0, at, end
    if first_byte <= _ZERO + 9:
        kind, value, after = _read_number(data, at - 1, stop)
        if kind == LONG_FLOAT:
            copy_bytes(text, end, data, at - 1, after - at + 1)
            end += after - at + 1
        return kind, value, after, end
    word = first_byte
    while word not in (_TRUE, _FALSE, _NULL) and word < _FALSE and at < stop:
        word, at = word << 8 | byte_at(data, at), at + 1
    return NULL if word == _NULL else BOOL if word in (_TRUE, _FALSE) else UNSUPPORTED, int(word == _TRUE), at, end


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
def _are_equal(data: Bytes, one: int, other: int, size: int) -> bool:
    """Whether two ranges hold the same bytes. Seven more must follow each."""
    while size > 8 and load_word(data, one) == load_word(data, other):
        one, other, size = one + 8, other + 8, size - 8
    return size <= 8 and (load_word(data, one) ^ load_word(data, other)) << np.uint64(64 - 8 * size) == 0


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
    num_bytes = lines[-1] - lines[0]
    max_nodes = num_bytes // 2 + NESTING + 2  # A value takes at least one byte, plus a comma or a bracket.
    node_fields, kinds = np.empty(max_nodes, np.int32), np.empty(max_nodes, np.uint8)
    values, rows = np.empty(max_nodes, np.int64), np.empty(max_nodes, np.int32)
    text, text_offsets = np.empty(num_bytes + 8, np.uint8), np.empty(max_nodes, np.int64)
    fields, open_lists = np.full((_MAX_FIELDS + NESTING, 6), -1, np.int64), np.empty(NESTING, np.int64)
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
            field = fields[np.uint64(key_field), _NEXT_KEY]
            size = fields[field, _SPELLED_SIZE]
            if field > 0 and at + size + 8 <= stop and _are_equal(data, at, fields[field, _SPELLED_AT], size):
                at += size
            else:
                byte, after = next_nonspace(data, at, stop)
                if byte != _QUOTE or num_fields >= _MAX_FIELDS:
                    break
                after, text_offsets[num_texts + 1] = read_string(data, after, stop, text, text_offsets[num_texts])
                byte, after = next_nonspace(data, after, stop)
                if byte != _COLON:
                    break
                field = _find_field(num_texts, field, fields, num_fields, text, text_offsets)
                if field == num_fields:
                    fields[field, _KEY], num_fields, num_texts = num_texts, num_fields + 1, num_texts + 1
                fields[field, _SPELLED_AT], fields[field, _SPELLED_SIZE], at = at, after - at, after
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
        prefetch(nodes[1], np.int64(target) + 16)
        prefetch(nodes[2], np.int64(target) + 32)
        nodes[0][target], nodes[1][target], nodes[2][target] = kinds[node], values[node], rows[node]
        ends[np.uint32(fields[node])] += 1
    return (field_offsets, *nodes)
