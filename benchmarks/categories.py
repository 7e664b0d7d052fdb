"""Thirty categorical columns: the memory for ten million rows, and the time beside tf.Transform for fewer."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from harness import MB, WORKERS, Bench, agree, peer, report, run

from shardwright.schemas.format.categories import load_categories
from shardwright.schemas.format.manifest import Dataset

_ROWS, _COLUMNS, _GROUP_ROWS = 10_000_000, 30, 100_000
_PEER_ROWS = 200_000
"""With a million rows, tf.Transform on Beam's local runner grew to 11 GB and then stood idle."""
_MAX_SIZE = 100_000


def _table(bench: Bench, rows: int) -> Path:
    """The first column has a value for every two rows. The others follow Zipf's law, over 3 to a million values."""
    path, random = bench.fresh("clicks.parquet"), np.random.default_rng(0)
    sizes = np.geomspace(3, 1_000_000, _COLUMNS - 1)
    schema = pa.schema({f"c{n}": pa.string() for n in range(_COLUMNS)} | {"label": pa.int64()})
    with pq.ParquetWriter(path, schema) as writer:
        for start in range(0, rows, _GROUP_ROWS):
            numbers = np.arange(start, min(start + _GROUP_ROWS, rows))
            ids = [numbers % (rows // 2), *((size ** random.random(len(numbers))).astype(np.int64) for size in sizes)]
            values = [pc.cast(pa.array(each * 7_919 % 90_000_049 + 10_000_000), pa.string()) for each in ids]
            writer.write_table(pa.table([*values, numbers % 2], schema=schema))
    return path


def counting(bench: Bench) -> None:
    options, rows = ("--categorical", "c*", "--label", "label"), bench.size(_PEER_ROWS)
    ours = bench.prep("to-tfrecord", path := _table(bench, rows), *options)
    theirs = peer("transform_categories", path, bench.fresh("theirs") / "part", WORKERS, _MAX_SIZE)
    lists = load_categories(Dataset.open(bench.scratch / "ours")).features
    agree("vocabularies", {name: len(each.values) for name, each in lists.items()}, theirs.json())
    report(
        f"{rows:,} rows, against tf.Transform",
        f"ours {ours:.1f} s, theirs {theirs.seconds:.1f} s",
        theirs.seconds / ours,
    )
    rows = bench.size(_ROWS)
    finished = run(*bench.prep_command("to-tfrecord", _table(bench, rows), *options), watch_memory=True)
    report(f"{rows:,} rows", f"{finished.seconds:.0f} s, {finished.peak_bytes / MB:,.0f} MB")
