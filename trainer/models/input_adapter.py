"""Gets a model's inputs and label from a dataset, which need not be the one it was trained on.

This runs in the input pipeline. A dataset that would be misread is refused before any shard is opened.
"""

from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from shardwright.schemas.errors import ShardwrightError, quote
from shardwright.schemas.format.features import length_name, variable_names
from shardwright.schemas.format.manifest import Dataset, Manifest
from shardwright.trainer.data.loading import Batch
from shardwright.trainer.models.target import Target, label_values

_PREPARE_LIKE_RUN = "Prepare it with `prep to-tfrecord --like MANIFEST`, giving the run's manifest"


def _unfit(dataset: Dataset, problem: str, remedy: str = _PREPARE_LIKE_RUN) -> Exception:
    return ShardwrightError(f"{dataset.folder or '.'}: {problem}. {remedy}.")


def _spread(present: tf.Tensor, over: tf.Tensor) -> tf.Tensor:
    """A `present` companion as booleans that broadcast to its feature."""
    return (present > 0)[(..., *[None] * (over.shape.rank - present.shape.rank))]


class InputAdapter:
    """Call it on a batch of the features in `names`."""

    def __init__(self, trained_on: Manifest, inputs: Iterable[str], dataset: Dataset) -> None:
        lengths = {length_name(name): name for name in variable_names(trained_on.features)}
        wanted = dict.fromkeys(lengths.get(key, key) for key in inputs)
        found = dataset.manifest.features
        flagged = {f.present: name for name, f in trained_on.features.items() if name in wanted and f.present}
        # Nothing is missing in this dataset, so it has no flags where the model takes some...
        self._all_present = {
            flag: (name, trained_on.features[flag].shape)
            for flag, name in flagged.items()
            if flag in wanted and flag not in found
        }
        self.names = [name for name in wanted if name not in self._all_present]
        # ...or the reverse. The model takes NaN for the mean.
        self._made_nan: dict[str, str] = {}
        for name in list(self.names):
            self._check(name, trained_on, dataset)
            if (flag := found[name].present) and not trained_on.features[name].present:
                if found[name].is_float:
                    self._made_nan[name] = flag
                    self.names.append(flag)
                elif found[name].is_numeric and not found[name].is_variable:
                    problem = f"{quote(name)} has missing values, and had none in training"
                    raise _unfit(dataset, problem, "Fill them in, or leave out their rows")

    @staticmethod
    def _check(name: str, trained_on: Manifest, dataset: Dataset) -> None:
        ours, theirs = trained_on.features[name], dataset.manifest.features.get(name)
        if theirs is None:
            raise _unfit(dataset, f"there is no feature {quote(name)}, which the model takes")
        if (theirs.dtype, theirs.shape) != (ours.dtype, ours.shape):
            raise _unfit(dataset, f"{quote(name)} is {theirs}, and the model takes {ours}")
        if (theirs.classes, theirs.tokens, theirs.mask) != (ours.classes, ours.tokens, ours.mask):
            raise _unfit(dataset, f"the values of {quote(name)} are numbered or padded otherwise than in training")
        if ours.tokens and trained_on.vocabulary and (vocabulary := dataset.manifest.vocabulary):
            began = trained_on.vocabulary
            if (vocabulary.checksum, vocabulary.tokenizer) != (began.checksum, began.tokenizer):
                raise _unfit(dataset, "its vocabulary or tokenizer is not the model's")

    def __call__(self, batch: Batch) -> Batch:
        features = dict(batch.features)
        for flag, (name, shape) in self._all_present.items():
            features[flag] = tf.ones_like(features[name] if shape else batch.rows, tf.int64)
        for name, flag in self._made_nan.items():
            features[name] = tf.where(_spread(features[flag], features[name]), features[name], np.nan)
        return batch._replace(features=features)


class LabelledInputAdapter(InputAdapter):
    """Also gives the label: the model's number for the class, or -1 if missing; or floats, NaN if missing."""

    def __init__(
        self, trained_on: Manifest, inputs: Iterable[str], dataset: Dataset, split: str, target: Target
    ) -> None:
        super().__init__(trained_on, inputs, dataset)
        feature = dataset.manifest.features.get(target.name)
        if feature is None or dataset.manifest.label != target.name:
            problem = f"there is no label {quote(target.name)} to score against"
            raise _unfit(
                dataset, problem, "Prepare it with `prep to-tfrecord --label COLUMN`, or use `trainer predict`"
            )
        quantity = feature.is_numeric and feature.classes is None and feature.width == target.size
        if feature.is_variable or (feature.is_float or feature.shape if target.classes else not quantity):
            raise _unfit(dataset, f"the label is {feature}, and was {trained_on.features[target.name]} in training")
        self.names += [target.name, *filter(None, [feature.present])]
        self._target = target
        self._present = feature.present
        self._numbers = _class_numbers(dataset, split, target) if target.classes else None

    def __call__(self, batch: Batch) -> Batch:
        features = super().__call__(batch).features
        label = features[self._target.name]
        if self._numbers is None:
            label, missing = tf.cast(label, tf.float32), np.nan
        else:
            label, missing = self._numbers.lookup(tf.cast(label, self._numbers.key_dtype)), -1
        if self._present:
            label = tf.where(_spread(features[self._present], label), label, tf.constant(missing, label.dtype))
        if self._numbers is None:
            label = tf.reshape(label, [-1, self._target.size])
        return batch._replace(features=features | {self._target.name: label})


def _class_numbers(dataset: Dataset, split: str, target: Target) -> tf.lookup.StaticHashTable:
    """From the values that a split stores to the model's classes, matched by name."""
    numbers = {name: number for number, name in enumerate(target.classes or ())}
    stored = label_values(dataset.manifest, target.name, split)
    if unknown := [name for name in stored if name not in numbers]:
        problem = f"the split {quote(split)} has the class {quote(unknown[0])}, which the model does not know"
        raise _unfit(dataset, problem, "Leave out its rows, or use `trainer predict`")
    numeric = dataset.manifest.features[target.name].is_numeric
    pairs = {value: numbers[name] for name, value in stored.items()} or {0 if numeric else "": -1}
    with tf.device("/cpu:0"):
        keys = tf.constant(list(pairs), tf.int64 if numeric else tf.string)
        contents = tf.lookup.KeyValueTensorInitializer(keys, tf.constant(list(pairs.values()), tf.int64))
        return tf.lookup.StaticHashTable(contents, default_value=-1, experimental_is_anonymous=True)
