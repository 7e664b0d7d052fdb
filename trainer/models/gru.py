"""A stack of GRUs over each sequence. Their summaries and any fixed-size features go into a linear layer.

For text, a linear model on the tokens and on hashed pairs of adjacent tokens is trained beside it, with a loss of its
own, and their logits are averaged. Exactly two texts share one encoder, in which each token is told whether the other
text has it. For tags, each step has its own output, and neither pooling nor n-grams apply.
"""

import keras
from keras import ops

from shardwright.schemas.format.naming import TRAIN
from shardwright.trainer.models.blueprint import Blueprint, concatenate
from shardwright.trainer.models.features import input_layer
from shardwright.trainer.models.layers import add_output_layer, apply_dropout, gru_layers, gru_stack, output_layer
from shardwright.trainer.run.settings import Settings

_Sequence = tuple[keras.KerasTensor, keras.KerasTensor]
"""Steps, and the mask that is false at their padding."""
NGRAMS_LAYER = "ngrams"
"""The start of the name of a table that has a row for each token, and then rows for hashed pairs."""
_MULTIPLIER = 1_000_003
_MIN_BUCKETS, _MAX_WEIGHTS = 1 << 10, 1 << 23
_MAX_WIDTH = 128
"""With more classes than this, an n-gram has this many weights, and a dense layer follows."""
_GAIN = 4.0
"""The weights of a linear model must grow much larger than a network's, and they share one learning rate."""


def build(blueprint: Blueprint) -> keras.Model:
    settings, features = blueprint.settings, blueprint.manifest.features
    if blueprint.tagged:
        return _tagger(blueprint)
    texts = [name for name in blueprint.sequences if input_layer(features[name]) == "token embedding"]
    pair = texts if settings.shared_encoder and len(texts) == 2 else []
    states = [_summary(_steps(blueprint, name), settings) for name in blueprint.sequences if name not in pair]
    interaction, overlap = _compare(blueprint, *pair) if pair else (None, None)
    dropped, others = apply_dropout(concatenate([*states, interaction]), settings), blueprint.vector()
    logits = output_layer(blueprint)(concatenate([dropped, others]))
    if not (settings.ngrams and texts):
        return keras.Model(blueprint.inputs, logits)
    return keras.Model(blueprint.inputs, [logits, _ngram_logits(blueprint, texts, [overlap, others])])


def _steps(blueprint: Blueprint, name: str, shared: bool = False) -> _Sequence:
    steps, mask = blueprint.sequence(name, shared=shared)
    rate = blueprint.settings.token_dropout
    if rate and input_layer(blueprint.manifest.features[name]) == "token embedding":
        # A dropped token looks like an unknown one, whose vector may never have been trained.
        steps = keras.layers.Dropout(rate, noise_shape=(None, None, 1))(steps)
    return steps, mask


def _summary(sequence: _Sequence, settings: Settings, layers: list[keras.Layer] | None = None) -> keras.KerasTensor:
    if settings.pooling == "last":
        return gru_stack(*sequence, settings, layers)
    states = gru_stack(*sequence, settings, layers or gru_layers(settings, every_step=True))
    return ops.max(ops.where(ops.expand_dims(sequence[1], -1), states, -1.0), axis=1)  # No state is below -1.


def _compare(blueprint: Blueprint, *pair: str) -> tuple[keras.KerasTensor, keras.KerasTensor]:
    """Return a layer on both summaries, their difference and their product (Conneau et al., 2017).

    Each token is told whether the other text has it too. Also return each text's share of such tokens.
    """
    settings, sequences = blueprint.settings, [_steps(blueprint, name, shared=True) for name in pair]
    (first, second), (first_mask, second_mask) = map(blueprint.input, pair), (mask for _, mask in sequences)
    is_same = ops.logical_and(
        ops.equal(ops.expand_dims(first, 2), ops.expand_dims(second, 1)),
        ops.logical_and(ops.expand_dims(first_mask, 2), ops.expand_dims(second_mask, 1)),
    )
    layers, summaries, shares = gru_layers(settings, every_step=settings.pooling == "max"), [], []
    for (steps, mask), axis in zip(sequences, (2, 1), strict=True):
        is_shared = ops.expand_dims(ops.cast(ops.any(is_same, axis=axis), "float32"), -1)
        summaries.append(_summary((concatenate([steps, is_shared]), mask), settings, layers))
        shares.append(ops.sum(is_shared, axis=1) / ops.sum(ops.cast(mask, "float32"), axis=1, keepdims=True))
    left, right = summaries
    joined = concatenate([left, right, ops.absolute(left - right), left * right, *shares])
    return keras.layers.Dense(settings.units, "relu")(joined), concatenate(shares)


def _tagger(blueprint: Blueprint) -> keras.Model:
    """Whatever has no step for each tag is added to the input of every step."""
    settings, tagged = blueprint.settings, [_steps(blueprint, name) for name in blueprint.tagged]
    steps, mask = concatenate([steps for steps, _ in tagged]), tagged[0][1]
    others = [
        _summary(_steps(blueprint, name), settings) for name in blueprint.sequences if name not in blueprint.tagged
    ]
    if others := [part for part in (*others, blueprint.vector()) if part is not None]:
        context = keras.layers.Dense(steps.shape[-1])(concatenate(others))
        steps = keras.layers.Add()([steps, ops.expand_dims(context, 1)])
    states = gru_stack(steps, mask, settings, gru_layers(settings, every_step=True))
    return add_output_layer(blueprint, apply_dropout(states, settings))


def _ngram_logits(blueprint: Blueprint, texts: list[str], others: list[keras.KerasTensor | None]) -> keras.KerasTensor:
    """A linear model on n-grams, scaled to unit length as TF-IDF is. `others` are any further vectors of inputs.

    Adam takes steps of about one size for every weight, which favours rare n-grams as the inverse frequency does.
    """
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
    table.name = f"{NGRAMS_LAYER}_{table.name}"
    is_used = ops.cast(apply_dropout(ops.concatenate([mask, mask], axis=1), blueprint.settings), "float32")
    total = ops.sum(table(ops.concatenate([ids, pairs], axis=1)) * ops.expand_dims(is_used, -1), axis=1)
    return total * _GAIN * ops.rsqrt(ops.sum(mask, axis=1, keepdims=True))
