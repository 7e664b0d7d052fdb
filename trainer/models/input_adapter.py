"""Adapts a dataset's batches to a model, which may have been trained on another dataset.

An adapter runs inside the tf.data pipeline. Creating one raises if the model would misread the dataset, so that
happens before any shard is opened.
"""

import collections
from collections.abc import Collection

import numpy as np
import tensorflow as tf

from shardwright.schemas.errors import ShardwrightError, quote
from shardwright.schemas.format.features import Feature, derived_names, length_name, variable_names
from shardwright.schemas.format.manifest import Dataset, Manifest
from shardwright.trainer.data.batches import Batch
from shardwright.trainer.data.tensors import JoinedColumns
from shardwright.trainer.models.target import Target, label_values

_PREPARE_LIKE_RUN = "Prepare it with `prep to-tfrecord --like MANIFEST`, giving the run's manifest"


def _incompatible(dataset: Dataset, problem: str, remedy: str = _PREPARE_LIKE_RUN) -> Exception:
    return ShardwrightError(f"{dataset.shown}: {problem}. {remedy}.")


def _media_text(feature: Feature) -> str:
    if not (media := feature.media):
        return str(feature)
    return f"audio at {media.sample_rate:,} Hz" if media.sample_rate else "image files"


def _broadcastable(present: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Turn presence flags into booleans that broadcast against the feature's `values`."""
    return (present > 0)[(..., *[None] * (values.shape.rank - present.shape.rank))]


class InputAdapter:
    """A function from a batch of the features in `names` to a batch that has all of the network's inputs.

    Attributes:
        joined: The matrices that the batch must already have, in place of their columns.
    """

    def __init__(
        self, trained_on: Manifest, inputs: Collection[str], dataset: Dataset, joined: JoinedColumns | None = None
    ) -> None:
        """`joined` describes those of `inputs` that are matrices of columns."""
        joined = joined or {}
        lengths = {length_name(name): name for name in variable_names(trained_on.features)}
        owners = lengths | derived_names(trained_on.features)
        wanted = collections.Counter(owners.get(name, name) for key in inputs for name in joined.get(key, [key]))
        available = dataset.manifest.features
        feature_of_flag = {f.present: name for name, f in trained_on.features.items() if name in wanted and f.present}
        # The model takes presence flags that this dataset lacks, because it has no missing values. They become ones.
        self._flags_to_add = {
            flag: (name, trained_on.features[flag].shape)
            for flag, name in feature_of_flag.items()
            if flag in wanted and flag not in available
        }
        self.names = [name for name in wanted if name not in self._flags_to_add]
        # The reverse case: values are missing only in this dataset. They become NaN, which the model maps to the mean.
        self._flags_to_nan: dict[str, str] = {}
        for name in list(self.names):
            self._check_compatible(name, trained_on, dataset)
            if (flag := available[name].present) and not trained_on.features[name].present:
                if available[name].is_float:
                    self._flags_to_nan[name] = flag
                    self.names.append(flag)
                elif available[name].is_numeric and not available[name].is_variable:
                    problem = f"{quote(name)} has missing values, but had none in training"
                    raise _incompatible(dataset, problem, "Fill them in, or leave out their rows")
        # Columns that are also needed singly arrive singly, which is slower, and are joined here.
        single = {*self._flags_to_nan, *self._flags_to_add, *(name for name, _ in self._flags_to_add.values())}
        single |= {name for name, uses in wanted.items() if uses > 1}
        self._to_join = {key: names for key, names in joined.items() if single.intersection(names)}
        self.joined = {key: names for key, names in joined.items() if key not in self._to_join}

    @staticmethod
    def _check_compatible(name: str, trained_on: Manifest, dataset: Dataset) -> None:
        expected, actual = trained_on.features[name], dataset.manifest.features.get(name)
        if actual is None:
            raise _incompatible(dataset, f"there is no feature {quote(name)}, which the model takes")
        if expected.media or actual.media:  # The reader gives images whatever size and channels the model takes.
            if _media_text(actual) != _media_text(expected):
                problem = f"{quote(name)} is {_media_text(actual)}, but the model takes {_media_text(expected)}"
                raise _incompatible(dataset, problem)
            return
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            raise _incompatible(dataset, f"{quote(name)} is {actual}, but the model takes {expected}")
        if any(getattr(actual, field) != getattr(expected, field) for field in ("classes", "tokens", "mask", "spans")):
            raise _incompatible(
                dataset, f"the values of {quote(name)} are numbered or padded differently than in training"
            )
        if expected.tokens and trained_on.vocabulary and (vocabulary := dataset.manifest.vocabulary):
            saved = trained_on.vocabulary
            if (vocabulary.checksum, vocabulary.tokenizer) != (saved.checksum, saved.tokenizer):
                raise _incompatible(dataset, "its vocabulary or tokenizer differs from the model's")

    def __call__(self, batch: Batch) -> Batch:
        features = dict(batch.features)
        for flag, (name, shape) in self._flags_to_add.items():
            features[flag] = tf.ones_like(features[name] if shape else batch.rows, tf.int64)
        for name, flag in self._flags_to_nan.items():
            features[name] = tf.where(_broadcastable(features[flag], features[name]), features[name], np.nan)
        for key, names in self._to_join.items():
            features[key] = tf.stack([features[name] for name in names], axis=1)
        return batch._replace(features=features)


class LabelledInputAdapter(InputAdapter):
    """Also converts the label: to the model's class index (-1 if missing), or to floats (NaN if missing)."""

    def __init__(
        self,
        trained_on: Manifest,
        inputs: Collection[str],
        dataset: Dataset,
        joined: JoinedColumns,
        split: str,
        target: Target,
    ) -> None:
        super().__init__(trained_on, inputs, dataset, joined)
        feature = dataset.manifest.features.get(target.name)
        if feature is None or dataset.manifest.label != target.name:
            problem = f"there is no label {quote(target.name)} to score against"
            raise _incompatible(
                dataset, problem, "Prepare it with `prep to-tfrecord --label COLUMN`, or use `trainer predict`"
            )
        suits_regression = feature.is_numeric and feature.classes is None and feature.width == target.size
        if feature.is_variable or (feature.is_float or feature.shape if target.classes else not suits_regression):
            raise _incompatible(
                dataset, f"the label is {feature}, but was {trained_on.features[target.name]} in training"
            )
        self.names += [target.name, *filter(None, [feature.present])]
        self._target = target
        self._presence_flag = feature.present
        self._class_table = _class_index_table(dataset, split, target) if target.classes else None

    def __call__(self, batch: Batch) -> Batch:
        features = super().__call__(batch).features
        label = features[self._target.name]
        if self._class_table is None:
            label, missing = tf.cast(label, tf.float32), np.nan
        else:
            label, missing = self._class_table.lookup(tf.cast(label, self._class_table.key_dtype)), -1
        if self._presence_flag:
            label = tf.where(
                _broadcastable(features[self._presence_flag], label), label, tf.constant(missing, label.dtype)
            )
        if self._class_table is None:
            label = tf.reshape(label, [-1, self._target.size])
        return batch._replace(features=features | {self._target.name: label})


def _class_index_table(dataset: Dataset, split: str, target: Target) -> tf.lookup.StaticHashTable:
    """Map the label values that a split stores to the model's class indices, matching classes by name."""
    indices = {name: index for index, name in enumerate(target.classes or ())}
    stored = label_values(dataset.manifest, target.name, split)
    if unknown := [name for name in stored if name not in indices]:
        problem = f"the split {quote(split)} has the class {quote(unknown[0])}, which the model does not know"
        raise _incompatible(dataset, problem, "Leave out its rows, or use `trainer predict`")
    numeric = dataset.manifest.features[target.name].is_numeric
    pairs = {value: indices[name] for name, value in stored.items()} or {0 if numeric else "": -1}
    with tf.device("/cpu:0"):
        keys = tf.constant(list(pairs), tf.int64 if numeric else tf.string)
        contents = tf.lookup.KeyValueTensorInitializer(keys, tf.constant(list(pairs.values()), tf.int64))
        return tf.lookup.StaticHashTable(contents, default_value=-1, experimental_is_anonymous=True)
