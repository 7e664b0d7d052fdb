"""The reference implementation of `encoding.encode`: one framed `tf.train.Example` at a time, in plain Python."""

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


def framed_examples(columns: Mapping[str, pa.Array], features: Mapping[str, Feature]) -> list[bytes]:
    entries = []
    for name in sorted(columns):
        key = _field(FIELD_1, name.encode())
        entries.append([_field(FIELD_1, key + _field(FIELD_2, each)) for each in _lists(columns[name], features[name])])
    return [_framed(_field(FIELD_1, b"".join(row))) for row in zip(*entries, strict=True)]


def _lists(column: pa.Array, feature: Feature) -> Iterator[bytes]:
    """Each row's `tf.train.Feature`."""
    values, offsets = buffers.list_parts(column)
    spans = itertools.pairwise(offsets.tolist())
    if feature.encoding == "bytes_list":
        items = [_field(FIELD_1, value) for value in values.cast(pa.large_binary()).to_pylist()]
        return (_field(FIELD_1, b"".join(items[start:stop])) for start, stop in spans)
    if feature.encoding == "int64_list":
        items = [_varint(value % (1 << 64)) for value in buffers.numbers_of(values).astype(np.int64).tolist()]
        return (_packed(FIELD_3, b"".join(items[start:stop])) for start, stop in spans)
    numbers = buffers.numbers_of(values).astype(np.dtype(feature.dtype).newbyteorder("<"), casting="safe")
    if feature.encoding == "float_list":
        return (_packed(FIELD_2, numbers[start:stop].tobytes()) for start, stop in spans)
    return (_field(FIELD_1, _field(FIELD_1, numbers[start:stop].tobytes())) for start, stop in spans)


def _packed(tag: int, body: bytes) -> bytes:
    return _field(tag, _field(FIELD_1, body) if body else b"")


def _field(tag: int, body: bytes) -> bytes:
    return b"%c%c%b" % (tag, len(body), body) if len(body) < 0x80 else b"%c%b%b" % (tag, _varint(len(body)), body)


def _varint(value: int) -> bytes:
    return b"%c" % value if value < 0x80 else b"%c%b" % (value & 0x7F | 0x80, _varint(value >> 7))


def _framed(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return length + _masked_crc(length) + payload + _masked_crc(payload)


def _masked_crc(data: bytes) -> bytes:
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + MASK_DELTA) & 0xFFFFFFFF)
