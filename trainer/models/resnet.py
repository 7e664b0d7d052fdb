"""A small residual network for images.

Strided convolutions first halve an image to 40 pixels or fewer. Each of `filters` then has a 3x3 convolution, 2x2
pooling and residual blocks. There is no batch normalization. Each block starts as the identity instead, because its
last convolution starts at zero (Zhang et al., 2019). So an example's result depends on no other example, and on no
number of devices.
"""

import keras

from shardwright.trainer.models.blueprint import Blueprint, concatenate
from shardwright.trainer.models.layers import add_output_layer, apply_dropout

_MAX_SIDE = 40
"""Strided convolutions first bring a larger image down to this, so that its size adds little to the cost."""


def build(blueprint: Blueprint) -> keras.Model:
    settings, parts = blueprint.settings, []
    for name in blueprint.images:
        values = blueprint.image(name)
        while min(values.shape[1:3]) > _MAX_SIDE:
            values = _convolution(values, -(-settings.filters[0] // 2), strides=2, activation="relu")
        for filters in settings.filters:
            values = keras.layers.ReLU()(keras.layers.MaxPooling2D(2, padding="same")(_convolution(values, filters)))
            for _ in range(settings.layers):
                values = _residual_block(values)
        parts.append(apply_dropout(keras.layers.Flatten()(values), settings))
    return add_output_layer(blueprint, concatenate([*parts, blueprint.vector(images=False)]))


def _residual_block(values: keras.KerasTensor) -> keras.KerasTensor:
    filters = values.shape[-1]
    change = _convolution(_convolution(values, filters, activation="relu"), filters, kernel_initializer="zeros")
    return keras.layers.ReLU()(values + change)


def _convolution(values: keras.KerasTensor, filters: int, **options: object) -> keras.KerasTensor:
    return keras.layers.Conv2D(filters, 3, **{"padding": "same", "kernel_initializer": "he_normal"} | options)(values)
