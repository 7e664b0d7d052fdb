"""A model of your own: `trainer run --model examples/residual.py:build`."""

import keras
from keras import layers

from shardwright.trainer import Blueprint


def build(blueprint: Blueprint) -> keras.Model:
    values = blueprint.image(blueprint.images[0])
    for filters in blueprint.settings.filters:
        values = layers.Conv2D(filters, 3, strides=2, padding="same")(values)
        change = layers.Conv2D(filters, 3, padding="same", activation="relu")(layers.LayerNormalization()(values))
        values = layers.Add()([values, layers.Conv2D(filters, 3, padding="same")(change)])
    scores = layers.Dense(blueprint.outputs)(layers.Flatten()(layers.ReLU()(values)))
    return keras.Model(blueprint.inputs, scores)
