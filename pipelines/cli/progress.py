"""Showing a job's progress and notes on stderr."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Any

from shardwright.pipelines.core.results import Progress, ProgressCallback
from shardwright.schemas.console import say

_SECONDS_BETWEEN_LINES = 10


class _LogDisplay:
    """Prints a line when a step is done, and one now and then while it runs."""

    def __init__(self) -> None:
        self._time = time.monotonic()

    def update(self, progress: Progress) -> None:
        is_due = progress.done and time.monotonic() - self._time > _SECONDS_BETWEEN_LINES
        if is_due or progress.done == progress.total:
            self._time = time.monotonic()
            say(str(progress))

    def clear(self) -> None:
        pass


class _TerminalDisplay:
    """Shows a progress bar, which leaves nothing behind."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._title = ""

    def update(self, progress: Progress) -> None:
        if self._bar is None:
            self._start()
        if progress.message != self._title:
            self._title = progress.message
            self._bar.reset(self._task, description=self._title, total=progress.total)
        self._bar.update(self._task, completed=progress.done)

    def _start(self) -> None:
        from rich import console, progress

        columns = [progress.TextColumn("{task.description}", markup=False), progress.BarColumn()]
        columns += [progress.MofNCompleteColumn(), progress.TimeElapsedColumn(), progress.TimeRemainingColumn()]
        self._bar = progress.Progress(
            *columns, console=console.Console(stderr=True), transient=True, refresh_per_second=4
        )
        self._title, self._task = "", self._bar.add_task("", total=None)
        self._bar.start()

    def clear(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None


@contextlib.contextmanager
def showing_progress() -> Iterator[ProgressCallback]:
    display = _TerminalDisplay() if sys.stderr.isatty() else _LogDisplay()

    def report(progress: Progress) -> None:
        if progress.total is None:
            display.clear()
            say(progress.template)
        else:
            display.update(progress)

    try:
        yield report
    finally:
        display.clear()
