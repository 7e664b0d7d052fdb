"""Encodes a whole Arrow batch as framed `tf.train.Example` records, in compiled loops.

Each record's size is computed first, so that one buffer can be filled a column at a time and never moved.
Every level of an Example is a length-delimited field:

    Example { features { entry { key: name, value: Feature { one of three lists { body } } } ... } }
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardwright.pipelines.records.framing import frame, framed_examples
from shardwright.schemas.format.features import Encoding, Feature, names_by_key
from shardwright.schemas.format.index import FRAMING, FRAMING_BEFORE
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.compiled import compiled, inlined, with_reference
from shardwright.schemas.kernels.intrinsics import copy_bytes
from shardwright.schemas.kernels.ndarrays import Bytes, Ints, frozen
from shardwright.schemas.kernels.wire import FIELD_1, FIELD_2, FIELD_3

_VARINTS, _FLOATS, _STRINGS, _RAW = range(4)
_KINDS: dict[Encoding, int] = {"int64_list": _VARINTS, "float_list": _FLOATS, "bytes_list": _STRINGS, "raw": _RAW}
_NO_BYTES = ndarrays.as_bytes(b"")
_NO_INTS = frozen(np.zeros(0, np.int64))


@dataclass(frozen=True)
class EncodedRecords:
    """Concatenated framed records, with the offset of each one and of the end of the last."""

    data: Bytes
    offsets: Ints


def _encode_in_python(columns: Mapping[str, pa.Array], features: Mapping[str, Feature]) -> EncodedRecords:
    records = framed_examples(columns, features)
    sizes = np.array([len(record) for record in records], np.int64)
    return EncodedRecords(np.frombuffer(bytearray().join(records), np.uint8), ndarrays.offsets_of(sizes))


@with_reference(_encode_in_python)
def encode(columns: Mapping[str, pa.Array], features: Mapping[str, Feature]) -> EncodedRecords:
    """Encode columns of equal length that have no nulls. Each holds scalars, or large lists of flattened values."""
    keys = sorted(names_by_key({name: features[name] for name in columns}).items())
    flat = [_flatten(key, columns[name], features[name]) for key, name in keys]
    sizes = np.zeros(len(next(iter(columns.values()))), np.int64)
    bodies = [_add_column_sizes(sizes, len(name), kind, rows, ints) for name, kind, rows, ints, _ in flat]
    offsets = _record_offsets(sizes)
    data = np.empty(offsets[-1], np.uint8)
    cursors = _write_example_headers(data, offsets, sizes)
    for column, body in zip(flat, bodies, strict=True):
        _fill_column(data, cursors, body, *column)
    frame(data, offsets)
    return EncodedRecords(data, offsets)


def _flatten(name: str, array: pa.Array, feature: Feature) -> tuple[Bytes, int, Ints, Ints, Bytes]:
    """Return the arguments of `_fill_column` for one column: `name`, `kind`, `rows`, `ints` and `source`.

    `rows` holds each row's offset in the values. Integers are in `ints`. Strings are in `source`, with their offsets in
    `ints`. Floats and raw values are in `source`, and `rows` then counts bytes.
    """
    key, kind = ndarrays.as_bytes(name.encode()), _KINDS[feature.encoding]
    values, rows = buffers.list_parts(array)
    if kind == _STRINGS:
        data, string_offsets = buffers.string_buffers(values)
        return key, kind, rows, string_offsets, data
    dtype = np.dtype("int64" if kind == _VARINTS else feature.dtype).newbyteorder("<")
    numbers = frozen(buffers.numbers_of(values).astype(dtype, casting="safe", copy=False))
    if kind == _VARINTS:
        return key, kind, rows, numbers, _NO_BYTES
    return key, kind, frozen(rows * dtype.itemsize), _NO_INTS, numbers.view(np.uint8)


@inlined
def _varint_size(value: int) -> int:
    if 0 <= value < 1 << 21:
        return 1 + (value >= 1 << 7) + (value >= 1 << 14)
    size, rest = 1, np.uint64(value) >> np.uint64(7)
    while rest:
        size, rest = size + 1, rest >> np.uint64(7)
    return size


@inlined
def _field_size(size: int) -> int:
    return 1 + _varint_size(size) + size


@inlined
def _list_size(kind: int, body: int) -> int:
    # Each string has its own field header, inside the body. An empty packed list is left out altogether.
    return body if kind == _STRINGS or (body == 0 and kind != _RAW) else _field_size(body)


@inlined
def _put_varint(data: Bytes, at: int, value: int) -> int:
    rest = np.uint64(value)
    while rest >= np.uint64(0x80):
        data[np.uint64(at)] = rest | np.uint64(0x80)
        rest >>= np.uint64(7)
        at += 1
    data[np.uint64(at)] = rest
    return at + 1


@inlined
def _put_varints(data: Bytes, at: int, ints: Ints, start: int, stop: int) -> int:
    """Write `ints[start:stop]` as varints, and return the position after them.

    Token ids of one, two and three bytes are mixed at random, so all write three, which avoids a mispredicted branch.
    Extra bytes are overwritten by whatever comes next, and the record's checksum always comes last.
    """
    for index in range(start, stop):
        value = ints[np.uint64(index)]
        if 0 <= value < 1 << 21:
            has_second, has_third = value >= 1 << 7, value >= 1 << 14
            data[np.uint64(at)] = value & 0x7F | has_second << 7
            data[np.uint64(at + 1)], data[np.uint64(at + 2)] = value >> 7 & 0x7F | has_third << 7, value >> 14
            at += 1 + has_second + has_third
        else:
            at = _put_varint(data, at, value)
    return at


@inlined
def _put_header(data: Bytes, at: int, field: int, size: int) -> int:
    data[at] = field
    return _put_varint(data, at + 1, size)


@compiled
def _add_column_sizes(sizes: Ints, name_size: int, kind: int, rows: Ints, ints: Ints) -> Ints:
    """Add the size of this column's entry to each row's total in `sizes`. Return the size of each list's body."""
    bodies = np.empty(len(sizes), np.int64)
    for row in range(len(sizes)):
        body = 0
        if kind == _VARINTS:
            for value in range(rows[row], rows[row + 1]):
                body += _varint_size(ints[np.uint64(value)])
        elif kind == _STRINGS:
            for value in range(rows[row], rows[row + 1]):
                body += _field_size(ints[value + 1] - ints[value])
        else:
            body = rows[row + 1] - rows[row]
        bodies[row] = body
        sizes[row] += _field_size(_field_size(name_size) + _field_size(_field_size(_list_size(kind, body))))
    return bodies


