"""Lets the worker processes of one loader read a window once between them.

They need the same blocks, because they take turns at batches. Each reads its portion and publishes it in shared
memory, and copies the other portions from there. There are no locks. Every copied block is checked against its
checksum, and a worker reads for itself any block that fails or that does not come. So a race costs time, but cannot
give wrong data.
"""

import time

import numpy as np

from shardwright.schemas.kernels.ndarrays import Bytes

MAX_WORKERS = 256

_NUM_TABLES = 16
"""Passes over the data that overlap in time then seldom write to the same table."""
_NUM_SLOTS = 2
"""A worker publishes window n + 2 only after it has the others' portions of n + 1, so they are done with n."""
_FINISHED = _NUM_SLOTS
_TABLES_SHAPE = (_NUM_TABLES, MAX_WORKERS, _NUM_SLOTS + 1, 2)
_TABLES_BYTES = 8 * int(np.prod(_TABLES_SHAPE))
_POLL_SECONDS = 0.0005
_MAX_WAIT_SECONDS = 30


class WindowExchange:
    """One worker's end of the exchange, for one pass over the data."""

    @staticmethod
    def bytes_needed(window_bytes: int) -> int:
        """A window may be somewhat larger than its nominal size. Memory that is never written costs nothing."""
        return _TABLES_BYTES + _NUM_SLOTS * 2 * window_bytes

    def __init__(self, shared: Bytes, pass_id: int, worker: int, num_workers: int) -> None:
        """`pass_id` is a positive int64 that the workers agree on, and that differs between passes."""
        self.worker, self.num_workers, self._pass_id = worker, num_workers, pass_id
        # For each worker and slot, the pass and the position of the window in it. One more row marks the worker's end.
        self._table = shared[:_TABLES_BYTES].view(np.int64).reshape(_TABLES_SHAPE)[pass_id % _NUM_TABLES]
        data = shared[_TABLES_BYTES:]
        self._slots = data[: len(data) - len(data) % (num_workers * _NUM_SLOTS)].reshape(num_workers, _NUM_SLOTS, -1)
        self._num_published = 0
        self._is_finished = False
        self._table[worker] = 0

    def publish(self, position: int, portion: Bytes) -> None:
        """Offer this worker's portion of the window that starts at `position`."""
        slot = self._num_published % _NUM_SLOTS
        memory = self._slots[self.worker, slot]
        memory[: len(portion)] = portion[: len(memory)]
        self._table[self.worker, slot, 1] = position
        self._table[self.worker, slot, 0] = self._pass_id
        self._num_published += 1

    def receive(self, position: int, worker: int, portion: Bytes) -> None:
        """Wait for another worker's portion and copy it, unless it will not come. The caller must verify it."""
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        while not self._is_finished and time.monotonic() < deadline:
            rows = self._table[worker].tolist()
            if [self._pass_id, position] in rows[:_NUM_SLOTS]:
                memory = self._slots[worker, rows.index([self._pass_id, position])]
                portion[: len(memory)] = memory[: len(portion)]
                return
            if any(pass_id == self._pass_id and other > position for pass_id, other in rows):
                return
            time.sleep(_POLL_SECONDS)

    def finish(self) -> None:
        """Tell the others that this worker will publish nothing more, and stop waiting for them."""
        self._is_finished = True
        self._table[self.worker, _FINISHED] = self._pass_id, np.iinfo(np.int64).max
