"""The reference `tf.train.Example` decoder, in plain Python. It defines what the compiled one in `decoding` returns.

Protocol buffers allow serializations that TensorFlow's own parser refuses or reads differently, such as unknown
fields, a value before its key, or a partly packed list. Those are refused here, which leaves this grammar:

    Example = features*      features = entry*      entry = name, feature      feature = nothing, or one list
    a list of numbers = one packed field, or one field for each number
"""

import enum
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas.errors import quote
from shardwright.schemas.format.features import Feature
from shardwright.schemas.kernels.wire import (
    FIELD_1,
    FIELD_2,
    FIELD_3,
    INTEGER_BYTES,
    ONE_FLOAT,
    ONE_INTEGER,
    SIZE_BYTES,
)


class ListKind(enum.IntEnum):
    """The three kinds of list that a Feature message can hold. Each value is the list's tag on the wire."""

    BYTES_LIST = FIELD_1
    FLOAT_LIST = FIELD_2
    INT64_LIST = FIELD_3

    @classmethod
    def of(cls, encoding: str) -> "ListKind":
        return cls.BYTES_LIST if encoding == "raw" else cls[encoding.upper()]

    def __str__(self) -> str:
        return self.name.lower()


class StoredList(NamedTuple):
    kind: ListKind
    values: list[Any]


class ExampleError(Exception):
    """A record is not an Example, or lacks the expected features. The caller adds the record's location."""


NO_EXAMPLE = "it is not a tf.train.Example"
SEQUENCE_EXAMPLE = "it is a tf.train.SequenceExample, and only tf.train.Example is supported"


def parse(serialized: bytes) -> dict[str, StoredList]:
    """Return a record's lists by name. If a name repeats, the last entry wins. A feature with no list is absent."""
    found: dict[str, StoredList | None] = {}
    for tag, features in _fields(serialized):
        if tag != FIELD_1:
            raise ExampleError(SEQUENCE_EXAMPLE if tag == FIELD_2 else NO_EXAMPLE)
        for entry in _repeated(features):
            parts = list(_fields(entry))
            _require([tag for tag, _ in parts] == [FIELD_1, FIELD_2])
            try:
                found[parts[0][1].decode()] = _feature(parts[1][1])
            except UnicodeDecodeError:
                raise ExampleError(NO_EXAMPLE) from None
    return {name: values for name, values in found.items() if values is not None}


def as_array(name: str, feature: Feature, stored: StoredList | None) -> NDArray:
    """Convert a list to the dtype and shape of its feature. Strings and bytes become an array of objects."""
    kind = ListKind.of(feature.encoding)
    stored = stored or StoredList(kind, [])
    try:
        if stored.kind != kind:
            raise ValueError
        if feature.encoding == "raw":
            (data,) = stored.values
            flat = np.frombuffer(data, np.dtype(feature.dtype).newbyteorder("<"))
        elif feature.dtype == "string":
            flat = np.array([value.decode() for value in stored.values], object)
        else:
            flat = np.array(stored.values, feature.dtype if feature.is_numeric else object)
        return flat.reshape([-1 if size is None else size for size in feature.shape])
    except ValueError:
        raise ExampleError(f"its {quote(name)} is not the {feature} that the manifest describes") from None


def _require(condition: bool) -> None:
    if not condition:
        raise ExampleError(NO_EXAMPLE)


def _varint(data: bytes, at: int, max_bytes: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : at + max_bytes]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            _require(value < 1 << 64)
            return value, at + count + 1
    raise ExampleError(NO_EXAMPLE)


def _fields(data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(data):
        size, start = _varint(data, at + 1, SIZE_BYTES)
        _require(start + size <= len(data))
        yield data[at], data[start : start + size]
        at = start + size


def _repeated(data: bytes) -> list[bytes]:
    fields = list(_fields(data))
    _require(all(tag == FIELD_1 for tag, _ in fields))
    return [body for _, body in fields]


def _feature(data: bytes) -> StoredList | None:
    if not data:
        return None
    (tag, body), *others = _fields(data)
    _require(not others and tag in (FIELD_1, FIELD_2, FIELD_3))
    if tag == ListKind.BYTES_LIST:
        return StoredList(ListKind.BYTES_LIST, _repeated(body))
    is_packed = body[:1] == bytes([FIELD_1])
    if is_packed:
        body, *more = _repeated(body)
        _require(not more)
    return StoredList(ListKind(tag), (_floats if tag == ListKind.FLOAT_LIST else _integers)(body, is_packed))


def _floats(data: bytes, is_packed: bool) -> list[Any]:
    element = struct.Struct("<f" if is_packed else "<xf")
    _require(len(data) % element.size == 0 and (is_packed or set(data[:: element.size]) <= {ONE_FLOAT}))
    return [value for (value,) in element.iter_unpack(data)]


def _integers(data: bytes, is_packed: bool) -> list[Any]:
    values, at = [], 0
    while at < len(data):
        _require(is_packed or data[at] == ONE_INTEGER)
        value, at = _varint(data, at if is_packed else at + 1, INTEGER_BYTES)
        values.append(value - (value >> 63 << 64))
    return values
