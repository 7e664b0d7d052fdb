"""Encodes a whole Arrow batch as framed `tf.train.Example` records, in compiled loops.

Each record's size is computed first, so that one buffer can be filled a column at a time and never moved. Bytes are
stored eight at a time. Any surplus is overwritten by the next column, or by the framing, which is written last.
Every level of an Example is a length-delimited field:

    Example { features { entry { key: name, value: Feature { one of three lists { body } } } ... } }
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardwright.pipelines.records.framing import frame, framed_examples
from shardwright.schemas.format.features import Encoding, Feature, names_by_key
from shardwright.schemas.format.index import FRAMING, FRAMING_BEFORE
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.compiled import compiled, inlined, with_reference
from shardwright.schemas.kernels.intrinsics import copy_bytes, leading_zeros, load_word, prefetch, store_word
from shardwright.schemas.kernels.ndarrays import Bytes, Flags, Ints, frozen
from shardwright.schemas.kernels.wire import FIELD_1, FIELD_2, FIELD_3

_VARINTS, _FLOATS, _STRINGS, _RAW = range(4)
_KINDS: dict[Encoding, int] = {"int64_list": _VARINTS, "float_list": _FLOATS, "bytes_list": _STRINGS, "raw": _RAW}
_NO_BYTES = ndarrays.as_bytes(b"")
_NO_INTS = frozen(np.zeros(0, np.int64))
_MAX_SHORT_KEY = 100
"""With such a key and a single number, every length in a feature's entry takes one byte."""
_SINGLE_OVERHEAD = 10
"""The five headers of such an entry."""
_TILE_ROWS = 32

_Fill = Callable[[Bytes, Ints], None]
"""Writes some features to the records' data, at each record's cursor, which it advances."""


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
    sizes, parts = np.zeros(len(next(iter(columns.values()))), np.int64), []
    for are_singles, run in itertools.groupby(keys, lambda key: _is_single(key[0], columns[key[1]], features[key[1]])):
        named = [(key, columns[name], features[name]) for key, name in run]
        parts += [_measure_singles(sizes, named)] if are_singles else [_measure_column(sizes, *each) for each in named]
    offsets = _record_offsets(sizes)
    data = np.empty(offsets[-1] + FRAMING_BEFORE, np.uint8)
    cursors = _write_example_headers(data, offsets, sizes)
    for fill in parts:
        fill(data, cursors)
    frame(data, offsets)
    return EncodedRecords(data[: offsets[-1]], offsets)


def _is_single(key: str, array: pa.Array, feature: Feature) -> bool:
    is_short = len(key.encode()) <= _MAX_SHORT_KEY
    return is_short and feature.encoding in ("int64_list", "float_list") and not pa.types.is_large_list(array.type)


def _measure_singles(sizes: Ints, run: list[tuple[str, pa.Array, Feature]]) -> _Fill:
    """For adjacent features that each hold one number. Together they are written in one sweep over the records."""
    are_floats = np.array([feature.encoding == "float_list" for *_, feature in run])
    words = np.empty((len(run), len(sizes)), np.int64)
    for row, is_float, (_, array, _) in zip(words, are_floats, run, strict=True):
        numbers = buffers.numbers_of(array)
        np.copyto(row, numbers.astype("<f4", casting="safe", copy=False).view("<u4") if is_float else numbers, "safe")
    keys = [key.encode() for key, *_ in run]
    names, edges = ndarrays.as_bytes(b"".join([*keys, bytes(8)])), ndarrays.offsets_of(np.array([*map(len, keys)]))
    _add_single_sizes(sizes, edges, are_floats, words)
    return lambda data, cursors: _fill_singles(data, cursors, names, edges, are_floats, words)


def _measure_column(sizes: Ints, key: str, array: pa.Array, feature: Feature) -> _Fill:
    name, kind, rows, ints, source = _flatten(key, array, feature)
    bodies = _add_column_sizes(sizes, len(name), kind, rows, ints)
    return lambda data, cursors: _fill_column(data, cursors, bodies, name, kind, rows, ints, source)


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
    """A byte for each 7 bits. Multiplying by 37 / 256 divides any number up to 70 by 7."""
    return (70 - leading_zeros(np.uint64(value | 1))) * 37 >> 8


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
def _put_integer(data: Bytes, at: int, value: int) -> int:
    """As `_put_varint`, with no branch on the size of a small value. Ids of one to four bytes are mixed at random."""
    if not 0 <= value < 1 << 28:
        return _put_varint(data, at, value)
    size = _varint_size(value)
    spread = value & 0x7F | (value & 0x3F80) << 1 | (value & 0x1FC000) << 2 | (value & 0xFE00000) << 3
    store_word(data, at, np.uint64(spread | 0x808080 >> 32 - 8 * size))
    return at + size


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
def _add_single_sizes(sizes: Ints, edges: Ints, are_floats: Flags, words: Ints) -> None:
    sizes += edges[-1] + _SINGLE_OVERHEAD * len(words) + 4 * are_floats.sum()
    for column in np.flatnonzero(~are_floats):
        values = words[column]
        for row in range(len(sizes)):
            sizes[row] += _varint_size(values[row])


@compiled
def _fill_singles(data: Bytes, cursors: Ints, names: Bytes, edges: Ints, are_floats: Flags, words: Ints) -> None:
    """`words` has a row for each feature, with integers or the bits of floats."""
    tile_bytes = len(data) * _TILE_ROWS // max(len(cursors), 1)
    for first in range(0, len(cursors), _TILE_ROWS):
        for column in range(np.uint64(len(words))):
            is_float, name, length = are_floats[column], edges[column], edges[column + np.uint64(1)] - edges[column]
            # The two headers before the name and the three after it, as they would be for a body of no bytes.
            before = FIELD_1 | length + 8 << 8 | FIELD_1 << 16 | length << 24
            after = FIELD_2 | 4 << 8 | (FIELD_2 if is_float else FIELD_3) << 16 | 2 << 24 | FIELD_1 << 32
            for row in range(np.uint64(first), np.uint64(min(first + _TILE_ROWS, len(cursors)))):
                at, value = cursors[row], words[column, row]
                prefetch(data, at + tile_bytes)
                prefetch(words, np.int64(column) * len(cursors) + np.int64(row) + _TILE_ROWS)
                body = 4 if is_float else _varint_size(value)
                store_word(data, at, np.uint64(before + (body << 8)))
                store_word(data, at + 4, load_word(names, name))
                if length > 8:
                    copy_bytes(data, at + 4, names, name, length)
                store_word(data, at + 4 + length, np.uint64(after + body * 0x010001000100))
                at += _SINGLE_OVERHEAD + length
                if is_float:
                    store_word(data, at, np.uint64(value))
                else:
                    _put_integer(data, at, value)
                cursors[row] = at + body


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
        prefetch(data, offsets[min(row + _TILE_ROWS, len(sizes))] + FRAMING_BEFORE)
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
            for value in range(rows[row], rows[row + 1]):
                at = _put_integer(data, at, ints[np.uint64(value)])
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
