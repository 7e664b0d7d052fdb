"""A lock that allows one writer at a time in a local folder."""

import contextlib
import fcntl
import os
from collections.abc import Iterator

from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.io import storage


@contextlib.contextmanager
def sole_writer(folder: str) -> Iterator[None]:
    """Lock `folder`, creating it if necessary. Raise an error if another process holds the lock.

    The lock is on the folder itself, so it leaves no file behind, and it is released when its process dies.
    An object store has no such lock, so users must make sure that there is only one writer.
    """
    if storage.is_remote(folder):
        yield
        return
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
