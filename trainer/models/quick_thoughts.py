"""Quick Thoughts (Logeswaran and Lee, 2018): sentence embeddings trained to identify neighbouring sentences.

A batch holds consecutive sentences, and two encoders score each pair by the product of their vectors. The loss is the
cross-entropy between a softmax over all other sentences of the batch, on any device, and a uniform distribution over
those within `context_size` in the same document. `accuracy` is how often the best candidate is such a neighbour, so
chance is 0.007 in batches of 300. The embedding is both encoders' vectors joined, or the one with `shared_encoder`.
"""

import math

import keras
import tensorflow as tf
from keras import ops

from shardwright.schemas.errors import ShardwrightError, quote
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.naming import TRAIN
from shardwright.trainer.data.batches import Batch
from shardwright.trainer.models.base import ContrastiveModel, ExampleLosses
from shardwright.trainer.models.blueprint import Blueprint, concatenate
from shardwright.trainer.models.features import InputFeatures
from shardwright.trainer.models.input_adapter import InputAdapter
from shardwright.trainer.models.layers import apply_dropout, gru_stack
from shardwright.trainer.run.settings import Settings

_MASKED_LOGIT = -1e9


class QuickThoughts(ContrastiveModel):
    """The network outputs a sentence's embedding: encoders f and g concatenated, or the shared encoder's output."""

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        self._settings = settings
        self.feature = InputFeatures.of(dataset.manifest, settings.inputs).tokens[0]
        lengths = dataset.split(TRAIN).statistics_of(self.feature).lengths
        max_length = max(lengths.max, 1) if lengths else dataset.manifest.features[self.feature].width
        blueprint = Blueprint(dataset.manifest, settings)
        vectors = [
            _encode(*blueprint.sequence(self.feature), settings, max_length)
            for _ in range(1 if settings.shared_encoder else 2)
        ]
        super().__init__(keras.Model(blueprint.inputs, ops.cast(concatenate(vectors), "float32")), dataset.manifest)

    @property
    def chance(self) -> dict[str, float]:
        candidates = self._settings.batch_size - 1
        return {"accuracy": min(2 * self._settings.context_size / candidates, 1), "loss": math.log(candidates)}

    def loss_input_adapter(self, dataset: Dataset, split: str) -> InputAdapter:
        if dataset.split(split).num_documents is None:
            raise ShardwrightError(
                f"{dataset.display_path}: the split {quote(split)} is not text in its original order, so its "
                "sentences have no neighbours. Prepare it again, without `prep to-tfrecord --shuffle`."
            )
        return self.input_adapter(dataset)

    def compare(self, outputs: tf.Tensor, batch: Batch) -> ExampleLosses:
        f, g = (outputs, outputs) if self._settings.shared_encoder else tf.split(outputs, 2, axis=1)
        flags = tf.cast(tf.stack([batch.real, batch.document_starts], axis=1), tf.float32)
        replica = tf.distribute.get_replica_context()
        if replica.num_replicas_in_sync > 1:
            # The candidates are the whole global batch.
            g, flags = tf.split(self._from_all_replicas(tf.concat([g, flags], axis=1)), [-1, 2], axis=1)
        documents = tf.cumsum(tf.stop_gradient(flags[:, 1]))
        distances = tf.abs(batch.rows[:, None] - tf.range(tf.shape(g)[0]))
        candidates = (distances > 0) & (flags[:, 0] > 0)
        neighbours = tf.cast(
            (candidates & batch.real[:, None])
            & (distances <= self._settings.context_size)
            & (tf.gather(documents, batch.rows)[:, None] == documents),
            tf.float32,
        )
        logits = tf.where(candidates, tf.matmul(f, g, transpose_b=True), _MASKED_LOGIT)
        count = tf.reduce_sum(neighbours, axis=1)
        loss = -tf.reduce_sum(neighbours * tf.nn.log_softmax(logits), axis=1) / tf.maximum(count, 1)
        correct = tf.gather(neighbours, tf.argmax(logits, axis=1), batch_dims=1)
        return ExampleLosses(loss, correct, tf.minimum(count, 1))

    def _from_all_replicas(self, rows: tf.Tensor) -> tf.Tensor:
        """A collective must have one shape for all steps of a call, so an epoch's last batch travels padded."""
        replica, settings, count = tf.distribute.get_replica_context(), self._settings, tf.shape(rows)[0]
        max_rows = settings.batch_size // replica.num_replicas_in_sync + settings.accumulate
        padded = tf.pad(rows, [[0, max_rows - count], [0, 0]])
        return tf.reshape(replica.all_gather(padded[None], axis=0)[:, :count], [-1, rows.shape[1]])

    def serving_model(self) -> keras.Model:
        return keras.Model(self.network.input, {"embedding": self.network.output})


def _encode(
    steps: keras.KerasTensor, mask: keras.KerasTensor, settings: Settings, max_length: int
) -> keras.KerasTensor:
    if settings.encoder == "gru":
        return gru_stack(steps, mask, settings)
    steps = apply_dropout(steps, settings)
    if settings.encoder == "transformer":
        steps = _transformer(steps, mask, settings, max_length)
    return keras.layers.GlobalAveragePooling1D()(steps, mask=mask)


def _transformer(
    steps: keras.KerasTensor, mask: keras.KerasTensor, settings: Settings, max_length: int
) -> keras.KerasTensor:
    layers, width = keras.layers, settings.units
    positions = ops.minimum(ops.cumsum(ops.cast(mask, "int32"), axis=1), max_length)
    steps = layers.Add()([layers.Dense(width)(steps), layers.Embedding(max_length + 1, width)(positions)])
    for _ in range(settings.layers):
        normalized = layers.LayerNormalization()(steps)
        attention = layers.MultiHeadAttention(settings.heads, width // settings.heads)
        attended = attention(normalized, normalized, attention_mask=ops.expand_dims(mask, 1))
        steps = layers.Add()([steps, apply_dropout(attended, settings)])
        widened = layers.Dense(2 * width, "relu")(layers.LayerNormalization()(steps))
        steps = layers.Add()([steps, apply_dropout(layers.Dense(width)(widened), settings)])
    return steps
