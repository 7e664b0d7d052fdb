"""Feeds a compiled loop, and decides how many steps each call to it makes.

A thread reads chunks ahead of the loop, so that the loop knows which steps cannot fail. tf.data's own prefetching would
not do: a deterministic TensorFlow removes it from any pipeline with a stateful op.
"""

import collections
import dataclasses
import threading
import time
from typing import Any, cast

import numpy as np

from shardwright.reader.chunks import ChunkReader
from shardwright.schemas.errors import ShardwrightError
from shardwright.trainer.data.batches import Batches
from shardwright.trainer.data.bridge import ChunkSource
from shardwright.trainer.models.input_adapter import InputAdapter
from shardwright.trainer.run.callbacks import StopRequest
from shardwright.trainer.training.devices import Devices

CALL_SECONDS = 0.2
"""Python handles a signal only between calls. Its own millisecond for each call is half a percent of this."""
_STOP = -1
_CHUNKS_AHEAD = 4
"""A call covers only batches that have been read already, so this bounds a call at about 16 MiB of them."""


class PacedInput:
    """The batches of some steps on their devices, and the length of the next call that may take them.

    A read that failed inside a call could leave an update half applied, or other workers waiting for ever. So a call
    gets only steps whose batches have been read, and all workers agree on its length before they start it.

    Attributes:
        iterator: Gives each of this process's replicas its slice of the next batch.
        waited: The seconds that the last call had to wait for the reader.
        failure: The error that reading the next batch ended in, if that is why there is no next call.
    """

    def __init__(
        self,
        devices: Devices,
        batches: Batches,
        adapter: InputAdapter,
        stop_request: StopRequest,
        parts: int = 1,
        stacks: bool = False,
    ) -> None:
        """Each replica's rows are padded to a multiple of `parts`. With `stacks`, batches come in stacks."""
        self._devices, self._stop_request = devices, stop_request
        # In stacks, an epoch's last batch is padded to the size of the others, so that XLA compiles only once.
        share = dataclasses.replace(devices.share, parts=batches.order.batch_size if stacks else parts)
        dataset = (batches.stacks if stacks else batches.dataset)(share, adapter, adapter.joined, ReadAheadSource)
        self._source = cast(ReadAheadSource, batches.sources[-1])
        self._dataset = devices.strategy.distribute_datasets_from_function(lambda _: dataset)
        self._step_seconds = CALL_SECONDS
        self.iterator: Any = None
        self.waited = 0.0
        self.failure: ShardwrightError | None = None

    def start(self) -> None:
        """Start reading from the first step. An earlier iterator must have been read to its end."""
        self._source.start()
        self.iterator = iter(self._dataset)

    def steps_in(self, seconds: float) -> int:
        """Estimate how many steps take this long."""
        return max(int(seconds / self._step_seconds), 1)

    def next_call(self, step: int, wanted: int) -> int:
        """Return how many of the `wanted` steps from `step` to run, or 0 if any worker has to stop."""
        count, self.waited = 0, 0.0
        while count == 0:
            began = time.perf_counter()
            try:
                ready = self._source.wait_for(step, CALL_SECONDS)
            except ShardwrightError as failure:
                ready, self.failure = 0, failure
            self.waited += time.perf_counter() - began
            must_stop = self.failure is not None or self._stop_request.signal is not None
            count = self._devices.minimum(_STOP if must_stop else min(wanted, ready))
        return max(count, 0)

    def record(self, steps: int, seconds: float) -> None:
        """Note the time of a call. The estimate falls slowly, because short batches may be followed by long ones."""
        self._step_seconds = max(seconds / steps, self._step_seconds / 2)


class ReadAheadSource(ChunkSource):
    """A source for one iterator at a time. Its thread ends whenever it is far enough ahead, so it needs no cleanup."""

    def __init__(self, reader: ChunkReader, steps: range) -> None:
        super().__init__(reader, steps)
        self._chunks: collections.deque[tuple[Any, ...]] = collections.deque()
        self._changed = threading.Condition()
        self._read_until = steps.start
        self._is_reading = False

    def start(self) -> None:
        """Start reading for a new iterator. An earlier one must have been read to its end."""
        with self._changed:
            self._read_until = self._steps.start
            self._keep_reading()

    def wait_for(self, step: int, timeout: float) -> int:
        """Return how many steps from `step` the iterator can give without failing. Raise if it will fail there."""
        with self._changed:
            self._changed.wait_for(lambda: self._read_until > step or self.failure, timeout)
            if self.failure and self._read_until <= step:
                raise self.failure
            return max(self._read_until - step, 0)

    def _chunk_at(self, step: np.int64) -> tuple[Any, ...]:
        with self._guard.reading(), self._changed:
            if step < self._steps.stop:
                self._changed.wait_for(lambda: self._chunks or not self._is_reading)
                if self._chunks:
                    chunk = self._chunks.popleft()
                    self._keep_reading()
                    return chunk
                if self.failure:
                    raise self.failure
            return self._empty_chunk(step)

    def _wants_more(self) -> bool:
        has_ended = self._read_until >= self._steps.stop or self.failure or self._guard.is_exiting
        return not has_ended and len(self._chunks) < _CHUNKS_AHEAD

    def _keep_reading(self) -> None:
        if not self._is_reading and self._wants_more():
            self._is_reading = True
            threading.Thread(target=self._read, name="shardwright-read-ahead", daemon=True).start()

    def _read(self) -> None:
        goes_on = True
        while goes_on:
            chunk = None
            try:
                chunk = super()._chunk_at(np.int64(self._read_until))
            except Exception as failure:
                self.failure = failure
            with self._changed:
                if chunk:
                    self._chunks.append(chunk)
                    self._read_until = int(chunk[0])
                goes_on = self._is_reading = self._wants_more()
                self._changed.notify_all()
