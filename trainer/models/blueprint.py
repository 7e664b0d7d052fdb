"""Gives a model the dataset's features as Keras tensors, preprocessed with the train split's statistics.

Only Keras's own layers and operations are used, so that an exported model loads without Shardwright.
"""

import functools
import io
import itertools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from shardwright.reader.layout import MediaRequest
from shardwright.schemas.errors import UsageError, quote, suggest
from shardwright.schemas.features.registry import class_names, holds_files, type_of
from shardwright.schemas.format import checksums
from shardwright.schemas.format.categories import MISSING_ID
from shardwright.schemas.format.features import Feature, length_name
from shardwright.schemas.format.manifest import Dataset, Manifest
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.format.statistics import Statistics
from shardwright.trainer.data.tensors import JoinedColumns, tensor_type
from shardwright.trainer.models.features import InputFeatures, input_layer, is_image, like_columns, num_ids
from shardwright.trainer.models.spectrogram import log_mel
from shardwright.trainer.models.target import Target
from shardwright.trainer.run.settings import Settings

_WIDER_THAN_FLOAT32 = ("float64", "int32", "int64", "uint32", "uint64")
_CATEGORY_WIDTH = 16
_ROWS_PER_ID, _MIN_ID_ROWS, _MAX_ID_ROWS = 16, 4_000, 500_000
"""With 16 rows of a table for each id, about 6% of scattered ids share one. Consecutive ids never do."""
_FAINT_VECTORS = {"class_name": "RandomNormal", "config": {"stddev": 0.2}}
_PIXEL_MEAN, _PIXEL_STD = 127.5, 64.0
_PRETRAINED_LAYER_PREFIX = "pretrained_embedding"

PerExample = Callable[[Any, Any], Any]
"""From a batch's labels and outputs to one number for each example. Without a label it is given the features."""


