"""Following a job through its work folder, since no runner reports anything useful until the end."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from shardwright.pipelines.job import Job, load
from shardwright.pipelines.steps.execution import Progress
from shardwright.schemas.console import say
from shardwright.schemas.io import storage

_LOCAL_SECONDS, _REMOTE_SECONDS = 0.2, 3.0
_PLAIN_LINE_SECONDS = 10


class _Lines:
    """For a log: a line when a stage starts, and then one now and then."""

    def __init__(self) -> None:
        self._title, self._time = "", 0.0

    def update(self, title: str, done: int, total: int) -> None:
        if title != self._title or time.monotonic() - self._time > _PLAIN_LINE_SECONDS:
            self._title, self._time = title, time.monotonic()
            say(f"{title}: {done:,} of {total:,} tasks done")

    def close(self) -> None:
        pass


class _Bar:
    """For a terminal."""

    def __init__(self) -> None:
        from rich import console, progress

        columns = [progress.TextColumn("{task.description}", markup=False), progress.BarColumn()]
        columns += [progress.MofNCompleteColumn(), progress.TimeElapsedColumn(), progress.TimeRemainingColumn()]
        self._bar = progress.Progress(
            *columns, console=console.Console(stderr=True), transient=True, refresh_per_second=4
        )
        self._title, self._task = "Starting", self._bar.add_task("Starting", total=None)
        self._bar.start()

    def update(self, title: str, done: int, total: int) -> None:
        if title != self._title:
            self._title = title
            self._bar.reset(self._task, description=title, total=total)
        self._bar.update(self._task, completed=done)

    def close(self) -> None:
        self._bar.stop()


class _Follower:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._display: Any = _Bar() if sys.stderr.isatty() else _Lines()
        self._stages: dict[str, Progress] = {}
        self._notes: dict[str, list[str]] = {}

    def look(self) -> None:
        self._read_notes()
        for name in self._new("progress", self._stages):
            self._stages[name] = load(self._job.attempt_path(f"progress/{name}"), Progress)
        if self._stages:
            stage = max(self._stages.values(), key=lambda stage: stage.began)
            done = sum(name.endswith(".json") for name in storage.files(stage.folder))
            self._display.update(stage.title, done, stage.total)

    def close(self) -> None:
        self._display.close()
        with contextlib.suppress(storage.StorageError):
            self._read_notes()
        for _, notes in sorted(self._notes.items()):
            for note in notes:
                say(note)

    def _read_notes(self) -> None:
        for name in self._new("notes", self._notes):
            self._notes[name] = load(self._job.attempt_path(f"notes/{name}"), list[str])

    def _new(self, folder: str, known: dict) -> list[str]:
        names = storage.files(self._job.attempt_path(folder))
        return [name for name in names if name.endswith(".json") and name not in known]


@contextlib.contextmanager
def following(job: Job) -> Iterator[None]:
    """Show the job's progress on stderr while the block runs, and its notes afterwards."""
    follower, over = _Follower(job), threading.Event()

    def follow() -> None:
        while not over.wait(_REMOTE_SECONDS if storage.is_remote(job.work) else _LOCAL_SECONDS):
            with contextlib.suppress(storage.StorageError):  # The job deletes its files as it ends.
                follower.look()

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
        follower.close()
