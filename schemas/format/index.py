"""A shard's index: a header, then an entry of fixed size for each block of records.

Entries have one size so that a reader can fetch any block's entry alone, however large the shard.
"""

import functools
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas.format.checksums import crc32c

VERSION = 1
MAGIC = b"SWINDEX\0"
FRAMING_BEFORE = 12
"""A record starts with its length (8 bytes) and that length's checksum (4)."""
FRAMING = FRAMING_BEFORE + 4
"""...and ends with its payload's checksum."""

_HEADER = struct.Struct("<8sHBBIQII")
HEADER_BYTES = _HEADER.size + 4

BLOCK_BYTES = 128 << 10
"""Large enough that one read serves many records; small enough that 32 MiB mixes 256 places of a dataset."""

_MIN_RECORDS = 16
"""Reading a block has a fixed cost, so for long records a block grows up to fourfold to hold this many."""


class DamagedIndexError(Exception):
    """The bytes are no index that this version can read. The caller knows the file's name."""


def block_records_for(mean_record_bytes: float) -> int:
    """The largest power of two of records that stays within a block's size, and at least one."""
    size = min(max(BLOCK_BYTES, _MIN_RECORDS * mean_record_bytes), 4 * BLOCK_BYTES)
    return 1 << max(int(size // mean_record_bytes).bit_length() - 1, 0)


@dataclass(frozen=True)
class IndexHeader:
    """What an index's header says."""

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

    def entry_offset(self, block: int) -> int:
        return HEADER_BYTES + block * self.entry.itemsize

    def header(self) -> bytes:
        fields = _HEADER.pack(
            MAGIC,
            VERSION,
            self.size_width,
            self.length_width,
            self.block_records,
            self.num_records,
            self.num_variable,
            self.shard_crc,
        )
        return fields + crc32c(fields).to_bytes(4, "little")

    @classmethod
    def parse(cls, header: bytes) -> "IndexHeader":
        if len(header) < HEADER_BYTES or not header.startswith(MAGIC):
            raise DamagedIndexError("it does not start as an index does")
        _, version, *fields = _HEADER.unpack_from(header)
        if crc32c(header[: _HEADER.size]).to_bytes(4, "little") != header[_HEADER.size : HEADER_BYTES]:
            raise DamagedIndexError("its header fails its checksum")
        if version > VERSION:
            raise DamagedIndexError(f"it has version {version}, and this Shardwright knows up to {VERSION}")
        return cls(*fields)

    def parse_entry(self, block: int, data: bytes) -> Any:
        if len(data) != self.entry.itemsize:
            raise DamagedIndexError(f"it ends inside the entry of block {block}")
        if self.entry_crc(block, data).to_bytes(4, "little") != data[-4:]:
            raise DamagedIndexError(f"the entry of block {block} fails its checksum")
        return np.frombuffer(data, self.entry)[0]

    @staticmethod
    def entry_crc(block: int, entry: bytes) -> int:
        # Starting from the block's number, so that an entry in the wrong place fails too.
        return crc32c(entry[:-4], crc32c(block.to_bytes(8, "little")))


def _width(values: NDArray[np.integer]) -> int:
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
    """An index's bytes.

    Args:
        blocks: each block's offset, stored size and CRC32C.
        sizes: each record's payload size, without framing.
        lengths: a row of lengths for each variable-length feature.
    """
    layout = IndexHeader(_width(sizes), _width(lengths), block_records, len(sizes), len(lengths), shard_crc)

    def by_block(values: NDArray) -> NDArray:
        return np.pad(values, (0, -len(values) % block_records)).reshape(-1, block_records)

    entries = np.zeros(len(blocks), layout.entry)
    entries["offset"], entries["stored_bytes"], entries["crc"] = zip(*blocks, strict=True)
    entries["sizes"] = by_block(sizes)
    for number, row in enumerate(lengths):
        entries["lengths"][:, number] = by_block(row)
    entries["document_starts"] = np.packbits(by_block(document_starts), axis=1, bitorder="little")
    entries["entry_crc"] = [layout.entry_crc(block, entry.tobytes()) for block, entry in enumerate(entries)]
    return layout.header() + entries.tobytes()
