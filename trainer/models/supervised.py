"""Trains a network to predict the label: cross-entropy for classification, squared error for regression."""

import keras
import tensorflow as tf

from shardwright.schemas.format.manifest import Dataset, Manifest
from shardwright.trainer.data.batches import Batch
from shardwright.trainer.data.tensors import JoinedColumns
from shardwright.trainer.models.base import ExampleLosses, ModelWithLoss
from shardwright.trainer.models.blueprint import named_input
from shardwright.trainer.models.input_adapter import InputAdapter, LabelledInputAdapter
from shardwright.trainer.models.target import Target


class SupervisedModel(ModelWithLoss):
    def __init__(
        self, network: keras.Model, manifest: Manifest, target: Target, joined: JoinedColumns | None = None
    ) -> None:
        super().__init__(network, manifest, joined)
        self.target = target
        self.has_accuracy = target.classes is not None

    def loss_input_adapter(self, dataset: Dataset, split: str) -> InputAdapter:
        return LabelledInputAdapter(self.manifest, self.network.input, dataset, self.joined, split, self.target)

    def compute_loss(self, batch: Batch, step: tf.Tensor, training: bool) -> ExampleLosses:
        outputs = self.forward(batch.features, training)
        label = batch.features[self.target.name]
        if self.target.classes is None:
            # Standardise the label with the train split's statistics, so that one learning rate suits any scale.
            has_label = batch.real & tf.reduce_all(tf.math.is_finite(label), axis=1)
            label = tf.where(has_label[:, None], label, 0.0)
            mean, std = tf.constant(self.target.mean), tf.constant(self.target.std)
            loss = tf.reduce_mean(tf.square(outputs - (label - mean) / std), axis=1)
            prediction, correct = outputs * std + mean, tf.zeros_like(has_label)
        else:
            has_label = batch.real & (label >= 0)
            loss = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.maximum(label, 0), outputs)
            prediction = tf.argmax(outputs, axis=1)
            correct = has_label & (prediction == label)
        weight = tf.cast(has_label, tf.float32)
        return ExampleLosses(loss * weight, tf.cast(correct, tf.float32), weight, label, prediction)

    def serving_model(self) -> keras.Model:
        inputs, outputs = self._with_separate_columns() if self.joined else (self.network.input, self.network.output)
        outputs = tf.nest.flatten(outputs)[0]
        if self.target.classes is None:
            scale = keras.layers.Rescaling(list(self.target.std), list(self.target.mean), dtype="float32")
            return keras.Model(inputs, {"value": scale(outputs)})
        return keras.Model(inputs, {"probabilities": keras.layers.Softmax(dtype="float32")(outputs)})

    def _with_separate_columns(self) -> tuple[dict[str, keras.KerasTensor], keras.KerasTensor]:
        """Return an input for each feature, and the network's output for them."""
        types = {key: (tensor.shape[1:], tensor.dtype) for key, tensor in self.network.input.items()}
        types |= {name: ((), types[key][1]) for key, names in self.joined.items() for name in names}
        inputs = {key: named_input(key, number, *types[key]) for number, key in enumerate(self.feature_keys)}
        matrices = {key: keras.ops.stack([inputs[name] for name in names], 1) for key, names in self.joined.items()}
        return inputs, self.network({key: (inputs | matrices)[key] for key in self.network.input})
