"""`open_records` in random order, beside ArrayRecord with a group size of 1 and the same Examples."""

import statistics
import time
from collections.abc import Callable

import numpy as np
import pyarrow.parquet
import writing
from harness import Bench, agree, report, shard_paths

from shardwright.reader import open_records
from shardwright.schemas.format.manifest import Dataset

_RECORDS = 100_000


def _rate(bench: Bench, read: Callable[[int], dict], order: list[int]) -> float:
    seconds = []
    for _ in range(bench.repeats):
        began = time.perf_counter()
        for number in order:
            read(number)
        seconds.append(time.perf_counter() - began)
    return len(order) / statistics.median(seconds)


def _peer(bench: Bench) -> Callable[[int], dict]:
    """It is uncompressed, and reads nothing ahead, as its makers advise for random access."""
    import tensorflow as tf
    from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

    writer = ArrayRecordWriter(path := str(bench.fresh("theirs")), "group_size:1,uncompressed")
    for record in tf.data.TFRecordDataset(shard_paths(bench.scratch / "ours")).as_numpy_iterator():
        writer.write(record)
    writer.close()
    reader = ArrayRecordReader(path, "readahead_buffer_size:0,max_parallelism:0")
    parse = tf.train.Example.FromString
    features = Dataset.open(bench.scratch / "ours").manifest.features
    kinds = [(name, each.encoding, np.dtype(each.dtype), bool(each.shape)) for name, each in features.items()]

    def read(number: int) -> dict:
        stored = parse(reader.read([number])[0]).features.feature
        values = ((name, getattr(stored[name], kind).value, dtype, is_list) for name, kind, dtype, is_list in kinds)
        return {name: np.array(each, dtype) if is_list else each[0] for name, each, dtype, is_list in values}

    return read


def rates(bench: Bench) -> None:
    for name, table in writing.shapes(bench).items():
        pyarrow.parquet.write_table(table, path := bench.fresh("table.parquet"), len(table) // 64 + 1)
        bench.prep("to-tfrecord", path, repeats=1)
        readers = open_records(bench.scratch / "ours").__getitem__, _peer(bench)
        order = np.random.default_rng(0).permutation(len(table))[:_RECORDS].tolist()
        for number in order[:100]:
            agree(
                "a record", *({key: np.ravel(each).tolist() for key, each in read(number).items()} for read in readers)
            )
        ours, theirs = (_rate(bench, read, order) for read in readers)
        report(f"{name}, {len(table):,} records", f"ours {ours:,.0f}/s, ArrayRecord {theirs:,.0f}/s", ours / theirs)
