"""Reads any TFRecord file in one pass without an index, and yields verified records up to the first bad one."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from shardwright.pipelines.core import limits
from shardwright.pipelines.records import framing
from shardwright.pipelines.records.shards import Records
from shardwright.reader.decoding.columns import BatchError, decode_columns
from shardwright.reader.examples import ListKind
from shardwright.schemas.errors import quote
from shardwright.schemas.format.checksums import crc32c
from shardwright.schemas.format.index import FRAMING, FRAMING_BEFORE
from shardwright.schemas.io import storage
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.ndarrays import Bytes, Ints

Compression = Literal["gzip", "zlib"] | None

_BATCH_BYTES = 4 << 20
_INFLATE_BYTES = 64 << 10
"""The compressed bytes to decompress at a time. After an error, they are decompressed again one byte at a time."""
_WINDOW_BITS = {"gzip": zlib.MAX_WBITS | 16, "zlib": zlib.MAX_WBITS}


@dataclass(frozen=True)
class Position:
    """Where a record is in its file. Both fields count from 0, and bytes are counted after decompression."""

    record: int
    byte: int

    def __str__(self) -> str:
        return f"record {self.record:,} (byte {self.byte:,})"


class BadRecordError(Exception):
    """The first record that cannot be read. The caller adds the file's name."""

    def __init__(self, position: Position, problem: str) -> None:
        super().__init__(f"{position}: {problem}")
        self.position, self.problem = position, problem


class _BrokenStreamError(Exception):
    pass


@dataclass(frozen=True)
class ScannedRecords:
    """Consecutive records of a file, and the position of the first. They have no lengths or document starts."""

    records: Records
    first: Position

    def position(self, row: int) -> Position:
        return Position(self.first.record + int(row), self.first.byte + int(self.records.offsets[row]))


def starts_with_record(start: bytes) -> bool:
    return len(start) >= FRAMING_BEFORE and framing.unframe(ndarrays.as_bytes(start[:FRAMING_BEFORE]))[2] > 0


def compression_of(path: str) -> Compression:
    """Detect a file's compression from its first bytes, because its name may be misleading.

    An uncompressed record is tested for first, since its length field can look like a gzip or zlib header.
    """
    start = storage.read(path, 0, FRAMING_BEFORE)
    if len(start) < 2 or starts_with_record(start):
        return None
    if start.startswith(b"\x1f\x8b"):
        return "gzip"
    return "zlib" if start[0] & 0x8F == 8 and int.from_bytes(start[:2]) % 31 == 0 else None


class RecordScanner:
    """Yields a file's records in batches, and can be iterated once. A corrupt length field cannot exhaust memory."""

    def __init__(self, path: str, compression: Compression) -> None:
        self._path, self._compression = path, compression
        self.num_bytes = self.crc = 0
        """The size and CRC32C of the file as it is stored. They are complete once the scan has ended."""

    def __iter__(self) -> Iterator[ScannedRecords]:
        at, needed = Position(0, 0), 0
        parts: list[bytes] = []
        buffered = 0
        try:
            for part in self._uncompressed_bytes():
                parts.append(part)
                buffered += len(part)
                if buffered < needed:
                    continue
                joined = b"".join(parts)
                data = ndarrays.as_bytes(joined)
                offsets, stop_reason, needed = framing.unframe(data)
                if count := len(offsets) - 1:
                    records = Records(data, offsets, np.zeros((0, count), np.int64), np.zeros(count, np.bool_))
                    yield ScannedRecords(records, at)
                    at = Position(at.record + count, at.byte + int(offsets[-1]))
                _check_next_record(at, stop_reason, needed)
                parts = [joined[offsets[-1] :]]
                buffered = len(parts[0])
        except _BrokenStreamError as error:
            raise BadRecordError(at, f"the {self._compression} data {error}") from None
        if buffered:
            detail = f"{needed - buffered:,} of its {needed:,} bytes are missing" if needed else "it ends in its header"
            raise BadRecordError(at, f"the file was cut short: {detail}")

    def _stored_bytes(self) -> Iterator[bytes]:
        while chunk := storage.read(self._path, self.num_bytes, _BATCH_BYTES):
            self.num_bytes, self.crc = self.num_bytes + len(chunk), crc32c(chunk, self.crc)
            yield chunk

    def _uncompressed_bytes(self) -> Iterator[bytes]:
        if self._compression is None:
            return self._stored_bytes()
        return _in_batches(_inflate(self._stored_bytes(), _WINDOW_BITS[self._compression]))


