"""`TorchBatches`: a split as a PyTorch dataset. It is the only module that imports PyTorch."""

import multiprocessing.context
import multiprocessing.heap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
import torch.distributed
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from shardwright.reader import ordering
from shardwright.reader.chunks import ChunkReader
from shardwright.reader.decoding.chunk import batches_of
from shardwright.reader.loading.exchange import MAX_WORKERS, WindowExchange
from shardwright.reader.media.request import Augmentation, ImageSize
from shardwright.reader.request import Location, open_request, whole_number
from shardwright.reader.threads import default_threads
from shardwright.schemas.errors import UsageError, literal
from shardwright.schemas.format.permutation import derive_key
from shardwright.schemas.kernels.compiled import warm_up

STATE_VERSION = 1

Tensors = dict[str, Any]


class _SharedMemory:
    """What a dataset shares with its copies in a DataLoader's workers, which may outlive an epoch.

    Attributes:
        numbers: One record. `first_steps` has, for each worker, the step at which its next pass begins, and
            `worker_passes` counts the passes that workers have begun.
        exchange: The memory of a `WindowExchange`.
    """

    _NUMBERS = np.dtype([("epoch", np.int64), ("worker_passes", np.int64), ("first_steps", np.int64, MAX_WORKERS)])

    def __init__(self, exchange_bytes: int, numbers: bytes = bytes(_NUMBERS.itemsize)) -> None:
        # `multiprocessing.RawArray` is built on this, but it writes to every page, even if no worker ever starts.
        self._buffer = multiprocessing.heap.BufferWrapper(len(numbers) + exchange_bytes)
        self._buffer.create_memoryview()[: len(numbers)] = numbers

    @property
    def numbers(self) -> np.void:
        return np.frombuffer(self._buffer.create_memoryview(), self._NUMBERS, 1)[0]

    @property
    def exchange(self) -> np.ndarray:
        return np.frombuffer(self._buffer.create_memoryview(), np.uint8, offset=self._NUMBERS.itemsize)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A worker that is being spawned gets the same memory. Any other copy gets memory of its own."""
        if multiprocessing.context.get_spawning_popen() is None:
            return _SharedMemory, (len(self.exchange), self.numbers.tobytes())
        return super().__reduce_ex__(protocol)


class TorchBatches(IterableDataset):
    """This rank's part of each batch of one epoch. A batch is a dict of tensors, in which strings are lists of bytes.

    Iterate it directly, or through `loader()`, or give it to a DataLoader with `batch_size=None`. The batches are those
    of `read_batches`, which describes the arguments, for any number of workers.

    `rank` and `world_size` default to those of `torch.distributed`, so call `init_process_group` first.
    """

    def __init__(
        self,
        manifest: Location,
        split: str = "train",
        *,
        batch_size: int,
        shuffle_seed: int | None = None,
        epoch: int = 0,
        columns: Iterable[str] | None = None,
        lanes: int = 1,
        rank: int | None = None,
        world_size: int | None = None,
        drop_remainder: bool = False,
        image_size: ImageSize | None = None,
        augment: Augmentation = False,
        threads: int | None = None,
    ) -> None:
        self._follows_group = rank is None and world_size is None
        group_rank, group_size = _process_group()
        self._request = request = open_request(
            manifest,
            split,
            batch_size=batch_size,
            shuffle_seed=shuffle_seed,
            columns=columns,
            lanes=lanes,
            rank=group_rank if rank is None else rank,
            world_size=group_size if world_size is None else world_size,
            drop_remainder=drop_remainder,
            image_size=image_size,
            augment=augment,
        )
        self._threads = None if threads is None else whole_number("threads", threads, 1)
        self._order_fields = {
            "generation": request.dataset.manifest.generation,
            "split": split,
            "num_examples": request.order.split.num_examples,
            "batch_size": request.order.batch_size,
            "shuffle_seed": request.order.seed,
            "lanes": request.order.lanes,
            "drop_remainder": request.order.drop_remainder,
            "ordering": ordering.VERSION,
        }
        self._shared = _SharedMemory(WindowExchange.bytes_needed(request.order.window_bytes))
        self._num_passes = self._counted_passes = 0
        self._move_to(whole_number("epoch", epoch, 0), 0)
        warm_up()  # Otherwise every forked worker would pay for it, in every epoch.

    def __len__(self) -> int:
        """The number of batches in a whole epoch."""
        return self._request.order.steps_per_epoch

    @property
    def epoch(self) -> int:
        return int(self._shared.numbers["epoch"])

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next passes. A position that was loaded for this same epoch is kept."""
        epoch = whole_number("epoch", epoch, 0)
        self._move_to(epoch, int(self._shared.numbers["first_steps"][0]) if epoch == self.epoch else 0)

    def loader(self, **options: Any) -> DataLoader:
        """Return a DataLoader that counts the batches that it hands out, so that `state_dict` works with workers.

        `options` are those of DataLoader, such as `num_workers`, `pin_memory` and `collate_fn`.
        """
        if not options.get("in_order", True):
            raise UsageError("in_order is False, so a count of batches would not say which were used. Leave it out.")
        return _CountingLoader(self, batch_size=None, **options)

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch that was handed out. It is the same on every rank."""
        if get_worker_info() is None and self._shared.numbers["worker_passes"] > self._counted_passes:
            raise UsageError(
                "A plain DataLoader does not tell its dataset which of its workers' batches were used. "
                "Replace DataLoader(batches, batch_size=None, ...) with batches.loader(...)."
            )
        return {"format_version": STATE_VERSION, "epoch": self.epoch, "step": self._step, **self._order_fields}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a saved position. The numbers of ranks and workers may have changed."""
        version = state.get("format_version")
        if not isinstance(version, int) or version > STATE_VERSION:
            raise UsageError(
                f"The state has format_version {literal(version)}, and this Shardwright knows up to {STATE_VERSION}. "
                "Pass what TorchBatches.state_dict() returned, or upgrade Shardwright."
            )
        for name, value in self._order_fields.items():
            if state.get(name) != value:
                raise UsageError(
                    f"The state was saved with {name} {literal(state.get(name))}, and these batches have "
                    f"{literal(value)}, which gives another order. Open the same dataset with the same arguments, "
                    "or start a new epoch with set_epoch instead of loading the state."
                )
        epoch, step = (whole_number(name, state.get(name), 0) for name in ("epoch", "step"))
        if step > len(self) and get_worker_info() is None:
            raise UsageError(f"The state is at step {step:,}, and an epoch has {len(self):,}. Load an earlier one.")
        self._move_to(epoch, step)

    def __iter__(self) -> Iterator[Tensors]:
        """Begin a pass now, and not at the first `next`, because a worker that gets no batch must begin it too."""
        request, numbers, info = self._request, self._shared.numbers, get_worker_info()
        worker, num_workers = (info.id, info.num_workers) if info else (0, 1)
        if self._follows_group and _process_group()[1] > request.rows.world_size:
            raise UsageError(
                "TorchBatches was made before torch.distributed was initialized, so every rank would get the same "
                "batches. Make it after init_process_group, or pass rank and world_size."
            )
        if num_workers > MAX_WORKERS:
            raise UsageError(f"num_workers is {num_workers}. It must be at most {MAX_WORKERS}.")
        self._step = int(numbers["first_steps"][worker])
        numbers["first_steps"][worker::num_workers] = 0
        self._num_passes += 1
        exchange = None
        if info is None:
            self._counted_passes = max(self._counted_passes, int(numbers["worker_passes"]))
        elif worker == 0:
            numbers["worker_passes"] += 1
        if info and num_workers > 1:
            pass_id = derive_key(info.seed - worker, self.epoch, self._num_passes) % 2**62 + 1
            exchange = WindowExchange(self._shared.exchange, pass_id, worker, num_workers)
        threads = self._threads or max(default_threads() // num_workers, 1)
        reader = ChunkReader(request.dataset, request.order, request.columns, request.rows, threads, request.media)
        # A DataLoader takes batches from its workers in turn, starting with worker 0.
        first = self.epoch * len(self)
        return self._batches(reader, range(first + self._step + worker, first + len(self), num_workers), exchange)

    def _batches(self, reader: ChunkReader, steps: range, exchange: WindowExchange | None) -> Iterator[Tensors]:
        for chunk in reader.chunks(steps, exchange):
            for batch in batches_of(chunk, reader.layout):
                # In a worker this is the step to restart that worker from, which torchdata's StatefulDataLoader saves.
                self._step += steps.step
                yield {name: a.tolist() if a.dtype == object else torch.from_numpy(a) for name, a in batch.items()}

    def _move_to(self, epoch: int, step: int) -> None:
        numbers, info = self._shared.numbers, get_worker_info()
        numbers["epoch"] = epoch
        numbers["first_steps"][info.id if info else slice(None)] = self._step = step
        self._counted_passes = max(self._counted_passes, int(numbers["worker_passes"]))


class _CountingLoader(DataLoader):
    dataset: TorchBatches

    def __iter__(self) -> Any:
        batches = self.dataset
        if not self.num_workers:
            return super().__iter__()
        numbers = batches._shared.numbers
        batches._step = int(numbers["first_steps"][0])
        batches._counted_passes = max(batches._counted_passes, int(numbers["worker_passes"])) + 1
        return self._counted(super().__iter__())

    def _counted(self, iterator: Iterator[Any]) -> Iterator[Any]:
        for batch in iterator:
            self.dataset._step += 1
            yield batch

    def state_dict(self) -> dict[str, Any]:
        return self.dataset.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.dataset.load_state_dict(state)


def _process_group() -> tuple[int, int]:
    """Return this process's rank, and the number of processes."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1
