"""Shuffled batches of token rows from other loaders. Each stores the rows in its own way, and gets its fastest setup.

data_loaders.py litdata|grain|tfrecord ROWS.npy SCRATCH BATCH_SIZE REPEATS
"""

import functools
import itertools
import json
import os
import statistics
import sys
import time
import timeit
from pathlib import Path

import numpy as np

DTYPE = np.uint16
"""The narrowest type that holds GPT-2's ids. The peers hand it on as it is, and do not pay for widening it."""
_WORKER_COUNTS = (0, 2)
_TRIAL_BATCHES = 1500


def litdata_setups(path, folder, batch_size):
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    from litdata import StreamingDataLoader, StreamingDataset, TokensLoader
    from litdata.streaming.cache import Cache

    rows = np.load(path).astype(DTYPE)
    for name, item_loader in ("TokensLoader", lambda: TokensLoader(rows.shape[1])), ("arrays", lambda: None):
        (place := folder / name).mkdir()
        cache = Cache(str(place), chunk_bytes="64MB", item_loader=item_loader())
        for number, row in enumerate(rows):
            cache[number] = row
        cache.done()
        cache.merge()
        for workers in _WORKER_COUNTS:
            dataset = StreamingDataset(str(place), item_loader=item_loader(), shuffle=True)
            options = {"num_workers": workers, "persistent_workers": workers > 0, "collate_fn": np.stack}
            yield f"{name}, {workers} workers", StreamingDataLoader(dataset, batch_size=batch_size, **options)


def _joined(records):
    return np.frombuffer(b"".join(records), DTYPE).reshape(len(records), -1)


def grain_setups(path, folder, batch_size):
    import grain
    from absl import flags
    from array_record.python.array_record_module import ArrayRecordWriter

    flags.FLAGS.mark_as_parsed()
    writer = ArrayRecordWriter(file := str(folder / "rows.array_record"), "group_size:1,uncompressed")
    for row in np.load(path).astype(DTYPE):
        writer.write(row.tobytes())
    writer.close()
    source = grain.sources.ArrayRecordDataSource(file, reader_options={"index_storage_option": "in_memory"})
    ways = {
        "by record": grain.MapDataset.source(source).shuffle(0).batch(batch_size, batch_fn=_joined),
        "by batch": grain.MapDataset.range(len(source))
        .shuffle(0)
        .batch(batch_size, batch_fn=list)
        .map(source.__getitems__)
        .map(_joined),
    }
    for name, batches in ways.items():
        for threads in 0, 2:
            yield f"{name}, {threads} threads", batches.to_iter_dataset(grain.ReadOptions(threads, 8 * threads))
        single = batches.to_iter_dataset(grain.ReadOptions(0, 0))
        yield f"{name}, 2 workers", single.mp_prefetch(grain.multiprocessing.MultiprocessingOptions(2, 8))


def _joined_ids(records):
    return _joined([record["ids"] for record in records])


def tfrecord_setups(path, folder, batch_size):
    import tfrecord
    from tfrecord.tools.tfrecord2idx import create_index
    from tfrecord.torch.dataset import TFRecordDataset
    from torch.utils.data import DataLoader

    writer = tfrecord.TFRecordWriter(file := str(folder / "rows.tfrecord"))
    for row in np.load(path).astype(DTYPE):
        writer.write({"ids": (row.tobytes(), "byte")})  # One byte string parses faster than a list of integers.
    writer.close()
    create_index(file, index := str(folder / "rows.index"))
    dataset = TFRecordDataset(file, index, {"ids": "byte"}, shuffle_queue_size=10_000)
    for workers in _WORKER_COUNTS:
        options = {"num_workers": workers, "persistent_workers": workers > 0, "collate_fn": _joined_ids}
        yield f"{workers} workers", DataLoader(dataset, batch_size=batch_size, **options)


SETUPS = {"litdata": litdata_setups, "grain": grain_setups, "tfrecord": tfrecord_setups}


def consume(batches):
    for _ in batches:
        pass


def trial_seconds(batches):
    iterator = iter(batches)
    next(iterator)
    began = time.perf_counter()
    consume(itertools.islice(iterator, _TRIAL_BATCHES))
    return time.perf_counter() - began


def measure(batches, repeats):
    """The first epoch is not timed. It starts any workers, and gives the count and the sum to compare."""
    count, total = np.sum([(len(batch), np.sum(batch, dtype=np.int64)) for batch in batches], axis=0).tolist()
    seconds = statistics.median(timeit.repeat(functools.partial(consume, batches), number=1, repeat=repeats))
    return {"sums": [count, total], "rate": count / seconds}


if __name__ == "__main__":
    name, path, scratch, batch_size, repeats = sys.argv[1:]
    setups = SETUPS[name](path, Path(scratch), int(batch_size))
    setup, batches = min(setups, key=lambda named: trial_seconds(named[1]))
    print(json.dumps({"setup": setup, **measure(batches, int(repeats))}))
