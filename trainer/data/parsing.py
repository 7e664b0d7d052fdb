"""Turns a batch of serialized Examples, or of decoded matrices, into the tensors that the manifest describes."""

from collections.abc import Collection, Sequence

import tensorflow as tf
from google.protobuf.message import DecodeError

from shardwright.reader.matrices import fixed_shape_layouts
from shardwright.schemas.format.features import Feature, length_name, variable_names
from shardwright.schemas.format.manifest import Manifest, Split

Tensors = dict[str, tf.Tensor]

_LIST_TYPES = {"int64_list": tf.int64, "float_list": tf.float32, "bytes_list": tf.string}
_DECODED_AS = {"float16": tf.int16, "uint32": tf.int32, "uint64": tf.int64}
"""`decode_raw` does not support these dtypes, so they are decoded as another of the same size and then bitcast."""


def tensor_type(feature: Feature) -> str:
    return "string" if feature.dtype == "bytes" else feature.dtype


def padded_lengths(max_length: int) -> list[int]:
    """Return the lengths that batches are padded to: 4, 8, 12, 16, 24, 32, 48 and so on, up to `max_length`.

    There are few because XLA compiles once for each shape. The minimum is 1, because RNN kernels refuse zero steps.
    """
    buckets = {4} | {base << shift for shift in range(2, max_length.bit_length()) for base in (2, 3)}
    return [*sorted(bucket for bucket in buckets if bucket < max_length), max(max_length, 1)]


def reserialize(record: bytes) -> bytes | None:
    """Rewrite an Example as the protobuf library writes it, without unknown fields. Return None if it is malformed."""
    try:
        example = tf.train.Example.FromString(record)
    except DecodeError:
        return None
    example.DiscardUnknownFields()
    return example.SerializeToString()


class Parser:
    """Makes a batch's tensors, in one of two ways.

    If all the wanted features are numbers of fixed shape, `layouts` is not empty. The compiled decoder then decodes
    records into those matrices, and `unpack` takes them. Otherwise `parse` takes the serialized records.
    """

    def __init__(self, manifest: Manifest, split: Split, names: Collection[str] | None = None) -> None:
        """`names` are the wanted features. By default all are wanted."""
        self._features = {name: f for name, f in manifest.features.items() if names is None or name in names}
        self._variable_names = variable_names(manifest.features)
        self._pad_id = manifest.vocabulary.pad_id if manifest.vocabulary else 0
        self._max_lengths = {name: s.lengths.max for name, s in split.statistics.items() if s.lengths}
        # Flags for single steps are padded to the same length as their feature.
        self._max_lengths |= {
            f.present: self._max_lengths.get(name, 0) for name, f in manifest.features.items() if f.present
        }
        self.layouts = fixed_shape_layouts(self._features)

    def unpack(self, matrices: Sequence[tf.Tensor]) -> Tensors:
        """Split a batch's decoded matrices into its features."""
        batch = {}
        for layout, matrix in zip(self.layouts, matrices, strict=True):
            # Scalars are unstacked in one operation. A split and a reshape for each would take twice as long.
            scalars = not any(self._features[name].shape for name in layout.widths)
            parts = tf.unstack(matrix, axis=1) if scalars else tf.split(matrix, list(layout.widths.values()), axis=1)
            for name, part in zip(layout.widths, parts, strict=True):
                feature = self._features[name]
                batch[name] = tf.cast(part if scalars else tf.reshape(part, [-1, *feature.shape]), feature.dtype)
        return {name: batch[name] for name in self._features}

    def parse(self, records: tf.Tensor, lengths: tf.Tensor, max_lengths: tf.Tensor) -> Tensors:
        """Parse serialized `records`. `lengths` has one column for each variable-length feature.

        `max_lengths` is each column's maximum over the global batch, so that all replicas pad to the same length.
        """
        stored = tf.io.parse_example(records, {name: self._spec(f) for name, f in self._features.items()})
        batch = {}
        for name, feature in self._features.items():
            if feature.is_variable:
                column = self._variable_names.index(name)
                steps = self._padded_length(name, tf.cast(max_lengths[column], tf.int32))
                value = self._pad_sequence(stored[name], feature, steps)
                batch[length_name(name)] = lengths[:, column]
            elif feature.encoding == "raw":
                value = tf.reshape(_decode_raw(stored[name], feature), [-1, *feature.shape])
            else:
                value = stored[name]
            batch[name] = tf.cast(value, tf.bool) if feature.dtype == "bool" else value
            batch[name].set_shape([None, *feature.shape])
        return batch

    def _padding_value(self, feature: Feature) -> tf.Tensor:
        dtype = _LIST_TYPES[feature.encoding]
        return tf.constant("" if dtype == tf.string else self._pad_id if feature.tokens else 0, dtype)

    def _spec(self, feature: Feature) -> tf.io.FixedLenFeature | tf.io.FixedLenSequenceFeature:
        if feature.encoding == "raw":
            return tf.io.FixedLenFeature([], tf.string)
        dtype = _LIST_TYPES[feature.encoding]
        if feature.is_variable:
            return tf.io.FixedLenSequenceFeature(feature.fixed_shape, dtype, True, self._padding_value(feature))
        return tf.io.FixedLenFeature(feature.shape, dtype)

    def _padded_length(self, name: str, max_length: tf.Tensor) -> tf.Tensor:
        buckets = tf.constant(padded_lengths(self._max_lengths.get(name, 0)))
        return tf.reduce_min(tf.where(buckets >= max_length, buckets, tf.maximum(buckets[-1], max_length)))

    def _pad_sequence(self, stored: tf.Tensor, feature: Feature, steps: tf.Tensor) -> tf.Tensor:
        if feature.encoding == "raw":
            num_bytes = steps * feature.width * tf.as_dtype(feature.dtype).size
            return tf.reshape(_decode_raw(stored, feature, num_bytes), [-1, steps, *feature.fixed_shape])
        paddings = [[0, 0], [0, steps - tf.shape(stored)[1]]] + [[0, 0]] * len(feature.fixed_shape)
        return tf.pad(stored, paddings, constant_values=self._padding_value(feature))


def _decode_raw(stored: tf.Tensor, feature: Feature, num_bytes: tf.Tensor | None = None) -> tf.Tensor:
    dtype = tf.as_dtype(feature.dtype)
    values = tf.io.decode_raw(stored, _DECODED_AS.get(feature.dtype, dtype), fixed_length=num_bytes)
    return values if values.dtype == dtype else tf.bitcast(values, dtype)
