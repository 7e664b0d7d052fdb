"""Measures the cost of starting to read, at step 0 and at 90% of an epoch, for datasets of 1 GB and 10 TB.

    python benchmarks/reading_startup.py [--repeats 5] [--shard-size BYTES]

`prep` writes a shard of seeded text, of about 18 words a line. Each dataset has a true manifest of its size, and
its files are links to that shard and its index, so every read comes from the page cache.
Each measurement is a fresh process, timed from after its imports. Linux only.
"""

import argparse
import itertools
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import MB, PREP, in_fresh_process, own_memory, run

from shardwright.schemas.format import naming
from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer.cli import commands

BATCH_SIZE = 256
_FURTHER_STEPS = 10_000


def prepare(folder: Path, shard_size: int) -> Dataset:
    """The text is cut off at `shard_size` bytes, which makes two shards of the size that a very large input gets."""
    rng, num_lines = np.random.default_rng(0), shard_size // 64
    words = [f"w{number}" for number in np.minimum(rng.zipf(1.2, 1_000_000), 20_000)]
    starts, lengths = rng.integers(len(words) - 40, size=num_lines), rng.integers(4, 33, size=num_lines)
    with open(text := folder / "lines.txt", "w") as file:
        spans = zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
        file.writelines(" ".join(words[start:end]) + "\n" for start, end in spans)
        file.truncate(min(file.tell(), shard_size))
    run(PREP, "to-tfrecord", text, "--vocab", "auto", "--shard-size", shard_size, "--output", folder / "seed")
    text.unlink()
    return Dataset.open(folder / "seed")


def enlarged(dataset: Dataset, folder: Path, num_bytes: int) -> Dataset:
    shutil.copytree(dataset.folder, folder, ignore=shutil.ignore_patterns("train-*"))
    manifest, train, shards = dataset.manifest, dataset.split("train"), []
    shard = max(train.shards, key=lambda shard: shard.num_bytes)
    for number in range(-(-num_bytes // shard.num_bytes)):
        index = shard.index.replace(path=naming.index("train", manifest.generation, number))
        shards.append(shard.replace(path=naming.shard("train", manifest.generation, number), index=index))
        (folder / shards[-1].path).symlink_to(dataset.path(shard))
        (folder / index.path).symlink_to(dataset.path(shard.index))
    total = len(shards) * shard.num_examples
    larger = manifest.replace(
        splits={"train": train.replace(shards=tuple(shards), num_examples=total)},
        rows=manifest.rows.replace(read=total, written=total),
    )
    (folder / naming.MANIFEST).write_bytes(larger.to_json())
    return Dataset.open(folder)


def start(reader: str, folder: str, step: int) -> tuple[float, float]:
    """Return the seconds to the first batch, and the peak growth of memory in MB over some more."""
    if reader == "load_dataset":
        commands.load_tensorflow()
        from shardwright.trainer import load_dataset as read
    else:
        from shardwright.reader import read_batches as read

    idle_memory, began = own_memory("VmRSS"), time.perf_counter()
    batches = iter(read(folder, batch_size=BATCH_SIZE, shuffle_seed=0, epochs=2, start_step=step))
    next(batches)
    seconds = time.perf_counter() - began
    for _ in itertools.islice(batches, _FURTHER_STEPS):
        pass
    return seconds, (own_memory("VmHWM") - idle_memory) / MB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=5, help="measurements to take the median of")
    # It is nearly the default, at which a small input would be divided further so that every core has work.
    parser.add_argument("--shard-size", type=int, default=128_000_000, help="as for `prep`")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        seed = prepare(Path(scratch), options.shard_size)
        print("| GB | shards | reader | start | first batch, s | memory grew by, MB |\n" + "| --- " * 6 + "|")
        datasets = [enlarged(seed, Path(scratch, str(num_bytes)), num_bytes) for num_bytes in (10**9, 10**13)]
        splits = {dataset.folder: dataset.split("train") for dataset in datasets}
        for reader, fraction in itertools.product(["read_batches", "load_dataset"], [0, 0.9]):
            runs = {folder: [] for folder in splits}
            # The two sizes take turns, so that a slow spell of the machine falls on both.
            for _, (folder, train) in itertools.product(range(options.repeats), splits.items()):
                step = int(fraction * train.num_examples / BATCH_SIZE)
                runs[folder].append(in_fresh_process(start, reader, folder, step))
            for folder, train in splits.items():
                seconds, grown = map(statistics.median, zip(*runs[folder], strict=True))
                where = f"| {train.num_bytes / 1e9:,.1f} | {len(train.shards):,} | `{reader}` | {fraction:.0%}"
                print(f"{where} | {seconds:.2f} | {grown:.0f} |", flush=True)


if __name__ == "__main__":
    main()
