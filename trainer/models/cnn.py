"""5x5 convolutions, each followed by 2x2 max pooling, then dense layers that also take the non-image features."""

import keras

from shardwright.trainer.models.blueprint import Blueprint, concatenate
from shardwright.trainer.models.layers import add_output_layer, dense_stack


def build(blueprint: Blueprint) -> keras.Model:
    parts = []
    for name in blueprint.images:
        values = blueprint.image(name)
        for filters in blueprint.settings.filters:
            values = keras.layers.Conv2D(filters, 5, padding="same", activation="relu")(values)
            values = keras.layers.MaxPooling2D(2, padding="same")(values)
        parts.append(keras.layers.Flatten()(values))
    parts.append(blueprint.vector(images=False))
    return add_output_layer(blueprint, dense_stack(concatenate(parts), blueprint.settings))
