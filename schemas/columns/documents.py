"""Putting packed documents together again, in bounded memory.

After a shuffle, a document's segments may be anywhere in its split. So they are first sorted into ranges of documents
in a temporary file, and then each range is put in order in memory.
"""

import collections
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Ints, offsets_of

_Batch = dict[str, tuple[pa.Array, Ints]]

BUFFER_BYTES = 64 << 20
"""So many bytes of segments are sorted at a time."""
_RANGE_DOCUMENTS = 1 << 10
_BATCH_TOKENS = 1 << 20
_DOCUMENT, _START = "0", "1"


def rejoined(batches: Iterable[tuple[Ints, Ints, _Batch]], name: str) -> Iterator[_Batch]:
    """Yield the documents in the order of their numbers.

    Args:
        batches: Each segment's document, its start there, and its values.
        name: The feature whose values are joined. The others have the value of a document's first segment.
    """
    names: list[str] = []

    def tables() -> Iterator[pa.Table]:
        held: list[pa.RecordBatch] = []
        num_bytes = 0
        for documents, starts, batch in batches:
            names[:] = batch
            lists = (buffers.lists_from(values, offsets_of(counts)) for values, counts in batch.values())
            held.append(pa.record_batch([documents, starts, *lists], list(map(str, range(2 + len(batch))))))
            if (num_bytes := num_bytes + held[-1].nbytes) >= BUFFER_BYTES:
                yield pa.Table.from_batches(held)
                held, num_bytes = [], 0
        yield from [pa.Table.from_batches(held)] if held else []

    with tempfile.SpooledTemporaryFile(BUFFER_BYTES) as file:
        places: dict[int, list[tuple[int, int]]] = collections.defaultdict(list)
        for table in tables():
            table = table.sort_by(_DOCUMENT)
            ranges, firsts, counts = np.unique(table[_DOCUMENT].to_numpy() // _RANGE_DOCUMENTS, True, False, True)
            for number, first, count in zip(ranges.tolist(), firsts, counts, strict=True):
                (part,) = table.slice(first, count).combine_chunks().to_batches()
                places[number].append((file.tell(), file.write(part.serialize())))
        for number in sorted(places):
            parts = []
            for offset, size in places.pop(number):
                file.seek(offset)
                parts.append(pa.ipc.read_record_batch(file.read(size), table.schema))
            ordered = pa.concat_batches(parts).sort_by([(_DOCUMENT, "ascending"), (_START, "ascending")])
            yield from _documents(ordered, names, name)


def _documents(segments: pa.RecordBatch, names: list[str], name: str) -> Iterator[_Batch]:
    lists = dict(zip(names, segments.columns[2:], strict=True))
    firsts = np.unique(segments[_DOCUMENT].to_numpy(), return_index=True)[1]
    values, offsets = buffers.list_parts(lists[name])
    edges = offsets[np.append(firsts, len(segments))]
    for rows in np.split(np.arange(len(firsts)), np.flatnonzero(np.diff(edges[:-1] // _BATCH_TOKENS)) + 1):
        batch = {
            key: (each.take(firsts[rows]).flatten(), np.ones_like(rows)) for key, each in lists.items() if key != name
        }
        yield batch | {name: (values[edges[rows[0]] : edges[rows[-1] + 1]], np.diff(edges)[rows])}
