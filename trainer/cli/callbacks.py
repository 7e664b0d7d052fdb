"""Connects training and inference to the terminal and to signals."""

import contextlib
from collections.abc import Iterator

from shardwright.schemas.console import say
from shardwright.trainer.cli.options import with_flags
from shardwright.trainer.cli.progress import StepDisplay
from shardwright.trainer.cli.signals import stop_on_signal
from shardwright.trainer.run.callbacks import Callbacks, StopRequest


class ConsoleCallbacks(Callbacks):
    """Prints messages and progress on stderr, and asks to stop on SIGTERM or Ctrl-C."""

    def __init__(self, *, show_progress: bool = True) -> None:
        self._show_progress = show_progress
        self._display: StepDisplay | None = None

    def on_message(self, message: str) -> None:
        (self._display.print if self._display else say)(with_flags(message))

    def on_step(self, step: int, examples: float, loss: float | None = None) -> None:
        if self._display:
            self._display.update(step, examples, loss)

    @contextlib.contextmanager
    def track_progress(self, steps_done: int, total_steps: int) -> Iterator[None]:
        self._display = StepDisplay(steps_done, total_steps) if self._show_progress else None
        try:
            with self._display or contextlib.nullcontext():
                yield
        finally:
            self._display = None

    @contextlib.contextmanager
    def watch_for_stop(self) -> Iterator[StopRequest]:
        with stop_on_signal() as request:
            yield request
