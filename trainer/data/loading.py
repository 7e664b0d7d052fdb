"""A split as a `tf.data.Dataset`: Python reads and verifies records, and TensorFlow slices them into batches."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from shardwright.reader.chunks import ChunkReader, RecordChunk
from shardwright.reader.ordering import Order
from shardwright.schemas.errors import UsageError, option
from shardwright.schemas.format.features import length_name
from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer.data.bridge import ChunkSource, without_autograph
from shardwright.trainer.data.parsing import Parser, Tensors, reserialize

DOCUMENT_START = "document_start"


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


class Batches:
    """Builds the tf.data pipeline for some `steps` of an order. Steps are counted from the start of epoch 0."""

    def __init__(self, dataset: Dataset, order: Order, steps: range, names: Collection[str] | None = None) -> None:
        self.order = order
        self.steps = steps
        self._parser = Parser(dataset.manifest, order.split, names)
        reader = ChunkReader(dataset, order, self._parser.layouts, reserialize)
        self._source = ChunkSource(reader, steps, order.batch_size)

    def dataset(self, share: Share, finish: Callable[[Batch], Any] = lambda batch: batch) -> tf.data.Dataset:
        """Return a dataset with one element for each step and each replica in `share`: `finish` of its slice."""

        def slices_of(chunk: RecordChunk) -> tf.data.Dataset:
            batches = -(-tf.size(chunk.sizes, tf.int64) // self.order.batch_size)
            slice_at = without_autograph(lambda number: self._replica_slice(chunk, number, share))
            return tf.data.Dataset.range(batches * share.count).map(slice_at)

        def parse(inputs: tuple[tf.Tensor, ...], batch: Batch) -> Any:
            parser = self._parser
            return finish(batch._replace(features=parser.unpack(inputs) if parser.layouts else parser.parse(*inputs)))

        return (
            self._source.dataset()
            .flat_map(without_autograph(slices_of))
            .map(without_autograph(parse), num_parallel_calls=tf.data.AUTOTUNE, deterministic=True)
            .apply(tf.data.experimental.assert_cardinality(len(self.steps) * share.count))
            .prefetch(tf.data.AUTOTUNE)
        )

    @contextlib.contextmanager
    def plain_errors(self) -> Iterator[None]:
        """Raise the original `ShardwrightError` of a failed read, in place of the `OpError` that wraps it."""
        try:
            yield
        except tf.errors.OpError:
            if self._source.failure is None:
                raise
            raise self._source.failure from None

    def _replica_slice(
        self, chunk: RecordChunk, number: tf.Tensor, share: Share
    ) -> tuple[tuple[tf.Tensor, ...], Batch]:
        """Cut one replica's slice out of a chunk. Return the parser's input, and the batch without its features."""
        first = number // share.count * self.order.batch_size
        batch = chunk.map_arrays(lambda array: array[first : first + self.order.batch_size])
        max_lengths = tf.reduce_max(batch.lengths, axis=0)
        count = tf.size(batch.sizes)
        rows_per_replica = -(-count // share.replicas)
        rows = tf.range(rows_per_replica)
        if share.replicas > 1:
            rows += (share.first + tf.cast(number % share.count, tf.int32)) * rows_per_replica
            batch = batch.map_arrays(lambda array: tf.gather(array, tf.minimum(rows, count - 1)))
        without_features = Batch({}, rows < count, rows, batch.document_starts)
        if batch.matrices:
            return batch.matrices, without_features
        return (tf.strings.substr(batch.data, batch.starts, batch.sizes), batch.lengths, max_lengths), without_features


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
) -> tf.data.Dataset:
    """Read a split in batches. Every example appears once in each epoch, and an epoch's last batch may be smaller.

    A batch is a dict of tensors. A variable-length feature is padded at its end, and its lengths are under
    `<name>_length`. The dataset knows its cardinality, and iterating it twice gives the same batches.
    It calls into Python, so it cannot be serialized for the tf.data service.

    Args:
        manifest: The path of a manifest.json or of its folder. It may be local, `gs://` or `s3://`.
        split: The split's name.
        batch_size: The number of examples in a batch.
        shuffle_seed: Shuffle differently in each epoch, and put examples of similar length in the same batch.
            With None, examples come in their stored order.
        epoch: The number of the first epoch.
        epochs: The number of epochs to read.
        start_step: Skip this many batches, counted across the epochs, without reading them.
        as_supervised: Yield (features, label) pairs. The features are the dict without the label, and without any
            row names.
        consecutive: Fill each batch with adjacent records, and shuffle only whole batches. The dict also has
            `document_start`, which is true where a record does not continue the document of the one before it.

    Raises:
        ShardwrightError: The manifest cannot be read, or an argument is not valid for the dataset.
            A missing or damaged shard fails the iteration, with a `tf.errors.OpError` that names the file.
    """
    counts = {"batch_size": (batch_size, 1), "epoch": (epoch, 0), "epochs": (epochs, 0)}
    for name, (value, minimum) in (counts | {"start_step": (start_step, 0)}).items():
        if value < minimum:
            raise UsageError(f"{name} is {value}. It must be at least {minimum}.")
    dataset = Dataset.open(manifest)
    label = dataset.manifest.label
    if as_supervised and label is None:
        advice = f"Prepare the dataset with {option('label', 'COLUMN')}."
        raise UsageError(f"{manifest}: as_supervised needs a label. {advice}")
    if consecutive and DOCUMENT_START in dataset.manifest.features:
        raise UsageError(
            f'{manifest}: consecutive adds "{DOCUMENT_START}" to each batch, and a feature has that name. Rename it.'
        )
    # The seed is hashed by its repr, so a NumPy integer would give a different order than the equal int.
    seed = None if shuffle_seed is None else int(shuffle_seed)
    order = Order(dataset.split(split), int(batch_size), seed, consecutive)
    steps = range(epoch * order.steps_per_epoch, (epoch + epochs) * order.steps_per_epoch)
    if start_step > len(steps):
        raise UsageError(f"start_step is {start_step}, but there are only {len(steps)} steps. Increase epochs.")

    def finish(batch: Batch) -> Tensors | tuple[Tensors, tf.Tensor]:
        features = dict(batch.features)
        if consecutive:
            features[DOCUMENT_START] = batch.document_starts | (order.split.num_documents is None)
        if not (as_supervised and label):
            return features
        left_out = {key for name in dataset.manifest.non_inputs for key in (name, length_name(name))} | {label}
        return {name: value for name, value in features.items() if name not in left_out}, features[label]

    return Batches(dataset, order, steps[start_step:]).dataset(Share(), finish)
