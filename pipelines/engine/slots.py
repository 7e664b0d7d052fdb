"""Bounding the memory of a process in which a runner starts many threads.

A task runs in a slot, and whatever it caches for later tasks stays with that slot. So memory grows with the number of
tasks that run at once, which can be limited, and not with the number of threads that have ever run one.
"""

import contextlib
import gc
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

_COLLECT_SECONDS = 60


@dataclass
class Slot:
    """Holds one cached value, and the key of what it is for."""

    key: object = None
    value: Any = None


_free: list[Slot] = []
_num_busy = 0
_changed = threading.Condition()
_thread = threading.local()


@contextlib.contextmanager
def occupying(limit: int | None) -> Iterator[None]:
    """Wait until fewer than `limit` of this process's slots are in use, and then use one."""
    global _num_busy
    with _changed:
        while not _changed.wait_for(lambda: limit is None or _num_busy < limit, _COLLECT_SECONDS):
            gc.collect()  # A runner may drop a task half done, which frees its slot only once it is collected.
        slot = _thread.slot = _free.pop() if _free else Slot()
        _num_busy += 1
    try:
        yield
    finally:
        with _changed:
            _free.append(slot)
            _num_busy -= 1
            _changed.notify_all()


def clear() -> None:
    """Drop whatever the slots that are not in use have cached."""
    with _changed:
        _free.clear()


def current() -> Slot:
    """The slot of the task that this thread is running."""
    return _thread.slot
