"""Dividing the inputs into units of work. The result depends on the files and the shard size alone."""

from shardwright.pipelines.core.options import DEFAULT_SHARD_SIZE
from shardwright.pipelines.core.sources import FileRange, Source, WorkUnit
from shardwright.pipelines.readers import registry, streams
from shardwright.pipelines.readers.base import ReadContext

_MIN_BYTES = 4 << 20
_ENOUGH_UNITS = 16
"""Unless a shard size is given, modest inputs are cut this fine, so that a laptop's cores all have work."""
_MAX_UNITS = 1 << 20
_COMPRESSION_RATIO = 4


def plan_units(sources: list[Source], context: ReadContext, shard_size: int) -> list[WorkUnit]:
    """Units of even size, in the order of the input. Large files are cut, and small ones share a unit."""
    weights = [_weight(source) for source in sources]
    target = sum(weights) / _count(sum(weights), shard_size)
    units: list[WorkUnit] = []
    total = last = 0.0
    for number, (source, weight) in enumerate(zip(sources, weights, strict=True)):
        pieces = _cut(number, source, round(weight / target), context)
        for piece in pieces:
            # A piece joins the unit that its middle falls in, so that errors do not add up.
            place = (total + weight / len(pieces) / 2) // target
            if not units or place != last:
                units.append([])
            units[-1].append(piece)
            total, last = total + weight / len(pieces), place
    return units


def _weight(source: Source) -> int:
    is_compressed = streams.plain_name(source.name) != source.name
    return max(source.num_bytes, 1) * (_COMPRESSION_RATIO if is_compressed else 1)


def _count(total: int, shard_size: int) -> int:
    # Half a shard's worth of input nearly always fits one shard. An even count keeps two workers level.
    count = -(-2 * total // shard_size)
    if shard_size == DEFAULT_SHARD_SIZE:
        count = max(count, min(total // _MIN_BYTES, _ENOUGH_UNITS))
    return min(count + count % 2 if count > 1 else 1, _MAX_UNITS)


def _cut(number: int, source: Source, parts: int, context: ReadContext) -> list[FileRange]:
    extent = registry.reader_for(source, context).extent() if parts > 1 else 1
    parts = max(min(parts, extent), 1)
    edges = [extent * part // parts for part in range(parts)]
    return [
        FileRange(source=number, start=start, stop=stop) for start, stop in zip(edges, [*edges[1:], None], strict=True)
    ]