def _check_next_record(at: Position, stop_reason: int, next_size: int) -> None:
    if stop_reason == framing.BAD_LENGTH:
        raise BadRecordError(at, "its length fails its checksum")
    if stop_reason == framing.BAD_PAYLOAD:
        raise BadRecordError(at, "its contents fail their checksum")
    if next_size - FRAMING > limits.RECORD_BYTES:
        maximum = limits.megabytes(limits.RECORD_BYTES)
        raise BadRecordError(
            at, f"its header states {next_size - FRAMING:,} bytes, and a record may have at most {maximum}"
        )


def _inflate(chunks: Iterator[bytes], window_bits: int) -> Iterator[bytes]:
    """Decompress a stream of one or more members. Everything before a damaged byte is yielded before the error."""
    stream = zlib.decompressobj(window_bits)
    for chunk in chunks:
        for start in range(0, len(chunk), _INFLATE_BYTES):
            pending, is_full = chunk[start : start + _INFLATE_BYTES], False
            while pending or (is_full and not stream.eof):
                if stream.eof:
                    stream = zlib.decompressobj(window_bits)
                before = stream.copy()
                try:
                    part = stream.decompress(pending, _BATCH_BYTES)
                except zlib.error as error:
                    yield from _inflate_until_error(before, pending)
                    raise _BrokenStreamError(f"is damaged ({str(error).rpartition(': ')[2]})") from None
                pending = stream.unused_data if stream.eof else stream.unconsumed_tail
                is_full = len(part) == _BATCH_BYTES
                yield part
    if not stream.eof:
        raise _BrokenStreamError("was cut short")


def _inflate_until_error(stream: "zlib._Decompress", data: bytes) -> Iterator[bytes]:
    try:
        for at in range(len(data)):
            yield stream.decompress(data[at : at + 1])
    except zlib.error:
        return


def _in_batches(parts: Iterator[bytes]) -> Iterator[bytes]:
    buffered = bytearray()
    try:
        for part in parts:
            buffered += part
            if len(buffered) >= _BATCH_BYTES:
                yield bytes(buffered)
                buffered.clear()
    except _BrokenStreamError:
        yield bytes(buffered)
        raise
    yield bytes(buffered)


@dataclass(frozen=True)
class Column:
    """One feature of a batch of records.

    Attributes:
        rows: The records that have the feature, in ascending order.
        counts: The number of values in each of those records.
        values: All the values, concatenated, as int64, float32 or large binary.
    """

    name: str
    kind: ListKind
    rows: Ints
    counts: Ints
    values: pa.Array

    def row_of(self, value: int) -> int:
        """Return the record that holds the value at an index of `values`."""
        return int(self.rows[np.searchsorted(np.cumsum(self.counts), value, "right")])

    def flat(self) -> tuple[np.ndarray, Ints]:
        """Its numbers, and their counts."""
        return buffers.numbers_of(self.values), self.counts

    def as_numbers(self, dtype: str) -> "Column":
        """Reinterpret the byte strings of a feature in the `raw` encoding as numbers of `dtype`."""
        element = np.dtype(dtype).newbyteorder("<")
        if (wrong := np.flatnonzero(self.counts != 1)).size:
            problem = f"{quote(self.name)} has {self.counts[wrong[0]]:,} byte strings, and {dtype} needs exactly one"
            raise BatchError(int(self.rows[wrong[0]]), problem)
        data, offsets = buffers.string_buffers(self.values)
        sizes = np.diff(offsets)
        if (wrong := np.flatnonzero(sizes % element.itemsize)).size:
            problem = f"the {sizes[wrong[0]]:,} bytes of {quote(self.name)} are no whole number of {dtype}"
            raise BatchError(int(self.rows[wrong[0]]), problem)
        numbers = pa.array(data[offsets[0] : offsets[-1]].view(element))
        return Column(self.name, self.kind, self.rows, sizes // element.itemsize, numbers)


def decode_records(data: Bytes, offsets: Ints, wanted: Callable[[str], bool]) -> Iterator[Column]:
    """Yield the wanted features of the framed records at `offsets`, one at a time. Raises `BatchError`."""
    for column in decode_columns(data, offsets[:-1] + FRAMING_BEFORE, np.diff(offsets) - FRAMING, wanted):
        if column.string_offsets is None:
            values = pa.array(column.values)
        else:
            values = buffers.strings_from(column.values, column.string_offsets).view(pa.large_binary())
        yield Column(column.name, column.kind, column.rows, column.counts, values)
