"""Allowing one writer at a time in a folder: by a lock if it is local, and by a lease in an object store.

A lease is a small object that names the only writer until a stated time. It is taken and renewed by conditional writes,
so of two writers exactly one gets it. Its times come from the writers' clocks. A wrong clock can therefore end a
writer's turn early, which that writer finds out at its next renewal.

A pipeline with no launcher takes a lease in a local folder too. Each kind of writer first makes its own claim and then
looks for the other kind's, so they cannot both go on.
"""

import contextlib
import datetime
import fcntl
import math
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import pydantic

from shardwright.schemas.errors import ShardwrightError, UsageError
from shardwright.schemas.io import storage
from shardwright.schemas.io.storage import StorageError
from shardwright.schemas.io.store import FileInfo

SECONDS_VARIABLE = "SHARDWRIGHT_LEASE_SECONDS"
_DEFAULT_SECONDS = 30
_RENEWALS = 6
"""A holder renews this many times within a lease's term, so that a few slow requests do not cost it the lease."""
_MAX_WAIT_SECONDS = 120
"""A writer waits up to this long to see whether a lease expires. It is refused at once by one that has longer."""
_JOB_TERMS = 4
_MAX_RACES = 5
"""A conditional change fails if another thread or process of the same writer has just made one."""

_checked_at: dict[str, float] = {}
"""When this process last found each token's lease in order."""
LEASE_FILE = ".shardwright-lease"


class LeaseError(StorageError):
    """Another writer has the folder."""


class _Record(pydantic.BaseModel, defer_build=True):
    token: str
    holder: str
    renewed: float
    expires: float
    is_detached: bool = False


def term_seconds() -> float:
    """How long a process's lease outlives it."""
    with contextlib.suppress(ValueError):
        if 1 <= (seconds := float(os.environ.get(SECONDS_VARIABLE, _DEFAULT_SECONDS))) <= _MAX_WAIT_SECONDS:
            return seconds
    raise UsageError(f"{SECONDS_VARIABLE} must be a number from 1 to {_MAX_WAIT_SECONDS}.")


