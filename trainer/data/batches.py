"""The reader's batches as a `tf.data.Dataset`: the reader decodes chunks, and TensorFlow slices them."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from shardwright.reader.chunks import ChunkReader
from shardwright.reader.layout import BatchLayout, MediaRequest
from shardwright.reader.loading.windows import RowChoice
from shardwright.reader.ordering import Order
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.kernels.ndarrays import Ints
from shardwright.trainer.data.bridge import ChunkSource, without_autograph, without_tuning
from shardwright.trainer.data.tensors import BatchFields, ChunkValues, JoinedColumns, Tensors, as_one_batch, features_of


class Batch(NamedTuple):
    """One replica's slice of a global batch. Each tensor has one row for each example."""

    features: Tensors
    real: tf.Tensor
    """False for a padding row, which repeats another row so that all replicas have the same number of rows."""
    rows: tf.Tensor
    """Each row's index in the global batch."""
    document_starts: tf.Tensor


@dataclass(frozen=True)
class Share:
    """The replicas of one process: `count` of them starting at `first`, out of `replicas` in all processes."""

    first: int = 0
    count: int = 1
    replicas: int = 1
    parts: int = 1
    """A replica's number of rows is a multiple of this."""

    def __call__(self, batch_size: int) -> Ints:
        """Choose each replica's rows of a global batch. All get the same number, so the last may pass its end."""
        rows_per_replica = -(-batch_size // (self.replicas * self.parts)) * self.parts
        return np.arange(self.first, self.first + self.count)[:, None] * rows_per_replica + np.arange(rows_per_replica)


class Batches:
    """Builds the tf.data pipeline for some `steps` of an order. Steps are counted from the start of epoch 0."""

    def __init__(
        self,
        dataset: Dataset,
        order: Order,
        steps: range,
        names: Collection[str] | None = None,
        media: MediaRequest | None = None,
    ) -> None:
        self.order, self.steps = order, steps
        self._dataset, self._names, self._media = dataset, names, media
        self.sources: list[ChunkSource] = []

    def dataset(
        self,
        rows: RowChoice,
        finish: Callable[[Batch], Any] = lambda batch: batch,
        joined: JoinedColumns | None = None,
        source_type: type[ChunkSource] = ChunkSource,
    ) -> tf.data.Dataset:
        """Return a dataset with one element for each step and each of its parts in `rows`: `finish` of that part.

        The part has the matrices of `joined` in place of their columns.
        """
        reader = ChunkReader(self._dataset, self.order, self._names, rows, media=self._media)
        self.sources.append(source := source_type(reader, self.steps))
        count = len(self.steps) * len(rows(self.order.batch_size))

        def split(fields: BatchFields, shared: ChunkValues) -> tf.data.Dataset:
            each = tf.data.Dataset.from_tensor_slices(fields)
            return tf.data.Dataset.zip(each, tf.data.Dataset.from_tensors(shared).repeat())

        # It is not mapped inside `split`, where TensorFlow would take a millisecond to set it up for each chunk.
        def batch_of(fields: BatchFields, shared: ChunkValues) -> Any:
            return finish(_batch_of(fields, shared, reader.layout, joined or {}))

        parts = source.dataset().flat_map(without_autograph(split)).take(count)
        return source.finish(parts, without_autograph(batch_of), count)

    def stacks(
        self, rows: RowChoice, finish: Callable[[Batch], Batch], joined: JoinedColumns, source_type: type[ChunkSource]
    ) -> tf.data.Dataset:
        """Like `dataset`, but each element is a chunk's batches, stacked. The features must have fixed shapes."""
        reader = ChunkReader(self._dataset, self.order, self._names, rows, media=self._media)
        self.sources.append(source := source_type(reader, self.steps))

        def stack_of(fields: BatchFields, shared: ChunkValues) -> Batch:
            batch = finish(_batch_of(*as_one_batch(fields, shared, reader.layout), reader.layout, joined))
            leading = tf.unstack(tf.shape(fields.rows))
            return tf.nest.map_structure(lambda values: tf.reshape(values, [*leading, *values.shape[1:]]), batch)

        chunks = source.dataset().take_while(without_autograph(lambda fields, _: tf.size(fields.rows) > 0))
        return without_tuning(chunks.map(without_autograph(stack_of)).prefetch(1))

    @contextlib.contextmanager
    def plain_errors(self) -> Iterator[None]:
        """Raise the original error of a failed read, in place of the `OpError` that wraps it."""
        try:
            yield
        except tf.errors.OpError:
            for source in self.sources:
                if source.failure:
                    raise source.failure from None
            raise


def _batch_of(fields: BatchFields, shared: ChunkValues, layout: BatchLayout, joined: JoinedColumns) -> Batch:
    return Batch(features_of(fields, shared, layout, joined), fields.real, fields.rows, fields.document_starts)
