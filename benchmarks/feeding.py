"""Compares `load_dataset` with plain `tf.data` on the same shards. Run as a script, it times `load_dataset`."""

import json
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import writing
from harness import Bench, agree, peer, report, run, shard_paths

BATCH_SIZE = 256
_COPIES = {"ids": 2, "floats": 10, "columns": 2}
"""An epoch must be several times the peer's shuffle buffer, or the peer's reading and parsing never overlap."""


def rates(bench: Bench) -> None:
    for name, table in writing.shapes(bench).items():
        pyarrow.parquet.write_table(
            pa.concat_tables([table] * _COPIES[name]), path := bench.fresh("table.parquet"), len(table) // 32 + 1
        )
        bench.prep("to-tfrecord", path, repeats=1)
        folder = bench.scratch / "ours"
        ours = run(sys.executable, __file__, folder, bench.repeats).json()
        for way in ["tuned", "plain"] if name == "ids" else ["tuned"]:
            repeats = bench.repeats if way == "tuned" else 0
            theirs = peer("tf_data", way, folder / "manifest.json", BATCH_SIZE, repeats, *shard_paths(folder)).json()
            if repeats:
                agree("an epoch's sums", ours["sums"], theirs["sums"])
            figures = f"ours {ours['rate']:,.0f}/s, theirs {theirs['rate']:,.0f}/s"
            report(f"shuffled, parsed batches, {name}, {way} tf.data", figures, ours["rate"] / theirs["rate"])


def main(folder: Path, repeats: int) -> None:
    from peers.tf_data import measure

    from shardwright.schemas.format.manifest import Dataset
    from shardwright.trainer import load_dataset

    manifest = Dataset.open(folder).manifest
    batches = load_dataset(folder, batch_size=BATCH_SIZE, shuffle_seed=0)
    print(json.dumps(measure(batches, list(manifest.features), manifest.rows.written, repeats)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
