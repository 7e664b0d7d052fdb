"""A factorization machine beside dense layers, on embedded categories and numbers (Guo et al., 2017).

Each category has a weight of its own, and a vector whose products with other features' vectors are its interactions.
The dense layers take the vectors, any numbers, and each category's rank by frequency. `embedding_l2` pulls the weights
of rare categories towards zero, except in a table that is updated by row. `token_dropout` sends some ids to hash
buckets in training, so that the model also learns what to predict for a new user or item.
"""

import math

import keras
from keras import ops

from shardwright.schemas.format.naming import TRAIN
from shardwright.trainer.models.blueprint import Blueprint, concatenate
from shardwright.trainer.models.layers import dense_stack, output_layer

_MAX_DIRECT_OUTPUTS = 16
"""With more outputs than this, a weight for each category and output would be most of the model."""
_VECTOR_PENALTY = 4
"""A vector has more freedom than a single weight, so its penalty is this many times as large."""


def build(blueprint: Blueprint) -> keras.Model:
    settings, names = blueprint.settings, blueprint.categories
    vectors = [_embedded(blueprint, name, settings.embedding_size, _VECTOR_PENALTY, "uniform") for name in names]
    stacked = ops.stack(vectors, axis=1)
    products = (ops.square(ops.sum(stacked, axis=1)) - ops.sum(ops.square(stacked), axis=1)) / 2
    rarities = [_rarity(blueprint, name) for name in names if not blueprint.manifest.features[name].shape]
    numbers = [*rarities, blueprint.vector(categories=False)]
    hidden = dense_stack(concatenate([*vectors, *numbers]), settings)
    logits = output_layer(blueprint)(concatenate([hidden, products, *numbers]))
    if blueprint.outputs <= _MAX_DIRECT_OUTPUTS:
        logits = sum((_embedded(blueprint, name, blueprint.outputs, 1, "zeros") for name in names), logits)
    return keras.Model(blueprint.inputs, logits)


def _embedded(blueprint: Blueprint, name: str, size: int, penalty: float, initializer: str) -> keras.KerasTensor:
    """A table that is updated by row has no penalty, because that would touch every row at each step."""
    settings, manifest = blueprint.settings, blueprint.manifest
    strength = penalty * settings.embedding_l2 / manifest.splits[TRAIN].num_examples
    is_penalised = strength and not 0 < settings.sparse_rows <= blueprint.category_sizes[name].size
    regularizer = keras.regularizers.L2(strength) if is_penalised else None
    return blueprint.category(name, size, embeddings_initializer=initializer, embeddings_regularizer=regularizer)


def _rarity(blueprint: Blueprint, name: str) -> keras.KerasTensor:
    """Ids ascend as categories get rarer, so a rare or new one can be taken for like the other rare ones."""
    ids = blueprint.category_sizes[name]
    ranks = ops.cast(ops.minimum(ops.expand_dims(blueprint.category_ids(name), -1), ids.known + 1), "float32")
    return ops.log1p(ranks) * (4 / math.log(ids.known + 2)) - 3
