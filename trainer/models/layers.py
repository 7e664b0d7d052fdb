"""Stacks of layers that several models share."""

import keras

from shardwright.trainer.models.blueprint import Blueprint
from shardwright.trainer.run.settings import Settings


def apply_dropout(values: keras.KerasTensor, settings: Settings) -> keras.KerasTensor:
    return keras.layers.Dropout(settings.dropout)(values) if settings.dropout else values


def dense_stack(values: keras.KerasTensor, settings: Settings) -> keras.KerasTensor:
    for width in settings.hidden:
        values = apply_dropout(keras.layers.Dense(width, "relu")(values), settings)
    return values


def gru_stack(steps: keras.KerasTensor, mask: keras.KerasTensor, settings: Settings) -> keras.KerasTensor:
    """The top layer's state after the last real step.

    The layers keep Keras's defaults, with dropout between them and not inside, so that they run on cuDNN.
    """
    for above in reversed(range(settings.layers)):
        layer = keras.layers.GRU(settings.units, return_sequences=above > 0)
        if settings.bidirectional:
            layer = keras.layers.Bidirectional(layer)
        steps = layer(apply_dropout(steps, settings), mask=mask)
    return steps


def add_output_layer(blueprint: Blueprint, values: keras.KerasTensor) -> keras.Model:
    """The model that ends in a linear layer on `values`. That layer is float32 under any precision."""
    return keras.Model(blueprint.inputs, keras.layers.Dense(blueprint.outputs, dtype="float32")(values))