class Blueprint:
    """The argument of a model's `build` function.

    Get inputs with `vector`, `image`, `category`, `sequence`, `log_mel` or `input`, and return
    `keras.Model(self.inputs, logits)`, where `logits` has `outputs` values per example and no activation.

    Attributes:
        inputs: The `keras.Input`s created so far, under their keys in a batch of `load_dataset`.
        settings: The run's settings, such as `hidden`, `units` and `dropout`.
        images, sequences, audio, categories: The names of the features of each kind.
        loss: Set it to a function of a batch's labels and outputs, to replace the usual loss. It returns a number for
            each example, or for tags each step. Labels are class indices, zeros and ones, or standardised numbers.
            Without a label it must be set, and is given the features. The network then outputs a vector, or a dict
            with one under "embedding", which is what `predict` gives.
        metrics: Add functions like `loss` by name, to have their means reported. `--metric NAME` takes the highest as
            the best.
    """

    def __init__(self, manifest: Manifest, settings: Settings, joined: JoinedColumns | None = None) -> None:
        """If `joined` is given, like columns become one input, which is recorded there, instead of one each."""
        self._joined = joined
        self.inputs: dict[str, keras.KerasTensor] = {}
        self.settings = settings
        self.manifest = manifest
        """For the built-in models."""
        self._features = InputFeatures.of(manifest, settings.inputs)
        self.images = self._features.images
        self.sequences = self._features.sequences
        self.audio = self._features.audio
        self.categories = tuple(self._features.categories)
        self.category_sizes = self._features.categories
        self.loss: PerExample | None = None
        self.metrics: dict[str, PerExample] = {}
        self._shared_embedding: keras.layers.Embedding | None = None
        self.vector_columns: list[tuple[str, object]] = []
        """For the built-in models: after `vector`, each of its columns as a feature, and a string or a position."""
        self._dropped_ids: dict[str, keras.KerasTensor] = {}

    @functools.cached_property
    def target(self) -> Target | None:
        """For the built-in models."""
        return Target.of(self.manifest, self.settings) if self.manifest.label else None

    @property
    def tagged(self) -> tuple[str, ...]:
        """If the label has a class for each step, the sequences that have those steps."""
        return self.target.tagged if self.target else ()

    @property
    def outputs(self) -> int:
        """The size of the output layer: the number of classes, or of values to predict in a regression."""
        if self.target is None:
            raise UsageError("The dataset has no label, so there is no `blueprint.outputs`. Choose a size yourself.")
        return self.target.size

    def input(self, name: str) -> keras.KerasTensor:
        """Return a feature as a batch has it. `<name>_length` gives the lengths of a sequence, or of audio."""
        if name not in self.inputs:
            if name not in self._input_types:
                raise UsageError(f"{quote(name)} is not an input feature. {suggest(name, self._input_types)}")
            self.inputs[name] = named_input(name, len(self.inputs), *self._input_types[name])
        return self.inputs[name]

    def vector(self, *, images: bool = True, categories: bool = True) -> keras.KerasTensor | None:
        """Return all fixed-size features as one float vector per example, or None if there are none.

        Numbers are standardised, strings are one-hot encoded, and ids are embedded. A missing number becomes
        the mean, and a feature that can be missing is followed by its presence flags. The arguments can leave out
        the images and the category ids.
        """
        left_out = {*(() if images else self.images), *(() if categories else self.categories)}
        names = [name for name in self._features.fixed if name not in left_out]
        places = {name: place for place, name in enumerate(names)}
        parts, owners = [], []
        for group in like_columns(self.manifest, names):
            for part in self._encoded_columns(group) if len(group) > 1 else self._encoded(group[0]):
                parts.append(keras.layers.Flatten(dtype="float32")(part))
                owners.append(np.resize([places[name] for name in group], parts[-1].shape[1]))
        if not parts:
            return None
        # Stored weights expect the features in the manifest's order.
        order, widths = np.argsort(np.concatenate(owners), kind="stable"), np.bincount(np.concatenate(owners))
        self.vector_columns = [
            (name, each)
            for name, width in zip(names, widths, strict=True)
            for each in [*sorted(self._statistics(name).value_counts or ()), *range(width)][:width]
        ]
        return concatenate(parts) if (np.diff(order) > 0).all() else ops.take(concatenate(parts), order.tolist(), 1)

    def image(self, name: str) -> keras.KerasTensor:
        """Return an image as [batch, height, width, channels], standardised with one mean and variance."""
        values = self._standardised(name)
        return values if len(values.shape) == 4 else ops.expand_dims(values, -1)

    def category(self, name: str, size: int, **options: Any) -> keras.KerasTensor:
        """Embed a categorical feature as [batch, size], by a new `Embedding` with `options`. A list gives its mean."""
        if not (ids := self.category_sizes.get(name)):
            raise UsageError(f"{quote(name)} is not a categorical feature. {suggest(name, self.categories)}")
        vectors = ops.cast(keras.layers.Embedding(ids.size, size, **options)(self.category_ids(name)), "float32")
        if len(vectors.shape) == 2:
            return vectors
        is_value = ops.expand_dims(ops.cast(ops.not_equal(self.input(name), MISSING_ID), "float32"), -1)
        return ops.sum(vectors * is_value, axis=1) / ops.maximum(ops.sum(is_value, axis=1), 1.0)

    def numbers(self) -> keras.KerasTensor | None:
        """For the built-in models: all quantities as they are stored, in float64 and by name. A missing one is NaN."""
        features, names = self.manifest.features, list(self._features.numbers)
        parts, owners = [], []
        for group in like_columns(self.manifest, names):
            flags = tuple(filter(None, (features[name].present for name in group)))
            values, *present = (
                self._matrix(each) if each[1:] else self.input(each[0]) for each in (group, flags) if each
            )
            values = ops.cast(values, "float64")
            for is_present in present:
                values = ops.where(is_present[(..., *[None] * (values.ndim - is_present.ndim))] > 0, values, np.nan)
            parts.append(keras.layers.Flatten(dtype="float64")(values))
            owners.append(np.resize([names.index(name) for name in group], parts[-1].shape[1]))
        if not parts:
            return None
        return ops.take(ops.concatenate(parts, 1), np.argsort(np.concatenate(owners), kind="stable").tolist(), 1)

    def embedded_columns(self, size: int) -> list[keras.KerasTensor]:
        """For the built-in models: a vector for each fixed-size feature that `numbers` leaves out, by name."""
        vectors = []
        for name in sorted(set(self._features.fixed) - set(self._features.numbers)):
            if input_layer(self.manifest.features[name]) == "string lookup" and not num_ids(self.manifest, name):
                # A missing string, and one that train lacks, have the first row.
                rows, count = self._string_indices(name)
                vector = keras.layers.Embedding(count, size, embeddings_initializer=_FAINT_VECTORS)(rows)
            else:
                vector = self._encoded(name)[0]
            vectors.append(keras.layers.Flatten(dtype="float32")(vector))
        return vectors

    def window(self) -> tuple[keras.KerasTensor, keras.KerasTensor | None]:
        """For the built-in models: a window's inputs as [batch, steps, width], and a vector of any other inputs."""
        steps, others = [], []
        for name in self._features.fixed:
            if ids := self.category_sizes.get(name):
                width = min(ids.size, _CATEGORY_WIDTH)
                parts = [ops.cast(keras.layers.Embedding(ids.size, width)(self.category_ids(name)), "float32")]
            else:
                parts = self._encoded(name)
            if shape := self.manifest.features[name].shape:
                steps += [keras.layers.Reshape((shape[0], -1), dtype="float32")(part) for part in parts]
            else:
                others += [keras.layers.Flatten(dtype="float32")(part) for part in parts]
        return concatenate(steps), concatenate(others) if others else None

    def category_ids(self, name: str) -> keras.KerasTensor:
        """For the built-in models. `token_dropout` sends ids to hash buckets, so a model learns to meet new values."""
        ids, values, rate = self.category_sizes.get(name), self.input(name), self.settings.token_dropout
        if ids and rate and name not in self._dropped_ids:
            is_kept = keras.layers.Dropout(rate, dtype="float32")(ops.ones_like(values, dtype="float32")) > 0
            is_kept = ops.logical_or(is_kept, ops.equal(values, MISSING_ID))
            self._dropped_ids[name] = ops.where(is_kept, values, ops.mod(values, ids.buckets) + ids.known + 1)
        return self._dropped_ids.get(name, values)

    def log_mel(self, name: str) -> tuple[keras.KerasTensor, keras.KerasTensor]:
        """Return audio as [batch, frames, 40 bands], a frame every 10 ms, and a mask that is false at its padding."""
        if name not in self.audio or not (rate := self.manifest.features[name].sample_rate):
            raise UsageError(f"{quote(name)} is not a feature of audio. {suggest(name, self.audio)}")
        return log_mel(self.input(name), self.input(length_name(name)), rate)

    def sequence(self, name: str, *, shared: bool = False) -> tuple[keras.KerasTensor, keras.KerasTensor]:
        """Return a sequence as [batch, steps, width], and a mask that is false at its padding.

        Numbers are standardised. Tokens are embedded, by a new layer unless the calls ask for a `shared` one. An empty
        sequence is treated as one unmasked step of padding, because cuDNN rejects sequences of length 0.
        """
        is_embedded = input_layer(self.manifest.features[name]) == "token embedding"
        if is_embedded and shared:
            self._shared_embedding = self._shared_embedding or self._embedding()
            steps = self._shared_embedding(self.input(name))
        elif is_embedded:
            steps = self._embedding()(self.input(name))
        else:
            [values] = self._encoded(name)
            steps = keras.layers.Reshape((-1, math.prod(values.shape[2:])), dtype="float32")(values)
        return steps, self.mask(name, None if is_embedded else steps[:, :, 0])

    def mask(self, name: str, like: keras.KerasTensor | None = None) -> keras.KerasTensor:
        """For the built-in models: the mask of `sequence` alone. `like` has its shape, unless the feature does."""
        feature = self.manifest.features[name]
        ones = ops.ones_like(self.input(name) if like is None else like, dtype="int32")
        if feature.is_variable:
            lengths = ops.expand_dims(self.input(length_name(name)), -1)
        else:
            lengths = ops.sum(self.input(feature.mask) if feature.mask else ones, axis=1, keepdims=True)
        return ops.less_equal(ops.cumsum(ones, axis=1), ops.maximum(ops.cast(lengths, "int32"), 1))

    @functools.cached_property
    def _input_types(self) -> dict[str, tuple[tuple[int | None, ...], str]]:
        size = self.settings.image_size  # It is None if `inputs` leaves out all image files, and then so does this.
        features = {}
        for name, feature in self.manifest.features.items():
            kind, is_file = type_of(feature), holds_files(feature)
            if not (is_file or kind.has_pixels(feature)):
                features[name] = feature
            elif size or input_layer(feature) != "pixels":
                features[name] = MediaRequest({name: kind.decoded_shape(feature, size)}).decoded(name)
        types = {n: (f.shape, tensor_type(f)) for n, f in features.items() if n != self.manifest.label}
        return types | {length_name(n): ((), "int64") for n, f in features.items() if f.is_variable}

    def _matrix(self, names: tuple[str, ...]) -> keras.KerasTensor:
        """Return features that are single numbers of one type as [batch, features]."""
        if self._joined is None:
            return ops.stack([self.input(name) for name in names], axis=1)
        key = f"columns_{len(self._joined)}"
        while key in self.manifest.features:
            key += "_"
        self._joined[key] = names
        self.inputs[key] = keras.Input([len(names)], dtype=self._input_types[names[0]][1], name=key)
        return self.inputs[key]

    def _encoded_columns(self, names: tuple[str, ...]) -> list[keras.KerasTensor]:
        """Do what `_encoded` does for each of some like columns, in as many operations as it needs for one."""
        features, moments = self.manifest.features, [self._statistics(name).moments for name in names]
        mean = np.array([each.mean[0] if each else 0.0 for each in moments])
        variance = np.square([each.std[0] if each else 1.0 for each in moments])
        values = _normalized(self._matrix(names), features[names[0]], (-1,), mean, variance)
        if not (flags := tuple(filter(None, (features[name].present for name in names)))):
            return [values]
        present = ops.cast(self._matrix(flags), "float32")
        return [ops.multiply(values, present), present]

    def _statistics(self, name: str) -> Statistics:
        return self.manifest.splits[TRAIN].statistics_of(name)

    def _encoded(self, name: str) -> list[keras.KerasTensor]:
        """Return a feature's values as floats, followed by its presence flags if it has any."""
        feature = self.manifest.features[name]
        layer = input_layer(feature)
        if count := num_ids(self.manifest, name):
            values = self._zero_where_missing(name, self._embedded_ids(name, count))
        elif layer == "string lookup":
            # Dropping the column of unseen values keeps untrained weights from acting on them.
            values = self._zero_where_missing(name, ops.one_hot(*self._string_indices(name))[:, 1:])
        elif layer == "category embedding":
            values = self.category(name, _CATEGORY_WIDTH)
        elif layer == "one-hot":
            values = self._zero_where_missing(name, ops.one_hot(self.input(name), len(class_names(feature))))
        else:
            values = self._standardised(name)
        if feature.present is None or name in self.sequences:
            return [values]
        return [values, ops.cast(self.input(feature.present), "float32")]

    def _embedded_ids(self, name: str, count: int) -> keras.KerasTensor:
        """Embed ids that are stored as they were read. They have no list, so each is hashed to a row of the table."""
        feature, values = self.manifest.features[name], self.input(name)
        size = _prime_from(min(max(_ROWS_PER_ID * count, _MIN_ID_ROWS), _MAX_ID_ROWS))
        if feature.dtype == "string" and self._statistics(name).value_counts:
            rows, size = self._string_indices(name)
        elif feature.dtype == "string":
            rows = keras.layers.Hashing(size)(values)
        else:
            values = ops.where(ops.isfinite(values), values, -1.0) if feature.is_float else values
            rows = ops.mod(ops.cast(values, "int64"), size)
        return ops.cast(keras.layers.Embedding(size, _CATEGORY_WIDTH)(rows), "float32")

    def _string_indices(self, name: str) -> tuple[keras.KerasTensor, int]:
        """Return each string's index, which is 0 for one that train lacks, and the number of indices."""
        known = sorted(self._statistics(name).value_counts or {}) or [""]
        unknown = "?" * (max(map(len, known)) + 1) if "[UNK]" in known else "[UNK]"
        return keras.layers.StringLookup(vocabulary=known, oov_token=unknown)(self.input(name)), len(known) + 1

    def _standardised(self, name: str) -> keras.KerasTensor:
        feature, moments = self.manifest.features[name], self._statistics(name).moments
        mean, variance, axes = None, None, None
        if input_layer(feature) == "pixels":
            # Files have no moments, since finding them would mean decoding what needs no change.
            mean, variance = np.array(_PIXEL_MEAN), np.array(_PIXEL_STD**2)
        elif moments is not None:
            mean, variance = np.array(moments.mean), np.square(moments.std)
            if is_image(feature) or feature.width == 1:
                # With its own statistics, a pixel that is nearly always black would be scaled up a hundredfold.
                mean, variance = mean.mean(), variance.mean() + mean.var()
            else:
                mean, variance = (np.resize(v, feature.fixed_shape) for v in (mean, variance))
                axes = tuple(range(-len(feature.fixed_shape), 0))
        return self._zero_where_missing(name, _normalized(self.input(name), feature, axes, mean, variance))

    def _zero_where_missing(self, name: str, values: keras.KerasTensor) -> keras.KerasTensor:
        flag_name = self.manifest.features[name].present
        if flag_name is None:
            return values
        present = ops.cast(self.input(flag_name), "float32")
        while len(present.shape) < len(values.shape):
            present = ops.expand_dims(present, -1)
        return ops.multiply(values, present)

    def _embedding(self) -> keras.layers.Embedding:
        vocabulary, settings = self.manifest.vocabulary, self.settings
        assert vocabulary is not None
        if vocabulary.embeddings is None or settings.embeddings == "fresh":
            return keras.layers.Embedding(vocabulary.size, settings.embedding_size)
        return keras.layers.Embedding(
            vocabulary.size,
            vocabulary.embeddings.dimension,
            embeddings_initializer="zeros",
            trainable=settings.embeddings == "tuned",
            name=f"{_PRETRAINED_LAYER_PREFIX}_{keras.backend.get_uid(_PRETRAINED_LAYER_PREFIX)}",
        )


