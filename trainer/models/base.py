"""The interface between a model and the training loop: a Keras network, and a way to compute its loss."""

import abc
import types
from collections.abc import Mapping
from typing import NamedTuple

import keras
import tensorflow as tf

from shardwright.reader.layout import MediaRequest
from shardwright.schemas.features.registry import holds_files, type_of
from shardwright.schemas.format.manifest import Dataset, Manifest
from shardwright.trainer.data.batches import Batch
from shardwright.trainer.data.tensors import JoinedColumns, Tensors
from shardwright.trainer.models.blueprint import PerExample
from shardwright.trainer.models.input_adapter import InputAdapter
from shardwright.trainer.models.target import Target


class OwnFunctions(NamedTuple):
    """The loss and the metrics that a user's model brings."""

    loss: PerExample | None = None
    metrics: Mapping[str, PerExample] = types.MappingProxyType({})


class Scored(NamedTuple):
    """What metrics are computed from. Each tensor starts with the shape of `mask`: examples, and for tags steps."""

    mask: tf.Tensor
    compared: tuple[tf.Tensor, ...]
    """The labels and the logits, or for a regression both in the label's units. It is empty without a label.

    Tags have a third tensor, which is true at each row's first one, and a forecast has the last known value.
    """
    own_metrics: Tensors


class ExampleLosses(NamedTuple):
    """The results for each example of a batch. The batch's mean loss is `sum(loss) / sum(weight)`.

    `loss`, `correct` and `weight` are float32 vectors with one element per example.
    """

    loss: tf.Tensor
    correct: tf.Tensor
    weight: tf.Tensor
    """The number of predictions that the example's loss sums over: 0 without a label, and many for skip-gram."""
    scored: Scored | None = None


class ModelWithLoss(abc.ABC):
    """A Keras network, together with its loss and the form in which it is served."""

    has_accuracy = True
    target: Target | None = None
    own = OwnFunctions()

    def __init__(self, network: keras.Model, manifest: Manifest, joined: JoinedColumns | None = None) -> None:
        """`network` takes a dict of the features in `manifest`, and of the matrices in `joined` for their columns.

        It must hold all variables that need saving.
        """
        self.joined = joined or {}
        self.network = network
        self.runnable = network
        """What `forward` calls: the network, or a faster model with the same inputs, weights and results."""
        self.manifest = manifest

    @abc.abstractmethod
    def compute_loss(self, batch: Batch, step: tf.Tensor, training: bool) -> ExampleLosses:
        """Compute the loss of one replica's slice of batch number `step`, as `loss_input_adapter` returns it."""

    @abc.abstractmethod
    def serving_model(self) -> keras.Model:
        """Return the model for prediction and export. It maps `feature_keys` to a dict with one output."""

    @property
    def chance(self) -> dict[str, float]:
        """For a model without a label, the score of a blind guess by each metric for which that is known."""
        return {}

    @property
    def dropout_seeds(self) -> list[keras.Variable]:
        """The states of the network's random generators. Each is a seed and a counter."""
        return [variable for variable in self.network.variables if variable.name == "seed_generator_state"]

    @property
    def feature_keys(self) -> list[str]:
        """The keys of a plain batch that the model takes."""
        return list(dict.fromkeys(name for key in self.network.input for name in self.joined.get(key, [key])))

    def media_request(self, dataset: Dataset, augment: str = "none") -> MediaRequest:
        """Ask the reader for images and audio in the shapes that the network takes."""
        shapes = {}
        for key, tensor in self.network.input.items():
            feature = dataset.manifest.features.get(key)
            is_media = feature and (holds_files(feature) or type_of(feature).has_pixels(feature))
            if feature and is_media and (tensor.shape[1:] != feature.shape or augment != "none"):
                shapes[key] = tensor.shape[1:]
        return MediaRequest(shapes, crops=augment in ("crop", "both"), flips=augment in ("flip", "both"))

    def input_adapter(self, dataset: Dataset) -> InputAdapter:
        """Return the adapter that turns batches of `dataset` into the serving model's inputs."""
        return InputAdapter(self.manifest, self.feature_keys, dataset)

    def loss_input_adapter(self, dataset: Dataset, split: str) -> InputAdapter:
        """Like `input_adapter`, but its batches have everything that `compute_loss` needs, such as the label."""
        return self.input_adapter(dataset)

    def select_inputs(self, features: Tensors) -> Tensors:
        """Keep only the features that the serving model takes."""
        return {key: features[key] for key in self.feature_keys}

    def forward(self, features: Tensors, training: bool) -> tf.Tensor:
        """Call the network, and cast its outputs to float32."""
        outputs = self.runnable({key: features[key] for key in self.network.input}, training=training)
        return tf.nest.map_structure(lambda output: tf.cast(output, tf.float32), outputs)


class ContrastiveModel(ModelWithLoss):
    """A model whose loss compares the outputs of a batch's examples, so that it cannot be computed in parts."""

    @abc.abstractmethod
    def compare(self, outputs: tf.Tensor, batch: Batch) -> ExampleLosses:
        """Compute the loss from the network's outputs for one replica's slice of a batch."""

    def compute_loss(self, batch: Batch, step: tf.Tensor, training: bool) -> ExampleLosses:
        return self.compare(self.forward(batch.features, training), batch)
