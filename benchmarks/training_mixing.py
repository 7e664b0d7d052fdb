"""Compares training on shuffled data with training on label-sorted data that is over ten shuffle windows long.

    python benchmarks/training_mixing.py FOLDER

FOLDER has Fashion-MNIST's four gzipped IDX files. The pixels are stored as float64, which makes the train
split 11 windows long. Each run is one epoch of `mlp`, and its last weights are scored on the test
set: a single epoch gives the model the least chance to recover from a bad order.
"""

import argparse
import gzip
import statistics
import tempfile
from pathlib import Path

import numpy as np
from harness import PREP, TRAINER, run

from shardwright.reader.ordering import WINDOW_BYTES
from shardwright.schemas.format.manifest import Dataset


def write_sorted(source: Path, prefix: str, path: Path) -> None:
    def values(name: str, header_bytes: int) -> np.ndarray:
        data = gzip.decompress((source / f"{prefix}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header_bytes)

    images, labels = values("images-idx3", 16), values("labels-idx1", 8)
    order = np.argsort(labels, kind="stable")
    np.savez(path, image=images.reshape(-1, 28, 28)[order] / 255, label=labels[order].astype(np.int64))


def score(data: Path, lanes: int, seed: int) -> float:
    folder = ["--run-dir", f"{data} {lanes} {seed}"]
    settings = ["--model", "mlp", "--epochs", 1, "--batch-size", 128, "--lanes", lanes, "--seed", seed]
    run(TRAINER, "run", *folder, "--manifest", data, *settings)
    return run(TRAINER, "evaluate", *folder, "--json").json()["accuracy"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        inputs = ["--label", "label", "--type", "image=float64[28,28]"]
        for split, prefix in ("train", "train"), ("test", "t10k"):
            write_sorted(options.folder, prefix, path := Path(scratch, f"{split}.npz"))
            inputs += ["--input", f"{split}={path}"]
        print("| stored order | lanes | windows | test accuracy by seed | mean |\n| --- | --- | --- | --- | --- |")
        for name, shuffle in ("sorted by label", []), ("shuffled", ["--shuffle"]):
            run(PREP, "to-tfrecord", *inputs, *shuffle, "--output", data := Path(scratch, name))
            windows = Dataset.open(data).split("train").num_bytes / WINDOW_BYTES
            for lanes in [1] if shuffle else [1, 8, 64]:
                scores = [score(data, lanes, seed) for seed in range(options.seeds)]
                each = ", ".join(f"{score:.4f}" for score in scores)
                print(f"| {name} | {lanes} | {windows:.1f} | {each} | {statistics.mean(scores):.4f} |", flush=True)


if __name__ == "__main__":
    main()
