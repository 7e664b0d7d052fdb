"""One run of a plan, and the work folder through which its steps and its launcher share data.

The Beam graph carries only a `Job`, which is a few strings, so it stays small however many files there are.

    attempt/    The plan, state, progress, notes and whatever else a rerun must not use. Each launch clears it.
    rows/       Staged rows that are the job's input: a DataFrame, or a PCollection.
    <key>/      Task results and staged files. The key is a digest of the inputs and options, so a rerun finds them.

All of it is data, except for a user's transform. That is run only if it matches the SHA-256 that the graph carries, so
writing to a work folder does not let anyone run code on the workers.
"""

import collections
import contextlib
import functools
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import pydantic

from shardwright.pipelines.engine.plan import Plan
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.io import storage
from shardwright.schemas.io.lease import Lease

T = TypeVar("T")
P_co = TypeVar("P_co", bound=Plan, covariant=True)

WORK_FOLDER = ".shardwright-work"
LEASE_SUFFIX = ".lease"
"""A job's lease lies beside its work folder, and has that folder's name with this suffix."""
INPUT_ROWS = "rows"
_ATTEMPT = "attempt"
_VOID = "void"
"""Marks a key's folder that is being deleted."""


@functools.cache
def _adapter(kind: Any) -> pydantic.TypeAdapter:
    return pydantic.TypeAdapter(kind)


def _dump(value: Any, kind: Any) -> bytes:
    return _adapter(kind).dump_json(value)


def save(path: str, value: Any, kind: Any = None, *, durable: bool = True) -> bytes:
    """Returns what it wrote. What only one attempt uses need not be `durable`."""
    storage.write(path, data := _dump(value, kind or type(value)), durable=durable)
    return data


def parse(data: bytes, kind: type[T]) -> T:
    return _adapter(kind).validate_json(data)  # type: ignore[arg-type]


def load(path: str, kind: type[T]) -> T:
    return parse(storage.read(path), kind)


_caches: list[Any] = []


def job_cache(function: Callable[..., T], size: int = 1) -> Callable[..., T]:
    """Keep a function's last results for a job's later tasks in this process, until `clear_job_caches` is called."""
    _caches.append(cached := functools.lru_cache(size)(function))
    return cached


def clear_job_caches() -> None:
    """A worker ends with its job, but the process of a caller goes on, and should get its memory back."""
    for cached in _caches:
        cached.cache_clear()


@functools.partial(job_cache, size=12)
def _load_once(attempt: str, path: str, kind: Any) -> Any:
    return load(path, kind)


@job_cache
def _parse_once(data: bytes, kind: Any) -> Any:
    return parse(data, kind)


def digest_of_code(code: bytes) -> str:
    return hashlib.sha256(code).hexdigest()


@dataclass(frozen=True)
class JobState:
    """All of it is false for an attempt that another has replaced, and for one that has left no trace."""

    has_work: bool = False
    """Whether the work folder holds this attempt's work."""
    has_ended: bool = False
    failed_tasks: tuple[int, ...] = ()

    @property
    def is_running(self) -> bool:
        return self.has_work and not self.has_ended

    @property
    def is_finished(self) -> bool:
        """Whether it has ended, and has also deleted its work."""
        return self.has_ended and not self.has_work


