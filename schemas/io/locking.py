"""Allowing one writer at a time in a folder: by a lock if it is local, and by a lease in an object store."""

import contextlib
import fcntl
import os
import uuid
from collections.abc import Callable, Iterator

from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.io import storage
from shardwright.schemas.io.lease import Lease, term_seconds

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
    if not storage.is_remote(folder):
        with _locked(folder):
            yield None
        return
    lease = Lease(lease_path or storage.join(folder, LEASE_FILE), uuid.uuid4().hex, term_seconds())
    try:
        lease.acquire(note)
        with lease.kept():
            yield lease
    finally:
        lease.release(even_if_detached=False)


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
