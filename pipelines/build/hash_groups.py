"""What the stages that compare rows share: ranking rows, and grouping them by a hash in bounded memory.

An *entry* is a row of 64-bit words that starts with a hash. A row's *rank* is one word, and of two rows that are alike
the one of the lower rank stays: an earlier job's row, or else a held-out one, or else the first in the input.
"""

import contextlib
import tempfile
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from shardwright.pipelines.build.drop_lists import POSITION_BITS, POSITION_MASK
from shardwright.pipelines.build.infer import PROFILED_COUNTS
from shardwright.pipelines.build.row_plans import DatasetPlan
from shardwright.pipelines.build.source_rows import SourceRows
from shardwright.pipelines.engine.job import Job
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io import storage
from shardwright.schemas.kernels.ndarrays import Ints

Words = NDArray[np.uint64]

IN_TRAIN, IS_NEW = 1 << 63, 1 << 62
"""The high bits of a rank. Its partition follows, and then its place there."""
GROUP_ENTRIES = 1 << 20
"""A group of this many takes about 150 MB. Groups grow beyond it only above two billion entries."""
_MAX_GROUPS = 2048
_ASSUMED_ROW_BYTES = 32


def ranks(rows: SourceRows, partition: int, places: Ints) -> Words:
    return places.astype(np.uint64) + np.uint64(IS_NEW | IN_TRAIN * (rows.split == TRAIN) | partition << POSITION_BITS)


def places(ranks: Words) -> tuple[Ints, Ints]:
    """The partition of each rank, and its place there."""
    return ((ranks & IS_NEW - 1) >> POSITION_BITS).astype(np.int64), (ranks & POSITION_MASK).astype(np.int64)


def num_groups(job: Job[DatasetPlan], entries_per_row: int = 1, row_bytes: int = _ASSUMED_ROW_BYTES) -> int:
    """`row_bytes` is a guess, for a job that has not counted its rows."""
    plan = job.plan
    rows = sum(counts.rows for counts in PROFILED_COUNTS.load(job)) or plan.sources.num_bytes // row_bytes
    rows += plan.earlier.manifest.rows.written if plan.earlier else 0
    return min(rows * entries_per_row // GROUP_ENTRIES + 1, _MAX_GROUPS)


def in_blocks(parts: Iterable[Words]) -> Iterator[Words]:
    """The same entries in blocks of `GROUP_ENTRIES`, except for the last."""
    held: list[Words] = []
    count = 0
    for part in parts:
        held.append(part)
        count += len(part)
        while count >= GROUP_ENTRIES:
            block, rest = np.split(np.concatenate(held), [GROUP_ENTRIES])
            held, count = [rest.copy()], len(rest)
            yield block
    if count:
        yield np.concatenate(held)


@contextlib.contextmanager
def reduced(
    payloads: Iterable[bytes], width: int, reduce: Callable[[Words], Words]
) -> Iterator[tuple[Words, Iterator[Words]]]:
    """Give what `reduce` leaves of a group's entries, and then all of them again in chunks, to compare with those.

    Any number of entries may share a hash, so beyond the usual size of a group they wait in a temporary file.
    """
    chunk_bytes = GROUP_ENTRIES * width * 8
    with tempfile.SpooledTemporaryFile(2 * chunk_bytes) as file:
        parts, num_new = [np.zeros((0, width), np.uint64)], 0
        for payload in payloads:
            file.write(payload)
            parts.append(np.frombuffer(payload, "<u8").reshape(-1, width))
            if (num_new := num_new + len(parts[-1])) > max(GROUP_ENTRIES, len(parts[0])):
                parts, num_new = [reduce(np.concatenate(parts))], 0
        parts = [np.concatenate(parts)]
        file.seek(0)
        chunks = iter(lambda: file.read(chunk_bytes), b"")
        yield reduce(parts.pop()), (np.frombuffer(chunk, "<u8").reshape(-1, width) for chunk in chunks)


def read_words(path: str, width: int) -> Iterator[Words]:
    """A work file's entries, in chunks that may be changed."""
    chunk_bytes = GROUP_ENTRIES * width * 8
    for offset in range(0, storage.size(path) or 0, chunk_bytes):
        yield np.frombuffer(storage.read(path, offset, chunk_bytes), "<u8").reshape(-1, width).copy()


def by_key(keys: Ints, entries: Words) -> Iterator[tuple[int, bytes]]:
    """Payloads that send each entry to its key."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    for key, rows in zip(distinct.tolist(), np.split(order, starts[1:]), strict=False):
        yield key, entries[rows].astype("<u8").tobytes()
