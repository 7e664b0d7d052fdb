"""A stack of GRUs over each sequence. Their last states, and any other features, go into a linear layer."""

import keras

from shardwright.trainer.models.blueprint import Blueprint, joined
from shardwright.trainer.models.layers import dropped, finished, gru_stack


def build(blueprint: Blueprint) -> keras.Model:
    settings = blueprint.settings
    states = [gru_stack(*blueprint.sequence(name), settings) for name in blueprint.sequences]
    return finished(blueprint, joined([dropped(joined(states), settings), blueprint.vector()]))
