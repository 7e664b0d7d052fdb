"""CRC32C for compiled loops. A running CRC is a uint64 that starts as `INITIAL_CRC`, and is inverted at the end."""

import platform
from typing import Any

import numpy as np

from shardwright.schemas.kernels.compiled import Deferred, imported_later, inlined, intrinsic
from shardwright.schemas.kernels.intrinsics import load_word
from shardwright.schemas.kernels.ndarrays import Bytes

ir, registry, types = map(imported_later, ("llvmlite.ir", "numba.core.registry", "numba.types"))

INITIAL_CRC = np.uint64(0xFFFFFFFF)
_POLYNOMIAL = 0x82F63B78
_STRIPE_BYTES = 512
"""The CRC instruction takes three cycles, but one can start every cycle, so three stripes are summed side by side."""


def _tables() -> np.ndarray:
    """Build the slicing-by-8 tables. Row k gives the CRC of a byte that is followed by k zero bytes."""
    tables = np.zeros((8, 256), np.uint64)
    row = np.arange(256, dtype=np.uint64)
    for level in range(8):
        for _ in range(8):
            row = (row >> np.uint64(1)) ^ (np.uint64(_POLYNOMIAL) * (row & np.uint64(1)))
        tables[level] = row
    return tables


_TABLES = _tables()


def _stripe_tables() -> np.ndarray:
    """Build the tables that give a running CRC after a stripe of zero bytes. Row k is for the CRC's byte k."""
    crcs = np.arange(256, dtype=np.uint64) << (np.arange(4, dtype=np.uint64)[:, None] * np.uint64(8))
    for _ in range(_STRIPE_BYTES):
        crcs = _TABLES[0][crcs.astype(np.uint8)] ^ (crcs >> np.uint64(8))
    return crcs


_STRIPE_TABLES = _stripe_tables()


@inlined
def _step_by_table(crc: Any, word: Any) -> Any:
    mixed = crc ^ word
    result = np.uint64(0)
    for byte in range(8):
        result ^= _TABLES[7 - byte, (mixed >> np.uint64(8 * byte)) & np.uint64(0xFF)]
    return result


@intrinsic
def _step_by_instruction(_typing: Any, _crc: Any, _word: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        step = builder.module.declare_intrinsic("llvm.x86.sse42.crc32.64.64", fnty=ir.FunctionType(word, [word, word]))
        return builder.call(step, arguments)

    return types.uint64(types.uint64, types.uint64), generate


def _has_crc_instruction() -> bool:
    # numba keys its cache by the same CPU features, so cached code never uses an instruction that the CPU lacks.
    features = registry.cpu_target.target_context.codegen().magic_tuple()[2]
    return platform.machine() == "x86_64" and "+sse4.2" in features


crc_step = Deferred(lambda: (_step_by_instruction if _has_crc_instruction() else _step_by_table).target)
"""Extend a running CRC by the eight bytes of a word."""


@inlined
def _skip_stripe(crc: Any) -> Any:
    result = np.uint64(0)
    for byte in range(4):
        result ^= _STRIPE_TABLES[byte, (crc >> np.uint64(8 * byte)) & np.uint64(0xFF)]
    return result


@inlined
def finish_crc(data: Bytes, start: int, stop: int, crc: Any) -> int:
    """Extend a running CRC by `data[start:stop]`, and return the checksum. Bounds are not checked."""
    while start + 3 * _STRIPE_BYTES <= stop:
        second = third = np.uint64(0)
        for at in range(start, start + _STRIPE_BYTES, 8):
            crc = crc_step(crc, load_word(data, at))
            second = crc_step(second, load_word(data, at + _STRIPE_BYTES))
            third = crc_step(third, load_word(data, at + 2 * _STRIPE_BYTES))
        crc = _skip_stripe(_skip_stripe(crc) ^ second) ^ third
        start += 3 * _STRIPE_BYTES
    while start + 8 <= stop:
        crc = crc_step(crc, load_word(data, start))
        start += 8
    for at in range(start, stop):
        crc = _TABLES[0, (crc ^ np.uint64(data[at])) & np.uint64(0xFF)] ^ (crc >> np.uint64(8))
    return np.int64(crc) ^ 0xFFFFFFFF  # type: ignore[return-value]
