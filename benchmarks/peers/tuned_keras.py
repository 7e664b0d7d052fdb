"""Our built-in models in plain Keras, trained with `fit` from memory, in each way that an expert would try.

tuned_keras.py RUN STEPS [SETUP...]

A SETUP is `arrays` or `batches`, with or without `+xla`. By default all are run, and `no-xla` is those without.
It takes the model, its sizes and the dataset from one of our runs. It prints the number of weights, and each setup's
examples per second after the first epoch, so that tracing and compiling are not timed.
"""

import json
import statistics
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from shardwright.reader import read_batches

_STEPS_PER_EXECUTION = 50
_BUCKETS = [4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384]


def dense_layers(values, settings):
    for width in settings.hidden:
        values = layers.Dropout(settings.dropout)(layers.Dense(width, "relu")(values))
    return values


def convolutions(values, settings):
    values = layers.Reshape((*values.shape[1:3], -1))(values)
    for filters in settings.filters:
        values = layers.MaxPooling2D(2, padding="same")(layers.Conv2D(filters, 5, 1, "same", activation="relu")(values))
    return values


def recurrent_layer(ids, settings, vocabulary_size, xla):
    steps = layers.Dropout(settings.dropout)(layers.Embedding(vocabulary_size, settings.embedding_size)(ids))
    gru = layers.GRU(settings.units, use_cudnn=False if xla else "auto")
    return (layers.Bidirectional(gru) if settings.bidirectional else gru)(steps, mask=ops.not_equal(ids, 0))


def neighbour_loss(_, vectors):
    places = ops.arange(ops.shape(vectors)[0])
    distances = ops.abs(places[:, None] - places)
    neighbours = ops.cast(distances == 1, "float32")
    scores = ops.log_softmax(ops.where(distances == 0, -1e9, ops.matmul(vectors, ops.transpose(vectors))))
    return -ops.sum(neighbours * scores, axis=1) / ops.sum(neighbours, axis=1)


def compiled_model(settings, manifest, x, xla):
    if "vocabulary" in manifest:
        inputs = keras.Input([None], dtype="int64")
        values = recurrent_layer(inputs, settings, manifest["vocabulary"]["size"], xla)
    else:
        inputs = keras.Input(x.shape[1:])
        values = layers.Flatten()(convolutions(inputs, settings) if settings.model == "cnn" else inputs)
    if settings.model == "gru":
        values = layers.Dropout(settings.dropout)(values)
    elif settings.model in ("mlp", "cnn"):
        values = dense_layers(values, settings)
    loss, metrics = neighbour_loss, []
    if label := manifest.get("label"):
        classes = manifest["splits"]["train"]["statistics"][label]["class_counts"]
        values = layers.Dense(len(classes), dtype="float32")(values)
        loss, metrics = keras.losses.SparseCategoricalCrossentropy(from_logits=True), ["accuracy"]
    model = keras.Model(inputs, ops.cast(values, "float32"))
    optimizer = keras.optimizers.Adam(settings.learning_rate, global_clipnorm=settings.clip_norm or None)
    model.compile(optimizer, loss, metrics=metrics, steps_per_execution=_STEPS_PER_EXECUTION, jit_compile=xla)
    return model


def load_arrays(folder, manifest, count):
    """Up to `count` examples, ready for the network: standardised floats or padded ids, and class numbers."""
    label = manifest.get("label")
    batch = next(iter(read_batches(folder, batch_size=count, shuffle_seed=0 if label else None)))
    x = batch[next(name for name in manifest["features"] if name != label)]
    if "vocabulary" not in manifest:
        x = ((x - x.mean()) / x.std()).astype("float32")
    return x, np.unique(batch[label], return_inverse=True)[1] if label else np.zeros(len(x))


def ready_batches(x, y, settings, has_tokens, xla):
    """Batches that are made once and cached, so that an epoch neither shuffles nor pads. Also their examples."""
    rows = tf.data.Dataset.from_tensor_slices((x, y))
    if has_tokens:
        rows = rows.map(lambda ids, label: (ids[: tf.maximum(tf.math.count_nonzero(ids), 1)], label))
    if settings.model == "gru":
        edges = [length + 1 for length in [*(size for size in _BUCKETS if size < x.shape[1]), x.shape[1]]]
        sizes = [settings.batch_size] * (len(edges) + 1)
        # XLA compiles once for each shape, so it gets few of them. Small batches are slow, so none is kept.
        batches = rows.bucket_by_sequence_length(
            lambda ids, _: tf.size(ids), edges, sizes, pad_to_bucket_boundary=xla, drop_remainder=True
        )
    else:  # The sentences of a Quick Thoughts batch are adjacent, so it can only be padded to its longest.
        batches = rows.padded_batch(settings.batch_size)
    batches = batches.cache()
    counts = [len(labels) for _, labels in batches]
    return batches.apply(tf.data.experimental.assert_cardinality(len(counts))).prefetch(tf.data.AUTOTUNE), sum(counts)


class EpochTimer(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        self.seconds = []

    def on_epoch_begin(self, epoch, logs=None):
        self.began = time.perf_counter()

    def on_epoch_end(self, epoch, logs=None):
        self.seconds.append(time.perf_counter() - self.began)


def main(run, steps, *setups):
    described = json.loads(Path(run, "run.json").read_text())
    settings, manifest = SimpleNamespace(**described["settings"]), json.loads(Path(run, "manifest.json").read_text())
    keras.config.set_dtype_policy("float32" if settings.precision == "float32" else f"mixed_{settings.precision}")
    count = int(steps) * settings.batch_size
    x, y = load_arrays(described["dataset"], manifest, count)
    has_tokens, rates = "vocabulary" in manifest, {}
    sources = ["batches"] if has_tokens else ["batches", "arrays"]
    if setups in ((), ("no-xla",)):
        setups = sources + [f"{source}+xla" for source in sources if not setups]
    for setup in setups:
        xla, timer = setup.endswith("+xla"), EpochTimer()
        model = compiled_model(settings, manifest, x, xla)
        options = {"epochs": 1 + max(count // len(x), 1), "verbose": 0, "callbacks": [timer]}
        if setup.startswith("arrays"):
            examples = len(x)
            model.fit(x, y, settings.batch_size, **options)
        else:
            batches, examples = ready_batches(x, y, settings, has_tokens, xla)
            model.fit(batches, **options)
        rates[setup] = examples / statistics.mean(timer.seconds[1:])
    print(json.dumps({"rates": rates, "weights": model.count_params()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
