"""How time and memory go with the size and the kind of input."""

import sys

import corpora
from harness import HERE, MB, Bench, agree, peer, report, run, shard_paths

from shardwright.schemas.format.manifest import Dataset


def small(bench: Bench) -> None:
    prose = corpora.prose(bench.data / "novels/train")
    path = corpora.repeated(prose, MB, bench.scratch / "text.txt")
    report(
        "to-tfrecord --vocab auto, 1 MB, one process",
        f"{bench.prep('to-tfrecord', path, '--vocab', 'auto', workers=1):.1f} s",
    )
    for size, repeats in (bench.size(1000 * MB), bench.repeats), (bench.size(5000 * MB), 1):
        corpora.repeated(prose, size, path)
        one, two = (bench.prep("to-tfrecord", path, "--vocab", "auto", workers=n, repeats=repeats) for n in (1, 2))
        report(f"to-tfrecord --vocab auto, {size / MB:,.0f} MB", f"one worker {one:.1f} s, two {two:.1f} s", one / two)


def _watch(bench: Bench, work: str, *arguments: object) -> None:
    finished = run(*bench.prep_command(*map(str, arguments)), watch_memory=True)
    report(work, f"{finished.seconds:.1f} s, peak {finished.peak_bytes / MB:,.0f} MB")


def large(bench: Bench) -> None:
    prose = corpora.prose(bench.data / "novels/train")
    for size in (bench.size(500 * MB), bench.size(5000 * MB)):
        path = corpora.repeated(prose, size, bench.scratch / "text.txt")
        for order in (["--shuffle"], []):
            work = f"to-tfrecord --vocab auto {' '.join(order)}, {size / MB:,.0f} MB"
            _watch(bench, work, "to-tfrecord", path, "--vocab", "auto", *order)
    folder = bench.scratch / "ours"
    print(run(sys.executable, HERE / "inspecting.py", folder).output, flush=True)
    shards, counted = [], 0
    for path, shard in zip(shard_paths(folder), Dataset.open(folder).split("train").shards, strict=True):
        if counted < bench.size(30_000_000):
            shards, counted = [*shards, path], counted + shard.num_examples
    scan = peer("tf_data", "count", *shards).json()
    agree("counts", counted, scan["count"])
    report(f"counting {counted:,} examples by a scan, after imports", f"{scan['seconds']:.1f} s")


def awkward(bench: Bench) -> None:
    for count in (bench.size(2_000_000), bench.size(20_000_000), bench.size(50_000_000)):
        path = corpora.distinct_tokens(count, bench.scratch / "text.txt")
        _watch(bench, f"build-vocab, {count:,} distinct tokens", "build-vocab", path, "--max-size", 100_000)
