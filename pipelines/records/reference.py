"""The reference implementation of `encoding.encode`: one framed `tf.train.Example` at a time, in plain Python."""

import functools
import itertools
import struct
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from shardwright.pipelines.records.framing import MASK_DELTA
from shardwright.schemas.format.checksums import crc32c
from shardwright.schemas.format.features import Feature
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.wire import FIELD_1, FIELD_2, FIELD_3

_LIST_TAGS = {"bytes_list": FIELD_1, "raw": FIELD_1, "float_list": FIELD_2, "int64_list": FIELD_3}


def framed_examples(columns: Mapping[str, pa.Array], features: Mapping[str, Feature]) -> list[bytes]:
    entries = [_entries(name, columns[name], features[name]) for name in sorted(columns)]
    return [_framed(_field(FIELD_1, b"".join(row))) for row in zip(*entries, strict=True)]


def _entries(name: str, column: pa.Array, feature: Feature) -> list[bytes]:
    """Each row's entry in the map of features. It ends with the row's values, and the rest depends on their size."""

    @functools.cache
    def start(size: int) -> bytes:
        is_bare = feature.encoding == "bytes_list" or (size == 0 and feature.encoding != "raw")
        values = _field(_LIST_TAGS[feature.encoding], bytes(size) if is_bare else _field(FIELD_1, bytes(size)))
        entry = _field(FIELD_1, _field(FIELD_1, name.encode()) + _field(FIELD_2, values))
        return entry[: len(entry) - size]

    return [start(len(values)) + values for values in _values(column, feature)]


def _values(column: pa.Array, feature: Feature) -> Iterator[bytes]:
    values, offsets = buffers.list_parts(column)
    spans = itertools.pairwise(offsets.tolist())
    if feature.encoding == "bytes_list":
        items = [_field(FIELD_1, value) for value in values.cast(pa.large_binary()).to_pylist()]
    elif feature.encoding == "int64_list":
        items = [_varint(value % (1 << 64)) for value in buffers.numbers_of(values).astype(np.int64).tolist()]
    else:
        dtype = np.dtype(feature.dtype).newbyteorder("<")
        data = buffers.numbers_of(values).astype(dtype, casting="safe").tobytes()
        return (data[start * dtype.itemsize : stop * dtype.itemsize] for start, stop in spans)
    return (b"".join(items[start:stop]) for start, stop in spans)


def _field(tag: int, body: bytes) -> bytes:
    return b"%c%b%b" % (tag, _varint(len(body)), body)


def _varint(value: int) -> bytes:
    return b"%c" % value if value < 0x80 else b"%c%b" % (value & 0x7F | 0x80, _varint(value >> 7))


def _framed(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return length + _masked_crc(length) + payload + _masked_crc(payload)


def _masked_crc(data: bytes) -> bytes:
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + MASK_DELTA) & 0xFFFFFFFF)
