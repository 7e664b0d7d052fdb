"""The four functions that the graph calls for every step: begin, perform, regroup and conclude.

They add what all steps share: receipts that let a rerun skip work, spill files, and failing on the first
fault in input order, whichever worker comes to one first.
"""

import base64
import contextlib
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from shardwright.pipelines.job import Job, load, save
from shardwright.pipelines.steps.base import Exchange, Step
from shardwright.schemas.errors import ShardwrightError, UsageError
from shardwright.schemas.io import storage

OUTCOME = -1
"""The key under which tasks report, and the number of a task that does nothing but keep the graph going."""

_KINDS: dict[str, type[ShardwrightError]] = {
    "usage": UsageError,
    "storage": storage.StorageError,
    "data": ShardwrightError,
}
_MARKER = re.compile(r"\[shardwright:(usage|storage|data):([A-Za-z0-9+/=]*)\]")
_Spans = list[tuple[int, int, int]]
"""The key, offset and size of each parcel in a spill file."""


@dataclass(frozen=True)
class Progress:
    """A stage that has begun. Its finished tasks are the files in `folder`."""

    title: str
    folder: str
    total: int
    began: float


class JobError(Exception):
    """Carries a user's error through any runner, since all of them pass on an exception's text."""


def marked(error: ShardwrightError) -> str:
    kind = next(name for name, kind in _KINDS.items() if isinstance(error, kind))
    return f"[shardwright:{kind}:{base64.b64encode(str(error).encode(errors='backslashreplace')).decode()}] {error}"


def error_in(text: str) -> ShardwrightError | None:
    """The user's error in what a runner said of a failed job."""
    found = _MARKER.search(text)
    return _KINDS[found[1]](base64.b64decode(found[2]).decode()) if found else None


@contextlib.contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except ShardwrightError as error:
        raise JobError(marked(error)) from None


@dataclass(frozen=True)
class Stage:
    """One step of one job. Beam pickles it for its workers."""

    job: Job
    kind: type[Step]

    def begin(self, _: Any) -> Iterator[tuple[int, Any]]:
        with _reported():
            step = self._open()
            total = step.num_tasks() if step else 0
            if step and total:
                _announce(step, "tasks", step.title, total)
        yield from ((task, 0) for task in [*range(total), OUTCOME])

    def perform(self, keyed: tuple[int, Any]) -> Iterator[tuple[int, Any]]:
        """Yields any parcels, and last the task's number and its fault, or an empty string."""
        task, fault = keyed[0], ""
        with _reported():
            step = self._open() if task != OUTCOME else None
            if step and not any(failed < task for failed in self._failed_tasks()):
                try:
                    yield from _perform(step, task)
                except ShardwrightError as error:
                    if type(error) is storage.StorageError:  # It may pass, so let the runner try again.
                        raise
                    fault = marked(error)
                    storage.write(self.job.attempt_path(f"failed/{task}"), b"")
        yield OUTCOME, (task, fault)

    def regroup(self, grouped: tuple[int, Any]) -> Iterator[tuple[int, Any]]:
        """Gather one key's parcels. Outcomes pass through."""
        key, values = grouped
        if key == OUTCOME:
            yield from ((OUTCOME, outcome) for outcome in values)
            return
        with _reported():
            step = self._open()
            if isinstance(step, Exchange) and not self._failed_tasks():
                _gather(step, key, values)
        yield OUTCOME, (OUTCOME, "")

    def conclude(self, grouped: tuple[int, Any]) -> tuple[int, Any]:
        """Takes the tasks' outcomes, and gives none, so that a step without tasks can follow at once."""
        if faults := sorted(outcome for outcome in grouped[1] if outcome[1]):
            raise JobError(faults[0][1])
        with _reported():
            if step := self._open():
                step.conclude()
        return OUTCOME, []

    def _open(self) -> Step | None:
        """None if there is nothing to do, or if the job is over and a runner repeats a task that it lost."""
        if not storage.exists(self.job.plan_path) or storage.exists(self.job.end_path):
            return None
        step = self.kind(self.job)
        return None if step.is_idle else step

    def _failed_tasks(self) -> list[int]:
        return [int(name) for name in storage.files(self.job.attempt_path("failed")) if name.isdigit()]


def _perform(step: Step, task: int) -> Iterator[tuple[int, Any]]:
    receipt = step.receipt_path(task)
    if not (isinstance(step, Exchange) and step.num_keys):
        if not storage.exists(receipt):
            save(receipt, step.work(task), step.receipt_type)
    elif not step.plan.spills:
        parcels = _Scattering(step, task)
        yield from ((key, (task, number, parcel)) for number, (key, parcel) in enumerate(parcels))
        save(receipt, parcels.receipt, step.receipt_type)
    else:
        if not storage.exists(receipt):
            _spill(step, task)
        spans = load(_spill_path(step, task) + ".json", _Spans)
        yield from ((key, (task, offset, size)) for key, offset, size in spans)


class _Scattering:
    """A task's parcels, and afterwards its receipt."""

    def __init__(self, step: Exchange, task: int) -> None:
        self._parcels = step.scatter(task)
        self.receipt: Any = None

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        self.receipt = yield from self._parcels


def _spill_path(step: Step, task: int) -> str:
    return storage.join(step.folder, f"spills/{task}")


def _spill(step: Exchange, task: int) -> None:
    parcels = _Scattering(step, task)
    with storage.create(_spill_path(step, task)) as file:
        spans = [(key, file.tell(), file.write(parcel)) for key, parcel in parcels]
    save(_spill_path(step, task) + ".json", spans, _Spans)
    save(step.receipt_path(task), parcels.receipt, step.receipt_type)


def _gather(step: Exchange, key: int, values: Iterable[tuple[int, int, Any]]) -> None:
    if not storage.exists(_progress_path(step, "keys")):
        _announce(step, "keys", step.gather_title, step.num_keys)
    if not storage.exists(step.gathered_path(key)):
        save(step.gathered_path(key), step.gather(key, _parcels(step, values)), step.gathered_type)


def _parcels(step: Step, values: Iterable[tuple[int, int, Any]]) -> Iterator[bytes]:
    """Each parcel once, even from a runner that delivers a repeated task's output twice."""
    seen = set()
    for task, place, content in values:
        if (task, place) not in seen:
            seen.add((task, place))
            yield storage.read(_spill_path(step, task), place, content) if step.plan.spills else content


def _progress_path(step: Step, part: str) -> str:
    return step.job.attempt_path(f"progress/{step.name}-{part}.json")


def _announce(step: Step, part: str, title: str, total: int) -> None:
    save(_progress_path(step, part), Progress(title, storage.join(step.folder, part), total, time.time()))
