"""Checks and unpacks the index entries of many blocks in one call. `ShardReader.entry` is the plain definition."""

from typing import NamedTuple

import numpy as np

from shardwright.schemas.format.index import FRAMING, FRAMING_BEFORE
from shardwright.schemas.kernels.compiled import compiled
from shardwright.schemas.kernels.crc import INITIAL_CRC, crc_step, finish_crc
from shardwright.schemas.kernels.intrinsics import byte_at, little_endian_at
from shardwright.schemas.kernels.ndarrays import Bytes, Flags, Ints
from shardwright.schemas.media.codecs import MAX_SAMPLES

_SIZES_AT = 20
"""An entry starts with the block's offset (8 bytes), its stored size (8) and its CRC32C (4)."""


class EntryLayouts(NamedTuple):
    """What is known of some blocks before their entries are read. Each array has an element for each block.

    Attributes:
        starts: Where each entry lies in the memory that it is read into. One more element gives where the last ends.
        first_records: Where each block's records start in a `RecordTable`. It too has one more element.
        counts_samples: For each variable-length feature, and not for each block.
    """

    numbers: Ints
    block_records: Ints
    size_widths: Ints
    length_widths: Ints
    starts: Ints
    first_records: Ints
    counts_samples: Flags


class BlockTable(NamedTuple):
    """The fields of `BlockLocation` for some blocks. A block whose entry was not read has zeros."""

    offsets: Ints
    stored_bytes: Ints
    sizes: Ints
    crcs: Ints


class RecordTable(NamedTuple):
    """The records of some blocks. Those of a block whose entry was not read have zeros.

    Attributes:
        starts: Where each serialized Example starts in its block, and `sizes` how long it is.
        lengths: One row for each variable-length feature of the dataset.
    """

    starts: Ints
    sizes: Ints
    lengths: Ints
    document_starts: Flags


@compiled
def unpack_entries(data: Bytes, layouts: EntryLayouts, which: Ints, blocks: BlockTable, records: RecordTable) -> Ints:
    """Fill in the tables from the entries that `which` lists, and return those of them that are not valid."""
    is_valid = np.zeros(len(which), np.bool_)
    for place, block in enumerate(which):
        at, end = layouts.starts[block], layouts.starts[block + 1] - 4
        crc = crc_step(INITIAL_CRC, np.uint64(layouts.numbers[block]))
        if finish_crc(data, at, end, crc) != little_endian_at(data, end, 4):
            continue
        blocks.offsets[block] = little_endian_at(data, at, 8)
        blocks.stored_bytes[block] = little_endian_at(data, at + 8, 8)
        blocks.crcs[block] = little_endian_at(data, at + 16, 4)
        first, slots = layouts.first_records[block], layouts.block_records[block]
        count, size_width = layouts.first_records[block + 1] - first, layouts.size_widths[block]
        length_width = layouts.length_widths[block]
        at, total, fits = at + _SIZES_AT, 0, True
        for record in range(count):
            size = little_endian_at(data, at + record * size_width, size_width)
            records.starts[first + record], records.sizes[first + record] = total + FRAMING_BEFORE, size
            total += size + FRAMING
            fits &= size >= 0 and total > 0
        at += slots * size_width
        for column in range(len(records.lengths)):
            for record in range(count):
                length = little_endian_at(data, at + record * length_width, length_width)
                records.lengths[column, first + record] = length
                # A step takes at least one byte, but a compressed clip can have any number of samples.
                fits &= (
                    0 <= length <= (MAX_SAMPLES if layouts.counts_samples[column] else records.sizes[first + record])
                )
            at += slots * length_width
        for record in range(count):
            records.document_starts[first + record] = byte_at(data, at + (record >> 3)) >> (record & 7) & 1
        blocks.sizes[block], is_valid[place] = total, fits
    return which[~is_valid]
