"""Shuffled batches of random crops and flips from `tf.data`, in each way that an expert would try.

tf_data_images.py SIDE BATCH_SIZE EXAMPLES REPEATS FILE...

The crops are as large as ours. Unlike ours, the pixels stay floats, the filter aliases, and the order is not fixed.
"""

import itertools
import json
import sys

import tensorflow as tf
from tf_data import _seconds

SPECS = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}
_TRIAL_BATCHES = 25


def augmented(data, side, crops_while_decoding, flips_first):
    size = tf.io.extract_jpeg_shape(data)[:2]
    length = tf.random.uniform([], tf.minimum(side, tf.reduce_min(size)), tf.reduce_min(size) + 1, tf.int32)
    start = tf.random.uniform([2], 0, 1 << 30, tf.int32) % (size - length + 1)
    fastest = {"channels": 3, "dct_method": "INTEGER_FAST", "fancy_upscaling": False}
    if crops_while_decoding:
        image = tf.io.decode_and_crop_jpeg(data, tf.concat([start, [length, length]], 0), **fastest)
    else:
        image = tf.slice(tf.io.decode_jpeg(data, **fastest), tf.concat([start, [0]], 0), [length, length, 3])
    if flips_first:
        return tf.image.resize(tf.image.random_flip_left_right(image), [side, side])
    return tf.image.random_flip_left_right(tf.image.resize(image, [side, side]))


def batches(paths, side, batch_size, *choices):
    def example(record):
        parsed = tf.io.parse_single_example(record, SPECS)
        return augmented(parsed["image"], side, *choices), parsed["label"]

    files = tf.data.Dataset.from_tensor_slices(list(paths)).shuffle(len(paths))
    records = files.interleave(tf.data.TFRecordDataset, len(paths), deterministic=False).shuffle(1_000)
    return records.map(example, tf.data.AUTOTUNE, deterministic=False).batch(batch_size).prefetch(tf.data.AUTOTUNE)


def main(side, batch_size, examples, repeats, *paths):
    ways = [
        batches(paths, int(side), int(batch_size), *choices) for choices in itertools.product([True, False], repeat=2)
    ]
    best = min(ways, key=lambda way: _seconds(way.take(_TRIAL_BATCHES)))
    print(json.dumps({"rate": int(examples) / _seconds(best, int(repeats))}))


if __name__ == "__main__":
    main(*sys.argv[1:])
