"""How training and inference report to their caller, and how the caller asks them to stop."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass
class StopRequest:
    signal: int | None = None
    """The number of the signal that asked for the stop, or None while there has been no request."""


class Callbacks:
    """Reports nothing and never asks to stop. The commands pass a subclass that prints and handles signals."""

    def on_message(self, message: str) -> None:
        """Receive one line of information or a warning. It may hold placeholders from `errors.option`."""

    def on_step(self, step: int, examples: float, loss: float | None = None) -> None:
        """Receive the last step done, from 1, and the examples and mean loss since the previous report."""

    @contextlib.contextmanager
    def track_progress(self, steps_done: int, total_steps: int) -> Iterator[None]:
        """Wrap a loop over batches."""
        yield

    @contextlib.contextmanager
    def watch_for_stop(self) -> Iterator[StopRequest]:
        """Wrap work that checks the yielded request between steps, and saves its state before it stops."""
        yield StopRequest()
