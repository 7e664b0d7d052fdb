"""The decorators that compile a loop with numba, and the few machine operations that numba lacks.

Hot loops index arrays with unsigned numbers, so that numba omits its check for negative indexes.
"""

import contextlib
import functools
import hashlib
import importlib.util
import re
import sys
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from shardwright.schemas.kernels.cache import LoopCache

STRIDE = 64
"""The number of bytes that `bytes_equal` and `bytes_below` compare at once. They do not check bounds."""

_IMPORT = re.compile(r"\n(?:import ([\w.]+)|from ([\w.]+) import (\([^)]*|.*))")
"""An import statement at the top level of a module. Parsing with `ast` would take milliseconds for each file."""


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a function on first use, to run without the GIL, and cache its machine code on disk.

    The machine code includes the functions and constants that it uses from other files, but numba checks only the
    function's own file for changes. numba names the cache file after the function's qualified name, so a digest of the
    other files is added to that name.
    """
    loop: Any = numba.njit(nogil=True)(function)
    # There is no cache if the source cannot be followed, or if no folder is writable.
    with contextlib.suppress(ImportError, OSError, RuntimeError):
        function.__qualname__ += f"_{_digest_of_imports(function.__module__)}"
        loop._cache = LoopCache(function)
    return loop


@functools.cache
def _digest_of_imports(module_name: str) -> str:
    """Digest the source of the modules that a module imports, directly or not, from its own package or from ours."""
    digests: dict[str, bytes] = {}
    pending = [module_name]
    while pending:
        if (name := pending.pop()) not in digests:
            digests[name], imported = _read_module(name)
            pending += imported
    del digests[module_name]  # numba watches this one, and replaces its stale cache files instead of adding more.
    return hashlib.sha256(b"".join(digests[name] for name in sorted(digests))).hexdigest()[:12]


@functools.cache
def _read_module(name: str) -> tuple[bytes, list[str]]:
    """Return the digest of a loaded module's source, and the modules that it imports from its package or from ours."""
    module: Any = sys.modules.get(name)
    if not getattr(module, "__file__", None):  # A namespace package, or a notebook.
        return b"", []
    source = module.__loader__.get_data(module.__file__)
    candidates = []
    for plain, parent, members in _IMPORT.findall("\n" + source.decode(errors="replace")):
        base = importlib.util.resolve_name(plain or parent, module.__package__)
        if base.partition(".")[0] in (name.partition(".")[0], __name__.partition(".")[0]):
            candidates += [base, *(f"{base}.{member}" for member in re.findall(r"\w+", members))]
    return hashlib.sha256(source).digest(), [candidate for candidate in candidates if candidate in sys.modules]


@compiled
def warm_up() -> None:
    """Make numba initialize itself now. That takes 0.3 s, which the first real loop would otherwise pay."""


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a small function into the loops that call it. It cannot allocate memory.

    numba's runtime is turned off, because counting references to the array arguments would cost more than the
    function itself.
    """
    return numba.njit(forceinline=True, _nrt=False)(function)


@inlined
def byte_at(data: Any, at: int) -> int:
    """Read a byte of a uint8 array as an int64. In numba, mixing signed and unsigned integers gives a float."""
    return np.int64(data[np.uint64(at)])  # type: ignore[return-value]


@inlined
def little_endian_at(data: Any, at: int, width: int) -> int:
    """Read a little-endian integer of `width` bytes from a uint8 array."""
    value = 0
    for byte in range(width):
        value |= byte_at(data, at + byte) << (8 * byte)
    return value


def _address(context: Any, builder: Any, array_type: Any, array: Any, position: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [position])


@intrinsic
def load_word(_typing: Any, data: Any, _position: Any) -> Any:
    """Read 8 bytes of a uint8 array as a little-endian uint64. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature.args[0], *arguments)
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(data, types.int64), generate


def _vector_comparison(operator: str, doc: str) -> Any:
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


bytes_equal = _vector_comparison(
    "==", "Return a bit mask of which of the STRIDE bytes from a position equal a given byte."
)
bytes_below = _vector_comparison(
    "<", "Return a bit mask of which of the STRIDE bytes from a position are below a given byte, or not ASCII."
)


LANES = 16


@intrinsic
def weighted_means(
    _typing: Any, target: Any, _to: Any, source: Any, _start: Any, _stride: Any, weights: Any, _first: Any, _count: Any
) -> Any:
    """Store LANES rounded means of `count` vectors of bytes, which lie `stride` apart. Bounds are not checked.

    `weights` is a uint16 array, with LANES values for each vector from `first` on. Each lane's add up to at most 256.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        narrow, wide = (ir.VectorType(ir.IntType(bits), LANES) for bits in (8, 16))

        def vector_at(array: int, offset: Any, kind: Any) -> Any:
            position = builder.add(arguments[array + 1], offset)
            address = _address(context, builder, signature.args[array], arguments[array], position)
            return builder.bitcast(address, kind.as_pointer())

        stride, count = arguments[4], arguments[7]
        total = cgutils.alloca_once_value(builder, wide([128] * LANES))
        with cgutils.for_range(builder, count) as loop:
            values = builder.load(vector_at(2, builder.mul(loop.index, stride), narrow), align=1)
            factors = builder.load(vector_at(5, builder.mul(loop.index, count.type(LANES)), wide), align=2)
            builder.store(builder.add(builder.load(total), builder.mul(builder.zext(values, wide), factors)), total)
        means = builder.trunc(builder.lshr(builder.load(total), wide([8] * LANES)), narrow)
        builder.store(means, vector_at(0, count.type(0), narrow), align=1)

    number = types.int64
    return types.void(target, number, source, number, number, weights, number, number), generate


@intrinsic
def prefetch(_typing: Any, array: Any, _position: Any) -> Any:
    """Start loading the element at a flat index of an array into the CPU's cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature.args[0], *arguments), cgutils.voidptr_t)
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(fetch, [address, flag(0), flag(3), flag(1)])  # For reading, into all cache levels, as data.

    return types.void(array, types.int64), generate


@intrinsic
def count_bits(_typing: Any, _word: Any) -> Any:
    """Count the set bits of a uint64."""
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
    """Count the zero bits below the lowest set bit of a uint64. The result is 64 if no bit is set."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.Constant(ir.IntType(1), 0))

    return types.int64(types.uint64), generate
