"""Copies numbers of fixed shapes straight out of serialized Examples, in a compiled loop.

TensorFlow's `parse_example` is the plain definition, and takes every other kind of feature. To reach it, a record
is copied into a tensor and out again.
"""

import collections
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from shardwright.reader.ordering import Numbers
from shardwright.schemas.format.features import Feature
from shardwright.schemas.kernels.compiled import byte_at, compiled, copy_bytes, inlined
from shardwright.schemas.kernels.fields import BAD, field_at
from shardwright.schemas.kernels.wire import FIELD_1, FIELD_2, FIELD_3
from shardwright.trainer.data.parsing import Table

_Bytes = NDArray[np.uint8]

_LIST_FIELDS = {"raw": FIELD_1, "float_list": FIELD_2, "int64_list": FIELD_3}
_NAME_START, _NAME_STOP, _LIST_FIELD, _NUM_BYTES, _TABLE, _OFFSET = range(6)
"""The columns of a layout, which has a row for each feature of the dataset. An unwanted one has no bytes."""
_SPARE_SHEETS = 3
_ALIGNMENT = 64
"""TensorFlow takes over an array that starts at a multiple of this, and copies any other."""


class Decoder:
    def __init__(self, features: Mapping[str, Feature], tables: Sequence[Table]) -> None:
        """`features` are all of the dataset's, and `tables` hold the wanted ones."""
        self._tables = tables
        wanted = {}
        for number, table in enumerate(tables):
            offset = 0
            for name, width in table.widths.items():
                size = width * np.dtype(table.dtype).itemsize
                wanted[name] = _LIST_FIELDS[features[name].encoding], size, number, offset
                offset += size
        names, layout = bytearray(), []
        for name in sorted(features):
            start = len(names)
            names += name.encode()
            layout.append((start, len(names), *wanted.get(name, (0, 0, 0, 0))))
        self._names, self._layout = np.frombuffer(names, np.uint8), np.array(layout, np.int64)
        self._strides = [table.width * np.dtype(table.dtype).itemsize for table in tables]
        self._spare: collections.deque[Numbers] = collections.deque(maxlen=_SPARE_SHEETS)

    def sheet(self, count: int, aligned_row: int) -> "Sheet":
        """Room for `count` records. Tables from `aligned_row` on can become tensors without a copy."""
        memory = self._memory(count * sum(self._strides) + (len(self._tables) + 1) * _ALIGNMENT)
        tables, starts, at = [], [], 0
        for table, stride in zip(self._tables, self._strides, strict=True):
            at += -(memory.ctypes.data + at + aligned_row * stride) % _ALIGNMENT
            tables.append(memory.view(np.uint8)[at : at + count * stride].view(table.dtype).reshape(count, table.width))
            starts.append(at)
            at += count * stride
        return Sheet(tuple(tables), self._names, self._layout, np.array([starts, self._strides]), memory)

    def _memory(self, num_bytes: int) -> Numbers:
        """Memory comes back when its last tensor is gone. Paging in new memory takes as long as filling it."""
        words = num_bytes // 8
        try:
            owner = self._spare.pop()
        except IndexError:
            owner = np.empty(0, np.int64)
        if len(owner) < words:
            owner = np.empty(words + words // 16, np.int64)  # Windows differ a little in size.
        # Views of this array keep it alive, where views of a slice would hold on to the owner alone.
        lent = np.frombuffer(owner.data, np.int64, words)
        weakref.finalize(lent, self._spare.append, owner).atexit = False
        return lent


@dataclass(frozen=True)
class Sheet:
    """Tables that are filled a block of records at a time, while that block is in the processor's cache."""

    tables: tuple[NDArray, ...]
    _names: _Bytes
    _layout: Numbers
    _places: Numbers
    """Where each table starts in the memory, and the bytes in each one's row."""
    _memory: Numbers

    def fill(self, block: bytes, starts: Numbers, sizes: Numbers, rows: Numbers) -> int | None:
        """Put the records at some spans of `block` into `rows`. A negative row passes over its record.

        Returns the number of the first record that is no Example with the wanted features, if there is one.
        """
        done = 0
        while (done := done + self._copy(block, starts[done:], sizes[done:], rows[done:])) < len(rows):
            # The loop knows only the way in which the protobuf library writes an Example.
            try:
                example = tf.train.Example.FromString(block[starts[done] : starts[done] + sizes[done]])
            except DecodeError:
                return done
            example.DiscardUnknownFields()
            usual = example.SerializeToString()
            if not self._copy(usual, np.zeros(1, np.int64), np.full(1, len(usual)), rows[done : done + 1]):
                return done
            done += 1
        return None

    def _copy(self, data: bytes, starts: Numbers, sizes: Numbers, rows: Numbers) -> int:
        source = np.frombuffer(data, np.uint8)
        return _copy_records(source, starts, sizes, rows, self._names, self._layout, self._places, self._memory)


@inlined
def _compare(data: _Bytes, start: int, stop: int, names: _Bytes, other: int, other_stop: int) -> int:
    while start < stop and other < other_stop:
        if byte_at(data, start) != byte_at(names, other):
            return byte_at(data, start) - byte_at(names, other)
        start, other = start + 1, other + 1
    return (stop - start) - (other_stop - other)


@inlined
def _find(data: _Bytes, start: int, stop: int, names: _Bytes, layout: Numbers, likely: int) -> int:
    """The feature with a name, or BAD. The search begins at `likely`, which is right if entries are sorted."""
    low, high, middle = 0, len(layout), min(likely, len(layout) - 1)
    while low < high:
        order = _compare(data, start, stop, names, layout[middle, _NAME_START], layout[middle, _NAME_STOP])
        if order == 0:
            return middle
        low, high = (low, middle) if order < 0 else (middle + 1, high)
        middle = (low + high) // 2
    return BAD


@inlined
def _copy_integers(data: _Bytes, at: int, stop: int, memory: Numbers, to: int, count: int) -> bool:
    for place in range(to, to + count):
        value = shift = 0
        while at < stop and shift < 63 and byte_at(data, at) >= 0x80:
            value, at, shift = value | (byte_at(data, at) & 0x7F) << shift, at + 1, shift + 7
        if at == stop or byte_at(data, at) >= 0x80:
            return False
        memory[np.uint64(place)], at = value | byte_at(data, at) << shift, at + 1
    return at == stop


@compiled
def _copy_records(
    data: _Bytes,
    starts: Numbers,
    sizes: Numbers,
    rows: Numbers,
    names: _Bytes,
    layout: Numbers,
    places: Numbers,
    memory: Numbers,
) -> int:
    """Returns the number of the first record that is not as usual, with each wanted feature once; or else all."""
    memory_bytes, last_seen_in = memory.view(np.uint8), np.full(len(layout), -1)
    wanted = np.count_nonzero(layout[:, _NUM_BYTES])
    for record in range(len(rows)):
        if rows[record] < 0:
            continue
        end = starts[record] + sizes[record]
        at, stop = field_at(data, starts[record], min(end, len(data)), FIELD_1)
        if stop != end:
            return record
        found, feature = 0, BAD
        while at < end:
            entry, at = field_at(data, at, end, FIELD_1)
            name, name_stop = field_at(data, entry, at, FIELD_1)
            value, stop = field_at(data, name_stop, at, FIELD_2)
            if value < 0 or stop != at:
                return record
            feature = _find(data, name, name_stop, names, layout, feature + 1)
            if feature < 0 or layout[feature, _NUM_BYTES] == 0:
                continue
            kind, size, table = layout[feature, _LIST_FIELD], layout[feature, _NUM_BYTES], layout[feature, _TABLE]
            elements, list_stop = field_at(data, value, at, kind)
            start, stop = field_at(data, elements, at, FIELD_1)
            if stop != at or list_stop != at or last_seen_in[feature] == record:
                return record
            to = places[0, table] + rows[record] * places[1, table] + layout[feature, _OFFSET]
            if kind == FIELD_3:
                if not _copy_integers(data, start, stop, memory, to >> 3, size >> 3):
                    return record
            elif stop - start != size:
                return record
            else:
                copy_bytes(memory_bytes, to, data, start, size)
            found, last_seen_in[feature] = found + 1, record
        if found != wanted:
            return record
    return len(rows)
