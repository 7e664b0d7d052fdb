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
    """Return the top layer's state after the last step that is not padding.

    The layers keep Keras's defaults, and dropout goes between them rather than inside, so that they run on cuDNN.
    """
    for layers_above in reversed(range(settings.layers)):
        layer = keras.layers.GRU(settings.units, return_sequences=layers_above > 0)
        if settings.bidirectional:
            layer = keras.layers.Bidirectional(layer)
        steps = layer(apply_dropout(steps, settings), mask=mask)
    return steps


def add_output_layer(blueprint: Blueprint, values: keras.KerasTensor) -> keras.Model:
    """Finish the model with a linear layer on `values`. That layer is float32 even under mixed precision."""
    return keras.Model(blueprint.inputs, keras.layers.Dense(blueprint.outputs, dtype="float32")(values))
