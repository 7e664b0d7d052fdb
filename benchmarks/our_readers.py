"""Times shuffled epochs of one of our readers, in a process of its own.

our_readers.py read_batches|TorchBatches|load_dataset FOLDER BATCH_SIZE REPEATS
"""

import json
import statistics
import sys
import timeit

import numpy as np

from shardwright.reader import read_batches
from shardwright.schemas.format.manifest import Dataset


def measure(batches, names, examples, repeats):
    """The first epoch is not timed. It gives the sums that `peers.tf_data.measure` gives."""
    sums = dict.fromkeys(names, 0)
    for batch in batches:
        for name in names:
            values = np.asarray(batch[name])
            sums[name] += int((values.view(np.int32) if values.dtype == np.float32 else values).sum(dtype=np.int64))
    seconds = statistics.median(timeit.repeat(lambda: sum(1 for _ in batches), number=1, repeat=repeats))
    return {"sums": sums, "rate": examples / seconds}


def main(reader: str, folder: str, batch_size: str, repeats: str) -> None:
    read, timed = read_batches, measure
    if reader == "TorchBatches":
        from shardwright.reader.torch import TorchBatches as read
    elif reader == "load_dataset":
        from peers.tf_data import measure as timed

        from shardwright.trainer import load_dataset as read
    manifest = Dataset.open(folder).manifest
    batches = read(folder, batch_size=int(batch_size), shuffle_seed=0)
    print(json.dumps(timed(batches, list(manifest.features), manifest.num_examples, int(repeats))))


if __name__ == "__main__":
    main(*sys.argv[1:])
