"""A transform as bytes that any worker can load, with the user's own modules inside them."""

import contextlib
import functools
import io
import linecache
import marshal
import pickle
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle

from shardwright.pipelines.core.user_code.fingerprint import Fingerprinter, is_library, is_user_module
from shardwright.schemas.errors import ShardwrightError, UsageError, option, printable

_FINGERPRINT_BYTES = 8
_CACHED_FUNCTION = type(functools.cache(len))


@dataclass(frozen=True)
class PackedTransform:
    name: str
    """The names of its functions, for people to read."""
    fingerprint: str
    code: bytes
    has_version: bool = False
    """Whether the user stated the fingerprint."""


def function_name(function: Callable) -> str:
    function = function.func if isinstance(function, functools.partial) else function
    return printable(str(getattr(function, "__name__", type(function).__name__)))


def pack(functions: Sequence[Callable], version: str | None) -> PackedTransform:
    """`version` takes the place of the computed fingerprint."""
    name, fingerprinter = ", ".join(map(function_name, functions)), Fingerprinter()
    try:
        fingerprint = fingerprinter.digest(list(functions))[:_FINGERPRINT_BYTES].hex()
    except RecursionError:
        if version is None:
            _pickled(list(functions), name)  # A version would not help data that cannot be sent either.
            raise UsageError(
                f"The transform {name} refers to data that is nested too deeply to compare. Give it a "
                f"{option('transform_version')}, and change that whenever the transform changes."
            ) from None
        fingerprint = version
    sources = {path: linecache.getlines(path) for path in sorted(fingerprinter.files)}
    code = pickle.dumps((sys.version_info[:2], sources, _pickled(list(functions), name)))
    return PackedTransform(name, version or fingerprint, code, version is not None)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is types.CodeType:  # cloudpickle would drop the file's name, which a traceback needs.
            return marshal.loads, (marshal.dumps(value),)
        # A cached function is otherwise pickled by its name, which a worker cannot find in a script or a notebook.
        if type(value) is _CACHED_FUNCTION and not is_library(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        reduced = super().reducer_override(value)
        if isinstance(value, type) and isinstance(reduced, tuple) and reduced[0].__name__.startswith("_make_skeleton"):
            # Given a class's tracking id, loading it in the caller's process would replace the methods of the original.
            make, (*arguments, _tracking_id, extra), *rest = reduced
            return make, (*arguments, None, extra), *rest
        return reduced


def _cached(function: Callable, parameters: dict[str, Any]) -> Callable:
    return functools.lru_cache(**parameters)(function)


def _pickled(functions: list[Callable], name: str) -> bytes:
    """A module of the user's that holds something that cannot be pickled goes by its name, for workers to import."""
    for modules_by_value in (_user_modules_by_value(), contextlib.nullcontext()):
        try:
            with modules_by_value, io.BytesIO() as file:
                _Pickler(file).dump(functions)
                return file.getvalue()
        except Exception as error:
            cause = f"{type(error).__name__}: {printable(str(error)).rstrip('.')}"
    raise UsageError(
        f"The transform {name} cannot be sent to workers ({cause}). Create that object inside the function, or in "
        "a cached function that it calls."
    )


@contextlib.contextmanager
def _user_modules_by_value() -> Iterator[None]:
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = {
        name: module
        for name, module in list(sys.modules.items())
        if is_user_module(module) and module.__name__ == name and name not in registered
    }
    for module in modules.values():
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules.values():
            cloudpickle.unregister_pickle_by_value(module)


@dataclass(frozen=True)
class LoadedTransform:
    functions: list[Callable]
    sources: dict[str, list[str]]
    """The lines of the functions' files. A remote worker has no such files, and a notebook's cells never were."""

    def traceback_of(self, error: BaseException) -> str:
        """The traceback of an error that one of the functions raised, from that function down."""
        for path, lines in self.sources.items():
            if lines and not linecache.getlines(path):
                linecache.cache[path] = (0, None, lines, path)
        below_caller = error.__traceback__ and error.__traceback__.tb_next
        return "".join(traceback.format_exception(type(error), error, below_caller))


def unpack(code: bytes) -> LoadedTransform:
    """This runs the user's code, so `code` must be known to come from `pack`."""
    python, sources, pickled = pickle.loads(code)
    if python != sys.version_info[:2]:
        raise ShardwrightError(
            f"The transform was sent from Python {python[0]}.{python[1]}, and this worker has "
            f"{sys.version_info[0]}.{sys.version_info[1]}. Use the same version on both."
        )
    try:
        return LoadedTransform(pickle.loads(pickled), sources)
    except Exception as error:
        raise ShardwrightError(
            f"A worker cannot load the transform ({type(error).__name__}: {printable(str(error))}). Install the "
            "packages that it uses on the workers."
        ) from None
