"""`read_batches`: a split as batches of NumPy arrays."""

from collections.abc import Iterable, Iterator

from shardwright.reader.chunks import ChunkReader
from shardwright.reader.decoding.chunk import Arrays, batches_of
from shardwright.reader.layout import Augmentation, ImageSize
from shardwright.reader.request import Location, open_request, whole_number


class NumpyBatches:
    """A sequence of batches that knows its length. Every iteration gives the same batches, and it can be pickled."""

    def __init__(self, reader: ChunkReader, steps: range) -> None:
        self._reader, self._steps = reader, steps

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[Arrays]:
        for chunk in self._reader.chunks(self._steps):
            yield from batches_of(chunk, self._reader.layout)


def read_batches(
    manifest: Location,
    split: str = "train",
    *,
    batch_size: int,
    shuffle_seed: int | None = None,
    epoch: int = 0,
    epochs: int = 1,
    start_step: int = 0,
    columns: Iterable[str] | None = None,
    lanes: int = 1,
    rank: int = 0,
    world_size: int = 1,
    drop_remainder: bool = False,
    image_size: ImageSize | None = None,
    augment: Augmentation = False,
    threads: int | None = None,
) -> NumpyBatches:
    """Read a split in verified batches. Every example appears once in each epoch.

    A batch is a dict of NumPy arrays, and strings are `bytes` objects. A variable-length feature is padded at its end,
    and its lengths are under `<name>_length`. The result has a length, and can be iterated many times.
    Packed `ids` come with `ids_segment` and `ids_position`, and the rows of a mixture with their `source`.
    Images are uint8 [batch, height, width, channels]. Audio is a float32 sequence of samples, from -1 to 1.

    Args:
        manifest: The path of a manifest.json, of its folder, or of a mixture. It may be local, `gs://` or `s3://`.
        split: The split's name.
        batch_size: The number of examples in a global batch, summed over all ranks.
        shuffle_seed: Shuffle differently in each epoch, and put examples of similar length in the same batch.
            With None and one lane, examples come in their stored order.
        epoch: The number of the first epoch.
        epochs: The number of epochs to read.
        start_step: Skip this many batches, counted across the epochs, without reading them.
        columns: The features to decode. By default, all of them.
        lanes: Each batch takes `batch_size / lanes` examples from each of this many disjoint parts of the epoch.
            If `world_size` divides it, each rank reads only its share. It changes the order, as the seed does.
        rank: This process's number, from 0. The ranks' batches, joined in rank order, are the global batch.
        world_size: The number of processes. It changes only a last batch with fewer examples than that, which takes
            some from the batch before it, so that no rank's part is empty.
        drop_remainder: Leave out an epoch's last batch if it is smaller.
        image_size: A side, or a height and a width. Each image is cropped to those proportions, and resized. By
            default images keep their size, if all have the same.
        augment: True for random crops and left-right flips, or "crop" or "flip" for one of them. They depend only on
            the seed, the epoch and the example.
        threads: The number of threads that read and decode. By default, one for each core, up to 4.

    Raises:
        ShardwrightError: At the call, if the manifest cannot be read or an argument is not valid. During iteration,
            if a shard is missing or damaged.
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
    )
    threads = None if threads is None else whole_number("threads", threads, 1)
    reader = ChunkReader(request.dataset, request.order, request.columns, request.rows, threads, request.media)
    return NumpyBatches(reader, request.steps)
