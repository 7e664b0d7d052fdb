"""A forecast from a window: the label's last value, plus what a linear layer and a small GRU add to it.

Starting from the last value makes the untrained model the usual baseline, and spares it learning each series' level.
"""

import keras
from keras import ops

from shardwright.schemas.format.features import past_name
from shardwright.trainer.models.blueprint import Blueprint, concatenate
from shardwright.trainer.models.layers import apply_dropout, gru_stack


def build(blueprint: Blueprint) -> keras.Model:
    settings, past = blueprint.settings, past_name(blueprint.manifest.label or "")
    steps, others = blueprint.window()
    if others is not None:  # They are the same at every step.
        steps = concatenate([steps, keras.layers.RepeatVector(steps.shape[1])(others)])
    assert blueprint.target is not None
    mean, std = blueprint.target.mean[0], blueprint.target.std[0]
    flags = blueprint.manifest.features[past].present
    filled = last_known(blueprint.input(past), blueprint.input(flags) if flags else None, mean)
    level = (filled[:, -1:] - mean) / std
    changes = (filled - filled[:, -1:]) / std
    states = gru_stack(concatenate([steps, ops.expand_dims(changes, -1)]), blueprint.mask(past), settings)
    layer = keras.layers.Dense(blueprint.outputs, kernel_initializer="zeros", dtype="float32")
    return keras.Model(blueprint.inputs, level + layer(concatenate([apply_dropout(states, settings), changes, level])))


def last_known(values: keras.KerasTensor, flags: keras.KerasTensor | None, default: float) -> keras.KerasTensor:
    """Replace each missing value of [batch, steps] by the last one before it that is known."""
    is_known = ops.isfinite(values) if flags is None else ops.logical_and(ops.isfinite(values), flags > 0)
    values, reach = ops.where(is_known, values, default), 1
    while reach < values.shape[1]:  # Each round doubles how far back a step has looked.
        earlier, was_known = (ops.concatenate([each[:, :reach], each[:, :-reach]], 1) for each in (values, is_known))
        values, is_known, reach = ops.where(is_known, values, earlier), ops.logical_or(is_known, was_known), 2 * reach
    return values
