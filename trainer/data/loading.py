"""A split as a `tf.data.Dataset`: Python reads and verifies windows, and TensorFlow cuts them into batches."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from shardwright.reader.chunks import ChunkReader, RecordChunk
from shardwright.reader.ordering import Order
from shardwright.schemas.errors import UsageError
from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer.data.bridge import ChunkSource, without_autograph
from shardwright.trainer.data.parsing import Parser, Tensors, reserialize

DOCUMENT_START = "document_start"


class Batch(NamedTuple):
    """One replica's share of a global batch. Each tensor has a row an example."""

    features: Tensors
    real: tf.Tensor
    """False for a row that only repeats another, to give every replica as many rows."""
    rows: tf.Tensor
    """The places of the rows in the global batch."""
    document_starts: tf.Tensor


@dataclass(frozen=True)
class Share:
    """Which of `replicas` equal slices of each batch a process takes."""

    first: int = 0
    count: int = 1
    replicas: int = 1


class Batches:
    """The batches of an order, at `steps`, which are counted from the start of epoch 0."""

    def __init__(self, dataset: Dataset, order: Order, steps: range, names: Collection[str] | None = None) -> None:
        self.order = order
        self.steps = steps
        self._parser = Parser(dataset.manifest, order.split, names)
        self._source = ChunkSource(
            ChunkReader(dataset, order, self._parser.layouts, reserialize), steps, order.batch_size
        )

    def dataset(self, share: Share, finish: Callable[[Batch], Any] = lambda batch: batch) -> tf.data.Dataset:
        """For each step, `finish` of each slice in `share`."""

        def unpack(chunk: RecordChunk) -> tf.data.Dataset:
            batches = -(-tf.size(chunk.sizes, tf.int64) // self.order.batch_size)
            cut = without_autograph(lambda number: self._cut(chunk, number, share))
            return tf.data.Dataset.range(batches * share.count).map(cut)

        def parse(rows: tuple[tf.Tensor, ...], batch: Batch) -> Any:
            parser = self._parser
            return finish(batch._replace(features=parser.split(rows) if parser.layouts else parser.parse(*rows)))

        return (
            self._source.dataset()
            .flat_map(without_autograph(unpack))
            .map(without_autograph(parse), num_parallel_calls=tf.data.AUTOTUNE, deterministic=True)
            .apply(tf.data.experimental.assert_cardinality(len(self.steps) * share.count))
            .prefetch(tf.data.AUTOTUNE)
        )

    @contextlib.contextmanager
    def plain_errors(self) -> Iterator[None]:
        """Raise a failure of reading as it was, and not as the `OpError` that TensorFlow makes of it."""
        try:
            yield
        except tf.errors.OpError:
            if self._source.failure is None:
                raise
            raise self._source.failure from None

    def _cut(self, chunk: RecordChunk, number: tf.Tensor, share: Share) -> tuple[tuple[tf.Tensor, ...], Batch]:
        """A slice of a batch: what the parser takes, and all of it but the features."""
        first = number // share.count * self.order.batch_size
        batch = chunk.map_arrays(lambda column: column[first : first + self.order.batch_size])
        longest = tf.reduce_max(batch.lengths, axis=0)
        count = tf.size(batch.sizes)
        each = -(-count // share.replicas)
        rows = tf.range(each)
        if share.replicas > 1:
            rows += (share.first + tf.cast(number % share.count, tf.int32)) * each
            batch = batch.map_arrays(lambda column: tf.gather(column, tf.minimum(rows, count - 1)))
        unparsed = batch.matrices or (tf.strings.substr(batch.data, batch.starts, batch.sizes), batch.lengths, longest)
        return unparsed, Batch({}, rows < count, rows, batch.document_starts)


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
    """Read a split in batches, with every example once an epoch and an epoch's last batch smaller.

    A batch is a dict of tensors. A variable-length feature is padded at its end, and its lengths are under
    `<name>_length`. The dataset knows its cardinality, and iterating it twice gives the same batches.
    It calls into Python, so it cannot be serialized, as the tf.data service would need.

    Args:
        manifest: The path of a manifest.json or its folder; local, `gs://` or `s3://`.
        split: The split's name.
        batch_size: Examples in a batch.
        shuffle_seed: Shuffle, in another order each epoch, and batch like lengths together.
            With None, examples come in their stored order.
        epoch: The number of the first epoch.
        epochs: How many epochs to give.
        start_step: Leave out this many batches, counted across the epochs, without reading them.
        as_supervised: Give (features, label) pairs. The features are the dict without the label.
        consecutive: Make each batch of adjacent records, and shuffle only whole batches. The dict also has
            `document_start`, which is true where a record is no neighbour of the one before it.

    Raises:
        ShardwrightError: The manifest cannot be read, or an argument does not suit it.
            A missing or damaged shard fails the iteration, with a `tf.errors.OpError` that names the file.
    """
    counts = {"batch_size": (batch_size, 1), "epoch": (epoch, 0), "epochs": (epochs, 0)}
    for name, (value, least) in (counts | {"start_step": (start_step, 0)}).items():
        if value < least:
            raise UsageError(f"{name} is {value}. It must be at least {least}.")
    dataset = Dataset.open(manifest)
    label = dataset.manifest.label
    if as_supervised and label is None:
        raise UsageError(f"{manifest}: as_supervised needs a label. Prepare the dataset with --label.")
    if consecutive and DOCUMENT_START in dataset.manifest.features:
        raise UsageError(f'{manifest}: consecutive needs the name "{DOCUMENT_START}". Rename that feature.')
    # A numpy integer would seed another order than the int that it equals.
    seed = None if shuffle_seed is None else int(shuffle_seed)
    order = Order(dataset.split(split), int(batch_size), seed, consecutive)
    steps = range(epoch * order.steps_per_epoch, (epoch + epochs) * order.steps_per_epoch)
    if start_step > len(steps):
        raise UsageError(f"start_step is {start_step}, but there are only {len(steps)} steps. Raise epochs.")

    def finish(batch: Batch) -> Tensors | tuple[Tensors, tf.Tensor]:
        features = dict(batch.features)
        if consecutive:
            features[DOCUMENT_START] = batch.document_starts | (order.split.num_documents is None)
        return (features, features.pop(label)) if as_supervised and label else features

    return Batches(dataset, order, steps[start_step:]).dataset(Share(), finish)
