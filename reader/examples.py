"""One serialized `tf.train.Example` to its values, in plain Python. This defines what `decoding` must give.

Protocol buffers allow spellings that TensorFlow's own parser refuses or reads differently, such as unknown
fields, a value before its key, or a list that is packed in part. They are refused here, which leaves:

    Example = features*      features = entry*      entry = name, feature      feature = nothing, or one list
    a list of numbers = one packed field, or a field a number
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
    """The three lists, by their tags."""

    BYTES_LIST = FIELD_1
    FLOAT_LIST = FIELD_2
    INT64_LIST = FIELD_3

    @classmethod
    def of(cls, encoding: str) -> "ListKind":
        return cls.BYTES_LIST if encoding == "raw" else cls[encoding.upper()]

    def __str__(self) -> str:
        return self.name.lower()


class Values(NamedTuple):
    kind: ListKind
    values: list[Any]


class ExampleError(Exception):
    """A record is no Example, or not the one expected. The caller knows where it is."""


NO_EXAMPLE = "it is not a tf.train.Example"
SEQUENCE_EXAMPLE = "it is a tf.train.SequenceExample, and only tf.train.Example is supported"


def parse(serialized: bytes) -> dict[str, Values]:
    """A record's lists by name. The last of a name wins, and a feature without a list counts as absent."""
    found: dict[str, Values | None] = {}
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


def as_array(name: str, feature: Feature, stored: Values | None) -> NDArray:
    """A list in the type and shape of its feature. Strings and bytes make an array of objects."""
    kind = ListKind.of(feature.encoding)
    stored = stored or Values(kind, [])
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


def _varint(data: bytes, at: int, longest: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : at + longest]):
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


def _feature(data: bytes) -> Values | None:
    if not data:
        return None
    (tag, body), *others = _fields(data)
    _require(not others and tag in (FIELD_1, FIELD_2, FIELD_3))
    if tag == ListKind.BYTES_LIST:
        return Values(ListKind.BYTES_LIST, _repeated(body))
    is_packed = body[:1] == bytes([FIELD_1])
    if is_packed:
        body, *more = _repeated(body)
        _require(not more)
    return Values(ListKind(tag), (_floats if tag == ListKind.FLOAT_LIST else _integers)(body, is_packed))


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
