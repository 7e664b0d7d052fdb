"""Writes `metrics.jsonl`, and the same numbers as TensorBoard events."""

import contextlib
import io
import json
import math
import os
import time
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from shardwright.schemas.format.checksums import masked_crc32c
from shardwright.schemas.io import storage
from shardwright.trainer.run.folder import METRICS_FILE, TENSORBOARD_FOLDER, Run

MetricsLine = dict[str, Any]

_DEV_PREFIX = "dev_"
_NOT_SCALARS = ("step", "epoch", "time", "examples", "dev_examples")
_MIN_UPLOAD_SECONDS = 30
_UPLOAD_BYTES_PER_SECOND = 20_000
"""A long log is uploaded less often, so that it takes no more than this of the network between checkpoints."""


class _AppendOnlyFile:
    """A file that only grows. Object stores cannot append, so there the whole file is uploaded periodically."""

    def __init__(self, path: str, content: bytes) -> None:
        self._path = path
        self._uploaded_at, self._uploaded_bytes = time.monotonic(), len(content)
        storage.write(path, content)
        with self._explain_os_errors():
            self._file = io.BytesIO(content) if storage.is_remote(path) else open(path, "ab", buffering=0)  # noqa: SIM115
        self._file.seek(0, os.SEEK_END)

    def append(self, data: bytes) -> None:
        with self._explain_os_errors():
            while data:
                data = data[self._file.write(data) :]
        interval = max(_MIN_UPLOAD_SECONDS, self._uploaded_bytes / _UPLOAD_BYTES_PER_SECOND)
        if isinstance(self._file, io.BytesIO) and time.monotonic() > self._uploaded_at + interval:
            self.sync()

    def sync(self) -> None:
        if not isinstance(self._file, io.BytesIO):
            with self._explain_os_errors():
                os.fsync(self._file.fileno())
        elif self._file.tell() > self._uploaded_bytes:
            storage.write(self._path, self._file.getvalue())
            self._uploaded_at, self._uploaded_bytes = time.monotonic(), self._file.tell()

    def close(self) -> None:
        with contextlib.closing(self._file):
            self.sync()

    @contextlib.contextmanager
    def _explain_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise storage.StorageError(
                f"{self._path}: cannot write it: {error.strerror}. Fix that, and run the command again."
            ) from error


class MetricsLog:
    """The log of a run that continues from `step`. Lines after it are dropped, because those steps will run again."""

    def __init__(self, run: Run, step: int) -> None:
        kept = list(_read_lines_through(run.path(METRICS_FILE), step))
        self._lines = _AppendOnlyFile(run.path(METRICS_FILE), b"".join(text for text, _ in kept))
        self._events = {}
        for split in ("train", "dev"):
            folder = run.path(f"{TENSORBOARD_FOLDER}/{split}")
            earlier = [name for name in storage.files(folder) if ".shardwright" in name]
            # Use a new file name, because a running TensorBoard would keep its offset in the old file.
            name = f"events.out.tfevents.{time.time_ns()}.shardwright"
            version = _as_tfrecord(tf.compat.v1.Event(wall_time=time.time(), file_version="brain.Event:2"))
            restart = _as_tfrecord(tf.compat.v1.Event(wall_time=time.time(), session_log={"status": "START"}))
            events = [version, restart, *(_scalar_event(line, split) for _, line in kept)]
            self._events[split] = _AppendOnlyFile(storage.join(folder, name), b"".join(events))
            for name in earlier:
                storage.delete(storage.join(folder, name))

    def append(self, lines: Iterable[MetricsLine]) -> None:
        lines = list(map(finite_or_none, lines))
        self._lines.append("".join(json.dumps(line) + "\n" for line in lines).encode())
        for split, file in self._events.items():
            file.append(b"".join(_scalar_event(line, split) for line in lines))

    def sync(self) -> None:
        """Flush all lines to storage. Call it before each checkpoint, so that the log is never behind a checkpoint."""
        for file in (self._lines, *self._events.values()):
            file.sync()

    def close(self) -> None:
        for file in (self._lines, *self._events.values()):
            file.close()


def finite_or_none(values: MetricsLine) -> MetricsLine:
    """JSON has no NaN and no infinity."""
    return {key: None if isinstance(v, float) and not math.isfinite(v) else v for key, v in values.items()}


def _read_lines_through(path: str, step: int) -> Iterator[tuple[bytes, MetricsLine]]:
    for text in storage.read(path).splitlines() if step and storage.exists(path) else ():
        try:
            line = json.loads(text)
            if line["step"] <= step:
                yield text + b"\n", line
        except (ValueError, KeyError, TypeError):
            continue  # The process was killed while it was writing this line.


def _scalar_event(line: MetricsLine, split: str) -> bytes:
    values = [
        {"tag": key.removeprefix(_DEV_PREFIX), "simple_value": value}
        for key, value in line.items()
        if key not in _NOT_SCALARS
        and isinstance(value, int | float)
        and key.startswith(_DEV_PREFIX) == (split == "dev")
    ]
    if not values:
        return b""
    return _as_tfrecord(tf.compat.v1.Event(wall_time=line.get("time"), step=line["step"], summary={"value": values}))


def _as_tfrecord(event: tf.compat.v1.Event) -> bytes:
    """Frame an event as a TFRecord: its length and its bytes, each followed by a masked CRC32C."""
    payload = event.SerializeToString()
    return b"".join(part + masked_crc32c(part) for part in (len(payload).to_bytes(8, "little"), payload))
