"""The form in which a decoded chunk enters the tf.data graph, and how one batch's tensors are cut out of it.

All arithmetic is done beforehand in NumPy, because every op in the graph costs several microseconds.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from shardwright.reader.decoding.chunk import Chunk
from shardwright.reader.layout import BatchLayout, FeatureGroup
from shardwright.schemas.format.features import Feature, length_name

Tensors = dict[str, tf.Tensor]
JoinedColumns = dict[str, tuple[str, ...]]
"""Maps the key of a [rows, columns] matrix to the features in its columns, which are single numbers of one type."""


class Span(NamedTuple):
    """The arguments of `tf.slice` and `tf.reshape` that cut one group's array out of a flat one."""

    start: Any
    size: Any
    shape: Any


class ChunkValues(NamedTuple):
    """The `values` and the `text` of a `Chunk`, which all its batches share."""

    values: tuple[Any, ...]
    text: Any


class BatchFields(NamedTuple):
    """What belongs to one batch alone. For a whole chunk, each array has a row for each batch."""

    spans: tuple[Span, ...]
    lengths: tuple[Any, ...]
    real: Any
    rows: Any
    document_starts: Any


def tensor_type(feature: Feature) -> str:
    return "string" if feature.dtype == "bytes" else feature.dtype


def chunk_spec(layout: BatchLayout) -> tuple[BatchFields, ChunkValues]:
    """Describe the result of `chunk_arrays`."""
    dtypes = ["bool" if group.feature.dtype == "bool" else group.decoded_dtype for group in layout.groups]
    ranks = [len(_dimensions(group, 0, 0)) for group in layout.groups]
    spans = tuple(Span(*(tf.TensorSpec([None, width], tf.int64) for width in (1, 1, rank))) for rank in ranks)
    lengths = (tf.TensorSpec([None, None], tf.int64),) * len(layout.sequence_names)
    return (
        BatchFields(spans, lengths, *(tf.TensorSpec([None, None], dtype) for dtype in (tf.bool, tf.int32, tf.bool))),
        ChunkValues(tuple(tf.TensorSpec([None], dtype) for dtype in dtypes), tf.TensorSpec([], tf.string)),
    )


def chunk_arrays(chunk: Chunk, layout: BatchLayout) -> tuple[BatchFields, ChunkValues]:
    rows, spans = np.tile(chunk.rows.astype(np.int32), (chunk.num_steps, 1)), []
    for group, starts, steps in zip(layout.groups, chunk.starts.T, chunk.steps.T, strict=True):
        dimensions = _dimensions(group, rows.shape[1], steps)
        shapes = np.empty((len(steps), len(dimensions)), np.int64)
        for axis, size in enumerate(dimensions):
            shapes[:, axis] = size
        spans.append(Span(starts[:, None], shapes.prod(axis=1, keepdims=True), shapes))
    fields = BatchFields(tuple(spans), tuple(chunk.lengths), rows < chunk.global_size, rows, chunk.document_starts)
    return fields, ChunkValues(chunk.values, np.array(chunk.text, object))


def _dimensions(group: FeatureGroup, num_rows: int, steps: Any) -> list[Any]:
    """The shape of a group's array. A group of one feature has no axis for features, which saves an op."""
    features = [len(group.names)] if len(group.names) > 1 else []
    return [*features, num_rows, *[steps] * group.feature.is_variable, *group.step_shape]


def features_of(fields: BatchFields, shared: ChunkValues, layout: BatchLayout, joined: JoinedColumns) -> Tensors:
    """Return the features of one of a chunk's batches. It is `batches_of` for tensors."""
    features = dict(zip(map(length_name, layout.sequence_names), fields.lengths, strict=True))
    for group, flat, span in zip(layout.groups, shared.values, fields.spans, strict=True):
        values = tf.reshape(tf.slice(flat, span.start, span.size), span.shape)
        if not group.feature.is_numeric:
            starts, sizes = tf.unstack(tf.reshape(values, [-1, 2]), axis=1)
            values = tf.reshape(tf.strings.substr(shared.text, starts, sizes), span.shape[:-1])
        shape, places = [None, *group.feature.shape], {name: place for place, name in enumerate(group.names)}
        if matrices := {key: names for key, names in joined.items() if names[0] in places}:
            for key, names in matrices.items():
                matrix = tf.transpose(tf.gather(values, [places[name] for name in names]))
                features[key] = with_shape(matrix, [None, len(names)])
            singles = places.keys() - {name for names in matrices.values() for name in names}
            features.update((name, with_shape(values[places[name]], shape)) for name in sorted(singles))
        else:
            parts = tf.unstack(values, len(group.names)) if len(group.names) > 1 else [values]
            features.update((name, with_shape(part, shape)) for name, part in zip(group.names, parts, strict=True))
    return {key: features[key] for key in (*layout.keys, *joined) if key in features}


def as_one_batch(fields: BatchFields, shared: ChunkValues, layout: BatchLayout) -> tuple[BatchFields, ChunkValues]:
    """Join all the batches of a chunk, whose features have fixed shapes, into one."""
    count, num_rows = tf.unstack(tf.shape(fields.rows, tf.int64))
    spans, values = [], []
    for group, flat, span in zip(layout.groups, shared.values, fields.spans, strict=True):
        without_gaps = tf.reshape(flat, [count, -1])[:, : span.size[0, 0]]
        by_feature = tf.transpose(tf.reshape(without_gaps, [count, len(group.names), -1]), [1, 0, 2])
        values.append(tf.reshape(by_feature, [-1]))
        spans.append(Span([0], [-1], tf.stack(_dimensions(group, count * num_rows, 1))))
    flags = (tf.reshape(array, [-1]) for array in (fields.real, fields.rows, fields.document_starts))
    return BatchFields(tuple(spans), (), *flags), shared._replace(values=tuple(values))


def with_shape(tensor: tf.Tensor, shape: Iterable[int | None]) -> tf.Tensor:
    tensor.set_shape(shape)  # Unlike `ensure_shape`, it adds no op.
    return tensor
