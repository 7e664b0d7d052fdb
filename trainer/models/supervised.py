"""Trains a network to predict the label: cross-entropy for classes, and squared error for a regression."""

from collections.abc import Collection

import keras
import numpy as np
import tensorflow as tf

from shardwright.schemas.errors import quote
from shardwright.schemas.format.features import Feature, length_name
from shardwright.schemas.format.manifest import Dataset, Manifest
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.formatting import counted, listed
from shardwright.trainer.data.batches import Batch
from shardwright.trainer.data.tensors import JoinedColumns, Tensors
from shardwright.trainer.models.base import ExampleLosses, ModelWithLoss, OwnFunctions, Scored
from shardwright.trainer.models.blueprint import named_input
from shardwright.trainer.models.features import input_layer, past_of
from shardwright.trainer.models.forecast import last_known
from shardwright.trainer.models.input_adapter import InputAdapter, broadcastable, incompatible
from shardwright.trainer.models.target import Target, label_values
from shardwright.trainer.run.settings import Settings

ROW_WEIGHTS = "shardwright_row_weights"
"""The key of the rows' weights in a batch. They are scaled to a mean of 1 in train."""


class SupervisedModel(ModelWithLoss):
    """The network may have several heads, which each learn from a loss of their own. Their mean is its output."""

    target: Target

    def __init__(
        self,
        network: keras.Model,
        manifest: Manifest,
        settings: Settings,
        joined: JoinedColumns | None = None,
        own: OwnFunctions | None = None,
    ) -> None:
        super().__init__(network, manifest, joined)
        self._settings, self.own = settings, own or OwnFunctions()
        self.target = Target.of(manifest, settings)
        self.has_accuracy = self.target.kind in ("classes", "tags")

    def loss_input_adapter(self, dataset: Dataset, split: str) -> InputAdapter:
        weight = self._settings.sample_weight if split == TRAIN and dataset.manifest == self.manifest else None
        return LabelledInputAdapter(self.manifest, self.network.input, dataset, self.joined, split, self.target, weight)

    def compute_loss(self, batch: Batch, step: tf.Tensor, training: bool) -> ExampleLosses:
        heads, target = tf.nest.flatten(self.forward(batch.features, training)), self.target
        outputs = heads[0] if len(heads) == 1 else tf.add_n(heads) / len(heads)
        label, has_label = self._labels(batch, outputs)
        wanted, predicted = label, outputs
        if target.kind == "regression":
            # Standardise the label with the train split's statistics, so that one learning rate suits any scale.
            mean, std = tf.constant(target.mean), tf.constant(target.std)
            wanted, predicted = (label - mean) / std, outputs * std + mean
        losses = [self._losses(wanted, head, training) for head in (heads if training else [outputs])]
        weight = tf.cast(has_label, tf.float32)
        loss = (losses[0] if len(losses) == 1 else tf.add_n(losses) / len(losses)) * weight
        correct = tf.zeros_like(weight)
        if self.has_accuracy:
            correct = tf.cast(has_label & (tf.argmax(outputs, axis=-1) == label), tf.float32)
        if target.kind == "tags":
            loss, correct, weight = (tf.reduce_sum(values, axis=1) for values in (loss, correct, weight))
        if training and self._settings.sample_weight:
            loss *= batch.features[ROW_WEIGHTS]
        more = [] if training else self._more_to_score(batch, has_label)
        own_metrics = {} if training else {name: metric(wanted, outputs) for name, metric in self.own.metrics.items()}
        return ExampleLosses(loss, correct, weight, Scored(has_label, (label, predicted, *more), own_metrics))

    def _more_to_score(self, batch: Batch, has_label: tf.Tensor) -> list[tf.Tensor]:
        if self.target.kind == "tags":
            return [tf.cumsum(tf.cast(has_label, tf.int32), axis=1) == 1]
        if (past := past_of(self.manifest)) not in batch.features:
            return []
        flags = batch.features.get(self.manifest.features[past or ""].present or "")
        return [last_known(batch.features[past or ""], flags, self.target.mean[0])[:, -1:]]

    def _labels(self, batch: Batch, outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the labels, with zeros in place of missing ones, and which are real."""
        label = batch.features[self.target.name]
        if label.dtype.is_floating:
            has_label = batch.real & tf.reduce_all(tf.math.is_finite(label), axis=1)
            return tf.where(has_label[:, None], label, 0.0), has_label
        if self.target.kind == "classes":
            return tf.maximum(label, 0), batch.real & (label >= 0)
        steps = tf.shape(outputs)[1]  # Rows without tags may make the tokens' padding longer than the tags'.
        label = tf.pad(label, [[0, 0], [0, steps]], constant_values=-1)[:, :steps]
        return tf.maximum(label, 0), batch.real[:, None] & (label >= 0)

    def _losses(self, labels: tf.Tensor, outputs: tf.Tensor, training: bool) -> tf.Tensor:
        """One for each example, or for tags each step. Smoothing and weights apply only in training."""
        target, settings = self.target, self._settings
        is_balanced, counts = training and settings.class_weight == "balanced", np.array(target.counts, np.float32)
        if self.own.loss:
            losses = self.own.loss(labels, outputs)
        elif target.kind == "regression":
            losses = tf.reduce_mean(tf.square(outputs - labels), axis=1)
        elif target.kind == "multi-label":
            weights = 1.0
            if is_balanced:
                yes, no = (target.num_rows / 2 / np.maximum(rows, 1) for rows in (counts, target.num_rows - counts))
                weights = tf.where(labels > 0, yes, no)
            return tf.reduce_sum(weights * tf.nn.sigmoid_cross_entropy_with_logits(labels, outputs), axis=1)
        else:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, outputs)
            if training and (smoothing := settings.label_smoothing):
                losses = (1 - smoothing) * losses - smoothing * tf.reduce_mean(tf.nn.log_softmax(outputs), axis=-1)
        if is_balanced and self.has_accuracy:
            by_class = counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)
            losses *= tf.gather(by_class.astype(np.float32), labels)
        return losses

    def serving_model(self) -> keras.Model:
        inputs, outputs = self._with_separate_columns() if self.joined else (self.network.input, self.network.output)
        heads = tf.nest.flatten(outputs)
        outputs = heads[0] if len(heads) == 1 else keras.layers.Average(dtype="float32")(heads)
        if self.target.classes is None:
            scale = keras.layers.Rescaling(list(self.target.std), list(self.target.mean), dtype="float32")
            return keras.Model(inputs, {"value": scale(outputs)})
        if self.target.kind == "multi-label":
            return keras.Model(inputs, {"probabilities": keras.layers.Activation("sigmoid", dtype="float32")(outputs)})
        return keras.Model(inputs, {"probabilities": keras.layers.Softmax(dtype="float32")(outputs)})

    def _with_separate_columns(self) -> tuple[dict[str, keras.KerasTensor], keras.KerasTensor]:
        """Return an input for each feature, and the network's output for them."""
        types = {key: (tensor.shape[1:], tensor.dtype) for key, tensor in self.network.input.items()}
        types |= {name: ((), types[key][1]) for key, names in self.joined.items() for name in names}
        inputs = {key: named_input(key, number, *types[key]) for number, key in enumerate(self.feature_keys)}
        matrices = {key: keras.ops.stack([inputs[name] for name in names], 1) for key, names in self.joined.items()}
        return inputs, self.network({key: (inputs | matrices)[key] for key in self.network.input})


class LabelledInputAdapter(InputAdapter):
    """Also converts the label: to class indices, which are -1 if missing, or to floats, which are NaN if missing.

    Several labels a row become a 0 or a 1 for each class.
    """

    def __init__(
        self,
        trained_on: Manifest,
        inputs: Collection[str],
        dataset: Dataset,
        joined: JoinedColumns,
        split: str,
        target: Target,
        weight: str | None = None,
    ) -> None:
        super().__init__(trained_on, inputs, dataset, joined, also_singly=filter(None, [weight]))
        feature = dataset.manifest.features.get(target.name)
        if feature is None or dataset.manifest.label != target.name:
            problem = f"there is no label {quote(target.name)} to score against"
            remedy = "Prepare it with `prep to-tfrecord --label COLUMN`, or use `trainer predict`"
            raise incompatible(dataset, problem, remedy)
        if not _suits(feature, target):
            problem = f"the label is {feature}, but was {trained_on.features[target.name]} in training"
            raise incompatible(dataset, problem)
        lists = dataset.split(split).statistics_of(target.name).label_lists
        for name in (name for name in target.tagged if lists and lists.unaligned.get(name)):
            problem = f"in some rows of {quote(split)}, {quote(target.name)} is not as long as {quote(name)}"
            raise incompatible(dataset, problem, "Give each step one tag")
        self.names += [target.name, *filter(None, [feature.present, feature.mask])]
        self._target, self._feature = target, feature
        has_indices = target.classes and not target.is_multi_hot
        self._class_table = _class_index_table(dataset, split, target) if has_indices else None
        moments = weight and trained_on.splits[TRAIN].statistics_of(weight).moments
        self._weight = (weight, moments.mean[0]) if weight and moments else None

    def __call__(self, batch: Batch) -> Batch:
        features, target = super().__call__(batch).features, self._target
        label, flag = features[target.name], self._feature.present
        if self._class_table is not None:
            label = self._class_table.lookup(tf.cast(label, self._class_table.key_dtype))
            label = tf.where(self._is_step(features, label), label, -1) if self._feature.shape else label
        if self._class_table is not None and target.kind == "multi-label":
            label = tf.reduce_max(tf.one_hot(label, target.size), axis=1)
        elif self._class_table is None:
            label = tf.cast(label, tf.float32)
        if flag:
            missing = tf.constant(np.nan if label.dtype.is_floating else -1, label.dtype)
            label = tf.where(broadcastable(features[flag], label), label, missing)
        features[target.name] = tf.reshape(label, [-1, target.size]) if label.dtype.is_floating else label
        if self._weight:
            name, mean = self._weight
            features[ROW_WEIGHTS] = tf.cast(tf.cast(features[name], tf.float64) / mean, tf.float32)
        return batch._replace(features=features)

    def _is_step(self, features: Tensors, label: tf.Tensor) -> tf.Tensor:
        if self._feature.is_variable:
            return tf.sequence_mask(features[length_name(self._target.name)], tf.shape(label)[1])
        return features[self._feature.mask] > 0 if self._feature.mask else tf.constant(True)


def _suits(feature: Feature, target: Target) -> bool:
    if target.classes is None or target.is_multi_hot:
        is_vector = input_layer(feature) == "standardised" and not feature.is_variable
        return is_vector and feature.width == target.size
    return not feature.is_float and len(feature.shape) == (target.kind != "classes")


def _class_index_table(dataset: Dataset, split: str, target: Target) -> tf.lookup.StaticHashTable:
    """Map the label values that a split stores to the model's class indices, matching classes by name."""
    indices = {name: index for index, name in enumerate(target.classes or ())}
    stored = label_values(dataset.manifest, target.name, split)
    if unknown := [name for name in stored if name not in indices]:
        names = listed([quote(name) for name in unknown])
        problem = f"the split {quote(split)} has {counted(len(unknown), 'class')} that train never had: {names}"
        raise incompatible(dataset, problem, "Leave out those rows, or use `trainer predict`")
    numeric = dataset.manifest.features[target.name].is_numeric
    pairs = {value: indices[name] for name, value in stored.items()} or {0 if numeric else "": -1}
    with tf.device("/cpu:0"):
        keys = tf.constant(list(pairs), tf.int64 if numeric else tf.string)
        contents = tf.lookup.KeyValueTensorInitializer(keys, tf.constant(list(pairs.values()), tf.int64))
        return tf.lookup.StaticHashTable(contents, default_value=-1, experimental_is_anonymous=True)
