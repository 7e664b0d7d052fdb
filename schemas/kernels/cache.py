"""Keeping the machine code of compiled loops on disk, such that no fault of the disk can fail a job or change a result.

numba's own cache writes an index, and then the numbered file that the index names. If the second write fails, or two
processes choose one number, the index names other machine code. Here each file stands alone, and starts with a digest
of its contents and of everything that it was compiled from.
"""

import contextlib
import hashlib
import os
import pickle
import uuid
from collections.abc import Callable
from typing import Any

import numba
from numba.core import caching, serialize

_DIGEST_BYTES = hashlib.sha256().digest_size


class LoopCache(caching.FunctionCache):
    """The cache of one function. numba chooses its folder, and raises `RuntimeError` if none is writable."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stem = os.path.join(self.cache_path, self._impl.filename_base)
        self._cache_file = _CheckedFiles(stem, self._impl.locator.get_source_stamp())

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(sig, data)


class _CheckedFiles:
    """One file for each signature and kind of CPU. A key holds those two, and a digest of the function's bytecode."""

    def __init__(self, stem: str, source_stamp: object) -> None:
        self._stem, self._source_stamp = stem, source_stamp

    def load(self, key: tuple) -> Any:
        """Return None if the file is missing, unreadable, stale or damaged."""
        with contextlib.suppress(OSError), open(self._path(key), "rb") as file:
            digest, payload = file.read(_DIGEST_BYTES), file.read()
            if digest == self._digest(key, payload):
                return pickle.loads(payload)
        return None

    def save(self, key: tuple, data: Any) -> None:
        path, payload = self._path(key), serialize.dumps(data)
        partial = f"{path}.{uuid.uuid4().hex[:8]}.partial"
        try:
            with open(partial, "xb") as file:
                file.write(self._digest(key, payload) + payload)
            os.replace(partial, path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(partial)

    def _path(self, key: tuple) -> str:
        return f"{self._stem}.{hashlib.sha256(repr(key[:2]).encode()).hexdigest()[:16]}.nbc"

    def _digest(self, key: tuple, payload: bytes) -> bytes:
        return hashlib.sha256(repr((numba.__version__, self._source_stamp, key)).encode() + payload).digest()
