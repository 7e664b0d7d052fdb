"""Softmax or linear regression."""

import keras

from shardwright.trainer.models.blueprint import Blueprint
from shardwright.trainer.models.layers import finished


def build(blueprint: Blueprint) -> keras.Model:
    return finished(blueprint, blueprint.vector())
