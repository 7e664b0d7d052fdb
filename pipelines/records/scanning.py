"""One pass over any TFRecord file, with no index: batches of checked records, up to the first bad one."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from shardwright.pipelines.core import limits
from shardwright.pipelines.records import framing
from shardwright.pipelines.records.shards import Records
from shardwright.schemas.format.checksums import crc32c
from shardwright.schemas.format.index import FRAMING, FRAMING_BEFORE
from shardwright.schemas.io import storage
from shardwright.schemas.kernels import ndarrays

Compression = Literal["gzip", "zlib"] | None

_BATCH_BYTES = 4 << 20
_INFLATE_BYTES = 64 << 10
"""Of compressed input at a time. After a fault, as many are inflated again one by one."""
_WINDOW_BITS = {"gzip": zlib.MAX_WBITS | 16, "zlib": zlib.MAX_WBITS}


@dataclass(frozen=True)
class Position:
    """Of a record in its file. Both count from 0, and bytes are counted after decompression."""

    record: int
    byte: int

    def __str__(self) -> str:
        return f"record {self.record:,} (byte {self.byte:,})"


class BadRecordError(Exception):
    """The first record that cannot be read. The caller knows the file's name."""

    def __init__(self, position: Position, problem: str) -> None:
        super().__init__(f"{position}: {problem}")
        self.position, self.problem = position, problem


class _BrokenStreamError(Exception):
    pass


@dataclass(frozen=True)
class Batch:
    records: Records
    """Without lengths or document starts."""
    first: Position

    def position(self, row: int) -> Position:
        return Position(self.first.record + int(row), self.first.byte + int(self.records.offsets[row]))


def starts_with_record(start: bytes) -> bool:
    return len(start) >= FRAMING_BEFORE and framing.unframe(ndarrays.as_bytes(start[:FRAMING_BEFORE]))[2] > 0


def compression_of(path: str) -> Compression:
    """Told by the file's first bytes, since names lie. Plain is tried first: it may start like either."""
    start = storage.read(path, 0, FRAMING_BEFORE)
    if len(start) < 2 or starts_with_record(start):
        return None
    if start.startswith(b"\x1f\x8b"):
        return "gzip"
    return "zlib" if start[0] & 0x8F == 8 and int.from_bytes(start[:2]) % 31 == 0 else None


class Scan:
    """Iterate once. Memory follows the bytes that are there, and never what a length field claims."""

    def __init__(self, path: str, compression: Compression) -> None:
        self._path, self._compression = path, compression
        self.num_bytes = self.crc = 0
        """Of the file as stored, once the scan has ended."""

    def __iter__(self) -> Iterator[Batch]:
        at, needed = Position(0, 0), 0
        parts: list[bytes] = []
        held = 0
        try:
            for part in self._contents():
                parts.append(part)
                held += len(part)
                if held < needed:
                    continue
                joined = b"".join(parts)
                data = ndarrays.as_bytes(joined)
                offsets, ending, needed = framing.unframe(data)
                if count := len(offsets) - 1:
                    records = Records(data, offsets, np.zeros((0, count), np.int64), np.zeros(count, np.bool_))
                    yield Batch(records, at)
                    at = Position(at.record + count, at.byte + int(offsets[-1]))
                _check(at, ending, needed)
                parts = [joined[offsets[-1] :]]
                held = len(parts[0])
        except _BrokenStreamError as error:
            raise BadRecordError(at, f"the {self._compression} data {error}") from None
        if held:
            lacking = f"{needed - held:,} of its {needed:,} bytes are missing" if needed else "it ends in its header"
            raise BadRecordError(at, f"the file was cut short: {lacking}")

    def _stored(self) -> Iterator[bytes]:
        while chunk := storage.read(self._path, self.num_bytes, _BATCH_BYTES):
            self.num_bytes, self.crc = self.num_bytes + len(chunk), crc32c(chunk, self.crc)
            yield chunk

    def _contents(self) -> Iterator[bytes]:
        if self._compression is None:
            return self._stored()
        return _in_batches(_inflated(self._stored(), _WINDOW_BITS[self._compression]))


def _check(at: Position, ending: int, claimed: int) -> None:
    if ending == framing.BAD_LENGTH:
        raise BadRecordError(at, "its length fails its checksum")
    if ending == framing.BAD_PAYLOAD:
        raise BadRecordError(at, "its contents fail their checksum")
    if claimed - FRAMING > limits.RECORD_BYTES:
        most = limits.megabytes(limits.RECORD_BYTES)
        raise BadRecordError(at, f"it claims {claimed - FRAMING:,} bytes, and a record has at most {most}")


def _inflated(chunks: Iterator[bytes], window_bits: int) -> Iterator[bytes]:
    """The contents of one or more members, end to end. All that comes before a fault is yielded."""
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
                    yield from _up_to_fault(before, pending)
                    raise _BrokenStreamError(f"is damaged ({str(error).rpartition(': ')[2]})") from None
                pending = stream.unused_data if stream.eof else stream.unconsumed_tail
                is_full = len(part) == _BATCH_BYTES
                yield part
    if not stream.eof:
        raise _BrokenStreamError("was cut short")


def _up_to_fault(stream: "zlib._Decompress", data: bytes) -> Iterator[bytes]:
    try:
        for at in range(len(data)):
            yield stream.decompress(data[at : at + 1])
    except zlib.error:
        return


def _in_batches(parts: Iterator[bytes]) -> Iterator[bytes]:
    held = bytearray()
    try:
        for part in parts:
            held += part
            if len(held) >= _BATCH_BYTES:
                yield bytes(held)
                held.clear()
    except _BrokenStreamError:
        yield bytes(held)
        raise
    yield bytes(held)
