"""Turns SIGTERM and Ctrl-C into a request to stop, so that a loop can save its state first."""

import contextlib
import signal
from collections.abc import Iterator
from typing import Any

from shardwright.trainer.run.callbacks import StopRequest

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def stop_on_signal() -> Iterator[StopRequest]:
    """Record a signal in the yielded request instead of exiting. After that, Ctrl-C ends the process at once."""
    request = StopRequest()

    def handle(number: int, frame: Any) -> None:
        request.signal = number
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    previous_handlers = {number: signal.signal(number, handle) for number in _SIGNALS}
    try:
        yield request
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
