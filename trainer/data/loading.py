"""`load_dataset`: a split as a `tf.data.Dataset`, in which each pass goes on from the end of the last one.

A pass counts when its last batch is taken. Keras opens iterators that it never uses, may look at a first batch, and
does not ask for a batch beyond the last.
"""

import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.data.ops.map_op import _MapDataset

from shardwright.reader.chunks import ChunkReader
from shardwright.reader.layout import Augmentation, ImageSize
from shardwright.reader.request import open_request
from shardwright.schemas.errors import UsageError, option, quote
from shardwright.trainer.data.batches import Batch, Batches
from shardwright.trainer.data.bridge import ChunkSource, without_autograph
from shardwright.trainer.data.tensors import Tensors, with_shape

DOCUMENT_START = "document_start"
_BEFORE_PASS, _AFTER_PASS = -1, -2
"""The states of an iterator that is at no step."""


def load_dataset(
    manifest: str | os.PathLike[str],
    split: str = "train",
    *,
    batch_size: int,
    shuffle_seed: int | None = None,
    epoch: int = 0,
    epochs: int = 1,
    start_step: int = 0,
    as_supervised: bool = False,
    consecutive: bool = False,
    columns: Iterable[str] | None = None,
    lanes: int = 1,
    rank: int = 0,
    world_size: int = 1,
    drop_remainder: bool = False,
    image_size: ImageSize | None = None,
    augment: Augmentation = False,
) -> tf.data.Dataset:
    """Read a split in verified batches. Every example appears once in each epoch.

    A batch is a dict of tensors, equal to the arrays of `shardwright.reader.read_batches`, which describes the
    arguments that are not listed here. The dataset knows its cardinality. It calls into Python, so it cannot be
    serialized for the tf.data service.

    Once an iteration has reached the last batch, the next one goes on from there. So each of Keras's epochs is the
    next epoch, with its own order and augmentation.

    Args:
        as_supervised: Yield (features, label) pairs. The features are the dict without the label, and without any
            row names unless `columns` lists them. If some labels are missing, `columns` must list `<label>_present`.
        consecutive: Fill each batch, or each lane's part of it, with adjacent records, and shuffle only whole parts.
            The dict also has `document_start`, which is true where a record does not continue the document of the one
            before it.

    Raises:
        ShardwrightError: The manifest cannot be read, or an argument is not valid for the dataset.
            A missing or damaged shard fails the iteration, with a `tf.errors.OpError` that names the file.
    """
    request = open_request(
        manifest,
        split,
        batch_size=batch_size,
        shuffle_seed=shuffle_seed,
        columns=columns,
        lanes=lanes,
        rank=rank,
        world_size=world_size,
        drop_remainder=drop_remainder,
        image_size=image_size,
        augment=augment,
        epoch=epoch,
        epochs=epochs,
        start_step=start_step,
        consecutive=consecutive,
    )
    described, names = request.dataset.manifest, request.columns
    label = described.label if as_supervised else None
    if as_supervised and label is None:
        advice = f"Prepare the dataset with {option('label', 'COLUMN')}."
        raise UsageError(f"{manifest}: as_supervised needs a label. {advice}")
    if consecutive and DOCUMENT_START in described.features:
        raise UsageError(
            f'{manifest}: consecutive adds "{DOCUMENT_START}" to each batch, and a feature has that name. Rename it.'
        )
    if label:
        flag, missing = described.features[label].present, request.order.split.statistics_of(label).missing
        if flag and missing and flag not in (names or ()):
            raise UsageError(
                f"{manifest}: {missing:,} labels of the split {quote(split)} are missing, and as_supervised would give "
                f"them as real ones. List the inputs and {quote(flag)} in columns, and drop the rows where it is 0."
            )
        names = [*(names or described.features.keys() - described.non_inputs), label]

    def finish(batch: Batch) -> Tensors | tuple[Tensors, tf.Tensor]:
        features = dict(batch.features)
        if consecutive:
            features[DOCUMENT_START] = batch.document_starts | (request.order.split.num_documents is None)
        if not label:
            return features
        return {name: value for name, value in features.items() if name != label}, features[label]

    batches = Batches(request.dataset, request.order, request.steps, names, request.media)
    return batches.dataset(request.rows, finish, source_type=PassSource)


class PassSource(ChunkSource):
    """The first pass reads `steps`, and each later one as many steps again."""

    def __init__(self, reader: ChunkReader, steps: range) -> None:
        super().__init__(reader, steps)
        self._initial_step = _BEFORE_PASS
        self._current_start = self._next_start = steps.start

    def finish(self, parts: tf.data.Dataset, batch_of: Callable[..., Any], count: int) -> tf.data.Dataset:
        # `map` would hand each op to another thread, which takes longer than any of them.
        batches = _MapDataset(parts, batch_of, use_inter_op_parallelism=False, force_synchronous=True)
        batches = batches.prefetch(tf.data.AUTOTUNE)
        if count > 1:
            # Every choice is 0, the only dataset. This calls `_end_pass` without running a function for each batch.
            zeros = tf.data.Dataset.from_tensor_slices(tf.zeros(min(count, 1 << 16), tf.int64))
            end = without_autograph(lambda _: with_shape(tf.numpy_function(self._end_pass, [], tf.int64), []))
            # TensorFlow keeps no reference to the choices, and would forget their Python function.
            self._choices = zeros.repeat().take(count - 1).concatenate(tf.data.Dataset.range(1).map(end))
            batches = tf.data.Dataset.choose_from_datasets([batches], self._choices)
        options = tf.data.Options()
        options.experimental_warm_start = False  # An iterator that is never used then reads nothing.
        return (
            batches.apply(tf.data.experimental.assert_cardinality(count))
            .prefetch(0)  # Otherwise TensorFlow adds a buffer here, which could take the last batch unasked.
            .with_options(options)
        )

    def _chunk_at(self, step: np.int64) -> tuple[Any, ...]:
        if step == _AFTER_PASS:
            return self._read_chunk(step, _AFTER_PASS)
        count = len(self._steps)
        if step == _BEFORE_PASS:
            self._current_start = self._next_start
            step = np.int64(self._current_start)
            if count == 1:
                self._end_pass()
        stop = int(step) + count - (int(step) - self._steps.start) % count
        next_step, *fields = self._read_chunk(step, stop)
        return np.int64(_AFTER_PASS) if next_step == stop else next_step, *fields

    def _end_pass(self) -> np.int64:
        with self._guard.reading():
            self._next_start = self._current_start + len(self._steps)
            return np.int64(0)
