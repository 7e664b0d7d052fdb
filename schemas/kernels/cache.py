"""Keeping the machine code of compiled loops on disk, such that no fault of the disk can fail a job or change a result.

numba's own cache writes an index, and then the numbered file that the index names. If the second write fails, or two
processes choose one number, the index names other machine code. Here each file stands alone, and starts with a digest
of its contents and of everything that it was compiled from.
"""

import contextlib
import functools
import hashlib
import importlib.util
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from typing import Any

import numba
from numba.core import caching, serialize
from numba.core.runtime import rtsys

_DIGEST_BYTES = hashlib.sha256().digest_size
_IMPORT = re.compile(r"\n(?:import ([\w.]+)|from ([\w.]+) import (\([^)]*|.*))")
"""An import statement at the top level of a module. Parsing with `ast` would take milliseconds for each file."""


def cache_for(function: Callable[..., Any], imported_at: float, on_miss: Callable[[], None]) -> Any:
    """The cache of a function's machine code. It calls `on_miss` before the function is compiled.

    The machine code includes the functions and constants that it uses from other files, but numba checks only the
    function's own file for changes. numba names the cache file after the function's qualified name, so a digest of the
    other files is added to that name. If any of them has changed since `imported_at`, as in an upgrade, it no longer
    describes the code in memory, so nothing is cached.
    """
    # There is also no cache if the source cannot be followed, or if no folder is writable.
    with contextlib.suppress(ImportError, OSError, RuntimeError):
        digest, changed_at = _digest_of_imports(function.__module__)
        function.__qualname__ += f"_{digest}"
        cache = _LoopCache(function, on_miss)
        if max(changed_at, os.stat(function.__code__.co_filename).st_ctime) <= imported_at:
            return cache
    return _NoCache(on_miss)


@functools.cache
def _digest_of_imports(module_name: str) -> tuple[str, float]:
    """Digest the source of the modules that a module imports, directly or not, from its own package or from ours.

    Also return when the last of them changed.
    """
    digests: dict[str, bytes] = {}
    pending, changed_at = [module_name], 0.0
    while pending:
        if (name := pending.pop()) not in digests:
            digests[name], time, imported = _read_module(name)
            pending, changed_at = pending + imported, max(changed_at, time)
    del digests[module_name]  # numba watches this one, and replaces its stale cache files instead of adding more.
    return hashlib.sha256(b"".join(digests[name] for name in sorted(digests))).hexdigest()[:12], changed_at


@functools.cache
def _read_module(name: str) -> tuple[bytes, float, list[str]]:
    """The digest of a loaded module's source, when that changed, and what it imports from its package or ours."""
    module: Any = sys.modules.get(name)
    if not getattr(module, "__file__", None):  # A namespace package, or a notebook.
        return b"", 0.0, []
    source = module.__loader__.get_data(module.__file__)
    candidates = []
    for plain, parent, members in _IMPORT.findall("\n" + source.decode(errors="replace")):
        base = importlib.util.resolve_name(plain or parent, module.__package__)
        if base.partition(".")[0] in (name.partition(".")[0], __name__.partition(".")[0]):
            candidates += [base, *(f"{base}.{member}" for member in re.findall(r"\w+", members))]
    imported = [candidate for candidate in candidates if candidate in sys.modules]
    return hashlib.sha256(source).digest(), os.stat(module.__file__).st_ctime, imported


class _NoCache(caching.NullCache):
    def __init__(self, on_miss: Callable[[], None]) -> None:
        self._on_miss = on_miss

    def load_overload(self, sig: Any, target_context: Any) -> None:
        self._on_miss()


class _LoopCache(caching.FunctionCache):
    """numba chooses its folder, and raises `RuntimeError` if none is writable."""

    def __init__(self, function: Callable[..., Any], on_miss: Callable[[], None]) -> None:
        super().__init__(function)
        self._on_miss = on_miss
        stem = os.path.join(self.cache_path, self._impl.filename_base)
        self._cache_file = _CheckedFiles(stem, self._impl.locator.get_source_stamp())

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba would first import all that it needs to compile, which takes 0.3 s. Loading needs only its runtime.
        rtsys.initialize(target_context)
        if (found := self._load_overload(sig, target_context)) is None:
            self._on_miss()
        return found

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
