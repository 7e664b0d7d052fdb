"""Feeds a compiled loop, and decides how many steps each call to it makes."""

import dataclasses
import time
from typing import Any, cast

from shardwright.schemas.errors import ShardwrightError
from shardwright.trainer.data.batches import Batches
from shardwright.trainer.data.read_ahead import ReadAheadSource
from shardwright.trainer.models.input_adapter import InputAdapter
from shardwright.trainer.run.callbacks import StopRequest
from shardwright.trainer.train.devices import Devices

CALL_SECONDS = 0.2
"""Python handles a signal only between calls. Its own millisecond for each call is half a percent of this."""
_STOP = -1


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
