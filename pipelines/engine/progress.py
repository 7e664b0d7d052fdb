"""Following a job through its work folder, since no runner reports anything useful until the end."""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from shardwright.pipelines.core.results import Progress, ProgressCallback
from shardwright.pipelines.engine.job import Job, load, save
from shardwright.pipelines.engine.step import Exchange, Step
from shardwright.schemas.io import storage

_LOCAL_POLL_SECONDS, _REMOTE_POLL_SECONDS = 0.2, 3.0
_COMPILING = "compiling"


@dataclass(frozen=True)
class _Round:
    """Some tasks of a step. The finished ones are the task results in `folder`."""

    title: str
    folder: str
    total: int


@dataclass(frozen=True)
class _Announcement:
    """A step that has begun. Each of its rounds starts once the one before is complete."""

    rounds: list[_Round]
    began: float


def announce(step: Step, num_tasks: int) -> None:
    """Tell the launcher which results will appear.

    It is called once, before the tasks start, because Cloud Storage takes only one write a second to a name.
    """
    rounds = [_Round(step.title, storage.join(step.folder, "tasks"), num_tasks)]
    if isinstance(step, Exchange) and step.num_keys:
        rounds.append(_Round(step.gather_title, storage.join(step.folder, "keys"), step.num_keys))
    save(_announcement_path(step), _Announcement(rounds, time.time()), durable=False)


def is_announced(step: Step) -> bool:
    return storage.exists(_announcement_path(step))


def _announcement_path(step: Step) -> str:
    return step.job.attempt_path(f"progress/{step.name}.json")


def announce_compiling(job: Job) -> None:
    """Tell the launcher why a worker on its own machine is slow to begin."""
    with contextlib.suppress(storage.StorageError):
        storage.write(job.attempt_path(_COMPILING), b"")


class _Follower:
    def __init__(self, job: Job, report: ProgressCallback) -> None:
        self._job, self._report = job, report
        self._announcements: dict[str, _Announcement] = {}
        self._notes: dict[str, list[str]] = {}
        self._done: dict[_Round, int] = {}

    def poll(self) -> None:
        self._read_new("notes", self._notes, list[str])
        self._read_new("progress", self._announcements, _Announcement)
        steps = self._in_order()
        self._report_complete(steps[:-1])
        for each in steps[-1].rounds if steps else ():
            if self._done.get(each, 0) < each.total:
                self._advance(each, sum(file.endswith(".json") for file in storage.files(each.folder)))
            if self._done[each] < each.total:
                break

    def report_end(self) -> None:
        """Every round of a job that has ended is complete, though its results are gone."""
        with contextlib.suppress(storage.StorageError):
            self._read_new("progress", self._announcements, _Announcement)
        self._report_complete(self._in_order())

    def _in_order(self) -> list[_Announcement]:
        return sorted(self._announcements.values(), key=lambda step: step.began)

    def _report_complete(self, steps: list[_Announcement]) -> None:
        for each in (each for step in steps for each in step.rounds):
            self._advance(each, each.total)

    def _advance(self, tasks: _Round, done: int) -> None:
        if done > self._done.get(tasks, -1):
            self._done[tasks] = done
            self._report(Progress(tasks.title, done, tasks.total))

    def report_notes(self) -> None:
        with contextlib.suppress(storage.StorageError):
            self._read_new("notes", self._notes, list[str])
        for _, notes in sorted(self._notes.items()):
            for note in notes:
                self._report(Progress(note))

    def _read_new(self, folder: str, known: dict, kind: type) -> None:
        for name in storage.files(self._job.attempt_path(folder)):
            if name.endswith(".json") and name not in known:
                known[name] = load(self._job.attempt_path(f"{folder}/{name}"), kind)


def notes_of(job: Job) -> list[str]:
    """The notes that a job's steps have left."""
    notes: list[str] = []
    _Follower(job, lambda note: notes.append(note.message)).report_notes()
    return notes


def run_and_follow(
    job: Job, run: Callable[[], bool], report: ProgressCallback, on_compiling: Callable[[], object]
) -> bool:
    """Call `run`, which says whether the job has finished. Report progress meanwhile, and the notes afterwards."""
    follower, over = _Follower(job, report), threading.Event()

    def follow() -> None:
        while not over.wait(_REMOTE_POLL_SECONDS if storage.is_remote(job.work) else _LOCAL_POLL_SECONDS):
            with contextlib.suppress(storage.StorageError):  # The job deletes its files as it ends.
                follower.poll()
                if job.spills and storage.exists(job.attempt_path(_COMPILING)):  # Only local workers leave it.
                    on_compiling()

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
