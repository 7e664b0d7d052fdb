"""What a model is built from: the dataset's features as Keras tensors, made ready by the train statistics.

Only Keras's own layers and operations are used, so that an exported model loads without Shardwright.
"""

import io
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from shardwright.schemas.errors import UsageError, quote, suggest
from shardwright.schemas.format import checksums
from shardwright.schemas.format.features import length_name
from shardwright.schemas.format.manifest import Dataset, Manifest
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.format.statistics import Statistics
from shardwright.trainer.data.parsing import tensor_type
from shardwright.trainer.models.features import InputFeatures, is_image
from shardwright.trainer.models.target import Target
from shardwright.trainer.run.settings import Settings

_WIDER_THAN_FLOAT32 = ("float64", "int32", "int64", "uint32", "uint64")
_PRETRAINED = "pretrained_embedding"


class Blueprint:
    """The argument of a model's `build` function.

    Take inputs with `vector`, `image`, `sequence` or `input`, and return `keras.Model(self.inputs, scores)`,
    where `scores` has `outputs` numbers an example and no activation.

    Attributes:
        inputs: The `keras.Input`s taken so far, under their keys in a batch of `load_dataset`.
        settings: The run's settings, such as `hidden`, `units` and `dropout`.
        images, sequences: The names of the features of each sort.
    """

    def __init__(self, manifest: Manifest, settings: Settings) -> None:
        self.inputs: dict[str, keras.KerasTensor] = {}
        self.settings = settings
        self._manifest = manifest
        self._columns = InputFeatures.of(manifest, settings.inputs)
        self.images = self._columns.images
        self.sequences = self._columns.sequences

    @property
    def outputs(self) -> int:
        """The number of classes, or of quantities to predict."""
        return Target.of(self._manifest, self.settings).size

    def input(self, name: str) -> keras.KerasTensor:
        """A feature as it is stored, or the `<name>_length` of one that varies."""
        if name not in self.inputs:
            features = self._manifest.features
            types = {n: (f.shape, tensor_type(f)) for n, f in features.items() if n != self._manifest.label}
            types |= {length_name(n): ((), "int64") for n, f in features.items() if f.is_variable}
            if name not in types:
                raise UsageError(f"{quote(name)} is no input feature. {suggest(name, types)}")
            shape, dtype = types[name]
            layer_name = f"input_{len(self.inputs)}" if "/" in name or not name else name
            self.inputs[name] = keras.Input(shape, dtype=dtype, name=layer_name)
        return self.inputs[name]

    def vector(self, *, images: bool = True) -> keras.KerasTensor | None:
        """All features of a fixed size as one float vector, or None if there are none.

        Numbers are standardised and categories are one-hot. A missing value is the mean, and has a flag.
        """
        parts = []
        for name in self._columns.fixed:
            if images or name not in self.images:
                parts += [keras.layers.Flatten(dtype="float32")(part) for part in self._encoded(name)]
        return concatenate(parts) if parts else None

    def image(self, name: str) -> keras.KerasTensor:
        """An image, standardised as a whole, as [batch, height, width, channels]."""
        values = self._standardised(name)
        return values if len(values.shape) == 4 else ops.expand_dims(values, -1)

    def sequence(self, name: str) -> tuple[keras.KerasTensor, keras.KerasTensor]:
        """A sequence as [batch, steps, width], and a mask that is true at its real steps.

        Tokens are embedded, by a new layer on each call; numbers are standardised. An empty sequence counts
        as one step of padding, because cuDNN refuses a row with none.
        """
        feature = self._manifest.features[name]
        if feature.tokens:
            steps = self._embedding()(self.input(name))
        else:
            [values] = self._encoded(name)
            steps = keras.layers.Reshape((-1, math.prod(values.shape[2:])), dtype="float32")(values)
        ones = ops.ones_like(self.input(name) if feature.tokens else steps[:, :, 0], dtype="int32")
        if feature.is_variable:
            lengths = ops.expand_dims(self.input(length_name(name)), -1)
        else:
            lengths = ops.sum(self.input(feature.mask) if feature.mask else ones, axis=1, keepdims=True)
        return steps, ops.less_equal(ops.cumsum(ones, axis=1), ops.maximum(ops.cast(lengths, "int32"), 1))

    def _statistics(self, name: str) -> Statistics:
        return self._manifest.splits[TRAIN].statistics_of(name)

    def _encoded(self, name: str) -> list[keras.KerasTensor]:
        """A feature's values as floats, and then its `present` flags if it has any."""
        feature = self._manifest.features[name]
        if feature.dtype == "string":
            values = self._categories(name)
        elif feature.classes is not None:
            values = self._where_present(name, ops.one_hot(self.input(name), len(feature.classes)))
        else:
            values = self._standardised(name)
        if feature.present is None or name in self.sequences:
            return [values]
        return [values, ops.cast(self.input(feature.present), "float32")]

    def _categories(self, name: str) -> keras.KerasTensor:
        known = sorted(self._statistics(name).value_counts or {}) or [""]
        unknown = "?" * (max(map(len, known)) + 1) if "[UNK]" in known else "[UNK]"
        numbers = keras.layers.StringLookup(vocabulary=known, oov_token=unknown)(self.input(name))
        # A value that training never saw has number 0, and gets all zeros: no untrained weight acts on it.
        return self._where_present(name, ops.one_hot(numbers, len(known) + 1)[:, 1:])

    def _standardised(self, name: str) -> keras.KerasTensor:
        feature, moments = self._manifest.features[name], self._statistics(name).moments
        dtype = "float64" if feature.dtype in _WIDER_THAN_FLOAT32 else "float32"
        values = ops.cast(self.input(name), dtype)
        if moments is not None:
            mean, variance, axes = np.array(moments.mean), np.square(moments.std), None
            if is_image(feature) or feature.width == 1:
                # Alone, a pixel that is nearly always black would be scaled up a hundredfold.
                mean, variance = mean.mean(), variance.mean() + mean.var()
            else:
                mean, variance = (np.resize(v, feature.fixed_shape) for v in (mean, variance))
                axes = tuple(range(-len(feature.fixed_shape), 0))
            variance = np.where(variance > 0, variance, 1.0)
            values = keras.layers.Normalization(axes, mean.tolist(), variance.tolist(), dtype=dtype)(values)
        values = ops.cast(values, "float32")
        if feature.is_float:
            values = ops.where(ops.isfinite(values), values, 0.0)
        return self._where_present(name, values)

    def _where_present(self, name: str, values: keras.KerasTensor) -> keras.KerasTensor:
        companion = self._manifest.features[name].present
        if companion is None:
            return values
        present = ops.cast(self.input(companion), "float32")
        while len(present.shape) < len(values.shape):
            present = ops.expand_dims(present, -1)
        return ops.multiply(values, present)

    def _embedding(self) -> keras.layers.Embedding:
        vocabulary, settings = self._manifest.vocabulary, self.settings
        assert vocabulary is not None
        if vocabulary.embeddings is None or settings.embeddings == "fresh":
            return keras.layers.Embedding(vocabulary.size, settings.embedding_size)
        return keras.layers.Embedding(
            vocabulary.size,
            vocabulary.embeddings.dimension,
            embeddings_initializer="zeros",
            trainable=settings.embeddings == "tuned",
            name=f"{_PRETRAINED}_{keras.backend.get_uid(_PRETRAINED)}",
        )


def load_pretrained(network: keras.Model, dataset: Dataset) -> None:
    """Fill a new network's pretrained embeddings. After that they are in its checkpoints."""
    layers = [layer for layer in network.layers if layer.name.startswith(_PRETRAINED)]
    if layers and (vocabulary := dataset.manifest.vocabulary) and vocabulary.embeddings:
        matrix = np.load(io.BytesIO(checksums.read_checked(dataset, vocabulary.embeddings)), allow_pickle=False)
        for layer in layers:
            layer.set_weights([matrix])


def concatenate(parts: list[Any]) -> keras.KerasTensor:
    """Those of `parts` that are not None, side by side."""
    present = [part for part in parts if part is not None]
    return present[0] if len(present) == 1 else keras.layers.Concatenate()(present)
