"""A stack of GRUs over each sequence. Their final states and any fixed-size features go into a linear layer."""

import keras

from shardwright.trainer.models.blueprint import Blueprint, concatenate
from shardwright.trainer.models.layers import add_output_layer, apply_dropout, gru_stack


def build(blueprint: Blueprint) -> keras.Model:
    settings = blueprint.settings
    states = [gru_stack(*blueprint.sequence(name), settings) for name in blueprint.sequences]
    return add_output_layer(blueprint, concatenate([apply_dropout(concatenate(states), settings), blueprint.vector()]))
