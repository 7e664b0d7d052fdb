"""The decorators that compile a loop with numba.

Loading numba takes longer than a small job, so nothing here imports it until a loop is called. Hot loops index arrays
with unsigned numbers, so that numba omits its check for negative indexes.
"""

import collections
import contextlib
import functools
import importlib
import time
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any, Generic, ParamSpec, TypeVar

COMPILING = "Compiling some loops for this machine. It can take half a minute, and later runs use the result."

_IMPORTED_AT = time.time()
_listeners: list[Callable[[], object]] = []
P = ParamSpec("P")
R = TypeVar("R")

ALLOWANCE_BYTES = 512 << 10
"""How much each reference is given in one job. Plain Python gets through that sooner than numba loads."""


_given_bytes: collections.Counter["WithReference"] = collections.Counter()


class Deferred:
    """Stands for an object that needs numba, and makes it when it is first used."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = functools.cache(make)  # It takes no lock, which a forked child could find held for ever.

    @property
    def target(self) -> Any:
        return self._make()

    def __call__(self, *arguments: Any) -> Any:
        return self.target(*arguments)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Tools that inspect a module ask for these.
            raise AttributeError(name)
        return getattr(self.target, name)


def imported_later(module: str) -> Any:
    return Deferred(functools.partial(importlib.import_module, module))


_numba = imported_later("numba")


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a function on first use, to run without the GIL, and cache its machine code on disk."""

    def make() -> Any:
        from shardwright.schemas.kernels.cache import cache_for

        linked = _with_real_callees(function)
        loop = _numba.njit(nogil=True)(linked)
        loop._cache = cache_for(linked, _IMPORTED_AT, on_miss=_announce)
        return loop

    return Deferred(make)


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a small function into the loops that call it. It cannot allocate memory.

    numba's runtime is turned off, because counting references to the array arguments would cost more than the
    function itself.
    """
    return Deferred(lambda: _numba.njit(forceinline=True, _nrt=False)(_with_real_callees(function)))


def intrinsic(function: Callable[..., Any]) -> Any:
    """`numba.extending.intrinsic`, for a function that writes LLVM instructions."""
    return Deferred(lambda: importlib.import_module("numba.extending").intrinsic(function))


def _with_real_callees(function: Any) -> Callable[..., Any]:
    """A copy of a function that sees numba's objects in place of the `Deferred` ones. It must use their bare names."""
    named = {name: function.__globals__.get(name) for name in _names_in(function.__code__)}
    real = {name: value.target for name, value in named.items() if isinstance(value, Deferred)}
    return FunctionType(function.__code__, function.__globals__ | real, None, function.__defaults__)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names_in(inner) if isinstance(inner, CodeType) else ()


@contextlib.contextmanager
def announcing(listener: Callable[[], object]) -> Iterator[None]:
    """Call `listener` before the first loop that is not in the cache is compiled. Only the innermost one is called."""
    _listeners.append(once := functools.cache(listener))
    try:
        yield
    finally:
        _listeners.remove(once)


def _announce() -> None:
    for listener in _listeners[-1:]:
        listener()


@compiled
def warm_up() -> None:
    """Make numba initialize itself now. The first real loop would otherwise wait for that."""


def renew_allowances() -> None:
    """Call this as a job starts. A function that has once taken its fast path has paid for it, and keeps to it."""
    for function, size in list(_given_bytes.items()):
        if size < ALLOWANCE_BYTES:
            _given_bytes[function] = 0


class WithReference(Generic[P, R]):
    """A function with two implementations, which a property test holds equal. `fast` uses compiled loops."""

    def __init__(self, fast: Callable[P, R], reference: Callable[P, R]) -> None:
        self.fast, self.reference = fast, reference

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R:
        if _given_bytes[self] < ALLOWANCE_BYTES:
            _given_bytes[self] += _size_of(arguments)
        return (self.reference if _given_bytes[self] < ALLOWANCE_BYTES else self.fast)(*arguments, **keywords)


def with_reference(reference: Callable[P, R]) -> Callable[[Callable[P, R]], WithReference[P, R]]:
    return functools.partial(WithReference, reference=reference)


def _size_of(values: Any) -> int:
    """The bytes of the NumPy and Arrow arrays among some arguments, and in any dict among them."""
    return sum(_size_of(each.values()) if isinstance(each, Mapping) else getattr(each, "nbytes", 0) for each in values)
