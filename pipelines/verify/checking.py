"""Checking one shard and its index against each other and against the manifest, in one pass."""

import numpy as np

from shardwright.pipelines.records import scanning
from shardwright.pipelines.records.indexes import WholeIndex
from shardwright.pipelines.records.scanning import BadRecordError, Position
from shardwright.pipelines.records.shards import IndexBuilder
from shardwright.pipelines.verify.damage import Damage, size_problem
from shardwright.reader.blocks import check_layout
from shardwright.schemas.format import checksums
from shardwright.schemas.format.features import variable_names
from shardwright.schemas.format.index import FRAMING, DamagedIndexError
from shardwright.schemas.format.manifest import Dataset, Shard
from shardwright.schemas.io import storage


def check_shard(dataset: Dataset, shard: Shard) -> list[Damage]:
    """The damage to a shard, followed by the damage to its index. The list is empty if both are intact."""
    try:
        stored, index_problem = _read_index(dataset, shard), None
    except DamagedIndexError as error:
        stored, index_problem = None, str(error)
    found = []
    try:
        scanned = _scan(dataset, shard)
        differing = _first_difference(shard, stored, scanned) if stored and scanned else None
        if problem := _whole_file_problem(dataset, shard, scanned):
            where = f"; the first block that differs starts at {differing}" if differing else ""
            found.append(Damage(shard.path, problem + where))
        elif differing:
            index_problem = f"it does not describe the shard's block that starts at {differing}"
    except BadRecordError as error:
        found.append(Damage(shard.path, _describe_bad_record(dataset, shard, error)))
    return found + ([Damage(shard.index.path, index_problem)] if index_problem else [])


def _read_index(dataset: Dataset, shard: Shard) -> WholeIndex:
    if problem := size_problem(dataset, shard.index):
        raise DamagedIndexError(problem)
    data = storage.read(dataset.path(shard.index))
    stored = WholeIndex.parse(data)
    check_layout(stored.layout, shard, len(variable_names(dataset.manifest.features)))
    if checksums.checksum_text(checksums.crc32c(data)) != shard.index.checksum:
        raise DamagedIndexError("the file fails its checksum")
    return stored


def _scan(dataset: Dataset, shard: Shard) -> WholeIndex | None:
    """Rebuild the index from the shard's records. Returns None if there are no records."""
    if not storage.size(dataset.path(shard)):
        return None
    scan, builder = scanning.RecordScanner(dataset.path(shard), shard.compression), IndexBuilder()
    builder.block_records = shard.block_records
    for batch in scan:
        builder.add(batch.records)
    if not builder.num_records:
        return None
    builder.end_blocks()
    return WholeIndex.parse(builder.index(scan.crc))


def _describe_bad_record(dataset: Dataset, shard: Shard, error: BadRecordError) -> str:
    if error.position.record == 0:
        found = scanning.compression_of(dataset.path(shard))
        if found and found != shard.compression:
            expected = shard.compression or "that it is not"
            return f"the file is compressed with {found}, and the manifest says {expected}"
    if error.position.record == shard.num_examples:
        return f"after its last record: {size_problem(dataset, shard) or error.problem}"
    return str(error)


def _whole_file_problem(dataset: Dataset, shard: Shard, scanned: WholeIndex | None) -> str | None:
    """Check a file as a whole, once each of its records has passed its own checksums."""
    size = size_problem(dataset, shard)
    if scanned is None:
        return size or "the file holds no records"
    checksum, count = checksums.checksum_text(scanned.layout.shard_crc), scanned.layout.num_records
    if checksum != shard.checksum:
        for other in (other for other in dataset.manifest.shards if other.checksum == checksum):
            return f"the file has the contents of {other.path}"
    if count != shard.num_examples:
        return f"the file has {count:,} records, and the manifest says {shard.num_examples:,}"
    if checksum != shard.checksum:
        return size or "the file fails its checksum"
    if (record_bytes := int(scanned.sizes.sum()) + FRAMING * count) != shard.record_bytes:
        return f"its records have {record_bytes:,} bytes, and the manifest says {shard.record_bytes:,}"
    return size


def _first_difference(shard: Shard, stored: WholeIndex, scanned: WholeIndex) -> Position | None:
    blocks = min(len(stored.entries), len(scanned.entries))
    stored_entries, scanned_entries = stored.entries[:blocks], scanned.entries[:blocks]
    differs = (stored_entries["crc"] != scanned_entries["crc"]) | (
        stored_entries["sizes"] != scanned_entries["sizes"]
    ).any(axis=1)
    if shard.sequential or not shard.compression:  # Otherwise the stored index counts compressed bytes.
        differs |= (stored_entries["offset"] != scanned_entries["offset"]) | (
            stored_entries["stored_bytes"] != scanned_entries["stored_bytes"]
        )
    if not differs.any() and len(stored.entries) == len(scanned.entries):
        return None
    block = int(np.argmax(differs)) if differs.any() else blocks
    record = min(block * shard.block_records, stored.layout.num_records, scanned.layout.num_records)
    return Position(record, int(scanned.sizes[:record].sum()) + FRAMING * record)
