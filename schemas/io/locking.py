"""Allowing one writer at a time in a folder: by a lock if it is local, and by a lease in an object store.

A pipeline with no launcher takes a lease in a local folder too. Each kind of writer first makes its own claim and then
looks for the other kind's, so they cannot both go on.
"""

import contextlib
import fcntl
import os
import uuid
from collections.abc import Callable, Iterator

from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.io import storage
from shardwright.schemas.io.lease import Lease, LocalLease, term_seconds

LEASE_FILE = ".shardwright-lease"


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
        raise storage.StorageError(
            f"{folder}: cannot create this folder: {error.strerror}. Choose another path."
        ) from error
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