def named_input(key: str, number: int, shape: tuple[int | None, ...], dtype: str) -> keras.KerasTensor:
    """Make the input for a batch's key. A layer's name cannot be empty or hold a slash, so `number` may name it."""
    return keras.Input(shape, dtype=dtype, name=f"input_{number}" if "/" in key or not key else key)


def _prime_from(start: int) -> int:
    """With a prime number of rows, ids that go up in tens or thousands still use all of them."""
    return next(n for n in itertools.count(start) if all(n % factor for factor in range(2, math.isqrt(n) + 1)))


def _normalized(
    values: keras.KerasTensor, feature: Feature, axes: tuple[int, ...] | None, mean: Any, variance: Any
) -> keras.KerasTensor:
    """Standardise, if there is a `mean`, and return float32 values in which NaN and infinities are 0."""
    dtype = "float64" if feature.dtype in _WIDER_THAN_FLOAT32 else "float32"
    values = ops.cast(values, dtype)
    if mean is not None:
        variance = np.where(variance > 0, variance, 1.0)
        values = keras.layers.Normalization(axes, mean.tolist(), variance.tolist(), dtype=dtype)(values)
    values = ops.cast(values, "float32")
    return ops.where(ops.isfinite(values), values, 0.0) if feature.is_float else values


def load_pretrained(network: keras.Model, dataset: Dataset) -> None:
    """Copy the dataset's pretrained vectors into a new network. A resumed run gets them from its checkpoint."""
    layers = [layer for layer in network.layers if layer.name.startswith(_PRETRAINED_LAYER_PREFIX)]
    if layers and (vocabulary := dataset.manifest.vocabulary) and vocabulary.embeddings:
        matrix = np.load(io.BytesIO(checksums.read_checked(dataset, vocabulary.embeddings)), allow_pickle=False)
        for layer in layers:
            layer.set_weights([matrix])


def concatenate(parts: list[Any]) -> keras.KerasTensor:
    """Concatenate along the last axis, skipping the parts that are None."""
    present = [part for part in parts if part is not None]
    return present[0] if len(present) == 1 else keras.layers.Concatenate()(present)
