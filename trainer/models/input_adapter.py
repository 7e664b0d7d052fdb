"""Adapts a dataset's batches to a model, which may have been trained on another dataset.

An adapter runs inside the tf.data pipeline. Creating one raises if the model would misread the dataset, so that
happens before any shard is opened.
"""

import collections
from collections.abc import Collection, Iterable

import numpy as np
import tensorflow as tf

from shardwright.schemas.errors import ShardwrightError, quote
from shardwright.schemas.features.files import FileType
from shardwright.schemas.features.registry import derived_names, holds_files, type_of
from shardwright.schemas.format.features import Feature, length_name, variable_names
from shardwright.schemas.format.manifest import Dataset, Manifest
from shardwright.trainer.data.batches import Batch
from shardwright.trainer.data.tensors import JoinedColumns
from shardwright.trainer.models.features import fill_value, input_layer

_PREPARE_LIKE_RUN = "Prepare it with `prep to-tfrecord --like MANIFEST`, giving the run's manifest"


def incompatible(dataset: Dataset, problem: str, remedy: str = _PREPARE_LIKE_RUN) -> Exception:
    return ShardwrightError(f"{dataset.display_path}: {problem}. {remedy}.")


def _media_text(feature: Feature) -> str:
    return kind.description(feature) if isinstance(kind := type_of(feature), FileType) else str(feature)


def broadcastable(present: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Turn presence flags into booleans that broadcast against the feature's `values`."""
    return (present > 0)[(..., *[None] * (values.shape.rank - present.shape.rank))]


class InputAdapter:
    """A function from a batch of the features in `names` to a batch that has all of the network's inputs.

    Attributes:
        joined: The matrices that the batch must already have, in place of their columns.
    """

    def __init__(
        self,
        trained_on: Manifest,
        inputs: Collection[str],
        dataset: Dataset,
        joined: JoinedColumns | None = None,
        also_singly: Iterable[str] = (),
    ) -> None:
        """`joined` describes those of `inputs` that are matrices of columns. `also_singly` are further features."""
        joined = joined or {}
        lengths = {length_name(name): name for name in variable_names(trained_on.features)}
        owners = lengths | derived_names(trained_on.features)
        wanted = collections.Counter(owners.get(name, name) for key in inputs for name in joined.get(key, [key]))
        wanted.update(also_singly)
        available = dataset.manifest.features
        feature_of_flag = {f.present: name for name, f in trained_on.features.items() if name in wanted and f.present}
        # The model takes presence flags that this dataset lacks, because it has no missing values. They become ones.
        self._flags_to_add = {
            flag: (name, trained_on.features[flag].shape)
            for flag, name in feature_of_flag.items()
            if flag in wanted and flag not in available
        }
        self.names = [name for name in wanted if name not in self._flags_to_add]
        # The reverse case: values are missing only in this dataset. They get the value that stands for the mean.
        self._flags_to_fill: dict[str, tuple[str, np.ndarray]] = {}
        for name in list(self.names):
            self._check_compatible(name, trained_on, dataset)
            if (flag := available[name].present) and (fill := fill_value(trained_on, name)) is not None:
                self._flags_to_fill[name] = flag, fill
                self.names.append(flag)
        # Columns that are also needed singly arrive singly, which is slower, and are joined here.
        single = {*self._flags_to_fill, *self._flags_to_add, *(name for name, _ in self._flags_to_add.values())}
        single |= {name for name, uses in wanted.items() if uses > 1}
        self._to_join = {key: names for key, names in joined.items() if single.intersection(names)}
        self.joined = {key: names for key, names in joined.items() if key not in self._to_join}

    @staticmethod
    def _check_compatible(name: str, trained_on: Manifest, dataset: Dataset) -> None:
        expected, actual = trained_on.features[name], dataset.manifest.features.get(name)
        if actual is None:
            raise incompatible(dataset, f"there is no feature {quote(name)}, which the model takes")
        if holds_files(expected) or holds_files(actual):
            # The reader gives images whatever size and channels the model takes.
            if _media_text(actual) != _media_text(expected):
                problem = f"{quote(name)} is {_media_text(actual)}, but the model takes {_media_text(expected)}"
                raise incompatible(dataset, problem)
            return
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            raise incompatible(dataset, f"{quote(name)} is {actual}, but the model takes {expected}")
        may_differ = {"present": None, "input": None}
        checksums = {each.categories and each.categories.checksum for each in (trained_on, dataset.manifest)}
        if actual.replace(**may_differ) != expected.replace(**may_differ) or (
            input_layer(expected) == "category embedding" and len(checksums) > 1
        ):
            problem = f"the values of {quote(name)} are numbered or padded differently than in training"
            raise incompatible(dataset, problem)
        vocabularies = trained_on.vocabulary, dataset.manifest.vocabulary
        rules = {(each.checksum, each.tokenizer) for each in vocabularies if each}
        if input_layer(expected) == "token embedding" and len(rules) > 1:
            raise incompatible(dataset, "its vocabulary or tokenizer differs from the model's")

    def __call__(self, batch: Batch) -> Batch:
        features = dict(batch.features)
        for flag, (name, shape) in self._flags_to_add.items():
            features[flag] = tf.ones_like(features[name] if shape else batch.rows, tf.int64)
        for name, (flag, fill) in self._flags_to_fill.items():
            features[name] = tf.where(broadcastable(features[flag], features[name]), features[name], fill)
        for key, names in self._to_join.items():
            features[key] = tf.stack([features[name] for name in names], axis=1)
        return batch._replace(features=features)
