"""An ensemble of perceptrons that share their weights, on learned embeddings of a table's columns.

A number is scaled by its median and its spread, and is also told where it lies among the quantiles of train. Its
embedding starts as a line, and learns a bend at each quantile (Gorishniy et al., 2022). Each member of the ensemble
scales the embeddings in its own way, and has its own output layer and its own loss (TabM; Gorishniy et al., 2025).
"""

import keras
import numpy as np
from keras import layers, ops
from numpy.typing import NDArray

from shardwright.reader.ordering import Order
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.naming import TRAIN
from shardwright.trainer.data.batches import Batches, Share
from shardwright.trainer.models.base import ModelWithLoss
from shardwright.trainer.models.blueprint import Blueprint, concatenate
from shardwright.trainer.models.layers import dense_stack

_BINS_LAYER = "quantile_bins"
_SAMPLE_BATCHES, _SAMPLE_BATCH_SIZE = 8, 4096
_ROWS_PER_BIN, _MAX_TOTAL_BINS = 32, 2048
_WIDTH, _MAX_TOTAL_WIDTH = 12, 512
"""Of one column's embedding. Many columns get narrower ones."""
_BEND_GAIN = 0.3
"""The bends have many weights that move together, so they are made to learn more slowly than the line."""
_SOFT_LIMIT = 4.0
"""No scaled number gets further from 0 than this."""


def build(blueprint: Blueprint) -> keras.Model:
    settings, numbers = blueprint.settings, blueprint.numbers()
    embedded = concatenate(
        [None if numbers is None else _embed(numbers, settings.bins), *blueprint.embedded_columns(_WIDTH)]
    )
    shape = settings.members, embedded.shape[1]
    scaled = layers.EinsumDense("bd,md->bmd", shape, kernel_initializer=keras.initializers.RandomNormal(stddev=1))
    hidden = dense_stack(scaled(embedded), settings)
    head_shape = settings.members, blueprint.outputs
    heads = layers.EinsumDense("bmh,mho->bmo", head_shape, bias_axes="mo", kernel_initializer="zeros", dtype="float32")
    return keras.Model(blueprint.inputs, ops.unstack(heads(hidden), axis=1))


def _embed(numbers: keras.KerasTensor, num_bins: int) -> keras.KerasTensor:
    """The frozen layer gives each number's scaled value, and then for each bin a value that is -1 and 1 at its ends."""
    count = numbers.shape[1]
    width = min(_WIDTH, max(_MAX_TOTAL_WIDTH // count, 2))
    num_bins = min(num_bins, max(_MAX_TOTAL_BINS // count, 2))
    frozen = {"name": _BINS_LAYER, "trainable": False, "dtype": "float64"}
    places = layers.EinsumDense("bf,fk->bfk", (count, 1 + num_bins), bias_axes="fk", **frozen)(numbers)
    is_known = ops.expand_dims(ops.isfinite(numbers), -1)
    places = ops.cast(ops.where(is_known, ops.clip(places, -1e6, 1e6), 0.0), "float32")
    scaled = places[:, :, :1] * ops.rsqrt(1 + ops.square(places[:, :, :1] / _SOFT_LIMIT))
    plain = ops.concatenate([scaled, 1 - ops.cast(is_known, "float32")], -1)

    def for_each_column(initializer: str | keras.Initializer) -> keras.Layer:
        return layers.EinsumDense("bfk,fkd->bfd", (count, width), kernel_initializer=initializer)

    line = for_each_column(keras.initializers.RandomNormal(stddev=0.5))(plain)
    bends = for_each_column("zeros")(ops.clip(places[:, :, 1:], -1, 1) * _BEND_GAIN)
    return layers.Flatten()(line + bends)


def fit_bins(model: ModelWithLoss, dataset: Dataset) -> None:
    """Set a new network's quantiles, if it has any, from a sample of train. They are saved with its other weights."""
    for layer in (layer for layer in model.network.layers if layer.name == _BINS_LAYER):
        order, adapter = Order(dataset.split(TRAIN), _SAMPLE_BATCH_SIZE, 0), model.loss_input_adapter(dataset, TRAIN)
        steps = range(min(order.steps_per_epoch, _SAMPLE_BATCHES))
        batches = Batches(dataset, order, steps, adapter.names, model.media_request(dataset))
        probe = keras.Model(model.network.input, [layer.input, *model.network.outputs])
        with batches.plain_errors():
            features = (batch.features for batch in batches.dataset(Share(), adapter, adapter.joined))
            sample = np.concatenate([probe({key: each[key] for key in probe.input})[0] for each in features])
        lines = [_lines(column[np.isfinite(column)], layer.kernel.shape[1] - 1) for column in sample.T]
        layer.set_weights(np.transpose(lines, (1, 0, 2)))


def _lines(values: NDArray, num_bins: int) -> NDArray:
    """One column's slopes and intercepts. The bins that it does not need give 0."""
    lines = np.zeros((2, 1 + num_bins))
    if len(edges := _edges(values, min(num_bins, max(len(values) // _ROWS_PER_BIN, 2)))) > 1:
        low, median, high = np.quantile(values, [0.1, 0.5, 0.9])
        spread = (high - low) / 2.5 or values.std()  # For a normal distribution, that is its standard deviation.
        middles, halves = np.append(median, edges[:-1] / 2 + edges[1:] / 2), np.append(spread, np.diff(edges / 2))
        lines[:, : len(edges)] = 1 / halves, -middles / halves
    return lines


def _edges(values: NDArray, num_bins: int) -> NDArray:
    """Quantiles, for which no one value counts for more than a bin. A column of mostly zeros then keeps its detail."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= num_bins + 1:
        return distinct
    for _ in range(8):
        counts = np.minimum(counts, counts.sum() / num_bins)
    totals = np.cumsum(counts)
    return np.unique(distinct[np.searchsorted(totals, np.linspace(0, totals[-1], num_bins + 1))])
