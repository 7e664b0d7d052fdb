"""Dividing the inputs into partitions. The result depends only on the files and the shard size."""

from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.sources import FileRange, Partition, Source, SourceList, add_range
from shardwright.pipelines.readers import registry, streams
from shardwright.pipelines.readers.base import ReadContext
from shardwright.schemas.io import storage

_MIN_BYTES = 4 << 20
_TARGET_PARTITIONS = 16
"""At the default shard size, small inputs get up to this many partitions, so that all of a laptop's cores have work."""
_MAX_PARTITIONS = 1 << 20
_COMPRESSION_RATIO = 4
_BYTES_PER_FILE = 16 << 10
"""Opening a file in each pass takes about as long as reading so many bytes."""


def plan_partitions(sources: SourceList, context: ReadContext, shard_size: int) -> list[Partition]:
    """Plan partitions of similar size, in input order. Large files are divided, and small files share a partition."""
    sizes = [_estimated_bytes(source) for source in sources]
    total_bytes, min_bytes = sum(sizes), _MIN_BYTES
    if total_bytes > 2 * _MIN_BYTES:
        min_bytes = max(min_bytes, registry.reader_for(sources[0], context).batch_bytes())
    target = total_bytes / _num_partitions(total_bytes, shard_size, min_bytes)
    partitions: list[Partition] = []
    total = last_partition_index = 0.0
    large = [index for index, size in enumerate(sizes) if round(size / target) > 1]
    splitting = storage.map_files(
        lambda index: _split_source(index, sources[index], round(sizes[index] / target), context),
        large,
        sources[large[0]].stored_path if large else "",
    )
    divided = dict(zip(large, splitting, strict=True))
    for source_index, size in enumerate(sizes):
        file_ranges = divided.get(source_index) or [FileRange(source=source_index)]
        for file_range in file_ranges:
            # A range joins the partition that its midpoint falls in, so that rounding errors do not accumulate.
            partition_index = (total + size / len(file_ranges) / 2) // target
            if not partitions or partition_index != last_partition_index:
                partitions.append([])
            add_range(partitions[-1], file_range)
            total, last_partition_index = total + size / len(file_ranges), partition_index
    return partitions


def is_within(sources: SourceList, max_bytes: int) -> bool:
    """Whether the inputs are no more work than so many bytes of text. Images and audio are slower, byte for byte."""
    if len(sources) * _BYTES_PER_FILE > max_bytes or any(
        each.named_bytes and not each.stored_split for each in sources
    ):
        return False
    return sum(_estimated_bytes(source) + _BYTES_PER_FILE for source in sources) <= max_bytes


def _estimated_bytes(source: Source) -> int:
    is_compressed = streams.plain_name(source.name) != source.name
    return max(source.num_bytes, 1) * (_COMPRESSION_RATIO if is_compressed else 1) + source.named_bytes


def _num_partitions(total: int, shard_size: int, min_bytes: int) -> int:
    # Half a shard's worth of input nearly always fits in one shard. An even count gives two workers equal work.
    count = -(-2 * total // shard_size)
    if shard_size == Options.shard_size:
        count = max(count, min(total // min_bytes, _TARGET_PARTITIONS))
    return min(count + count % 2 if count > 1 else 1, _MAX_PARTITIONS)


def _split_source(source_index: int, source: Source, parts: int, context: ReadContext) -> list[FileRange]:
    reader = registry.reader_for(source, context)
    extent, first_cut = reader.extent(), reader.first_cut()
    parts = max(min(parts, extent), 1)
    starts = [0, *(start for part in range(1, parts) if (start := extent * part // parts) >= first_cut)]
    return [
        FileRange(source=source_index, start=start, stop=stop)
        for start, stop in zip(starts, [*starts[1:], None], strict=True)
    ]
