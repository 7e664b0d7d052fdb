"""`prep` against the usual Beam pipeline, tf.Transform and tfx-bsl."""

import json
import os
import statistics
import time
from pathlib import Path

import corpora
import numpy as np
import pyarrow as pa
from harness import MB, WORKERS, Bench, agree, peer, report, run, shard_paths

from shardwright.pipelines.core.options import Options
from shardwright.pipelines.readers.base import BATCH_BYTES
from shardwright.pipelines.records import framing
from shardwright.pipelines.records.encoding import encode
from shardwright.pipelines.records.shards import Records, ShardWriter
from shardwright.schemas.format.features import Feature, variable_names
from shardwright.schemas.kernels import buffers, ndarrays

VOCABULARY_SIZE = 20_000
_COMPARED_RECORDS = 20_000


def _fingerprint(paths: list) -> tuple[int, int]:
    """The number of records and the sum of their checksums, which does not depend on their order."""
    count = total = 0
    for path in paths:
        data = ndarrays.as_bytes(Path(path).read_bytes())
        ends = framing.unframe(data)[0][1:]
        count, total = count + len(ends), total + int(data[ends[:, None] - np.arange(4, 0, -1)].view("<u4").sum())
    return count, total


def _our_counts(vocabulary: Path) -> dict[str, int]:
    counts = json.loads(Path(f"{vocabulary}.meta.json").read_text())["counts"]
    return dict(zip(vocabulary.read_text().split("\n")[2:], counts[2:], strict=False))


def _time_ours(bench: Bench, text: Path) -> tuple[float, float]:
    """Leaves the vocabulary at `vocab.txt`, and the dataset at `ours`."""
    counting = bench.prep("build-vocab", text, "--max-size", VOCABULARY_SIZE)
    (bench.scratch / "ours.meta.json").rename(f"{bench.keep('vocab.txt')}.meta.json")
    return counting, bench.prep("to-tfrecord", text, "--vocab", bench.scratch / "vocab.txt")


def _time_peer(bench: Bench, script: str, text: Path) -> tuple[float, float]:
    """Also checks its outputs against what `_time_ours` left for the same text."""
    vocabulary, output = bench.scratch / "vocab.txt", bench.fresh("theirs")
    counting = peer(script, "count", text, output / "counts", WORKERS, VOCABULARY_SIZE).seconds
    lines = (line.split(" ") for path in output.glob("counts*") for line in path.read_text().splitlines())
    theirs, ours = {token: int(count) for count, token in lines}, _our_counts(vocabulary)
    least = min(ours.values())  # Ties for the last places fall either way.
    agree("token counts", *({token: n for token, n in counts.items() if n > least} for counts in (ours, theirs)))
    writing = peer(script, "ids", text, output / "ids", WORKERS, vocabulary).seconds
    agree("records", _fingerprint(shard_paths(bench.scratch / "ours")), _fingerprint(list(output.glob("ids*"))))
    return counting, writing


def _compare(work: str, size: int, ours: tuple[float, ...], theirs: tuple[float, ...]) -> None:
    for command, mine, other in zip(("build-vocab", "to-tfrecord"), ours, theirs, strict=True):
        report(f"{command}, {size / MB:,.0f} MB, {work}", f"ours {mine:.1f} s, theirs {other:.1f} s", other / mine)


def _against_peers(bench: Bench, make, kind: str, peer_sizes: dict[str, int]) -> None:
    """Each peer runs on what it can finish in minutes. Its time less its start-up is then scaled to 1 GB."""
    prose, full = corpora.prose(bench.data / "novels/train"), bench.size(1000 * MB)
    path, scaled = bench.scratch / "text.txt", {}
    for script, size in peer_sizes.items():
        make(prose, 10_000, path)
        start = [
            peer(script, mode, path, bench.fresh("theirs") / mode, WORKERS, last).seconds
            for mode, last in (("count", VOCABULARY_SIZE), ("ids", _tiny_vocabulary(bench)))
        ]
        ours = _time_ours(bench, make(prose, bench.size(size), path))
        theirs = _time_peer(bench, script, path)
        _compare(f"{kind}, {script}", bench.size(size), ours, theirs)
        scaled[script] = tuple(
            (whole - idle) * full / bench.size(size) for whole, idle in zip(theirs, start, strict=True)
        )
    ours = _time_ours(bench, make(prose, full, path))
    for script, theirs in scaled.items():
        _compare(f"{kind}, {script} scaled", full, ours, theirs)
    run(*bench.prep_command("build-vocab", path))
    report(
        f"distinct tokens, {kind}",
        f"{len(_our_counts(bench.scratch / 'ours')):,}, from {len(prose) / MB:.1f} MB of prose",
    )


