"""Compiled loops: the decorator that makes one, and the few machine operations that numba lacks.

Hot loops index with unsigned numbers, which spares numba's check for negative indexes.

numba's cache notices a change only in a loop's own file. After editing a compiled function that another
file's loops call, delete the `__pycache__` folders.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

STRIDE = 64
"""The bytes that `bytes_equal` and `bytes_below` compare at once. They do not check bounds."""


def compiled(function: Callable[..., Any]) -> Any:
    """Compile on first use, and keep the machine code on disk for later processes."""
    try:
        return numba.njit(nogil=True, cache=True)(function)
    except RuntimeError:  # No folder is writable, as in some containers.
        return numba.njit(nogil=True)(function)


@compiled
def warm_up() -> None:
    """The first loop that a process calls takes 0.3 s, in which numba sets itself up."""


def inlined(function: Callable[..., Any]) -> Any:
    """For a small function that only compiled loops call. It cannot allocate.

    Without its runtime, numba does not count references to the array arguments, which would cost more than
    the function itself.
    """
    return numba.njit(forceinline=True, _nrt=False)(function)


@inlined
def byte_at(data: Any, at: int) -> int:
    """A byte of a uint8 array as a signed number, since numba makes a float of signed and unsigned together."""
    return np.int64(data[np.uint64(at)])  # type: ignore[return-value]


def _address(context: Any, builder: Any, array_type: Any, array: Any, position: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [position])


@intrinsic
def load_word(_typing: Any, data: Any, _position: Any) -> Any:
    """The 8 bytes of a uint8 array from a position, as a little-endian uint64. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature.args[0], *arguments)
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(data, types.int64), generate


def _comparing(operator: str, doc: str) -> Any:
    def compare(_typing: Any, data: Any, _position: Any, _byte: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vector, index = ir.VectorType(ir.IntType(8), STRIDE), ir.IntType(32)
            address = _address(context, builder, signature.args[0], *arguments[:2])
            found = builder.load(builder.bitcast(address, vector.as_pointer()), align=1)
            first = builder.insert_element(vector(None), builder.trunc(arguments[2], vector.element), index(0))
            repeated = builder.shuffle_vector(first, first, ir.VectorType(index, STRIDE)(None))
            return builder.bitcast(builder.icmp_signed(operator, found, repeated), ir.IntType(STRIDE))

        return types.uint64(data, types.int64, types.int64), generate

    compare.__doc__ = doc
    return intrinsic(compare)


bytes_equal = _comparing("==", "A bit for each of STRIDE bytes from a position that is a given one.")
bytes_below = _comparing("<", "A bit for each of STRIDE bytes from a position that is below a given one, or no ASCII.")


@intrinsic
def prefetch(_typing: Any, array: Any, _position: Any) -> Any:
    """Start fetching an element of an array, counted through all its dimensions, into the processor's cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature.args[0], *arguments), cgutils.voidptr_t)
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(fetch, [address, flag(0), flag(3), flag(1)])  # To read, into every level, as data.

    return types.void(array, types.int64), generate


@intrinsic
def count_bits(_typing: Any, _word: Any) -> Any:
    """The number of set bits in a uint64."""
    return types.int64(types.uint64), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


@intrinsic
def copy_bytes(_typing: Any, target: Any, _to: Any, source: Any, _start: Any, _count: Any) -> Any:
    """`target[to : to + count] = source[start : start + count]` for uint8 arrays, as one memcpy."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to = _address(context, builder, signature.args[0], *arguments[0:2])
        start = _address(context, builder, signature.args[2], *arguments[2:4])
        cgutils.raw_memcpy(builder, to, start, arguments[4], 1)

    return types.void(target, types.int64, source, types.int64, types.int64), generate


@intrinsic
def trailing_zeros(_typing: Any, _word: Any) -> Any:
    """The number of zero bits below a uint64's lowest set bit; 64 if none is set."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.Constant(ir.IntType(1), 0))

    return types.int64(types.uint64), generate
