"""Trains a user's network on a dataset that has no label, by the loss that it brings."""

import keras
import tensorflow as tf

from shardwright.schemas.format.manifest import Manifest
from shardwright.trainer.data.batches import Batch
from shardwright.trainer.models.base import ExampleLosses, ModelWithLoss, OwnFunctions, Scored

EMBEDDING = "embedding"


class UnlabelledModel(ModelWithLoss):
    """The network outputs an embedding, or a dict with one under `EMBEDDING`."""

    has_accuracy = False

    def __init__(self, network: keras.Model, manifest: Manifest, own: OwnFunctions) -> None:
        super().__init__(network, manifest)
        self.own = own

    def compute_loss(self, batch: Batch, step: tf.Tensor, training: bool) -> ExampleLosses:
        assert self.own.loss is not None
        features, outputs = self.select_inputs(batch.features), self.forward(batch.features, training)
        weight = tf.cast(batch.real, tf.float32)
        metrics = {} if training else {name: metric(features, outputs) for name, metric in self.own.metrics.items()}
        loss = self.own.loss(features, outputs) * weight
        return ExampleLosses(loss, tf.zeros_like(weight), weight, Scored(batch.real, (), metrics))

    def serving_model(self) -> keras.Model:
        outputs = self.network.output
        embedding = outputs[EMBEDDING] if isinstance(outputs, dict) else outputs
        return keras.Model(self.network.input, {EMBEDDING: keras.ops.cast(embedding, "float32")})
