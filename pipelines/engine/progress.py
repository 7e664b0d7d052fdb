"""Following a job through its work folder, since no runner reports anything useful until the end."""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from shardwright.pipelines.core.progress import Progress, ProgressCallback
from shardwright.pipelines.engine.job import Job, load, save
from shardwright.pipelines.engine.step import Step
from shardwright.schemas.io import storage

_LOCAL_POLL_SECONDS, _REMOTE_POLL_SECONDS = 0.2, 3.0


@dataclass(frozen=True)
class _Announcement:
    """A round of tasks that has begun. Its finished tasks are the receipts in `folder`."""

    title: str
    folder: str
    total: int
    began: float


def _announcement_path(step: Step, subfolder: str) -> str:
    return step.job.attempt_path(f"progress/{step.name}-{subfolder}.json")


def announce(step: Step, subfolder: str, title: str, total: int) -> None:
    """Tell the launcher that `total` receipts will appear in a subfolder of the step's folder."""
    announcement = _Announcement(title, storage.join(step.folder, subfolder), total, time.time())
    save(_announcement_path(step, subfolder), announcement)


def is_announced(step: Step, subfolder: str) -> bool:
    return storage.exists(_announcement_path(step, subfolder))


class _Follower:
    def __init__(self, job: Job, report: ProgressCallback) -> None:
        self._job, self._report = job, report
        self._announcements: dict[str, _Announcement] = {}
        self._notes: dict[str, list[str]] = {}
        self._done: dict[str, int] = {}

    def poll(self) -> None:
        self._read_notes()
        self._read_announcements()
        for name in self._in_order()[-1:]:
            self._report_rounds(self._in_order()[:-1])
            self._advance(name, sum(file.endswith(".json") for file in storage.files(self._announcements[name].folder)))

    def report_end(self) -> None:
        """Every round of a job that has ended is complete, though its receipts are gone."""
        with contextlib.suppress(storage.StorageError):
            self._read_announcements()
        self._report_rounds(self._in_order())

    def _read_announcements(self) -> None:
        for name in self._new_files("progress", self._announcements):
            self._announcements[name] = load(self._job.attempt_path(f"progress/{name}"), _Announcement)

    def _in_order(self) -> list[str]:
        return sorted(self._announcements, key=lambda name: self._announcements[name].began)

    def _report_rounds(self, finished: list[str]) -> None:
        for name in finished:
            self._advance(name, self._announcements[name].total)

    def _advance(self, name: str, done: int) -> None:
        if done > self._done.get(name, -1):
            self._done[name] = done
            self._report(Progress(self._announcements[name].title, done, self._announcements[name].total))

    def report_notes(self) -> None:
        with contextlib.suppress(storage.StorageError):
            self._read_notes()
        for _, notes in sorted(self._notes.items()):
            for note in notes:
                self._report(Progress(note))

    def _read_notes(self) -> None:
        for name in self._new_files("notes", self._notes):
            self._notes[name] = load(self._job.attempt_path(f"notes/{name}"), list[str])

    def _new_files(self, folder: str, known: dict) -> list[str]:
        names = storage.files(self._job.attempt_path(folder))
        return [name for name in names if name.endswith(".json") and name not in known]


def notes_of(job: Job) -> list[str]:
    """The notes that a job's steps have left."""
    notes: list[str] = []
    _Follower(job, lambda note: notes.append(note.message)).report_notes()
    return notes


def run_and_follow(job: Job, run: Callable[[], bool], report: ProgressCallback) -> bool:
    """Call `run`, which says whether the job has finished. Report progress meanwhile, and the notes afterwards."""
    follower, over = _Follower(job, report), threading.Event()

    def follow() -> None:
        while not over.wait(_REMOTE_POLL_SECONDS if storage.is_remote(job.work) else _LOCAL_POLL_SECONDS):
            with contextlib.suppress(storage.StorageError):  # The job deletes its files as it ends.
                follower.poll()

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    has_finished = False
    try:
        has_finished = run()
        return has_finished
    finally:
        over.set()
        thread.join()
        if has_finished and not job.state().is_running:
            follower.report_end()
        follower.report_notes()
