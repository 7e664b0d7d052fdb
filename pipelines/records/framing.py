"""TFRecord framing in compiled loops: each record's length, and its two masked CRC32C checksums."""

import functools
import itertools
import struct
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.schemas.format.checksums import MASK_DELTA, masked_crc32c
from shardwright.schemas.format.features import Feature, names_by_key
from shardwright.schemas.format.index import FRAMING, FRAMING_BEFORE
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.compiled import compiled, inlined
from shardwright.schemas.kernels.crc import INITIAL_CRC, crc_step, finish_crc
from shardwright.schemas.kernels.intrinsics import CACHE_LINE, little_endian_at, load_word, prefetch
from shardwright.schemas.kernels.ndarrays import Bytes, Ints
from shardwright.schemas.kernels.wire import FIELD_1, FIELD_2, FIELD_3

_MIN_INTERLEAVED_BYTES = 256
_AHEAD_BYTES = 8 << 10
_LIST_TAGS = {"bytes_list": FIELD_1, "raw": FIELD_1, "float_list": FIELD_2, "int64_list": FIELD_3}


@inlined
def _masked_crc(data: Bytes, start: int, stop: int, crc: Any) -> int:
    unmasked = finish_crc(data, start, stop, crc)
    return (((unmasked >> 15) | (unmasked << 17)) + MASK_DELTA) & 0xFFFFFFFF


@inlined
def _put_little_endian(data: Bytes, at: int, value: int, width: int) -> None:
    for byte in range(width):
        data[at + byte] = (value >> (8 * byte)) & 0xFF


@inlined
def _frame_one(data: Bytes, start: int, stop: int, done: int, crc: Any) -> None:
    """Write one record's framing. `crc` is the running checksum of the first `done` bytes of its payload."""
    _put_little_endian(data, start, stop - start - FRAMING, 8)
    _put_little_endian(data, start + 8, _masked_crc(data, start, start + 8, INITIAL_CRC), 4)
    _put_little_endian(data, stop - 4, _masked_crc(data, start + FRAMING_BEFORE + done, stop - 4, crc), 4)


@compiled
def frame(data: Bytes, offsets: Ints) -> None:
    """Fill in the framing around payloads that are already in place."""
    count = len(offsets) - 1
    for record in range(0, count - 2, 3):
        # The CRC instruction takes three cycles, but one can start every cycle, so three records are interleaved.
        first, second, third, stop = offsets[record], offsets[record + 1], offsets[record + 2], offsets[record + 3]
        shortest = min(second - first, third - second, stop - third) - FRAMING
        done = shortest // 8 * 8 if shortest >= _MIN_INTERLEAVED_BYTES else 0
        crcs = INITIAL_CRC, INITIAL_CRC, INITIAL_CRC
        # The CPU does not foresee such reading, unless the records are long.
        for at in range(first, stop if stop - first < _AHEAD_BYTES else first, CACHE_LINE):
            prefetch(data, at + _AHEAD_BYTES)
        for at in range(FRAMING_BEFORE, FRAMING_BEFORE + done, 8):
            crcs = (
                crc_step(crcs[0], load_word(data, first + at)),
                crc_step(crcs[1], load_word(data, second + at)),
                crc_step(crcs[2], load_word(data, third + at)),
            )
        for index in range(3):
            _frame_one(data, offsets[record + index], offsets[record + index + 1], done, crcs[index])
    for record in range(count - count % 3, count):
        _frame_one(data, offsets[record], offsets[record + 1], 0, INITIAL_CRC)


END_OF_DATA, BAD_LENGTH, BAD_PAYLOAD = range(3)


@compiled
def unframe(data: Bytes) -> tuple[Ints, int, int]:
    """Find the complete records with valid checksums at the start of `data`.

    Returns their offsets, the reason for stopping, and the framed size that the next record's header states, which is 0
    if there is no complete, valid header. No allocation depends on a length field.
    """
    offsets = np.zeros(len(data) // FRAMING + 1, np.int64)
    count = at = 0
    while at + FRAMING_BEFORE <= len(data):
        size = little_endian_at(data, at, 8)
        if _masked_crc(data, at, at + 8, INITIAL_CRC) != little_endian_at(data, at + 8, 4) or not 0 <= size < 1 << 62:
            return offsets[: count + 1], BAD_LENGTH, 0
        stop = at + size + FRAMING
        if stop > len(data):
            return offsets[: count + 1], END_OF_DATA, size + FRAMING
        if _masked_crc(data, at + FRAMING_BEFORE, stop - 4, INITIAL_CRC) != little_endian_at(data, stop - 4, 4):
            return offsets[: count + 1], BAD_PAYLOAD, size + FRAMING
        count += 1
        offsets[count] = at = stop
    return offsets[: count + 1], END_OF_DATA, 0


def framed_examples(columns: Mapping[str, pa.Array], features: Mapping[str, Feature]) -> list[bytes]:
    keys = sorted(names_by_key({name: features[name] for name in columns}).items())
    entries = [_entries(key, columns[name], features[name]) for key, name in keys]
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
    return length + masked_crc32c(length) + payload + masked_crc32c(payload)
