"""Two of our models in plain Keras, with `fit`, on batches padded to the maximum length and held in memory.

plain_keras.py quick-thoughts|gru MANIFEST BATCH_SIZE STEPS FILE...
plain_keras.py weights MODEL
"""

import json
import sys
import time
from pathlib import Path

import keras
import tensorflow as tf
from keras import layers, ops

_WIDTH = 100
_WARM_STEPS = 5


def encoder(ids, vocabulary_size):
    return layers.GRU(_WIDTH)(layers.Embedding(vocabulary_size, _WIDTH, mask_zero=True)(ids))


def neighbour_loss(_, vectors):
    f, g = ops.split(vectors, 2, axis=1)
    places = ops.arange(ops.shape(f)[0])
    distances = ops.abs(places[:, None] - places)
    neighbours = ops.cast(distances == 1, "float32")
    scores = ops.log_softmax(ops.where(distances == 0, -1e9, ops.matmul(f, ops.transpose(g))))
    return -ops.sum(neighbours * scores, axis=1) / ops.sum(neighbours, axis=1)


def weights_of(model):
    return sum(int(ops.size(weight)) for weight in model.trainable_weights)


def train(name, manifest_path, batch_size, steps, *paths):
    manifest, batch_size, steps = json.loads(Path(manifest_path).read_text()), int(batch_size), int(steps)
    feature, label = next(iter(manifest["features"])), manifest.get("label")
    statistics, size = manifest["splits"]["train"]["statistics"], manifest["vocabulary"]["size"]
    longest = statistics[feature]["lengths"]["max"]
    specs = {feature: tf.io.RaggedFeature(tf.int64)} | ({label: tf.io.FixedLenFeature([], tf.int64)} if label else {})
    records = tf.data.TFRecordDataset(paths).repeat().batch(batch_size * steps)
    parsed = tf.io.parse_example(next(iter(records)), specs)
    x, ids = parsed[feature].to_tensor(shape=[None, longest]), keras.Input([longest], dtype="int64")
    if name == "gru":
        classes = [int(value) for value in statistics[label]["class_counts"]]
        y = tf.searchsorted(tf.constant(classes, tf.int64), parsed[label])
        model = keras.Model(ids, layers.Dense(len(classes))(encoder(ids, size)))
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    else:
        y, loss = tf.zeros(len(x)), neighbour_loss
        model = keras.Model(ids, layers.Concatenate()([encoder(ids, size), encoder(ids, size)]))
    model.compile(keras.optimizers.Adam(global_clipnorm=5), loss)
    batches = tf.data.Dataset.from_tensor_slices((x, y)).batch(batch_size, drop_remainder=True).prefetch(2)
    model.fit(batches.take(_WARM_STEPS), verbose=0)
    began = time.perf_counter()
    model.fit(batches, verbose=0)
    return {"rate": len(x) / (time.perf_counter() - began), "weights": weights_of(model)}


if __name__ == "__main__":
    is_counting = sys.argv[1] == "weights"
    print(
        json.dumps(
            {"weights": weights_of(keras.saving.load_model(sys.argv[2]))} if is_counting else train(*sys.argv[1:])
        )
    )
