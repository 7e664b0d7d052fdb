"""Progress on stderr: a bar on a terminal, and a plain line from time to time anywhere else."""

import datetime
import sys
import time
from types import TracebackType

import rich.console
import rich.progress

from shardwright.schemas.console import say
from shardwright.schemas.errors import printable

_FIRST_LINE_SECONDS = 5
_LINE_SECONDS = 30
_MEMORY = 0.98
"""The rate and the loss are averages in which a step counts this much less than the next."""


class Progress:
    def __init__(self, done: int, total: int, *, silent: bool = False) -> None:
        self._total = total
        self._silent = silent
        self._last_step: float | None = None
        self._next_line = time.monotonic() + _FIRST_LINE_SECONDS
        self._sums = dict.fromkeys(("steps", "seconds", "examples", "loss"), 0.0)
        self._bar = None
        if sys.stderr.isatty() and not silent:
            self._bar = rich.progress.Progress(
                rich.progress.BarColumn(bar_width=16),
                rich.progress.TextColumn("{task.description}", markup=False),
                console=rich.console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,
                refresh_per_second=4,
            )
            self._task = self._bar.add_task("starting", total=total, completed=done)

    def __enter__(self) -> "Progress":
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._bar:
            self._bar.stop()

    def say(self, message: str) -> None:
        if self._bar:
            self._bar.console.print(printable(message), markup=False, highlight=False, emoji=False, soft_wrap=True)
        elif not self._silent:
            say(message)

    def advance(self, done: int, examples: float, loss: float | None = None) -> None:
        now, before = time.monotonic(), self._last_step
        self._last_step = now
        if before is None:  # The first step compiles, and says nothing of the rate.
            return
        for name, value in zip(self._sums, (1, now - before, examples, loss or 0), strict=True):
            self._sums[name] = self._sums[name] * _MEMORY + value
        if self._bar:
            self._bar.update(self._task, completed=done, description=self._status(done, loss is not None))
        elif now >= self._next_line:
            self._next_line = now + _LINE_SECONDS
            self.say(self._status(done, loss is not None))

    def _status(self, done: int, with_loss: bool) -> str:
        steps, seconds, examples, loss = self._sums.values()
        left = datetime.timedelta(seconds=round((self._total - done) * seconds / steps))
        parts = [f"step {done:,}/{self._total:,}", f"{examples / seconds:,.0f} examples/s", f"{left} left"]
        if with_loss:
            parts.insert(1, f"loss {loss / steps:.4f}")
        return "  ".join(parts)
