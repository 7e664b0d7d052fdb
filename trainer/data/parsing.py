"""Turns a batch of serialized Examples, or of decoded tables, into the tensors that the manifest describes."""

from collections.abc import Collection, Sequence

import tensorflow as tf
from google.protobuf.message import DecodeError

from shardwright.reader.matrices import fixed_shape_layouts
from shardwright.schemas.format.features import Feature, length_name, variable_names
from shardwright.schemas.format.manifest import Manifest, Split

Tensors = dict[str, tf.Tensor]

_LIST_TYPES = {"int64_list": tf.int64, "float_list": tf.float32, "bytes_list": tf.string}
_DECODED_AS = {"float16": tf.int16, "uint32": tf.int32, "uint64": tf.int64}
"""`decode_raw` lacks these types, so their bits are read as another's."""


def tensor_type(feature: Feature) -> str:
    return "string" if feature.dtype == "bytes" else feature.dtype


def padded_lengths(longest: int) -> list[int]:
    """The lengths that batches are padded to: 4, 8, 12, 16, 24, 32, 48 and so on, up to `longest`.

    Each shape costs XLA a compilation. None is 0, since recurrent kernels refuse a batch with no steps.
    """
    rungs = {4} | {base << shift for shift in range(2, longest.bit_length()) for base in (2, 3)}
    return [*sorted(rung for rung in rungs if rung < longest), max(longest, 1)]


def reserialize(record: bytes) -> bytes | None:
    """Rewrite an Example as the protobuf library writes it, without unknown fields. Return None if it is malformed."""
    try:
        example = tf.train.Example.FromString(record)
    except DecodeError:
        return None
    example.DiscardUnknownFields()
    return example.SerializeToString()


class Parser:
    def __init__(self, manifest: Manifest, split: Split, names: Collection[str] | None = None) -> None:
        """Parse the features in `names`, or else all."""
        self._features = {name: f for name, f in manifest.features.items() if names is None or name in names}
        self._variable = variable_names(manifest.features)
        self._pad_id = manifest.vocabulary.pad_id if manifest.vocabulary else 0
        self._longest = {name: s.lengths.max for name, s in split.statistics.items() if s.lengths}
        self.layouts = fixed_shape_layouts(self._features)
        """If there are any, records should be decoded into them and given to `split`, in place of `parse`."""

    def split(self, matrices: Sequence[tf.Tensor]) -> Tensors:
        """The features in a batch's rows of `tables`."""
        batch = {}
        for table, matrix in zip(self.layouts, matrices, strict=True):
            # One operation gives all the columns of scalars, where a reshape for each would cost as much again.
            scalars = not any(self._features[name].shape for name in table.widths)
            parts = tf.unstack(matrix, axis=1) if scalars else tf.split(matrix, list(table.widths.values()), axis=1)
            for name, part in zip(table.widths, parts, strict=True):
                feature = self._features[name]
                batch[name] = tf.cast(part if scalars else tf.reshape(part, [-1, *feature.shape]), feature.dtype)
        return {name: batch[name] for name in self._features}

    def parse(self, records: tf.Tensor, lengths: tf.Tensor, longest: tf.Tensor) -> Tensors:
        """Parse `records`, whose `lengths` have a column a variable-length feature.

        `longest` is the greatest of each column in the global batch, so that all replicas pad alike.
        """
        stored = tf.io.parse_example(records, {name: self._spec(f) for name, f in self._features.items()})
        batch = {}
        for name, feature in self._features.items():
            if feature.is_variable:
                column = self._variable.index(name)
                steps = self._padded(name, tf.cast(longest[column], tf.int32))
                value = self._sequence(stored[name], feature, steps)
                batch[length_name(name)] = lengths[:, column]
            elif feature.encoding == "raw":
                value = tf.reshape(_decode(stored[name], feature), [-1, *feature.shape])
            else:
                value = stored[name]
            batch[name] = tf.cast(value, tf.bool) if feature.dtype == "bool" else value
            batch[name].set_shape([None, *feature.shape])
        return batch

    def _padding(self, feature: Feature) -> tf.Tensor:
        dtype = _LIST_TYPES[feature.encoding]
        return tf.constant("" if dtype == tf.string else self._pad_id if feature.tokens else 0, dtype)

    def _spec(self, feature: Feature) -> tf.io.FixedLenFeature | tf.io.FixedLenSequenceFeature:
        if feature.encoding == "raw":
            return tf.io.FixedLenFeature([], tf.string)
        dtype = _LIST_TYPES[feature.encoding]
        if feature.is_variable:
            return tf.io.FixedLenSequenceFeature(feature.fixed_shape, dtype, True, self._padding(feature))
        return tf.io.FixedLenFeature(feature.shape, dtype)

    def _padded(self, name: str, longest: tf.Tensor) -> tf.Tensor:
        rungs = tf.constant(padded_lengths(self._longest[name]))
        return tf.reduce_min(tf.where(rungs >= longest, rungs, tf.maximum(rungs[-1], longest)))

    def _sequence(self, stored: tf.Tensor, feature: Feature, steps: tf.Tensor) -> tf.Tensor:
        if feature.encoding == "raw":
            num_bytes = steps * feature.width * tf.as_dtype(feature.dtype).size
            return tf.reshape(_decode(stored, feature, num_bytes), [-1, steps, *feature.fixed_shape])
        margins = [[0, 0], [0, steps - tf.shape(stored)[1]]] + [[0, 0]] * len(feature.fixed_shape)
        return tf.pad(stored, margins, constant_values=self._padding(feature))


def _decode(stored: tf.Tensor, feature: Feature, num_bytes: tf.Tensor | None = None) -> tf.Tensor:
    dtype = tf.as_dtype(feature.dtype)
    values = tf.io.decode_raw(stored, _DECODED_AS.get(feature.dtype, dtype), fixed_length=num_bytes)
    return values if values.dtype == dtype else tf.bitcast(values, dtype)
