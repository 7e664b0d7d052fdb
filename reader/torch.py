"""`TorchBatches`: a split as a PyTorch dataset. It is the only module that imports PyTorch."""

import dataclasses
import multiprocessing.context
import multiprocessing.heap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from shardwright.reader import ordering
from shardwright.reader.chunks import ChunkReader
from shardwright.reader.decoding.chunk import batches_of
from shardwright.reader.layout import Augmentation, ImageSize
from shardwright.reader.loading.windows import MAX_WORKERS, WindowExchange
from shardwright.reader.ordering import Order
from shardwright.reader.request import Location, open_request, whole_number
from shardwright.reader.threads import default_threads
from shardwright.schemas.errors import UsageError, literal
from shardwright.schemas.format.permutation import derive_key
from shardwright.schemas.kernels.compiled import warm_up

STATE_VERSION = 2

_PREFETCHED_BATCHES = 3
"""By default a DataLoader asks each worker for two batches at once, and for a third when it hands out the first."""

Tensors = dict[str, Any]


class _Pass(NamedTuple):
    """One worker's part in a pass over the data. A pass without workers is that of worker 0 of 1."""

    worker: int
    num_workers: int
    mark: tuple[int, int, int]
    """`num_moves` when the pass began, a number that its workers agree on, and the epoch that follows it."""


