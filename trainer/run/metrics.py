"""Writes `metrics.jsonl`, and the same numbers as TensorBoard events."""

import contextlib
import io
import json
import math
import os
import struct
import time
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from shardwright.schemas.format.checksums import crc32c
from shardwright.schemas.io import storage
from shardwright.trainer.run.folder import METRICS_FILE, TENSORBOARD_FOLDER, Run

MetricsLine = dict[str, Any]

_DEV = "dev_"
_NOT_SCALARS = ("step", "epoch", "time", "examples", "dev_examples")
_UPLOAD_SECONDS = 30


class _GrowingFile:
    """A file that is added to. A store cannot append, so there the whole is uploaded from time to time."""

    def __init__(self, path: str, start: bytes) -> None:
        self._path = path
        self._uploaded = time.monotonic()
        storage.write(path, start)
        with self._explained():
            self._file = io.BytesIO(start) if storage.is_remote(path) else open(path, "ab", buffering=0)  # noqa: SIM115
        self._file.seek(0, os.SEEK_END)

    def add(self, data: bytes) -> None:
        with self._explained():
            while data:
                data = data[self._file.write(data) :]
        if isinstance(self._file, io.BytesIO) and time.monotonic() > self._uploaded + _UPLOAD_SECONDS:
            self.sync()

    def sync(self) -> None:
        if isinstance(self._file, io.BytesIO):
            storage.write(self._path, self._file.getvalue())
            self._uploaded = time.monotonic()
        else:
            with self._explained():
                os.fsync(self._file.fileno())

    def close(self) -> None:
        with contextlib.closing(self._file):
            self.sync()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise storage.StorageError(
                f"{self._path}: cannot write it: {error.strerror}. Mend that, and run again."
            ) from error


class MetricsLog:
    """The log of a run that goes on from `step`. Later lines are dropped: their steps will be redone."""

    def __init__(self, run: Run, step: int) -> None:
        kept = list(_lines_until(run.path(METRICS_FILE), step))
        self._lines = _GrowingFile(run.path(METRICS_FILE), b"".join(text for text, _ in kept))
        self._events = {}
        for side in ("train", "dev"):
            folder = run.path(f"{TENSORBOARD_FOLDER}/{side}")
            earlier = [name for name in storage.files(folder) if ".shardwright" in name]
            # A new name, because a TensorBoard that is running reads on from where it was in the old file.
            name = f"events.out.tfevents.{time.time_ns()}.shardwright"
            version = _framed(tf.compat.v1.Event(wall_time=time.time(), file_version="brain.Event:2"))
            restart = _framed(tf.compat.v1.Event(wall_time=time.time(), session_log={"status": "START"}))
            events = [version, restart, *(_event(line, side) for _, line in kept)]
            self._events[side] = _GrowingFile(storage.join(folder, name), b"".join(events))
            for name in earlier:
                storage.delete(storage.join(folder, name))

    def add(self, line: MetricsLine) -> None:
        line = {key: None if _not_finite(value) else value for key, value in line.items()}
        self._lines.add(json.dumps(line).encode() + b"\n")
        for side, file in self._events.items():
            file.add(_event(line, side))

    def sync(self) -> None:
        """Make all lines durable. That comes before each checkpoint, so that no saved step lacks its line."""
        for file in (self._lines, *self._events.values()):
            file.sync()

    def close(self) -> None:
        for file in (self._lines, *self._events.values()):
            file.close()


def _not_finite(value: Any) -> bool:
    return isinstance(value, float) and not math.isfinite(value)


def _lines_until(path: str, step: int) -> Iterator[tuple[bytes, MetricsLine]]:
    for text in storage.read(path).splitlines() if step and storage.exists(path) else ():
        try:
            line = json.loads(text)
            if line["step"] <= step:
                yield text + b"\n", line
        except (ValueError, KeyError, TypeError):
            continue  # A kill cut this line short.


def _event(line: MetricsLine, side: str) -> bytes:
    values = [
        {"tag": key.removeprefix(_DEV), "simple_value": value}
        for key, value in line.items()
        if key not in _NOT_SCALARS and isinstance(value, int | float) and key.startswith(_DEV) == (side == "dev")
    ]
    if not values:
        return b""
    return _framed(tf.compat.v1.Event(wall_time=line.get("time"), step=line["step"], summary={"value": values}))


def _framed(event: tf.compat.v1.Event) -> bytes:
    """An event as a TFRecord."""
    payload = event.SerializeToString()
    parts = struct.pack("<Q", len(payload)), payload
    return b"".join(part + struct.pack("<I", _masked(crc32c(part))) for part in parts)


def _masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
