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


def gru_layers(settings: Settings, every_step: bool = False) -> list[keras.Layer]:
    """They keep Keras's defaults, and dropout goes between them rather than inside, so that they run on cuDNN."""
    layers = [
        keras.layers.GRU(settings.units, return_sequences=every_step or layers_above > 0)
        for layers_above in reversed(range(settings.layers))
    ]
    return list(map(keras.layers.Bidirectional, layers)) if settings.bidirectional else layers


def gru_stack(
    steps: keras.KerasTensor, mask: keras.KerasTensor, settings: Settings, layers: list[keras.Layer] | None = None
) -> keras.KerasTensor:
    """Return the top layer's output. With new layers, that is its state after the last step that is not padding."""
    for layer in layers or gru_layers(settings):
        steps = layer(apply_dropout(steps, settings), mask=mask)
    return steps


def output_layer(blueprint: Blueprint) -> keras.Layer:
    """It is float32 even under mixed precision."""
    return keras.layers.Dense(blueprint.outputs, dtype="float32")


def add_output_layer(blueprint: Blueprint, values: keras.KerasTensor) -> keras.Model:
    """Finish the model with a linear layer on `values`."""
    return keras.Model(blueprint.inputs, output_layer(blueprint)(values))
