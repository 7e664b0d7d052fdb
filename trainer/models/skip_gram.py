"""Skip-gram with negative sampling (Mikolov et al., 2013): token embeddings trained to predict nearby tokens.

Negative samples are drawn in proportion to their count raised to the power 0.75, and all pairs in one record share
them. Frequent tokens are not subsampled.
"""

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from numpy.typing import NDArray

from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.vocabulary import load_vocabulary
from shardwright.schemas.text.vocabulary import Vocabulary
from shardwright.trainer.data.batches import Batch
from shardwright.trainer.models.base import ExampleLosses, ModelWithLoss
from shardwright.trainer.models.blueprint import Blueprint
from shardwright.trainer.models.features import InputFeatures
from shardwright.trainer.run.settings import Settings

_SAMPLING_POWER = 0.75
"""Negative samples are drawn in proportion to a token's count raised to this power, as in the paper."""
_RANDOM_RANGE = 1 << 30


class SkipGram(ModelWithLoss):
    """Each pair of a centre token and a context token within its window counts as one prediction.

    All pairs of a sequence share the same negative samples, so that scoring those takes one matrix product.
    """

    has_accuracy = False

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        self._settings = settings
        self.feature = InputFeatures.of(dataset.manifest, settings.inputs).tokens[0]
        vocabulary = load_vocabulary(dataset)
        self._boundaries = _sampling_boundaries(vocabulary)
        blueprint = Blueprint(dataset.manifest, settings)
        steps, mask = blueprint.sequence(self.feature)
        self._context_embedding = keras.layers.Embedding(
            len(vocabulary.tokens), settings.embedding_size, embeddings_initializer="zeros"
        )
        contexts = self._context_embedding(blueprint.input(self.feature))
        super().__init__(keras.Model(blueprint.inputs, (steps, contexts, mask)), dataset.manifest)

    @property
    def chance(self) -> dict[str, float]:
        """The best constant guess is that 1 in `negatives + 1` pairs is real."""
        negatives = self._settings.negatives
        return {"loss": float(np.log1p(negatives) + negatives * np.log1p(1 / negatives))}

    def vectors(self) -> NDArray[np.float32]:
        """Return the embeddings of the centre tokens, with one row per token id."""
        tables = (layer for layer in self.network.layers if isinstance(layer, keras.layers.Embedding))
        return next(table for table in tables if table is not self._context_embedding).get_weights()[0]

    def compute_loss(self, batch: Batch, step: tf.Tensor, training: bool) -> ExampleLosses:
        settings = self._settings
        centres, contexts, mask = self.forward(batch.features, training)
        mask *= tf.cast(batch.real[:, None], tf.float32)
        negatives = tf.cast(self._context_embedding(self.negative_samples(batch.rows, step, training)), tf.float32)
        negative_loss = tf.reduce_sum(tf.nn.softplus(tf.matmul(centres, negatives, transpose_b=True)), axis=2)

        padding = [[0, 0], [settings.window] * 2]
        contexts, padded_mask = tf.pad(contexts, [*padding, [0, 0]]), tf.pad(mask, padding)
        steps = tf.shape(mask)[1]
        shifts = [shift for shift in range(2 * settings.window + 1) if shift != settings.window]
        pairs = tf.stack([mask * padded_mask[:, shift : shift + steps] for shift in shifts])
        logits = tf.stack([tf.reduce_sum(centres * contexts[:, s : s + steps], axis=2) for s in shifts])
        loss = tf.reduce_sum(pairs * (tf.nn.softplus(-logits) + negative_loss), axis=[0, 2])
        return ExampleLosses(loss, tf.zeros_like(loss), tf.reduce_sum(pairs, axis=[0, 2]))

    def negative_samples(self, rows: tf.Tensor, step: tf.Tensor, training: bool) -> tf.Tensor:
        """Draw for the global batch and keep `rows`, so that the samples do not depend on the number of replicas."""
        settings = self._settings
        seed = tf.stack([tf.constant(2 * settings.seed + training, tf.int64), step])
        shape = [settings.batch_size, settings.negatives]
        # Draw integers, because XLA turns the same random bits into different floats.
        draws = tf.random.stateless_uniform(shape, seed, 0, _RANDOM_RANGE, tf.int32, alg="philox")
        draws = tf.gather(draws, tf.minimum(rows, settings.batch_size - 1))
        ids = tf.searchsorted(self._boundaries, tf.reshape(draws, [-1]), side="right")
        return tf.reshape(ids, [-1, settings.negatives])

    def serving_model(self) -> keras.Model:
        steps, _, mask = self.network.output
        mean = keras.layers.GlobalAveragePooling1D()(steps, mask=mask)
        return keras.Model(self.network.input, {"embedding": ops.cast(mean, "float32")})


def _sampling_boundaries(vocabulary: Vocabulary) -> NDArray[np.int32]:
    """Divide range(_RANDOM_RANGE) among the tokens by sampling probability, and return the inner boundaries."""
    # An external vocabulary has no counts. Such files are sorted by decreasing frequency, so assume Zipf's law.
    counts = vocabulary.counts or 1 / np.arange(1, len(vocabulary.tokens) + 1)
    weights = np.array(counts, np.float64) ** _SAMPLING_POWER
    weights[vocabulary.pad_id] = 0
    return np.rint(_RANDOM_RANGE * np.cumsum(weights / weights.sum())[:-1]).astype(np.int32)
