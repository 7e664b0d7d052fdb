"""A digest of a file's first rows, by which an append knows the file again after it has grown.

A plain text file that grows keeps its first bytes, and so needs none. A compressed or binary file does not
keep them, and a table in memory has not even a name.
"""

import hashlib

from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import FileRange, Source
from shardwright.pipelines.readers import registry, streams
from shardwright.pipelines.readers.base import ReadContext
from shardwright.pipelines.readers.lines import LineReader
from shardwright.pipelines.readers.staged.tables import TABLE
from shardwright.schemas.columns import nesting
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.io import storage

_ROWS = 16
_MAX_COLUMNS, _MAX_VALUES = 64, 1024


def _keeps_its_first_bytes(source: Source, options: ReadOptions) -> bool:
    reader = registry.reader_class(source.format)
    return issubclass(reader, LineReader) and reader.counts == "line" and not streams.compression_of(source, options)


def describe(source: Source, options: ReadOptions) -> str | None:
    """The `first_rows` of a source's entry in the manifest."""
    if source.format not in (*registry.FORMATS, TABLE) or registry.reader_class(source.format).has_own_label:
        return None
    return None if _keeps_its_first_bytes(source, options) else digest(source, options, _ROWS)


def digest(source: Source, options: ReadOptions, max_rows: int) -> str | None:
    try:
        reader = registry.reader_for(source, ReadContext(options, in_parts=True))
        batch = next(filter(len, reader.read(FileRange(source=0))), None)
    except storage.StorageError:
        raise
    except ShardwrightError:
        return None  # A later pass reports the damage, in its turn among the other faults.
    if batch is None:
        return None
    found = hashlib.sha256()
    for name in sorted(batch.columns)[:_MAX_COLUMNS]:
        leaves = nesting.flatten(batch.columns[name].slice(0, max_rows), untyped=False).leaves[:_MAX_VALUES]
        if nesting.is_number(leaves):
            leaves = nesting.as_text(leaves)  # As text, 1 and 1.0 are equal, so the type may widen.
        if (nesting.is_text(leaves) or nesting.is_bytes(leaves)) and leaves.null_count < len(leaves):
            found.update(repr(leaves.to_pylist()).encode())
    return f"{min(len(batch), max_rows)}:{found.hexdigest()[:16]}"
