"""A linear model on a text's tokens and hashed pairs of adjacent tokens, scaled to unit length as TF-IDF is.

Adam takes steps of about one size for every weight, which favours rare n-grams as the inverse frequency does.
"""

import keras
from keras import ops

from shardwright.schemas.format.naming import TRAIN
from shardwright.trainer.models.blueprint import Blueprint, concatenate
from shardwright.trainer.models.layers import apply_dropout, output_layer

_MULTIPLIER = 1_000_003
_MIN_BUCKETS, _MAX_WEIGHTS = 1 << 10, 1 << 23
_MAX_WIDTH = 128
"""With more classes than this, an n-gram has this many weights, and a dense layer follows."""
_GAIN = 4.0
"""The weights of a linear model must grow much larger than a network's, and they share one learning rate."""


def logits(blueprint: Blueprint, texts: list[str], others: list[keras.KerasTensor | None]) -> keras.KerasTensor:
    """`others` are any further vectors of inputs."""
    width = min(blueprint.outputs, _MAX_WIDTH)
    sums = [_weighted_sum(blueprint, name, width) for name in texts]
    total = sum(sums[1:], sums[0])
    total = total if width == blueprint.outputs else output_layer(blueprint)(total)
    # The layer on a constant is the bias.
    return total + output_layer(blueprint)(concatenate([ops.zeros_like(total[:, :1]), *others]))


def _weighted_sum(blueprint: Blueprint, name: str, width: int) -> keras.KerasTensor:
    manifest, ids = blueprint.manifest, blueprint.input(name)
    assert manifest.vocabulary is not None
    lengths, size = manifest.splits[TRAIN].statistics_of(name).lengths, manifest.vocabulary.size
    buckets = min(max(lengths.total if lengths else 0, _MIN_BUCKETS), _MAX_WEIGHTS // width) | 1
    previous = ops.concatenate([ops.zeros_like(ids[:, :1]), ids[:, :-1] + 1], axis=1)
    pairs = ops.mod(previous * _MULTIPLIER + ids, buckets) + size
    mask = ops.cast(blueprint.mask(name), "float32")
    table = keras.layers.Embedding(size + buckets, width, embeddings_initializer="zeros", dtype="float32")
    is_used = ops.cast(apply_dropout(ops.concatenate([mask, mask], axis=1), blueprint.settings), "float32")
    total = ops.sum(table(ops.concatenate([ids, pairs], axis=1)) * ops.expand_dims(is_used, -1), axis=1)
    return total * _GAIN * ops.rsqrt(ops.sum(mask, axis=1, keepdims=True))
