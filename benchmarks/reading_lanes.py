"""What lanes save and cost on real text: the bytes that each rank reads, the padding, and the memory."""

import time
import warnings
from pathlib import Path

import corpora
from harness import MB, Bench, in_fresh_process, own_memory, report

from shardwright.reader import read_batches
from shardwright.schemas.format.manifest import Dataset

BATCH_SIZE = 256
_TEXT_BYTES = 480 * MB
"""This much text makes a little over 400 MB of shards."""


def costs(bench: Bench) -> None:
    novels, options = bench.data / "novels/train", ["--vocab", "auto", "--sentences"]
    bench.prep("to-tfrecord", novels, *options, repeats=1)
    once = bench.keep("novels")
    text = corpora.repeated(corpora.prose(novels), bench.size(_TEXT_BYTES), bench.fresh("text.txt"))
    bench.prep("to-tfrecord", text, *options, repeats=1)
    repeated = bench.scratch / "ours"
    train = Dataset.open(repeated).split("train")
    size = train.num_bytes + sum(shard.index.num_bytes for shard in train.shards)
    report("the shards, and with their indexes", f"{train.num_bytes / MB:.0f} MB, {size / MB:.0f} MB")
    for lanes in 1, 8, 64:
        padding = [f"{_padding(folder, lanes):.1%}" for folder in (once, repeated)]
        report(f"{lanes} lanes: padding on the novels, and on {size / MB:.0f} MB of them", ", ".join(padding))
        for world_size in 1, 4:
            epochs = [in_fresh_process(_epoch, repeated, lanes, rank, world_size) for rank in range(world_size)]
            read, memory, seconds = map(max, zip(*epochs, strict=True))
            figures = f"reads {read / size:.3f} of the files, grows by {memory / MB:.0f} MB, {seconds:.2f} s"
            report(f"{lanes} lanes: the worst of {world_size} ranks", figures)


def _padding(folder: Path, lanes: int) -> float:
    batches = read_batches(folder, batch_size=BATCH_SIZE, shuffle_seed=0, lanes=lanes)
    counts = [(batch["ids_length"].sum(), batch["ids"].size) for batch in batches]
    real, total = map(sum, zip(*counts, strict=True))
    return 1 - real / total


def _epoch(folder: Path, lanes: int, rank: int, world_size: int) -> tuple[int, int, float]:
    """Return the bytes that an epoch reads, as the kernel counts them, with its peak growth in memory and its time."""
    warnings.filterwarnings("ignore", ".* reads the whole split")
    idle_memory = own_memory("VmRSS")
    batches = read_batches(folder, batch_size=BATCH_SIZE, shuffle_seed=0, lanes=lanes, rank=rank, world_size=world_size)
    for _ in range(2):  # The first epoch also reads machine code.
        before, began = _bytes_read(), time.perf_counter()
        for _batch in batches:
            pass
    return _bytes_read() - before, own_memory("VmHWM") - idle_memory, time.perf_counter() - began


def _bytes_read() -> int:
    return int(Path("/proc/self/io").read_text().split()[1])
