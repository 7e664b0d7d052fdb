"""Dense ReLU layers."""

import keras

from shardwright.trainer.models.blueprint import Blueprint
from shardwright.trainer.models.layers import dense_stack, finished


def build(blueprint: Blueprint) -> keras.Model:
    return finished(blueprint, dense_stack(blueprint.vector(), blueprint.settings))