@dataclass(frozen=True)
class Lease:
    """A writer's claim. Any process that has this value can renew it, as the workers of one job do."""

    path: str
    token: str
    seconds: float
    is_for_job: bool = False
    """Whether a job's workers must keep it, because no launcher does."""

    def acquire(self, note: Callable[[str], object], holder: str | None = None) -> None:
        """Take the lease, after waiting for a dead holder's to expire. Raise `LeaseError` if its holder is alive."""
        holder, watched = holder or f"process {os.getpid()} on {socket.gethostname()}", None
        while True:
            info, record = self._read()
            left = record.expires - time.time() if record and record.token != self.token else 0
            if record is None or left <= 0:
                now = time.time()
                if self._write(_Record(token=self.token, holder=holder, renewed=now, expires=now + self.seconds), info):
                    break
            elif left > _MAX_WAIT_SECONDS or record != (watched or record):
                raise self._occupied(record)
            else:
                if watched is None:
                    note(f"Waiting up to {math.ceil(left)} s to see whether {record.holder} is still writing here.")
                watched = record
                time.sleep(min(left, self.seconds / _RENEWALS / 4))
        if not self._store_has_conditions():
            note(f"warning: {self._folder}: this store has no conditional writes, so keep to one writer at a time.")

    def renew(self) -> None:
        """Extend the lease if that is due, which is seldom. Raise `LeaseError` if it is no longer ours."""
        now, interval = time.time(), self.seconds / _RENEWALS

        def renewed(record: _Record) -> _Record | None:
            changes = {"renewed": now, "expires": max(record.expires, now + self.seconds)}
            return record.model_copy(update=changes) if now - record.renewed >= interval else None

        if now - _checked_at.get(self.token, 0) >= interval:
            self._update(renewed)
            _checked_at[self.token] = now

    def is_held(self) -> bool:
        record = self._read()[1]
        return record is not None and record.token == self.token

    def for_job(self) -> "Lease":
        """The same claim for a job's workers, which renew it only while they work, and so get a longer term."""
        return Lease(self.path, self.token, min(_JOB_TERMS * self.seconds, _MAX_WAIT_SECONDS), is_for_job=True)

    def detach(self, holder: str, seconds: float) -> None:
        """Hand the lease to a job that outlives this process, and that has `seconds` to start renewing it."""
        changes = {"holder": holder, "expires": time.time() + seconds, "is_detached": True}
        with contextlib.suppress(LeaseError):  # The job may have ended already.
            self._update(lambda record: record.model_copy(update=changes))

    def release(self, even_if_detached: bool = True) -> None:
        """Give the lease up. If the store cannot be reached, it expires instead."""
        with contextlib.suppress(StorageError):
            for _ in range(_MAX_RACES):
                info, record = self._read_own()  # Once the lease is gone, this ends the loop.
                if record.is_detached and not even_if_detached:
                    return
                self._delete(info)

    def expire(self) -> None:
        """Let another writer have the lease at once. Until one takes it, `renew` gets it back."""
        _checked_at.pop(self.token, None)
        with contextlib.suppress(StorageError):
            self._update(lambda record: record.model_copy(update={"renewed": 0.0, "expires": 0.0}))

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Renew the lease now, and in the background until the block ends."""
        self.renew()
        over = threading.Event()

        def keep() -> None:
            while not over.wait(self.seconds / _RENEWALS / 2):
                with contextlib.suppress(StorageError):  # The holder meets any lasting error at its own next `renew`.
                    self.renew()

        threading.Thread(target=keep, name="shardwright-lease", daemon=True).start()
        try:
            yield
        finally:
            over.set()

    @property
    def _folder(self) -> str:
        return storage.parent(self.path)

    def _read(self) -> tuple[FileInfo | None, _Record | None]:
        """The record may be newer than the description, in which case a write on that condition fails."""
        if info := storage.info(self.path):
            with contextlib.suppress(storage.MissingFileError, pydantic.ValidationError):
                return info, _Record.model_validate_json(storage.read(self.path))
        return info, None

    def _read_own(self) -> tuple[FileInfo, _Record]:
        info, record = self._read()
        if info and record and record.token == self.token:
            return info, record
        cause = f"{record.holder} has taken over" if record else "its lease was removed"
        raise LeaseError(f"{self._folder}: this writer stops, because {cause}. Run one writer at a time.")

    def _update(self, change: Callable[[_Record], _Record | None]) -> None:
        for _ in range(_MAX_RACES):
            info, record = self._read_own()
            if (changed := change(record)) is None or self._write(changed, info):
                return
        raise StorageError(f"{self.path}: the store keeps refusing to update it. Check that it supports If-Match.")

    def _write(self, record: _Record, expected: FileInfo | None) -> bool:
        return storage.write_if(self.path, record.model_dump_json().encode(), expected)

    def _delete(self, expected: FileInfo) -> None:
        storage.delete_if(self.path, expected)

    def _store_has_conditions(self) -> bool:
        """Some servers ignore conditions, so try two writes that must fail. Neither does harm if it succeeds."""
        info, record = self._read_own()
        other = record.model_copy(update={"renewed": record.renewed - 1})
        return not (self._write(other, None) or self._write(other, info._replace(version="1")))

    def _occupied(self, record: _Record) -> LeaseError:
        until = datetime.datetime.fromtimestamp(record.expires, datetime.UTC)
        remedy = "Wait for it to finish, or choose another folder."
        if record.is_detached:
            remedy += f" If it has ended, delete {self.path}, or wait until {until:%H:%M:%S} UTC."
        return LeaseError(f"{self._folder}: {record.holder} is writing here. {remedy}")


class LocalLease(Lease):
    """A lease in a local folder, for a job in which no one process lives long enough to hold the folder's lock.

    A file system has no conditional writes, so the file is locked for each request. Its contents are its version.
    """

    def _read(self) -> tuple[FileInfo | None, _Record | None]:
        with self._locked("rb", fcntl.LOCK_SH) as file:
            if not (data := file.read() if file else b""):
                return None, None
        info = FileInfo(len(data), 0, version=data.hex())
        with contextlib.suppress(pydantic.ValidationError):
            return info, _Record.model_validate_json(data)
        return info, None

    def _write(self, record: _Record, expected: FileInfo | None) -> bool:
        with self._locked("r+b" if expected else "a+b", fcntl.LOCK_EX) as file:
            if not file or file.read().hex() != (expected.version if expected else ""):
                return False
            file.seek(0)
            file.truncate()
            file.write(record.model_dump_json().encode())
            return True

    def _delete(self, expected: FileInfo) -> None:
        with self._locked("r+b", fcntl.LOCK_EX) as file:
            if file and file.read().hex() == expected.version:
                os.unlink(self.path)

    @contextlib.contextmanager
    def _locked(self, mode: str, lock: int) -> Iterator[BinaryIO | None]:
        """Give the file at its start, or None if it is missing or was deleted while this waited for the lock."""
        try:
            if "a" in mode:
                os.makedirs(self._folder, exist_ok=True)
            with contextlib.ExitStack() as closing:
                current: Any = None
                with contextlib.suppress(FileNotFoundError):
                    file = closing.enter_context(open(self.path, mode))
                    fcntl.flock(file, lock)
                    file.seek(0)
                    current = file if os.path.samestat(os.fstat(file.fileno()), os.stat(self.path)) else None
                yield current
        except OSError as error:
            raise StorageError(f"{self.path}: cannot use it: {error.strerror}. Fix that, and run again.") from error


@contextlib.contextmanager
def sole_writer(folder: str, note: Callable[[str], object], lease_path: str | None = None) -> Iterator[Lease | None]:
    """Be the only writer of `folder`, or raise an error if there is another.

    In an object store it gives the lease, which is renewed in the background. A writer that may have been paused for
    long calls its `renew` before it writes.

    Args:
        note: Tells the user of a wait, or of a store that cannot keep writers apart.
        lease_path: Where to keep the lease, if not in the folder.
    """
    lease_path, token = lease_path or storage.join(folder, LEASE_FILE), uuid.uuid4().hex
    if not storage.is_remote(folder):
        with _locked(folder):
            if storage.exists(lease_path):
                # Taking a pipeline's lease waits for a dead one, and stops one that was only paused.
                local = LocalLease(lease_path, token, term_seconds())
                local.acquire(note)
                local.release()
            yield None
        return
    lease = Lease(lease_path, token, term_seconds())
    try:
        lease.acquire(note)
        with lease.kept():
            yield lease
    finally:
        lease.release(even_if_detached=False)


def lease_for_workers(path: str, token: str) -> Lease:
    """The lease of a pipeline that has no launcher. One of its workers takes it, with `acquire_for_workers`."""
    if storage.is_remote(path):
        return Lease(path, token, term_seconds()).for_job()
    return LocalLease(path, token, term_seconds(), is_for_job=True)


def acquire_for_workers(lease: Lease, note: Callable[[str], object], holder: str) -> None:
    """Become the only writer of the folder that the lease lies in, or raise an error if there is another."""
    lease.acquire(note, holder)
    if not storage.is_remote(lease.path):
        try:
            with _locked(storage.parent(lease.path)):
                pass
        except ShardwrightError:
            lease.release()
            raise


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    """Create and lock the folder itself. That leaves no file behind, and ends when the process dies."""
    try:
        os.makedirs(folder, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise StorageError(f"{folder}: cannot create this folder: {error.strerror}. Choose another path.") from error
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ShardwrightError(
                f"{folder}: another process is writing here. Wait for it to finish, or choose another folder."
            ) from None
        yield
    finally:
        os.close(descriptor)
