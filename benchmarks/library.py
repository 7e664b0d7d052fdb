"""What a transform, a DataFrame and `WriteDataset` cost. Run as a script, it is the user's program that is timed."""

import statistics
import sys
from pathlib import Path

import corpora
import pyarrow as pa
import pyarrow.compute as pc
from harness import MB, WORKERS, Bench, agree, column_sums, peer, report, run, shard_paths

_FLOATS = {"x*": "float32"}
"""Python's floats would otherwise be stored as float64, and the peers store float32."""


def keep_all(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A filter that copies every column, and leaves the dataset as it would be without it."""
    return batch.filter(pc.greater_equal(batch["label"], 0))


def _time_script(bench: Bench, mode: str, path: Path, repeats: int) -> float:
    return statistics.median(
        run(sys.executable, __file__, mode, path, bench.fresh("ours")).seconds for _ in range(repeats)
    )


def costs(bench: Bench) -> None:
    rows, ours = bench.size(1_000_000), bench.scratch / "ours"
    for extension in ("csv", "parquet"):
        path = corpora.table_file(rows, bench.scratch / f"table.{extension}")
        plain = bench.prep("to-tfrecord", path, "--label", "label")
        sums = column_sums(shard_paths(ours))
        seconds = bench.prep("to-tfrecord", path, "--label", "label", "--transform", f"{__file__}:keep_all")
        agree("column sums", column_sums(shard_paths(ours)), sums)
        work = f"a transform, {rows:,} rows, {path.stat().st_size / MB:,.0f} MB of {extension}"
        report(work, f"with {seconds:.1f} s, without {plain:.1f} s", plain / seconds)
    seconds = _time_script(bench, "frame", path, bench.repeats)
    agree("column sums", column_sums(shard_paths(ours)), sums)
    report("a DataFrame, against its Parquet file", f"frame {seconds:.1f} s, file {plain:.1f} s", plain / seconds)

    output = bench.scratch / "theirs/rows"
    peers = {
        "batches": ["arrow_beam", path, output, WORKERS],
        "dicts": ["usual_beam", "parquet", path, output, WORKERS, ""],
    }
    for mode, arguments in peers.items():
        seconds = _time_script(bench, mode, path, 1)
        bench.fresh("theirs")
        theirs = peer(*arguments).seconds
        agree("column sums", column_sums(shard_paths(ours)), column_sums(list(output.parent.glob("*"))))
        report(
            f"WriteDataset, {mode}, {arguments[0]}", f"ours {seconds:.1f} s, theirs {theirs:.1f} s", theirs / seconds
        )


def main(mode: str, path: str, output: str) -> None:
    if mode == "frame":
        import pandas as pd

        from shardwright.pipelines import to_tfrecord

        to_tfrecord(pd.read_parquet(path), output, label="label", workers=WORKERS)
        return
    import apache_beam as beam
    from peers.usual_beam import local_pipeline

    from shardwright.pipelines import WriteDataset

    source = beam.io.ReadFromParquetBatched if mode == "batches" else beam.io.ReadFromParquet
    with local_pipeline(WORKERS) as pipeline:
        pipeline | source(path) | WriteDataset(output, label="label", types=_FLOATS)


if __name__ == "__main__":
    main(*sys.argv[1:])
