"""A causal Transformer that predicts the next token of packed rows or chats (Radford et al., 2019).

It has pre-normalized blocks, rotary positions (Su et al., 2021), squared ReLUs, no biases, and one table for its input
and output. A token attends only within its own segment, and a segment's first token is not predicted. So packing
changes no document's loss, which is the mean over predicted tokens, in nats. Of a chat, only the tokens in its loss
mask are predicted. Attention holds the scores of all pairs of tokens in a row, so very long rows need much memory.
"""

import math

import keras
import tensorflow as tf
from keras import layers, ops

from shardwright.schemas.format.features import position_name, segment_name
from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer.data.batches import Batch
from shardwright.trainer.data.tensors import Tensors
from shardwright.trainer.models.base import ExampleLosses, ModelWithLoss
from shardwright.trainer.models.features import InputFeatures
from shardwright.trainer.models.input_adapter import InputAdapter
from shardwright.trainer.models.layers import apply_dropout
from shardwright.trainer.run.settings import Settings

_INITIAL_STD = 0.02
_ROTARY_BASE = 10_000
_WIDENING = 4


class Gpt(ModelWithLoss):
    """The network takes rows of any length, and outputs the logits of the token that follows each."""

    has_accuracy = False

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        manifest = dataset.manifest
        assert manifest.vocabulary is not None
        self.feature = name = InputFeatures.of(manifest, settings.inputs).packed[0]
        keys = name, segment_name(name), position_name(name)
        inputs = {key: keras.Input([None], dtype="int64", name=key) for key in keys}
        ids, segments, positions = inputs.values()

        self._table = layers.ReversibleEmbedding(
            manifest.vocabulary.size, settings.units, embeddings_initializer=_normal(_INITIAL_STD)
        )
        is_visible = ops.logical_and(
            ops.equal(ops.expand_dims(segments, 2), ops.expand_dims(segments, 1)),
            ops.greater_equal(ops.expand_dims(positions, 2), ops.expand_dims(positions, 1)),
        )
        half_width = math.ceil(settings.units / settings.heads / 2)
        rotation = _rotation(positions, half_width, self._table.compute_dtype)
        states = apply_dropout(self._table(ids), settings)
        for _ in range(settings.layers):
            attended = _attention(layers.RMSNormalization()(states), ops.expand_dims(is_visible, 1), rotation, settings)
            states = layers.Add()([states, apply_dropout(attended, settings)])
            widened = _dense(_WIDENING * settings.units)(layers.RMSNormalization()(states))
            narrowed = _dense(settings.units, settings.layers)(ops.square(ops.relu(widened)))
            states = layers.Add()([states, apply_dropout(narrowed, settings)])
        states = layers.RMSNormalization()(states)
        self._states = keras.Model(inputs, states)
        super().__init__(keras.Model(inputs, self._table(states, reverse=True)), manifest)

    def compute_loss(self, batch: Batch, step: tf.Tensor, training: bool) -> ExampleLosses:
        ids, feature = batch.features[self.feature], self.manifest.features[self.feature]
        inputs = batch.features if feature.spans else self._as_one_segment(ids)
        segments = inputs[segment_name(self.feature)]
        following = tf.concat([segments[:, 1:], tf.zeros_like(segments[:, :1])], axis=1)
        is_scored = (following == segments) & (segments > 0) & batch.real[:, None]
        if feature.loss_mask:  # It is false on padding too.
            is_scored &= tf.roll(batch.features[feature.loss_mask], -1, axis=1)
        is_scored, logits = tf.cast(is_scored, tf.float32), self.forward(inputs, training)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.roll(ids, -1, axis=1), logits)
        weight = tf.reduce_sum(is_scored, axis=1)
        return ExampleLosses(tf.reduce_sum(losses * is_scored, axis=1), tf.zeros_like(weight), weight)

    def _as_one_segment(self, ids: tf.Tensor) -> Tensors:
        """No token attends to a later one, so padding at the end changes nothing."""
        ones, name = tf.ones_like(ids), self.feature
        return {name: ids, segment_name(name): ones, position_name(name): tf.cumsum(ones, axis=1, exclusive=True)}

    def loss_input_adapter(self, dataset: Dataset, split: str) -> InputAdapter:
        mask = self.manifest.features[self.feature].loss_mask
        return InputAdapter(self.manifest, self.feature_keys, dataset, also_singly=filter(None, [mask]))

    @property
    def feature_keys(self) -> list[str]:
        return super().feature_keys if self.manifest.features[self.feature].spans else [self.feature]

    @property
    def chance(self) -> dict[str, float]:
        return {"loss": math.log(self._table.input_dim)}

    def next_logits(self, ids: tf.Tensor) -> tf.Tensor:
        """The logits of the token after a vector of ids, which are taken as one segment."""
        return self._table(self._states(self._as_one_segment(ids[None]))[:, -1], reverse=True)[0]

    def serving_model(self) -> keras.Model:
        return keras.Model(self.network.input, {"logits": self.network.output})


def _normal(std: float) -> keras.Initializer:
    return keras.initializers.RandomNormal(stddev=std)


def _dense(width: int, num_layers: int = 0) -> layers.Dense:
    """A layer that adds to the residual stream starts smaller, the more `num_layers` do so."""
    std = _INITIAL_STD / math.sqrt(max(2 * num_layers, 1))
    return layers.Dense(width, use_bias=False, kernel_initializer=_normal(std))


def _rotation(positions: keras.KerasTensor, half_width: int, dtype: str) -> list[keras.KerasTensor]:
    """The cosines and sines of each position's angles, as [batch, 1, steps, half_width]."""
    frequencies = [_ROTARY_BASE ** (-pair / half_width) for pair in range(half_width)]
    steps = ops.expand_dims(ops.expand_dims(ops.cast(positions, "float32"), 1), -1)
    angles = layers.Rescaling(frequencies, dtype="float32")(ops.repeat(steps, half_width, axis=-1))
    return [ops.cast(ops.cos(angles), dtype), ops.cast(ops.sin(angles), dtype)]


def _attention(
    states: keras.KerasTensor, is_visible: keras.KerasTensor, rotation: list[keras.KerasTensor], settings: Settings
) -> keras.KerasTensor:
    (cosines, sines), heads, width = rotation, settings.heads, 2 * rotation[0].shape[-1]

    def by_head() -> keras.KerasTensor:
        return ops.transpose(layers.Reshape((-1, heads, width))(_dense(heads * width)(states)), (0, 2, 1, 3))

    def rotated(values: keras.KerasTensor) -> keras.KerasTensor:
        first, second = ops.split(values, 2, axis=-1)
        return ops.concatenate([first * cosines - second * sines, first * sines + second * cosines], axis=-1)

    queries, keys, values = rotated(by_head()) * width**-0.5, rotated(by_head()), by_head()
    weights = layers.Softmax()(ops.matmul(queries, ops.transpose(keys, (0, 1, 3, 2))), mask=is_visible)
    mixed = ops.transpose(ops.matmul(weights, values), (0, 2, 1, 3))
    return _dense(settings.units, settings.layers)(layers.Reshape((-1, heads * width))(mixed))
