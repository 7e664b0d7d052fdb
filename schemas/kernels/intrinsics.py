"""The few machine operations that numba lacks. Only compiled loops can call them."""

from typing import Any

import numpy as np

from shardwright.schemas.kernels.compiled import imported_later, inlined, intrinsic

cgutils, ir, types = map(imported_later, ("numba.core.cgutils", "llvmlite.ir", "numba.types"))

STRIDE = 64
"""The number of bytes that `bytes_equal` and `bytes_below` compare at once. They do not check bounds."""
CACHE_LINE = 64
SHORT = 16
"""The bytes that any CPU copies in one instruction."""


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


@intrinsic
def store_word(_typing: Any, data: Any, _position: Any, _word: Any) -> Any:
    """Write a uint64 to 8 bytes of a uint8 array, little-endian. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature.args[0], *arguments[:2])
        builder.store(arguments[2], builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.void(data, types.int64, types.uint64), generate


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


@inlined
def copy_span(target: Any, to: int, limit: int, source: Any, start: int, count: int) -> None:
    """As `copy_bytes`, but a short copy is one instruction, and may also overwrite what follows it up to `limit`."""
    if (count <= SHORT) & (to + SHORT <= limit) & (start + SHORT <= len(source)):
        copy_bytes(target, to, source, start, SHORT)
    else:
        copy_bytes(target, to, source, start, count)


@intrinsic
def trailing_zeros(_typing: Any, _word: Any) -> Any:
    """Count the zero bits below the lowest set bit of a uint64. The result is 64 if no bit is set."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.Constant(ir.IntType(1), 0))

    return types.int64(types.uint64), generate


@intrinsic
def leading_zeros(_typing: Any, _word: Any) -> Any:
    """Count the zero bits above the highest set bit of a uint64."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], ir.Constant(ir.IntType(1), 0))

    return types.int64(types.uint64), generate
