"""Reading TFRecords with `tf.data`: as a peer, and to check that two sets of files agree.

tf_data.py tuned|plain MANIFEST BATCH_SIZE REPEATS FILE...
tf_data.py count|sums FILE...
tf_data.py first FILE COUNT
"""

import hashlib
import json
import statistics
import sys
import time
import timeit
from pathlib import Path

import tensorflow as tf

_TRIAL_BATCHES = 200
_PLAIN_BATCHES = 500
"""The plain way is too slow for a whole epoch."""


def _seconds(batches, repeats=1):
    """The loop runs in the graph, so that Python's cost for each batch is not what is measured.

    The graph is optimized on its first call, which reads nothing and is not timed.
    """
    consume = tf.function(lambda limit: batches.take(limit).reduce(0, lambda count, _: count + 1))
    consume(tf.constant(0, tf.int64))
    return statistics.median(timeit.repeat(lambda: consume(tf.constant(-1, tf.int64)), number=1, repeat=repeats))


def _sums(batches, names):
    """Of each feature's bits, as integers, which does not depend on the order or on padding with zeros."""

    def add(totals, batch):
        bits = (tf.bitcast(batch[n], tf.int32) if batch[n].dtype == tf.float32 else batch[n] for n in names)
        return totals + tf.stack([tf.reduce_sum(tf.cast(values, tf.int64)) for values in bits])

    return dict(zip(names, batches.reduce(tf.zeros(len(names), tf.int64), add).numpy().tolist(), strict=True))


def measure(batches, names, examples, repeats):
    sums = _sums(batches, names)
    return {"sums": sums, "rate": examples / _seconds(batches, repeats)}


def _specs(features):
    return {
        name: tf.io.FixedLenSequenceFeature([], feature["dtype"], allow_missing=True)
        if feature["shape"] == [None]
        else tf.io.FixedLenFeature(feature["shape"], feature["dtype"])
        for name, feature in features.items()
    }


def read(way, manifest_path, batch_size, repeats, *paths):
    manifest, batch_size = json.loads(Path(manifest_path).read_text()), int(batch_size)
    specs = _specs(manifest["features"])
    if way == "plain":
        records = tf.data.TFRecordDataset(paths).shuffle(10_000)
        batches = records.map(lambda record: tf.io.parse_single_example(record, specs)).padded_batch(batch_size)
        return {"rate": _PLAIN_BATCHES * batch_size / _seconds(batches.repeat().take(_PLAIN_BATCHES))}
    files = tf.data.Dataset.from_tensor_slices(list(paths)).shuffle(len(paths))
    ways = [
        interleaved.shuffle(10_000)
        .batch(batch_size)
        .map(lambda records: tf.io.parse_example(records, specs), tf.data.AUTOTUNE, deterministic=False)
        .prefetch(tf.data.AUTOTUNE)
        for interleaved in (
            files.interleave(tf.data.TFRecordDataset, num_parallel_calls=tf.data.AUTOTUNE, deterministic=False),
            files.interleave(tf.data.TFRecordDataset, cycle_length=4),
        )
    ]
    # The guide's parallel interleave is several times slower on short records, so take the faster of the two.
    batches = min(ways, key=lambda way: _seconds(way.take(_TRIAL_BATCHES)))
    return measure(batches, list(specs), manifest["rows"]["written"], int(repeats))


def count(*paths):
    began = time.perf_counter()
    total = tf.data.TFRecordDataset(paths).batch(4096).reduce(0, lambda total, records: total + tf.size(records))
    return {"count": int(total), "seconds": time.perf_counter() - began}


def sums(*paths):
    records = tf.data.TFRecordDataset(paths)
    features = tf.train.Example.FromString(next(iter(records)).numpy()).features.feature
    specs = {
        n: tf.io.FixedLenFeature([], "float32" if f.HasField("float_list") else "int64") for n, f in features.items()
    }
    return _sums(
        records.batch(4096).map(lambda some: tf.io.parse_example(some, specs), tf.data.AUTOTUNE), sorted(specs)
    )


def first(path, number):
    digest = hashlib.sha256()
    for record in next(iter(tf.data.TFRecordDataset(path).batch(int(number)))).numpy():
        digest.update(tf.train.Example.FromString(record).SerializeToString(deterministic=True))
    return {"digest": digest.hexdigest()}


if __name__ == "__main__":
    mode, *arguments = sys.argv[1:]
    checks = {"count": count, "sums": sums, "first": first}
    print(json.dumps(checks[mode](*arguments) if mode in checks else read(mode, *arguments)))
