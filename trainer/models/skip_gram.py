"""Skip-gram with negative sampling (Mikolov et al., 2013): token vectors that predict the tokens nearby."""

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from numpy.typing import NDArray

from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.vocabulary import load_vocabulary
from shardwright.schemas.text.vocabulary import Vocabulary
from shardwright.trainer.data.loading import Batch
from shardwright.trainer.models.base import ExampleLosses, ModelWithLoss
from shardwright.trainer.models.blueprint import Blueprint
from shardwright.trainer.models.features import InputFeatures
from shardwright.trainer.run.settings import Settings

_NOISE_POWER = 0.75
_DRAWS = 1 << 30


class SkipGram(ModelWithLoss):
    """Each pair of a token and one in its window is one prediction.

    The pairs of a sequence share their noise tokens, so that scoring those is one matrix product.
    """

    has_accuracy = False

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        self._settings = settings
        self.feature = InputFeatures.of(dataset.manifest, settings.inputs).tokens[0]
        vocabulary = load_vocabulary(dataset)
        self._noise = _noise_bounds(vocabulary)
        blueprint = Blueprint(dataset.manifest, settings)
        steps, mask = blueprint.sequence(self.feature)
        self._contexts = keras.layers.Embedding(
            len(vocabulary.tokens), settings.embedding_size, embeddings_initializer="zeros"
        )
        contexts = self._contexts(blueprint.input(self.feature))
        super().__init__(keras.Model(blueprint.inputs, (steps, contexts, mask)), dataset.manifest)

    def vectors(self) -> NDArray[np.float32]:
        """A row a token id."""
        tables = (layer for layer in self.network.layers if isinstance(layer, keras.layers.Embedding))
        return next(table for table in tables if table is not self._contexts).get_weights()[0]

    def compute_loss(self, batch: Batch, step: tf.Tensor, training: bool) -> ExampleLosses:
        settings = self._settings
        centres, contexts, mask = self.forward(batch.features, training)
        mask *= tf.cast(batch.real[:, None], tf.float32)
        noise = tf.cast(self._contexts(self.noise(batch.rows, step, training)), tf.float32)
        noise_loss = tf.reduce_sum(tf.nn.softplus(tf.matmul(centres, noise, transpose_b=True)), axis=2)

        margins = [[0, 0], [settings.window] * 2]
        contexts, nearby = tf.pad(contexts, [*margins, [0, 0]]), tf.pad(mask, margins)
        steps = tf.shape(mask)[1]
        shifts = [shift for shift in range(2 * settings.window + 1) if shift != settings.window]
        pairs = tf.stack([mask * nearby[:, shift : shift + steps] for shift in shifts])
        scores = tf.stack([tf.reduce_sum(centres * contexts[:, s : s + steps], axis=2) for s in shifts])
        loss = tf.reduce_sum(pairs * (tf.nn.softplus(-scores) + noise_loss), axis=[0, 2])
        return ExampleLosses(loss, tf.zeros_like(loss), tf.reduce_sum(pairs, axis=[0, 2]))

    def noise(self, rows: tf.Tensor, step: tf.Tensor, training: bool) -> tf.Tensor:
        """Noise for the global batch is drawn and then sliced, so that it does not depend on the replicas."""
        settings = self._settings
        seed = tf.stack([tf.constant(2 * settings.seed + training, tf.int64), step])
        shape = [settings.batch_size, settings.negatives]
        # Whole numbers, because XLA makes other doubles of the same bits.
        draws = tf.random.stateless_uniform(shape, seed, 0, _DRAWS, tf.int32, alg="philox")
        draws = tf.gather(draws, tf.minimum(rows, settings.batch_size - 1))
        ids = tf.searchsorted(self._noise, tf.reshape(draws, [-1]), side="right")
        return tf.reshape(ids, [-1, settings.negatives])

    def serving_model(self) -> keras.Model:
        steps, _, mask = self.network.output
        mean = keras.layers.GlobalAveragePooling1D()(steps, mask=mask)
        return keras.Model(self.network.input, {"embedding": ops.cast(mean, "float32")})


def _noise_bounds(vocabulary: Vocabulary) -> NDArray[np.int32]:
    """Where in range(_DRAWS) each token's share of the noise ends, but the last's."""
    # A vocabulary from elsewhere has no counts. Zipf's law stands in: such files go by falling frequency.
    counts = vocabulary.counts or 1 / np.arange(1, len(vocabulary.tokens) + 1)
    shares = np.array(counts, np.float64) ** _NOISE_POWER
    shares[vocabulary.pad_id] = 0
    return np.rint(_DRAWS * np.cumsum(shares / shares.sum())[:-1]).astype(np.int32)
