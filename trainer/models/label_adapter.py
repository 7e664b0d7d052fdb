"""Adapts a dataset's label, and any column of weights, to the form that a supervised model's loss takes."""

from collections.abc import Collection

import numpy as np
import tensorflow as tf

from shardwright.schemas.errors import quote
from shardwright.schemas.format.features import Feature, length_name
from shardwright.schemas.format.manifest import Dataset, Manifest
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.formatting import counted, listed
from shardwright.trainer.data.batches import Batch
from shardwright.trainer.data.tensors import JoinedColumns, Tensors
from shardwright.trainer.models.features import input_layer
from shardwright.trainer.models.input_adapter import InputAdapter, broadcastable, incompatible
from shardwright.trainer.models.target import Target, label_values

ROW_WEIGHTS = "shardwright_row_weights"
"""The key of the rows' weights in a batch. They are scaled to a mean of 1 in train."""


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
            raise incompatible(
                dataset, problem, "Prepare it with `prep to-tfrecord --label COLUMN`, or use `trainer predict`"
            )
        if not _suits(feature, target):
            raise incompatible(
                dataset, f"the label is {feature}, but was {trained_on.features[target.name]} in training"
            )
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
