"""A multilayer perceptron: dense ReLU layers over all fixed-size features."""

import keras

from shardwright.trainer.models.blueprint import Blueprint
from shardwright.trainer.models.layers import add_output_layer, dense_stack


def build(blueprint: Blueprint) -> keras.Model:
    return add_output_layer(blueprint, dense_stack(blueprint.vector(), blueprint.settings))
