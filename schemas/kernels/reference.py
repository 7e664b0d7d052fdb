"""Letting small inputs take a function's reference implementation, so that a small job never loads numba."""

import collections
import functools
from collections.abc import Callable, Mapping
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

ALLOWANCE_BYTES = 512 << 10
"""How much each reference is given in one job. Plain Python gets through that sooner than numba loads."""


_given_bytes: collections.Counter["WithReference"] = collections.Counter()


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
