"""A digest of what a function does: its code, and every value and function of the user's that it refers to.

It is the same in every process, and does not depend on comments, line numbers or file names. Installed libraries
count by name only. What a function reads while it runs, such as a file or the environment, is not seen.
"""

import copyreg
import dis
import hashlib
import importlib.util
import itertools
import pathlib
import site
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator
from typing import Any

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
