"""Reading many small text files as one, since each batch costs about a millisecond however few rows it has.

This is a fast path, and reading each file alone is the reference implementation. Files that give any bad row or any
error when they are joined are read alone instead, so that messages and rejects do not depend on it.
"""

import codecs
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardwright.pipelines.core.sources import FileRange, Source, SourceList, map_sources
from shardwright.pipelines.readers import base, labels, registry, streams
from shardwright.pipelines.readers.base import ReadContext, Reader
from shardwright.pipelines.readers.lines import LineReader
from shardwright.schemas.columns.row_batch import RowBatch
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.kernels import ndarrays
from shardwright.schemas.kernels.ndarrays import Ints

MAX_BYTES = 256 << 10
"""A larger file has enough rows to pay for its own batch."""
_MAX_JOINED_FILES = 4096


@dataclass(frozen=True)
class JoinedFiles:
    """Consecutive sources that were read as one. The positions of their rows count lines from the first."""

    first_source: int
    sources: list[Source]
    first_lines: Ints
    reader: Reader
    batches: list[RowBatch]

    def locate(self, positions: Ints) -> tuple[Ints, Ints]:
        """The index in `sources` of each row's file, and the row's line in it."""
        files = np.searchsorted(self.first_lines, positions, "right") - 1
        return files, positions - self.first_lines[files] + 1


def joined_or_alone(sources: SourceList, run: FileRange, context: ReadContext) -> Iterator[JoinedFiles | FileRange]:
    """Yield a range's files in order: read already if they could be joined, and otherwise as a range to read."""
    if run.num_files == 1 or context.for_transform or context.options.skip_rows:
        yield from run.by_file()
        return
    group: list[tuple[Source, bytes]] = []
    group_key, group_bytes = None, 0
    files = [sources[index] for index in run.source_indices]
    found = map_sources(lambda source: _key_and_bytes(source, context), files)
    for index, source, (key, data) in zip(run.source_indices, files, found, strict=True):
        if group and (key != group_key or group_bytes >= base.BATCH_BYTES or len(group) >= _MAX_JOINED_FILES):
            yield from _read_group(index - len(group), group, context)
            group, group_bytes = [], 0
        if key is None:
            yield FileRange(source=index)
        else:
            group.append((source, data))
            group_key, group_bytes = key, group_bytes + len(data)
    yield from _read_group(run.source_indices.stop - len(group), group, context)


def _key_and_bytes(source: Source, context: ReadContext) -> tuple[object, bytes]:
    """Files with equal keys can be joined, and one whose key is None cannot."""
    reader, options = registry.reader_class(source.format), context.options
    if not (issubclass(reader, LineReader) and reader.has_independent_lines):
        return None, b""
    if not 0 < source.num_bytes <= MAX_BYTES or source.labels:
        return None, b""
    data = source.read(0, source.num_bytes)
    if b"\0" in data or streams.compression_in(data, options):
        return None, b""
    try:
        encoding = streams.encoding_in(data, source.display_path, options)
    except ShardwrightError:
        return None, b""
    data = data.removeprefix(codecs.BOM_UTF8)
    if (key := reader.join_key(data, options)) is None or (encoding or "").startswith("utf"):
        return None, b""
    columns = [name for name, _ in source.path_columns]
    return (source.format, source.split, columns, encoding, key), data


def _read_group(
    first: int, group: list[tuple[Source, bytes]], context: ReadContext
) -> Iterator[JoinedFiles | FileRange]:
    batches = None
    if len(group) > 1:
        sources = [source for source, _ in group]
        num_lines = [data.count(b"\n") + (not data.endswith(b"\n")) for _, data in group]
        first_lines = ndarrays.offsets_of(np.array(num_lines)) + 1
        reader = registry.reader_for(sources[0], context)
        assert isinstance(reader, LineReader)
        with contextlib.suppress(ShardwrightError):
            batches = reader.read_joined([data for _, data in group], first_lines)
    if batches is None:
        yield from (FileRange(source=first + place) for place in range(len(group)))
        return
    joined = JoinedFiles(first, sources, first_lines, reader, batches)
    for batch in batches:
        batch.first_lines = first_lines
        labels.add_path_columns(batch, reader, sources, joined.locate(batch.positions)[0])
    yield joined
