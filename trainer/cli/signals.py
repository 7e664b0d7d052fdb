"""Turns SIGTERM and Ctrl-C into a request to stop, so that a loop can save first."""

import contextlib
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@dataclass
class Interruption:
    signal: int | None = None
    """The signal that came, if one did."""


@contextlib.contextmanager
def interruptible() -> Iterator[Interruption]:
    """Note a signal, and go on. Ctrl-C for a second time ends the process at once."""
    interruption = Interruption()

    def note(number: int, frame: Any) -> None:
        interruption.signal = number
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    before = {number: signal.signal(number, note) for number in _SIGNALS}
    try:
        yield interruption
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