@compiled
def _record_offsets(sizes: Ints) -> Ints:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    for row in range(len(sizes)):
        offsets[row + 1] = offsets[row] + _field_size(sizes[row]) + FRAMING
    return offsets


@compiled
def _write_example_headers(data: Bytes, offsets: Ints, sizes: Ints) -> Ints:
    cursors = np.empty(len(sizes), np.int64)
    for row in range(len(sizes)):
        cursors[row] = _put_header(data, offsets[row] + FRAMING_BEFORE, FIELD_1, sizes[row])
    return cursors


@compiled
def _fill_column(
    data: Bytes, cursors: Ints, bodies: Ints, name: Bytes, kind: int, rows: Ints, ints: Ints, source: Bytes
) -> None:
    list_field = FIELD_3 if kind == _VARINTS else FIELD_2 if kind == _FLOATS else FIELD_1
    for row in range(len(cursors)):
        body = bodies[row]
        list_size = _list_size(kind, body)
        feature_size = _field_size(list_size)
        at = _put_header(data, cursors[row], FIELD_1, _field_size(len(name)) + _field_size(feature_size))
        at = _put_header(data, at, FIELD_1, len(name))
        copy_bytes(data, at, name, 0, len(name))
        at = _put_header(data, at + len(name), FIELD_2, feature_size)
        at = _put_header(data, at, list_field, list_size)
        if list_size != body:
            at = _put_header(data, at, FIELD_1, body)
        if kind == _VARINTS:
            at = _put_varints(data, at, ints, rows[row], rows[row + 1])
        elif kind == _STRINGS:
            for value in range(rows[row], rows[row + 1]):
                size = ints[value + 1] - ints[value]
                at = _put_header(data, at, FIELD_1, size)
                copy_bytes(data, at, source, ints[value], size)
                at += size
        else:
            copy_bytes(data, at, source, rows[row], body)
            at += body
        cursors[row] = at
