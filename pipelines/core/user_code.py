"""A user's transform: packing it into bytes that any worker can load, and digesting what it does.

The bytes include the user's own modules. The digest covers the function's code, and every value and function of the
user's that it refers to. It is the same in every process of one minor version of Python, and does not depend on
comments, line numbers or file names. Installed libraries count by name only. What a function reads while it runs, such
as a file or the environment, is not seen.
"""

import contextlib
import copyreg
import dis
import functools
import hashlib
import importlib.util
import io
import itertools
import linecache
import marshal
import pathlib
import pickle
import site
import sys
import sysconfig
import traceback
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle

from shardwright.schemas.errors import ShardwrightError, UsageError, option, printable

_FINGERPRINT_BYTES = 8
_CACHED_FUNCTION = type(functools.cache(len))
_LIBRARY_FOLDERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
)
_PLAIN_TYPES = (type(None), type(...), bool, int, float, complex, str)
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
_CELL_LOADS = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_BOOKKEEPING = {"__dict__", "__doc__", "__firstlineno__", "__module__", "__slotnames__", "__weakref__", "_abc_impl"}
"""Attributes of a class that say nothing about its behaviour."""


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


def is_user_module(module: object) -> bool:
    """Whether a module is the user's own Python code, which workers cannot be expected to have."""
    attributes = vars(module) if isinstance(module, types.ModuleType) else {}
    name = str(attributes.get("__name__"))
    return name == "__main__" or (_is_user_file(attributes.get("__file__")) and not name.startswith("shardwright."))


def _is_user_file(path: object) -> bool:
    if not (isinstance(path, str) and path.endswith(".py")):
        return False
    # Hosted notebooks and `uv run --with` put the packages of further environments on the path.
    return not (path.startswith(_LIBRARY_FOLDERS) or "/site-packages/" in path or "/dist-packages/" in path)


def is_library(module_name: str | None) -> bool:
    module = sys.modules.get(module_name or "")
    return module is not None and not is_user_module(module)


class Fingerprinter:
    """Digests values from the leaves up, so that the order of a set and the sharing of objects do not matter."""

    def __init__(self) -> None:
        self._digests: dict[int, tuple[object, bytes]] = {}
        """By `id`. The object is kept so that its id is not used again."""
        self.files: set[str] = set()
        """The source files of the functions that were digested."""

    def digest(self, value: Any) -> bytes:
        if type(value) in _PLAIN_TYPES:
            return ascii(value).encode()
        if id(value) not in self._digests:
            self._digests[id(value)] = value, b"cycle"
            total = hashlib.sha256(type(value).__qualname__.encode())
            for part in self._parts(value):
                total.update(len(part).to_bytes(8, "little"))
                total.update(part)
            self._digests[id(value)] = value, total.digest()
        return self._digests[id(value)][1]

    def _parts(self, value: Any) -> Iterable[bytes]:
        kind = type(value)
        if kind in (bytes, bytearray):
            return [value]
        if kind in (list, tuple):
            return map(self.digest, value)
        if kind is dict:
            return map(self.digest, value.items())
        if isinstance(value, set | frozenset):
            return sorted(map(self.digest, value))
        if kind is types.CodeType:
            return self._code_parts(value)
        if kind is types.FunctionType:
            return self._function_parts(value)
        if isinstance(value, types.ModuleType):
            return map(self.digest, _module_contents(value))
        return map(self.digest, _class_contents(value) if isinstance(value, type) else _object_contents(value))

    def _code_parts(self, code: types.CodeType) -> Iterator[bytes]:
        self.files.add(code.co_filename)
        arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        yield from (code.co_code, code.co_exceptiontable)
        yield from map(self.digest, (code.co_consts, code.co_names, arguments))

    def _function_parts(self, function: types.FunctionType) -> Iterator[bytes]:
        code = function.__code__
        if "<" not in code.co_qualname and is_library(function.__globals__.get("__name__")):
            yield f"{function.__module__}.{code.co_qualname}".encode()
            return
        yield from map(self.digest, (code, function.__defaults__, function.__kwdefaults__, vars(function)))
        instructions = list(_instructions(code))
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        closure = {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
        for number, each in enumerate(instructions):
            scope = (
                function.__globals__ if each.opname in _GLOBAL_LOADS else closure if each.opname in _CELL_LOADS else {}
            )
            if each.opname == "IMPORT_NAME":
                yield from _imported_sources(each.argval or function.__globals__.get("__package__") or "")
            elif scope and each.argval in scope:
                yield self.digest(_used_part(scope[each.argval], itertools.islice(instructions, number + 1, None)))


def _used_part(value: Any, following: Iterable[dis.Instruction]) -> Any:
    """For `module.name`, only that attribute counts. A user's module that is used in any other way counts whole."""
    for each in following:
        if not (is_user_module(value) and each.opname in _ATTRIBUTE_LOADS and each.argval in vars(value)):
            break
        value = vars(value)[each.argval]
    return value


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    for inner in (constant for constant in code.co_consts if isinstance(constant, types.CodeType)):
        yield from _instructions(inner)


def _module_contents(module: types.ModuleType) -> list[object]:
    if not is_user_module(module):
        return [module.__name__]
    return [item for item in sorted(vars(module).items()) if not item[0].startswith("__")]


def _imported_sources(name: str) -> Iterator[bytes]:
    """The source of a user's module or package that a function imports only when it runs."""
    try:
        spec = importlib.util.find_spec(name.partition(".")[0])
    except (ImportError, ValueError):
        return
    if spec and _is_user_file(spec.origin):
        path = pathlib.Path(str(spec.origin))
        paths = sorted(path.parent.rglob("*.py")) if spec.submodule_search_locations else [path]
        yield from (path.read_bytes() for path in paths)


def _class_contents(kind: type) -> list[object]:
    if is_library(kind.__module__):
        return [kind.__module__, kind.__qualname__]
    # What pydantic derives from a model's fields holds the class's address in memory.
    derived = {name for name in vars(kind) if name.startswith("__pydantic_")} - {"__pydantic_fields__"}
    return [kind.__bases__, *(item for item in vars(kind).items() if item[0] not in _BOOKKEEPING | derived)]


def _object_contents(value: Any) -> list[object]:
    """What pickle would store of an object."""
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if "__wrapped__" in getattr(value, "__dict__", ()) and is_library(type(value).__module__):
        return [value.__wrapped__]  # A cached or compiled function. What it has cached does not matter.
    if type(value).__module__ == "pyarrow.lib" and hasattr(value, "to_pylist"):
        return [value.to_pylist()]  # Its buffers may hold padding that was never written.
    reduce = copyreg.dispatch_table.get(type(value))
    try:
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:  # If the object cannot be pickled at all, packing the transform will say so.
        return []
    if isinstance(reduced, str):
        return [getattr(value, "__module__", None), reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]
