"""Measures the cost of starting to read, at step 0 and at 90% of an epoch, for a dataset and one ten times its size.

    python benchmarks/reading_startup.py [--examples 3000000] [--repeats 3]

The smaller dataset is seeded text of about 18 words a line, written by `prep`. The larger has ten copies of each
of its shards. Both are written to a temporary folder (about 2 GB), and are read from the page cache.
Each measurement is a fresh process, timed from after its imports. Linux only.
The bytes include whatever of the next window has been read ahead by the time the first batch arrives.
"""

import argparse
import concurrent.futures
import itertools
import multiprocessing
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from harness import MB, PREP, run

from shardwright.schemas.format import naming
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.io import storage
from shardwright.trainer.cli import quiet

BATCH_SIZE = 256
COPIES = 10


def prepare(folder: Path, examples: int) -> Dataset:
    rng = np.random.default_rng(0)
    words = [f"w{number}" for number in np.minimum(rng.zipf(1.2, 1_000_000), 20_000)]
    starts, lengths = rng.integers(len(words) - 40, size=examples), rng.integers(4, 33, size=examples)
    with open(text := folder / "lines.txt", "w") as file:
        spans = zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
        file.writelines(" ".join(words[start:end]) + "\n" for start, end in spans)
    run(PREP, "to-tfrecord", text, "--vocab", "auto", "--output", folder / "small")
    text.unlink()
    return Dataset.open(folder / "small")


def multiplied(dataset: Dataset, folder: Path) -> Dataset:
    shutil.copytree(dataset.folder, folder, ignore=shutil.ignore_patterns("train-*"))
    manifest, train, shards = dataset.manifest, dataset.split("train"), []
    for number, shard in enumerate(train.shards * COPIES):
        index = shard.index.replace(path=naming.index("train", manifest.generation, number))
        shards.append(shard.replace(path=naming.shard("train", manifest.generation, number), index=index))
        shutil.copy(dataset.path(shard), folder / shards[-1].path)
        shutil.copy(dataset.path(shard.index), folder / index.path)
    total = COPIES * train.num_examples
    larger = manifest.replace(
        splits={"train": train.replace(shards=tuple(shards), num_examples=total)},
        rows=manifest.rows.replace(read=total, written=total),
    )
    (folder / naming.MANIFEST).write_bytes(larger.to_json())
    return Dataset.open(folder)


def count_reads() -> list[int]:
    """Return a list that receives the size of every later read from storage."""
    sizes, read = [], storage.read

    def counted(*arguments: Any) -> bytes:
        data = read(*arguments)
        sizes.append(len(data))
        return data

    storage.read = counted
    return sizes


def memory(field: str) -> int:
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024


def start(folder: str, step: int, further_steps: int) -> tuple[float, float, float]:
    """Return the seconds and the MB read before the first batch, and the peak growth of memory in MB afterwards."""
    quiet.load_tensorflow()
    from shardwright.trainer import load_dataset

    reads, idle_memory, began = count_reads(), memory("VmRSS"), time.perf_counter()
    batches = iter(load_dataset(folder, batch_size=BATCH_SIZE, shuffle_seed=0, epochs=2, start_step=step))
    next(batches)
    seconds, read = time.perf_counter() - began, sum(reads)
    for _ in itertools.islice(batches, further_steps):
        pass
    return seconds, read / MB, (memory("VmHWM") - idle_memory) / MB


def epoch_of_worker(folder: str, rank: int) -> tuple[int, float]:
    """Return the number of examples that one of two workers gets in an epoch, and the MB that it reads."""
    quiet.load_tensorflow()
    from shardwright.reader.ordering import Order
    from shardwright.trainer.data.batches import Batches, Share

    dataset = Dataset.open(folder)
    order, reads = Order(dataset.split("train"), BATCH_SIZE, seed=0), count_reads()
    batches = Batches(dataset, order, range(order.steps_per_epoch)).dataset(Share(rank, 1, 2))
    return sum(int(batch.real.numpy().sum()) for batch in batches), sum(reads) / MB


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--examples", type=int, default=3_000_000, help="in the smaller dataset")
    parser.add_argument("--repeats", type=int, default=3, help="measurements to take the median of")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        small = prepare(Path(scratch), options.examples)
        print("| examples | shards, MB | start | first batch, s | read before it, MB | memory grew by, MB |")
        print("| --- | --- | --- | --- | --- | --- |")
        for dataset in small, multiplied(small, Path(scratch, "large")):
            train = dataset.split("train")
            for fraction in 0, 0.9:
                step, further = int(fraction * train.num_examples / BATCH_SIZE), options.examples // BATCH_SIZE
                runs = [in_fresh_process(start, dataset.folder, step, further) for _ in range(options.repeats)]
                seconds, read, grown = map(statistics.median, zip(*runs, strict=True))
                where = f"| {train.num_examples:,} | {train.num_bytes / MB:,.0f} | {fraction:.0%}"
                print(f"{where} | {seconds:.2f} | {read:.1f} | {grown:.0f} |", flush=True)
        print(f"\nMemory is the peak over the next {options.examples:,} examples. In one epoch of the smaller:")
        for rank in range(2):
            examples, read = in_fresh_process(epoch_of_worker, small.folder, rank)
            print(f"worker {rank} of 2 gets {examples:,} examples and reads {read:.1f} MB")


if __name__ == "__main__":
    main()