@dataclass(frozen=True)
class Job(Generic[P_co]):
    plan_type: type[P_co]
    work: str
    """The work folder."""
    attempt: str
    """Unique to one launch, so that a process that outlives a job never serves the next from its cache."""
    spills: bool = False
    """Whether grouped data waits in files. Beam's local runner would hold all of it in memory."""
    is_detached: bool = False
    """Whether the launcher may be gone by the end, so that the job itself must remove the whole work folder."""
    code_digest: str = ""
    """The `digest_of_code` of any code of the user's that the job runs."""
    lease: Lease | None = None
    """The lease on the output. There is none if a launcher holds a lock on it instead."""
    max_tasks: int | None = None
    """The most tasks that one process may run at once, however many threads the runner gives it."""
    release: str | None = None
    """The `installed_release` that workers must have, if they may run on other machines."""
    threads: int = 1
    """For each task to decode images and audio on. It is more if the input has too few partitions for the cores."""
    queues: str | None = None
    """A local folder in which workers take each step's tasks in turn. Beam's local runner would deal them all out at
    the start, and some workers would then end long before the others."""
    assumed: tuple[str, bytes] | None = None
    """The name and the JSON of an artifact that is only a guess, and has not been saved."""

    def attempt_path(self, name: str) -> str:
        """The path of a file that only this attempt may use."""
        return storage.join(self.work, f"{_ATTEMPT}/{name}")

    def path(self, name: str) -> str:
        """The path of a file that a rerun may use. It is known once a step has called `set_key`."""
        return storage.join(self.work, f"{_KEY.load(self)}/{name}")

    @property
    def plan(self) -> P_co:
        return _load_once(self.attempt, self._plan_path, self.plan_type)

    @property
    def _plan_path(self) -> str:
        return self.attempt_path(f"plan-{self.attempt}.json")

    def state(self) -> JobState:
        """The state is in the names of empty files, so that every task learns all of it with one request."""
        names = (name.partition(".") for name in storage.files(self.attempt_path("state")))
        marks = {mark for attempt, _, mark in names if attempt == self.attempt}
        return JobState("begun" in marks, "ended" in marks, tuple(int(mark) for mark in marks if mark.isdigit()))

    def _mark_path(self, mark: object) -> str:
        return self.attempt_path(f"state/{self.attempt}.{mark}")

    def _mark(self, mark: object) -> None:
        storage.write(self._mark_path(mark), b"", durable=False)

    def mark_failed(self, task: int) -> None:
        self._mark(task)

    def keeping_lease(self) -> contextlib.AbstractContextManager[None]:
        return self.lease.kept() if self.lease and self.lease.is_for_job else contextlib.nullcontext()

    def check_lease(self) -> None:
        """Call this before deleting or committing, since a process may have been paused until it lost the lease."""
        if self.lease:
            self.lease.renew()

    def begin(self, plan: Plan, code: bytes = b"") -> None:
        """Replace any earlier attempt with this one."""
        storage.delete_folder(storage.join(self.work, _ATTEMPT))
        plan.prepare_output()
        if code:
            storage.write(self.attempt_path("code"), code)
        save(self._plan_path, plan.for_workers(self.attempt_path(f"attachment-{self.attempt}")), durable=False)
        self._mark("begun")

    def code(self) -> bytes:
        """The user's code, exactly as it was given to `begin`."""
        code = storage.read(self.attempt_path("code"))
        if digest_of_code(code) != self.code_digest:
            raise ShardwrightError(f"{self.attempt_path('code')}: the file changed while the job ran. Run again.")
        return code

    def set_key(self, key: str) -> None:
        """Name the job's work. Earlier work under the same key is used again, and any other is deleted."""
        self.sweep(keep=key)
        _KEY.save(self, key)

    def note(self, topic: str, notes: list[str]) -> None:
        """Leave lines for the launcher to pass on to the user."""
        if notes:
            save(self.attempt_path(f"notes/{topic}.json"), notes, list[str], durable=False)

    def sweep(self, keep: str | None = None) -> None:
        """Delete the work under every key but `keep`, and any files that it left in the output."""
        by_key = collections.defaultdict(set)
        for key, _, name in (path.partition("/") for path in storage.files(self.work, recursive=True)):
            if name and key not in (_ATTEMPT, INPUT_ROWS):
                by_key[key].add(name)
        for key, names in sorted(by_key.items()):
            if key != keep or _VOID in names:
                self._discard(storage.join(self.work, key), names)

    def _discard(self, folder: str, names: set[str]) -> None:
        storage.write(storage.join(folder, _VOID), b"")  # So that no rerun trusts work that is half deleted.
        self.plan.delete_leftovers(folder)
        storage.delete_all(folder, names - {_VOID})
        storage.delete_folder(folder)

    def end(self) -> None:
        """Skip any later steps, and let `clean_up` delete the work."""
        self._mark("ended")

    def cancel(self) -> None:
        """Make every task that starts from now on fail, on any runner. The finished work stays for a rerun."""
        storage.delete(self._mark_path("begun"))

    def clean_up(self) -> None:
        """Delete the work, if the job has ended. It can be cut short at any point, and called again.

        A waiting launcher deletes the rest of the work folder after it has read the notes.
        """
        state = self.state()
        if not state.has_ended:
            return
        self.check_lease()
        if state.has_work:
            self.sweep()
            storage.delete(self._mark_path("begun"))
        if self.is_detached:
            last = self._mark_path("ended")
            names = storage.files(self.work, recursive=True)
            storage.delete_all(self.work, (name for name in names if storage.join(self.work, name) != last))

    def leave(self, _: object = None) -> None:
        """Remove the last traces of a detached job, once its runner can no longer repeat any finalization."""
        storage.delete(self._mark_path("ended"))
        if self.lease:
            self.lease.release()


@dataclass(frozen=True)
class Artifact(Generic[T]):
    """A value that one step's finalization saves, and that later steps load."""

    name: str
    kind: type[T]

    def save(self, job: Job, value: T) -> None:
        save(job.attempt_path(f"{self.name}.json"), value, self.kind, durable=False)

    def assume(self, job: Job[P_co], value: T) -> Job[P_co]:
        """The job as later steps would see it if this value had been saved."""
        return replace(job, assumed=(self.name, _dump(value, self.kind)))

    def load(self, job: Job) -> T:
        """The file is read once in each process."""
        if job.assumed and job.assumed[0] == self.name:
            return _parse_once(job.assumed[1], self.kind)
        return _load_once(job.attempt, job.attempt_path(f"{self.name}.json"), self.kind)


_KEY = Artifact("key", str)
