"""What the training loop needs of a model: a network, and a way to score a batch with it."""

import abc
from typing import NamedTuple

import keras
import tensorflow as tf

from shardwright.schemas.format.manifest import Dataset, Manifest
from shardwright.trainer.data.loading import Batch
from shardwright.trainer.data.parsing import Tensors
from shardwright.trainer.models.input_adapter import InputAdapter


class ExampleLosses(NamedTuple):
    """Float32, with an element a row. A batch's mean loss is `sum(loss) / sum(weight)`."""

    loss: tf.Tensor
    correct: tf.Tensor
    weight: tf.Tensor
    """How many predictions the row is scored on: 0 if it has no label, or many for a sequence of tokens."""
    truth: tf.Tensor | None = None
    guess: tf.Tensor | None = None
    """With `truth`, for a label: the numbers of the classes, or the quantities."""


class ModelWithLoss(abc.ABC):
    has_accuracy = True

    def __init__(self, network: keras.Model, manifest: Manifest) -> None:
        """`network` takes a dict of `manifest`'s features. Its variables are all that a checkpoint keeps."""
        self.network = network
        self.manifest = manifest

    @abc.abstractmethod
    def compute_loss(self, batch: Batch, step: tf.Tensor, training: bool) -> ExampleLosses:
        """Score a replica's share of the batch numbered `step`, as `scoring_intake` gives it."""

    @abc.abstractmethod
    def serving_model(self) -> keras.Model:
        """The model that is exported and predicts: from the network's inputs to a dict of one output."""

    def input_adapter(self, dataset: Dataset) -> InputAdapter:
        """How to get the network's inputs from `dataset`."""
        return InputAdapter(self.manifest, self.network.input, dataset)

    def loss_input_adapter(self, dataset: Dataset, split: str) -> InputAdapter:
        """How to get all that `score` needs from a split of `dataset`."""
        return self.input_adapter(dataset)

    def select_inputs(self, features: Tensors) -> Tensors:
        return {key: features[key] for key in self.network.input}

    def forward(self, features: Tensors, training: bool) -> tf.Tensor:
        outputs = self.network(self.select_inputs(features), training=training)
        return tf.nest.map_structure(lambda output: tf.cast(output, tf.float32), outputs)
