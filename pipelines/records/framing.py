"""TFRecord framing in compiled loops: each record's length, and its two masked CRC32C checksums."""

import platform
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from shardwright.schemas.format.index import FRAMING, FRAMING_BEFORE
from shardwright.schemas.kernels.compiled import compiled, inlined, load_word
from shardwright.schemas.kernels.ndarrays import Bytes, Ints

_POLYNOMIAL = 0x82F63B78
_MASK_DELTA = 0xA282EAD8
_INITIAL_CRC = np.uint64(0xFFFFFFFF)
_MIN_INTERLEAVED_BYTES = 256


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
    features = cpu_target.target_context.codegen().magic_tuple()[2]
    return platform.machine() == "x86_64" and "+sse4.2" in features


_step = _step_by_instruction if _has_crc_instruction() else _step_by_table


@inlined
def _masked_crc(data: Bytes, start: int, stop: int, crc: Any) -> int:
    while start + 8 <= stop:
        crc = _step(crc, load_word(data, start))
        start += 8
    for at in range(start, stop):
        crc = _TABLES[0, (crc ^ np.uint64(data[at])) & np.uint64(0xFF)] ^ (crc >> np.uint64(8))
    unmasked = np.int64(crc) ^ 0xFFFFFFFF
    return (((unmasked >> 15) | (unmasked << 17)) + _MASK_DELTA) & 0xFFFFFFFF  # type: ignore[return-value]


@inlined
def _put_little_endian(data: Bytes, at: int, value: int, width: int) -> None:
    for byte in range(width):
        data[at + byte] = (value >> (8 * byte)) & 0xFF


@inlined
def _get_little_endian(data: Bytes, at: int, width: int) -> int:
    value = 0
    for byte in range(width):
        value |= np.int64(data[at + byte]) << (8 * byte)  # type: ignore[assignment]
    return value


@inlined
def _frame_one(data: Bytes, start: int, stop: int, done: int, crc: Any) -> None:
    """Write one record's framing. `crc` is the running checksum of the first `done` bytes of its payload."""
    _put_little_endian(data, start, stop - start - FRAMING, 8)
    _put_little_endian(data, start + 8, _masked_crc(data, start, start + 8, _INITIAL_CRC), 4)
    _put_little_endian(data, stop - 4, _masked_crc(data, start + FRAMING_BEFORE + done, stop - 4, crc), 4)


@compiled
def frame(data: Bytes, offsets: Ints) -> None:
    """Fill in the framing around payloads that are already in place."""
    count = len(offsets) - 1
    for record in range(0, count - 2, 3):
        # The CRC instruction takes three cycles, but one can start every cycle, so three records are interleaved.
        first, second, third, stop = offsets[record], offsets[record + 1], offsets[record + 2], offsets[record + 3]
        shortest = min(second - first, third - second, stop - third) - FRAMING
        done = shortest // 8 * 8 if shortest >= _MIN_INTERLEAVED_BYTES else 0
        crcs = _INITIAL_CRC, _INITIAL_CRC, _INITIAL_CRC
        for at in range(FRAMING_BEFORE, FRAMING_BEFORE + done, 8):
            crcs = (
                _step(crcs[0], load_word(data, first + at)),
                _step(crcs[1], load_word(data, second + at)),
                _step(crcs[2], load_word(data, third + at)),
            )
        for index in range(3):
            _frame_one(data, offsets[record + index], offsets[record + index + 1], done, crcs[index])
    for record in range(count - count % 3, count):
        _frame_one(data, offsets[record], offsets[record + 1], 0, _INITIAL_CRC)


END_OF_DATA, BAD_LENGTH, BAD_PAYLOAD = range(3)


@compiled
def unframe(data: Bytes) -> tuple[Ints, int, int]:
    """Find the complete records with valid checksums at the start of `data`.

    Returns their offsets, the reason for stopping, and the framed size that the next record's header states, which is 0
    if there is no complete, valid header. No allocation depends on a length field.
    """
    offsets = np.zeros(len(data) // FRAMING + 1, np.int64)
    count = at = 0
    while at + FRAMING_BEFORE <= len(data):
        size = _get_little_endian(data, at, 8)
        if (
            _masked_crc(data, at, at + 8, _INITIAL_CRC) != _get_little_endian(data, at + 8, 4)
            or not 0 <= size < 1 << 62
        ):
            return offsets[: count + 1], BAD_LENGTH, 0
        stop = at + size + FRAMING
        if stop > len(data):
            return offsets[: count + 1], END_OF_DATA, size + FRAMING
        if _masked_crc(data, at + FRAMING_BEFORE, stop - 4, _INITIAL_CRC) != _get_little_endian(data, stop - 4, 4):
            return offsets[: count + 1], BAD_PAYLOAD, size + FRAMING
        count += 1
        offsets[count] = at = stop
    return offsets[: count + 1], END_OF_DATA, 0
