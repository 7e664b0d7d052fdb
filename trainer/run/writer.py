"""Writes a run's metrics and checkpoints on a thread of its own, so that training does not wait for storage."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.io.lease import Lease
from shardwright.trainer.run.checkpoints import Arrays, TrainingState, Variables, snapshot
from shardwright.trainer.run.folder import Run
from shardwright.trainer.run.metrics import MetricsLine, MetricsLog

_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 60, 300
_MAX_CHECKPOINT_SHARE = 0.02


def divergence_error(run: Run, what: str) -> ShardwrightError:
    steps = run.checkpoints.steps()
    saved = f"The checkpoint of step {steps[-1]:,} is kept" if steps else "No checkpoint was written"
    return ShardwrightError(
        f"{run.folder}: {what}, so the run stops. {saved}. "
        f"Start a new run with a lower {option('learning_rate')}, or with {option('clip_norm')}."
    )


class RunWriter:
    """Writes in the order of the calls, and writes nothing after a failure, which a later call raises.

    A kill therefore leaves what it would have left a moment earlier: no checkpoint is ever ahead of the log.
    """

    def __init__(self, run: Run, state: TrainingState, lease: Lease | None = None) -> None:
        self._run, self._lease = run, lease
        self._log = MetricsLog(run, state.step - (state.unevaluated is not None))
        self._thread = ThreadPoolExecutor(1, "shardwright-writer")
        self._last = self._last_checkpoint = self._thread.submit(lambda: None)
        self._saved_at = time.monotonic()
        self._checkpoint_seconds = 0.0

    @property
    def checkpoint_interval(self) -> float:
        """The seconds between checkpoints. By default they are as frequent as the cost of the last one allows."""
        if minutes := self._run.settings.checkpoint_minutes:
            return 60 * minutes
        affordable = self._checkpoint_seconds / _MAX_CHECKPOINT_SHARE
        return min(max(affordable, _MIN_INTERVAL_SECONDS), _MAX_INTERVAL_SECONDS)

    @property
    def is_checkpoint_overdue(self) -> bool:
        return time.monotonic() - self._saved_at >= self.checkpoint_interval

    def log(self, lines: Iterable[MetricsLine]) -> None:
        """Append lines to the log. They are iterated on the writing thread."""
        self._submit(lambda: self._log.append(lines))

    def checkpoint(self, state: TrainingState, variables: Variables) -> None:
        """Copy the variables now, and write them later. It waits for the previous checkpoint, to hold only one copy."""
        self._last_checkpoint.result()
        self._saved_at = time.monotonic()
        arrays = snapshot(variables)
        self._last_checkpoint = self._submit(lambda: self._save(state, arrays))

    def flush(self) -> None:
        self._last.result()

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self._thread.shutdown()
            self._check_lease()
            self._log.close()

    def _check_lease(self) -> None:
        if self._lease:
            self._lease.renew()

    def _save(self, state: TrainingState, arrays: Arrays) -> None:
        self._log.sync()
        if not self._run.checkpoints.save(state, arrays, self._run.settings.keep_checkpoints):
            raise divergence_error(self._run, f"the weights are not finite after step {state.step:,}")
        self._checkpoint_seconds = time.monotonic() - self._saved_at

    def _submit(self, write: Callable[[], None]) -> Future[None]:
        previous = self._last
        if previous.done():
            previous.result()

        def write_unless_failed() -> None:
            previous.result()
            self._check_lease()
            write()

        self._last = self._thread.submit(write_unless_failed)
        return self._last