def _tiny_vocabulary(bench: Bench) -> Path:
    (path := bench.scratch / "tiny.txt").write_text("[PAD]\n[UNK]\nthe\n")
    return path


def text(bench: Bench) -> None:
    _against_peers(bench, corpora.repeated, "repeated", {"usual_beam": 500 * MB, "transform": 100 * MB})


def growing_text(bench: Bench) -> None:
    _against_peers(bench, corpora.growing, "growing", {"usual_beam": 100 * MB})


def shapes(bench: Bench) -> dict[str, pa.Table]:
    """The three shapes of record, about 150 MB of each once encoded."""
    random, count = np.random.default_rng(0), bench.size(2_500_000)
    offsets = ndarrays.offsets_of(random.integers(4, 33, count))
    ids = buffers.lists_from(np.minimum(random.zipf(1.2, offsets[-1]), VOCABULARY_SIZE), offsets)
    count = bench.size(4_500)
    values = random.normal(size=count * corpora.FLOATS).astype(np.float32)
    floats = buffers.lists_from(values, np.arange(count + 1) * corpora.FLOATS)
    columns = corpora.narrowed(corpora.columns(bench.size(250_000)))
    return {"ids": pa.table({"ids": ids}), "floats": pa.table({"features": floats}), "columns": columns}


def encoding(bench: Bench) -> None:
    cores = os.sched_getaffinity(0)
    for name, table in shapes(bench).items():
        batches = table.to_batches(max(len(table) * BATCH_BYTES // table.nbytes, 1))
        with pa.ipc.new_file(path := str(bench.fresh("batches.arrow")), table.schema) as file:
            for batch in batches:
                file.write_batch(batch)
        features = {field.name: _feature_of(field.type) for field in table.schema}
        os.sched_setaffinity(0, [min(cores)])
        ours = statistics.median(
            [_write_shards(batches, features, bench.fresh("ours")) for _ in range(bench.repeats + 1)][1:]
        )
        theirs = peer("tfx_encoder", path, bench.fresh("theirs"), bench.repeats).json()["seconds"]
        os.sched_setaffinity(0, cores)
        files, count = ("ours/ours-train-0.tfrecord", "theirs"), min(_COMPARED_RECORDS, len(table) // 2)
        agree("records", *(peer("tf_data", "first", bench.scratch / file, count).json() for file in files))
        figures = f"ours {len(table) / ours:,.0f}/s, theirs {len(table) / theirs:,.0f}/s"
        report(f"Arrow batches to shards, one core, {name}, tfx-bsl", figures, theirs / ours)


def _feature_of(kind: pa.DataType) -> Feature:
    is_list = pa.types.is_large_list(kind)
    is_float = pa.types.is_floating(kind.value_type if is_list else kind)
    return Feature(dtype="float32" if is_float else "int64", shape=(None,) if is_list else ())


def _write_shards(batches: list[pa.RecordBatch], features: dict[str, Feature], folder: Path) -> float:
    """Time what `prep` does with typed rows: encoding, checksums, indexes, and flushing each file to the disk."""
    began = time.perf_counter()
    with ShardWriter(str(folder), "ours", "train", Options.shard_size, None) as writer:
        for batch in batches:
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            encoded = encode(columns, features)
            lengths = [np.diff(buffers.list_parts(columns[name])[1]) for name in variable_names(features)]
            lengths = np.array(lengths, np.int64).reshape(-1, len(batch))
            writer.write(Records(encoded.data, encoded.offsets, lengths, np.zeros(len(batch), np.bool_)))
    return time.perf_counter() - began