class _SharedMemory:
    """What a dataset shares with its copies in a DataLoader's workers, which may outlive an epoch.

    A pass counts once all its workers have left the same mark, and the pass after it then moves on to the next epoch.
    So no worker can move on before another worker of its own pass has read the position, and no lock is needed.

    Attributes:
        numbers: One record. `epoch` and `step` are where the current pass began, or where the next will begin.
            `is_chosen` is true from `set_epoch` until a batch is read. `num_moves` counts the calls that set the
            position, which make earlier marks void. `worker_passes` counts the passes that workers have begun.
        exchange: The memory of a `WindowExchange`.
    """

    _NUMBERS = np.dtype(
        [
            *((name, np.int64) for name in ("epoch", "step", "is_chosen", "num_moves", "worker_passes")),
            *((name, np.int64) for name in ("ordering", "min_batch_size")),
            ("marks", np.int64, (MAX_WORKERS, 3)),
        ]
    )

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

    def move_to(self, epoch: int, step: int, is_chosen: bool = False) -> None:
        numbers = self.numbers
        numbers["num_moves"] += 1
        numbers["epoch"], numbers["step"], numbers["is_chosen"] = epoch, step, is_chosen

    def mark(self, this_pass: _Pass) -> None:
        self.numbers["marks"][this_pass.worker :: this_pass.num_workers] = this_pass.mark

    def move_past_counted_pass(self, worker: int = 0, num_workers: int = 1) -> None:
        """Go to the next epoch if the last pass counted, and withdraw this worker's mark."""
        numbers = self.numbers
        marks = numbers["marks"].copy()
        if marks[0, 0] == numbers["num_moves"] and (marks == marks[0]).all():
            numbers["epoch"], numbers["step"], numbers["is_chosen"] = marks[0, 2], 0, False
        numbers["marks"][worker::num_workers] = 0

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A worker that is being spawned gets the same memory. Any other copy gets memory of its own."""
        if multiprocessing.context.get_spawning_popen() is None:
            return _SharedMemory, (len(self.exchange), self.numbers.tobytes())
        return super().__reduce_ex__(protocol)


class TorchBatches(IterableDataset):
    """This rank's part of each batch of one epoch. A batch is a dict of tensors, in which strings are lists of bytes.

    Iterate it directly, or through `loader()`, or give it to a DataLoader with `batch_size=None`. The batches are those
    of `read_batches`, which describes the arguments, for any number of workers.

    Each pass is the next epoch, unless `set_epoch` chooses another. A look at only the first batch is not a pass.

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
        }
        self._shared = _SharedMemory(WindowExchange.bytes_needed(request.order.window_bytes))
        self._num_passes = self._counted_passes = 0
        self._is_in_counting_loader = False
        self._worker_state: tuple[int, int] | None = None
        self._loaded_end: int | None = None  # The epoch of a loaded state whose loop had ended.
        self._last_order = request.order
        self._keep_order(request.order)
        self._move_to(whole_number("epoch", epoch, 0), 0)
        warm_up()  # Otherwise every forked worker would pay for it, in every epoch.

    def __len__(self) -> int:
        """The number of batches in a whole epoch."""
        return self._order.steps_per_epoch

    @property
    def epoch(self) -> int:
        """The current epoch's number."""
        return int(self._shared.numbers["epoch"])

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. A position that was loaded for this same epoch is kept."""
        epoch = whole_number("epoch", epoch, 0)
        self._shared.move_past_counted_pass()
        step = int(self._shared.numbers["step"]) if epoch == self.epoch else 0
        if epoch == self._loaded_end == self.epoch - 1:
            step = len(self)
        self._move_to(epoch, step, is_chosen=True)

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
        return {
            "format_version": STATE_VERSION,
            "epoch": self._epoch,
            "step": self._step,
            "ended": self._has_ended,
            **self._order_fields,
            "ordering": self._order.version,
            "min_batch_size": self._order.min_batch_size,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a saved position. The numbers of ranks and workers may have changed."""
        for name, newest in ("format_version", STATE_VERSION), ("ordering", ordering.VERSION):
            if not isinstance(version := state.get(name), int) or version > newest:
                raise UsageError(
                    f"The state has {name} {literal(version)}, and this Shardwright knows up to {newest}. "
                    "Pass what TorchBatches.state_dict() returned, or upgrade Shardwright."
                )
        for name, value in self._order_fields.items():
            if state.get(name) != value:
                raise UsageError(
                    f"The state was saved with {name} {literal(state.get(name))}, and these batches have "
                    f"{literal(value)}, which gives another order. Open the same dataset with the same arguments, "
                    "or start a new epoch with set_epoch instead of loading the state."
                )
        epoch, min_batch_size = whole_number("epoch", state.get("epoch"), 0), state.get("min_batch_size", 1)
        saved = dataclasses.replace(
            self._request.order,
            version=state["ordering"],
            min_batch_size=whole_number("min_batch_size", min_batch_size, 1),
        )
        # With fewer ranks, an epoch's last batches stay as they were cut, so that no example is left out.
        order = dataclasses.replace(saved, min_batch_size=max(saved.min_batch_size, self._request.rows.world_size))
        if get_worker_info():
            self._keep_order(order)
            self._worker_state = epoch, whole_number("step", state.get("step"))
            return
        if (step := whole_number("step", state.get("step"), 0)) > saved.steps_per_epoch:
            raise UsageError(
                f"The state is at step {step:,}, and an epoch has {saved.steps_per_epoch:,}. Load an earlier one."
            )
        self._keep_order(order)
        if self._has_chosen_after(epoch):
            self._move_to(self.epoch, 0, is_chosen=True)
        elif state.get("ended") and not (self._shared.numbers["is_chosen"] and self.epoch == epoch):
            self._move_to(epoch + 1, 0)
            self._loaded_end = epoch
        else:
            self._move_to(epoch, order.step_at(saved.start_of(step)))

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
        this_pass, may_count = self._begin_pass(worker, num_workers), not self._is_in_counting_loader
        if self._worker_state:
            this_pass, may_count = self._resume_worker(this_pass, *self._worker_state)
        if info is None:
            self._counted_passes = max(self._counted_passes, int(numbers["worker_passes"]))
        elif worker == 0:
            numbers["worker_passes"] += 1
        exchange = None
        if num_workers > 1:
            pass_id = derive_key(*this_pass.mark) % 2**62 + 1
            exchange = WindowExchange(self._shared.exchange, pass_id, worker, num_workers)
        threads = self._threads or max(default_threads() // num_workers, 1)
        reader = ChunkReader(request.dataset, self._order, request.columns, request.rows, threads, request.media)
        # A DataLoader takes batches from its workers in turn, starting with worker 0.
        first = self._epoch * len(self)
        steps = range(first + self._step + worker, first + len(self), num_workers)
        batches = _tensors(reader, steps, exchange)
        if may_count and info and not steps:
            self._shared.mark(this_pass)  # The loader may never ask this worker for a batch.
            may_count = False
        if not may_count:
            return self._handed_out(batches, num_workers)
        needed = self._batches_to_count(len(steps), _PREFETCHED_BATCHES if info else 1)
        return self._handed_out(batches, num_workers, this_pass, needed)

    @property
    def _order(self) -> Order:
        """The order of the state that was loaded last, perhaps by another process."""
        numbers = self._shared.numbers
        version, min_batch_size = int(numbers["ordering"]), int(numbers["min_batch_size"])
        if (self._last_order.version, self._last_order.min_batch_size) != (version, min_batch_size):
            self._last_order = dataclasses.replace(self._last_order, version=version, min_batch_size=min_batch_size)
        return self._last_order

    def _keep_order(self, order: Order) -> None:
        numbers = self._shared.numbers
        numbers["ordering"], numbers["min_batch_size"] = order.version, order.min_batch_size

    def _move_to(self, epoch: int, step: int, is_chosen: bool = False) -> None:
        self._shared.move_to(epoch, step, is_chosen)
        self._epoch, self._step, self._has_ended = epoch, step, False
        self._loaded_end = None
        self._counted_passes = max(self._counted_passes, int(self._shared.numbers["worker_passes"]))

    def _has_chosen_after(self, epoch: int) -> bool:
        """Whether a state of this epoch is out of date. StatefulDataLoader loads its state after `set_epoch`."""
        return bool(self._shared.numbers["is_chosen"]) and self.epoch > epoch

    def _begin_pass(self, worker: int = 0, num_workers: int = 1) -> _Pass:
        numbers, info = self._shared.numbers, get_worker_info()
        if not self._is_in_counting_loader:
            self._shared.move_past_counted_pass(worker, num_workers)
        self._epoch, self._step, self._has_ended = self.epoch, int(numbers["step"]), False
        self._num_passes += 1
        pass_id = derive_key(info.seed - worker if info else 0, self._num_passes) >> 1
        return _Pass(worker, num_workers, (int(numbers["num_moves"]), pass_id, self._epoch + 1))

    def _resume_worker(self, this_pass: _Pass, epoch: int, step: int) -> tuple[_Pass, bool]:
        """Go to a state that StatefulDataLoader saved for this worker. Also return whether the pass may count.

        If its saved loop had ended, that loader begins a pass, drops it, and begins another. The first must not use up
        an epoch that was chosen.
        """
        numbers, (worker, num_workers, (num_moves, pass_id, _)) = self._shared.numbers, this_pass
        self._worker_state = None
        if self._has_chosen_after(epoch):
            # The loader goes on with the worker whose turn it was.
            self._step = (step + worker - len(self)) % num_workers - worker
            return this_pass, False
        may_count = not (numbers["is_chosen"] and self.epoch == epoch and step + worker >= len(self))
        numbers["is_chosen"] &= self.epoch == epoch
        numbers["epoch"], numbers["step"] = epoch, 0
        self._epoch, self._step = epoch, step
        return this_pass._replace(mark=(num_moves, pass_id, epoch + 1)), may_count

    def _batches_to_count(self, num_batches: int, in_a_look: int) -> int:
        """How many batches make a pass count. An epoch that was chosen is kept until it has been read whole."""
        return num_batches if self._shared.numbers["is_chosen"] else min(num_batches, in_a_look + 1)

    def _handed_out(
        self, batches: Iterator[Any], stride: int, this_pass: _Pass | None = None, needed: int = 0
    ) -> Iterator[Any]:
        """Keep the position up to date, and mark `this_pass` at its batch number `needed`."""
        if this_pass and not needed:
            self._shared.mark(this_pass)
        for count, batch in enumerate(batches, 1):
            # In a worker this is the step to restart that worker from, which torchdata's StatefulDataLoader saves.
            self._step += stride
            if count == 1:
                self._shared.numbers["is_chosen"] = False
            if this_pass and count == needed:
                self._shared.mark(this_pass)
            yield batch
        self._has_ended = True


def _tensors(reader: ChunkReader, steps: range, exchange: WindowExchange | None) -> Iterator[Tensors]:
    for chunk in reader.chunks(steps, exchange):
        for batch in batches_of(chunk, reader.layout):
            yield {name: a.tolist() if a.dtype == object else torch.from_numpy(a) for name, a in batch.items()}


class _CountingLoader(DataLoader):
    """Its own process keeps the position and decides which passes count, and its workers only read."""

    dataset: TorchBatches

    def __iter__(self) -> Any:
        batches = self.dataset
        if not self.num_workers:
            return super().__iter__()
        this_pass = batches._begin_pass()
        needed = batches._batches_to_count(len(batches) - batches._step, 1)
        batches._counted_passes = max(batches._counted_passes, int(batches._shared.numbers["worker_passes"])) + 1
        batches._is_in_counting_loader = True  # The workers' copies keep this value.
        try:
            iterator = super().__iter__()
        finally:
            batches._is_in_counting_loader = False
        return batches._handed_out(iterator, 1, this_pass, needed)

    def state_dict(self) -> dict[str, Any]:
        return self.dataset.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.dataset.load_state_dict(state)


def _process_group() -> tuple[int, int]:
    """Return this process's rank, and the number of processes."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1
