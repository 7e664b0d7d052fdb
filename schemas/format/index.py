"""A shard's index: a header, then an entry of fixed size for each block of records.

All entries have the same size, so a reader can fetch just one block's entry, however large the shard is.
"""

import functools
import math
import struct
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas.format.checksums import crc32c

VERSION = 1
MAGIC = b"SWINDEX\0"
FRAMING_BEFORE = 12
"""The bytes before a record's payload: its length (8 bytes) and the checksum of that length (4 bytes)."""
FRAMING = FRAMING_BEFORE + 4
"""All the framing bytes of a record: those before the payload, and the payload's checksum (4 bytes) after it."""

_HEADER = struct.Struct("<8sHBBIQII")
HEADER_BYTES = _HEADER.size + 4

BLOCK_BYTES = 256 << 10
"""Large enough that an epoch takes under 8 requests a MB even with one more for each block's index entry, and small
enough that a 32 MiB window mixes 128 blocks."""

_MEDIA_BLOCK_BYTES = 128 << 10
"""Images and audio are often sorted by class, and a window holds few of them. It mixes 256 blocks of this size."""

_MIN_BLOCK_RECORDS = 16
"""Reading a block has a fixed cost, so for long records a block grows up to twofold to hold this many records."""


class DamagedIndexError(Exception):
    """The bytes are not an index that this version can read. The caller adds the file's name."""


def block_records_for(mean_record_bytes: float, has_media: bool = False) -> int:
    """Return the number of records in a block: the fewest that fill it."""
    size = min(max(BLOCK_BYTES, _MIN_BLOCK_RECORDS * mean_record_bytes), 2 * BLOCK_BYTES)
    return math.ceil((_MEDIA_BLOCK_BYTES if has_media else size) / mean_record_bytes)


@dataclass(frozen=True)
class IndexHeader:
    """The fields of an index's header, in their stored order. They determine the layout of its entries."""

    size_width: int
    length_width: int
    block_records: int
    num_records: int
    num_variable: int
    shard_crc: int

    @functools.cached_property
    def entry(self) -> np.dtype:
        return np.dtype(
            [
                ("offset", "<u8"),
                ("stored_bytes", "<u8"),
                ("crc", "<u4"),
                ("sizes", f"<u{self.size_width}", (self.block_records,)),
                ("lengths", f"<u{self.length_width}", (self.num_variable, self.block_records)),
                ("document_starts", "u1", (-(-self.block_records // 8),)),
                ("entry_crc", "<u4"),
            ]
        )

    @property
    def entry_bytes(self) -> int:
        return self.entry.itemsize

    def entry_offset(self, block: int) -> int:
        return HEADER_BYTES + block * self.entry_bytes

    def to_bytes(self) -> bytes:
        fields = _HEADER.pack(MAGIC, VERSION, *astuple(self))
        return fields + crc32c(fields).to_bytes(4, "little")

    @classmethod
    def parse(cls, header: bytes) -> "IndexHeader":
        if len(header) < HEADER_BYTES or not header.startswith(MAGIC):
            raise DamagedIndexError("it does not start with an index header")
        _, version, *fields = _HEADER.unpack_from(header)
        if crc32c(header[: _HEADER.size]).to_bytes(4, "little") != header[_HEADER.size : HEADER_BYTES]:
            raise DamagedIndexError("its header fails its checksum")
        if version > VERSION:
            raise DamagedIndexError(f"it has version {version}, and this Shardwright knows up to {VERSION}")
        return cls(*fields)

    def parse_entry(self, block: int, data: bytes) -> Any:
        if len(data) != self.entry_bytes:
            raise DamagedIndexError(f"it ends inside the entry of block {block}")
        if self.entry_crc(block, data).to_bytes(4, "little") != data[-4:]:
            raise DamagedIndexError(f"the entry of block {block} fails its checksum")
        return np.frombuffer(data, self.entry)[0]

    @staticmethod
    def entry_crc(block: int, entry: bytes) -> int:
        # The checksum covers the block's number, so an entry at the wrong offset fails too.
        return crc32c(entry[:-4], crc32c(block.to_bytes(8, "little")))


def _bytes_needed(values: NDArray[np.integer]) -> int:
    return np.min_scalar_type(int(values.max(initial=0))).itemsize


def build(
    *,
    block_records: int,
    blocks: list[tuple[int, int, int]],
    sizes: NDArray[np.integer],
    lengths: NDArray[np.integer],
    document_starts: NDArray[np.bool_],
    shard_crc: int,
) -> bytes:
    """Serialize an index.

    Args:
        blocks: Each block's offset, stored size and CRC32C.
        sizes: Each record's payload size, without framing.
        lengths: One row of lengths for each variable-length feature.
    """
    header = IndexHeader(
        _bytes_needed(sizes), _bytes_needed(lengths), block_records, len(sizes), len(lengths), shard_crc
    )

    def by_block(values: NDArray) -> NDArray:
        return np.pad(values, (0, -len(values) % block_records)).reshape(-1, block_records)

    entries = np.zeros(len(blocks), header.entry)
    entries["offset"], entries["stored_bytes"], entries["crc"] = zip(*blocks, strict=True)
    entries["sizes"] = by_block(sizes)
    for number, row in enumerate(lengths):
        entries["lengths"][:, number] = by_block(row)
    entries["document_starts"] = np.packbits(by_block(document_starts), axis=1, bitorder="little")
    entries["entry_crc"] = [header.entry_crc(block, entry.tobytes()) for block, entry in enumerate(entries)]
    return header.to_bytes() + entries.tobytes()
