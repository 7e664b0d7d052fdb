"""One linear layer over all fixed-size features: softmax regression for classes, or linear regression."""

import keras

from shardwright.trainer.models.blueprint import Blueprint
from shardwright.trainer.models.layers import add_output_layer


def build(blueprint: Blueprint) -> keras.Model:
    return add_output_layer(blueprint, blueprint.vector())
