"""The launcher's end of a driver process. Nothing heavy loads here, so that the two can start at the same time."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

_ONE_THREAD_EACH = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1"}
_KEEP_FREED_MEMORY = {
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # In a pool of its own, Arrow would keep as much again.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}
"""Otherwise glibc hands each batch's buffers back to the system, and the next batch pages them in again."""


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Driver:
    """A process that imports Beam, and then waits for its order."""

    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - `run` and `dismiss` close it
        self._process = subprocess.Popen(
            # -P keeps the working directory, with whatever modules the user has there, off the path.
            [sys.executable, "-P", "-m", "shardwright.pipelines.runners.driver_start"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=None if os.environ.get("SHARDWRIGHT_DEBUG") else self._log,
            env=_ONE_THREAD_EACH | _KEEP_FREED_MEMORY | os.environ,
        )

    def run(self, order: dict[str, Any]) -> tuple[int, str]:
        assert self._process.stdin is not None
        with self._log:
            with self._process:  # Leaving closes the driver's stdin, which ends it and its workers, and then waits.
                with contextlib.suppress(BrokenPipeError):  # It has died, and its exit code will say how.
                    self._process.stdin.write(json.dumps(order).encode() + b"\n")
                code = self._process.wait()
            self._log.seek(0)
            return code, self._log.read().decode(errors="replace")

    def dismiss(self) -> None:
        with self._log, self._process:
            self._process.kill()


_waiting: list[_Driver] = []


@contextlib.contextmanager
def started_early() -> Iterator[None]:
    """Have a driver load while the block plans a job, which takes about as long."""
    _waiting.append(_Driver())
    try:
        yield
    finally:
        dismiss()


def dismiss() -> None:
    """End a driver that was started early, and is not needed."""
    while _waiting:
        _waiting.pop().dismiss()


def run(order: dict[str, Any]) -> tuple[int, str]:
    """Have a driver carry out an order. Returns its exit code and its output."""
    return (_waiting.pop() if _waiting else _Driver()).run(order)
