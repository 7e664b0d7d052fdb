"""Cutting a Parquet footer down to some of its row groups, before Arrow parses it.

Arrow takes a kilobyte for each column of each row group, and every task of a file would parse them all. A footer is a
struct in Thrift's compact protocol, and the loops here only find where its values end. They give -1 if it is damaged.
"""

import numpy as np

from shardwright.schemas.kernels import ndarrays
from shardwright.schemas.kernels.compiled import compiled, inlined
from shardwright.schemas.kernels.intrinsics import byte_at
from shardwright.schemas.kernels.ndarrays import Bytes, Ints

_STOP, _TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(13)
_ROW_GROUPS_FIELD, _NUM_ROWS_FIELD = 4, 3
_LONG_LIST = 15
"""In place of a list's size, this says that the size follows."""
_MAX_DEPTH = 16


def with_row_groups(footer: bytes, chosen: slice, max_bytes: int) -> tuple[bytes, list[int]] | None:
    """A footer with only the chosen row groups that start in their first `max_bytes`, and the rows of every group."""
    list_start, edges, num_rows = _row_groups(ndarrays.as_bytes(footer))
    if list_start < 0:
        return None
    first, stop, _ = chosen.indices(len(num_rows))
    stop = min(stop, int(np.searchsorted(edges, edges[first] + max_bytes, "right")))
    size = bytes((stop - first) >> shift & 0x7F | 0x80 * (shift < 28) for shift in range(0, 35, 7))
    groups = bytes([_LONG_LIST << 4 | _STRUCT]) + size + footer[edges[first] : edges[stop]]
    return footer[:list_start] + groups + footer[edges[-1] :], num_rows.tolist()


@inlined
def _varint(data: Bytes, at: int) -> tuple[int, int]:
    """Its lowest 56 bits, and its end."""
    value = shift = 0
    while 0 <= at < len(data):
        byte, at = byte_at(data, at), at + 1
        value, shift = value | ((byte & 0x7F) << shift if shift < 56 else 0), shift + 7
        if byte < 0x80:
            return value, at
    return 0, -1


@inlined
def _list_header(data: Bytes, at: int) -> tuple[int, int, int]:
    """The list's size, the type of its items, and where they start."""
    if not 0 <= at < len(data):
        return 0, _STOP, -1
    size, kind, at = byte_at(data, at) >> 4, byte_at(data, at) & 15, at + 1
    if size == _LONG_LIST:
        size, at = _varint(data, at)
    return size, _BYTE if kind in (_TRUE, _FALSE) else kind, at


@compiled
def _end_of_value(data: Bytes, at: int, kind: int) -> int:
    """For each list or struct that is open, the stack has the items that are left, or -1, and their type."""
    stack, depth = np.empty((_MAX_DEPTH, 2), np.int64), 0
    while 0 <= at <= len(data) and depth < _MAX_DEPTH:
        if kind == _STRUCT:
            stack[depth, 0], depth = -1, depth + 1
        elif kind in (_LIST, _SET):
            stack[depth, 0], stack[depth, 1], at = _list_header(data, at)
            depth += 1
        elif kind in (_I16, _I32, _I64, _BINARY):
            size, at = _varint(data, at)
            at += size if kind == _BINARY else 0
        elif kind in (_BYTE, _DOUBLE):
            at += 1 if kind == _BYTE else 8
        elif kind not in (_TRUE, _FALSE):
            return -1
        kind = _STOP
        while kind == _STOP and depth and 0 <= at < len(data):
            if stack[depth - 1, 0] < 0:
                header, at = byte_at(data, at), at + 1
                kind, at = header & 15, _varint(data, at)[1] if 0 < header < 16 else at
            elif stack[depth - 1, 0]:
                kind, stack[depth - 1, 0] = stack[depth - 1, 1], stack[depth - 1, 0] - 1
            depth -= kind == _STOP
        if not depth:
            return at if at <= len(data) else -1
    return -1


@compiled
def _start_of_field(data: Bytes, at: int, wanted: int, kind: int) -> int:
    """Where the value of a field starts, in the struct at `at`. Writers give each number as a step from the last."""
    number = 0
    while 0 <= at < len(data):
        header = byte_at(data, at)
        number += header >> 4
        if header < 16:
            break
        if number == wanted:
            return at + 1 if header & 15 == kind else -1
        at = _end_of_value(data, at + 1, header & 15)
    return -1


@compiled
def _row_groups(footer: Bytes) -> tuple[int, Ints, Ints]:
    """Where the list of row groups starts, where each of them does and the last ends, and their numbers of rows."""
    list_start = _start_of_field(footer, 0, _ROW_GROUPS_FIELD, _LIST)
    count, kind, at = _list_header(footer, list_start)
    is_whole = at >= 0 and kind == _STRUCT and count < len(footer)
    edges, num_rows = np.full(count * is_whole + 1, at), np.zeros(count * is_whole, np.int64)
    for group in range(len(num_rows)):
        doubled, end = _varint(footer, _start_of_field(footer, edges[group], _NUM_ROWS_FIELD, _I64))
        num_rows[group], edges[group + 1] = doubled >> 1, _end_of_value(footer, edges[group], _STRUCT)
        is_whole &= end >= 0 and edges[group + 1] >= 0
    return list_start if is_whole else -1, edges, num_rows
