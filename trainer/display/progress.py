"""Connects training and inference to the terminal or a notebook, and to signals."""

import contextlib
import datetime
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import rich.console
import rich.progress

from shardwright.schemas.console import say, show
from shardwright.schemas.errors import printable, spell_options
from shardwright.trainer.run.callbacks import Callbacks, StopRequest

_FIRST_LINE_SECONDS = 5
_LINE_INTERVAL_SECONDS = 30
_SMOOTHING = 0.98
"""The decay, per report, of the exponential moving averages of the throughput and the loss."""
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
IGNORED_WARNINGS = (
    # A GRU uses the mask that it is given, and then warns that it does not pass the mask on.
    "Layer .* was passed an input with a mask",
    # A feature's name may contain a slash but a layer's may not. Keras still matches the inputs by their keys.
    "When providing `inputs` as a dict",
)


class ConsoleCallbacks(Callbacks):
    """Prints messages and progress on stderr, and asks to stop on SIGTERM or Ctrl-C."""

    def __init__(self, spell: Callable[[str], str] = spell_options, *, show_progress: bool = True) -> None:
        """`spell` writes a message's options as flags, or as keywords."""
        self._spell, self._show_progress = spell, show_progress
        self._display: StepDisplay | None = None

    def on_message(self, message: str) -> None:
        (self._display.print if self._display else show if _is_notebook() else say)(self._spell(message))

    def on_step(self, step: int, examples: float, loss: float | None = None) -> None:
        if self._display:
            self._display.update(step, examples, loss)

    @contextlib.contextmanager
    def track_progress(self, steps_done: int, total_steps: int) -> Iterator[None]:
        self._display = StepDisplay(steps_done, total_steps) if self._show_progress else None
        bar = self._display.bar if self._display else None
        try:
            with bar or contextlib.nullcontext():
                yield
        finally:
            self._display = None

    @contextlib.contextmanager
    def watch_for_stop(self) -> Iterator[StopRequest]:
        """Record a signal in the yielded request instead of exiting. After that, Ctrl-C ends the work at once."""
        request = StopRequest()

        def handle(number: int, frame: Any) -> None:
            request.signal = number
            signal.signal(signal.SIGINT, signal.default_int_handler if _is_notebook() else signal.SIG_DFL)

        may_handle = threading.current_thread() is threading.main_thread()
        previous_handlers = {number: signal.signal(number, handle) for number in _SIGNALS if may_handle}
        try:
            yield request
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)


class SilentCallbacks(ConsoleCallbacks):
    def __init__(self) -> None:
        super().__init__(show_progress=False)

    def on_message(self, message: str) -> None:
        """Show nothing."""


def _is_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class StepDisplay:
    """Shows the step, the loss, the throughput and the time left. On a terminal, enter its `bar` to draw it."""

    def __init__(self, done: int, total: int) -> None:
        self._done, self._total = done, total
        self._last_step_time: float | None = None
        self._next_line_time = time.monotonic() + _FIRST_LINE_SECONDS
        self._sums = dict.fromkeys(("steps", "seconds", "examples", "loss"), 0.0)
        self.bar = self._cell = None
        if _is_notebook():
            self._cell = sys.modules["IPython"].display.display({"text/plain": "starting"}, raw=True, display_id=True)
        elif sys.stderr.isatty():
            self.bar = rich.progress.Progress(
                rich.progress.BarColumn(bar_width=16),
                rich.progress.TextColumn("{task.description}", markup=False),
                console=rich.console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,
                refresh_per_second=4,
            )
            self._task = self.bar.add_task("starting", total=total, completed=done)

    def print(self, message: str) -> None:
        """Print a line without disturbing the bar."""
        if self.bar:
            self.bar.console.print(printable(message), markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            (show if self._cell else say)(message)

    def update(self, done: int, examples: float, loss: float | None = None) -> None:
        now, previous = time.monotonic(), self._last_step_time
        steps, self._done, self._last_step_time = done - self._done, done, now
        if previous is None:  # The first step includes compilation, so it is left out of the averages.
            return
        for name, value in zip(self._sums, (steps, now - previous, examples, steps * (loss or 0)), strict=True):
            self._sums[name] = self._sums[name] * _SMOOTHING + value
        if self.bar:
            self.bar.update(self._task, completed=done, description=self._status(done, loss is not None))
        elif self._cell:
            self._cell.update({"text/plain": self._status(done, loss is not None)}, raw=True)
        elif now >= self._next_line_time:
            self._next_line_time = now + _LINE_INTERVAL_SECONDS
            self.print(self._status(done, loss is not None))

    def _status(self, done: int, with_loss: bool) -> str:
        steps, seconds, examples, loss = self._sums.values()
        left = datetime.timedelta(seconds=round((self._total - done) * seconds / steps))
        parts = [f"step {done:,}/{self._total:,}", f"{examples / seconds:,.0f} examples/s", f"{left} left"]
        if with_loss:
            parts.insert(1, f"loss {loss / steps:.4f}")
        return "  ".join(parts)
