"""Starting the driver process. Nothing heavy is imported here, so that a command can start one before it plans."""

import contextlib
import glob
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from multiprocessing import Pipe

_ONE_THREAD_EACH = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1"}
_KEEP_FREED_MEMORY = {
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # In a pool of its own, Arrow would keep as much again.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}
"""Otherwise glibc hands each batch's buffers back to the system, and the next batch pages them in again."""

# The driver finds modules exactly where its parent does. It never imports the parent's main script.
_PROGRAM = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); {}from {}.driver import serve; serve(int(sys.argv[2]))"
)
_ONE_PARTITION_BYTES, _MIN_FILE_BYTES = 8 << 20, 4 << 10
_LOCAL_START = f"from {__package__}.local import import_without_cloud_clients as start; start(); "


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class DriverProcess:
    """A child that runs `driver.serve`. It ends, with its workers, as soon as `connection` is closed.

    Its stdout is ours, so that what a user's transform prints is seen. Its stderr is kept for `log`.
    """

    def __init__(self, is_local: bool) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it
        self.connection, theirs = Pipe()
        program = _PROGRAM.format(_LOCAL_START * is_local, __package__)
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", program, json.dumps(sys.path, default=str), str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stderr=None if os.environ.get("SHARDWRIGHT_DEBUG") else self._log,
                pass_fds=[theirs.fileno()],
                env=_ONE_THREAD_EACH | _KEEP_FREED_MEMORY | os.environ,
            )

    def is_running(self) -> bool:
        return self.process.poll() is None

    def log(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def close(self) -> None:
        self.connection.close()
        self.process.wait()
        self._log.close()


_spare: list[DriverProcess] = []
_in_command = False


@contextlib.contextmanager
def running_a_command() -> Iterator[None]:
    """Declare that this process is `prep`'s own, so that a job that forks no workers may run Beam in it."""
    global _in_command
    _in_command = True
    try:
        yield
    finally:
        _in_command = False


@contextlib.contextmanager
def starting_early(inputs: Iterable[str]) -> Iterator[None]:
    """Start a driver now, unless the inputs look small. It imports Beam while the block lists them and plans a job."""
    if not _spare and available_cores() > 1 and _look_large(inputs):
        _spare.append(DriverProcess(is_local=True))
    try:
        yield
    finally:
        discard_spare()


def _look_large(inputs: Iterable[str]) -> bool:
    """A quick guess, which looks at few files. Only the plan decides where the job runs."""
    total = 0
    with contextlib.suppress(OSError, ValueError):  # Planning will say what is wrong.
        for given in inputs:
            if "://" in given:
                return True
            pattern = glob.escape(given) + "/**" * os.path.isdir(given) if os.path.exists(given) else given
            for path in glob.iglob(pattern, recursive=True):
                if (total := total + max(os.path.getsize(path), _MIN_FILE_BYTES)) > _ONE_PARTITION_BYTES:
                    return True
    return False


def is_own_process() -> bool:
    return _in_command


def start(is_local: bool) -> DriverProcess:
    with contextlib.suppress(IndexError):
        if is_local:
            return _spare.pop()
    return DriverProcess(is_local)


def discard_spare() -> None:
    """End a driver that was started early and is not needed."""
    with contextlib.suppress(IndexError):
        while driver := _spare.pop():
            driver.process.kill()  # It has no workers yet.
            driver.close()


def load_arrow_without_pandas() -> None:
    """With its first array Arrow imports pandas if it can, only to recognize pandas's types. It tries once."""
    import pyarrow as pa

    sys.meta_path.insert(0, finder := _WithoutPandas())
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(finder)


class _WithoutPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)
