"""Drawing COCO's polygons and run-length codes, pixel for pixel as its own tools do, and saving masks quickly.

A shape is a list of runs. Each is a start and a stop among the pixels, which are numbered column by column.
"""

import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas.kernels.compiled import compiled, inlined
from shardwright.schemas.kernels.ndarrays import Bytes, Ints, as_bytes
from shardwright.schemas.media.codecs import MediaError

_STEPS = 5
"""COCO follows an outline on a grid that is so many times as fine as the pixels."""
_MAX_COORDINATE = 1e6
_GREY, _PALETTE = 0, 3


def draw(mask: Bytes, shape: Any, value: int) -> None:
    """`shape` is a list of polygons, or a dict with the `counts` of a run-length code."""
    try:
        if isinstance(shape, dict):
            _paint(mask, _edges_of_code(shape, mask.shape), value)
            return
        polygons = [np.array(each, np.float64).ravel() for each in shape or ()]
    except (KeyError, TypeError, ValueError, OverflowError):
        raise MediaError("a segmentation is neither a list of polygons nor a run-length code") from None
    for points in polygons:
        if len(points) % 2 or not (np.abs(points) < _MAX_COORDINATE).all():
            raise MediaError("a polygon is not a list of x and y in pixels")
        _paint(mask, _crossings((points * _STEPS + 0.5).astype(np.int64), *mask.shape), value)


def _edges_of_code(code: dict[str, Any], size: tuple[int, ...]) -> Ints:
    given = code["counts"]
    counts = _unpacked(as_bytes(given.encode())) if isinstance(given, str) else np.array(given, np.int64).ravel()
    if tuple(code["size"]) != size or counts.min(initial=0) < 0 or counts.sum() != size[0] * size[1]:
        raise MediaError("a run-length code does not have the size that its image is said to have")
    return np.cumsum(counts)


@compiled
def _unpacked(text: Bytes) -> Ints:
    """Each character has five bits of a signed number. From the fourth on, that is a difference to the last but one."""
    counts, count, number, shift = np.empty(len(text), np.int64), 0, 0, 0
    for character in text:
        bits = int(character) - 48
        number, shift = number | (bits & 31) << shift, min(shift + 5, 55)
        if not bits & 32:
            counts[count] = number - ((bits & 16) >> 4 << shift) + (counts[count - 2] if count > 2 else 0)
            count, number, shift = count + 1, 0, 0
    return counts[:count]


@inlined
def _point_on(x: int, y: int, run: int, rise: int, step: int) -> tuple[int, int]:
    """An edge has a point for each step along its longer axis, on which it runs forwards."""
    if abs(run) >= abs(rise):
        return x + step, int(y + rise / max(run, 1) * step + 0.5)
    return int(x + run / rise * step + 0.5), y + step


@compiled
def _crossings(points: Ints, height: int, width: int) -> Ints:
    """The pixels at which an outline crosses the middle of a column, in order."""
    found = [0][:0]
    for corner in range(0, len(points), 2):
        x, y, following = points[corner], points[corner + 1], (corner + 2) % len(points)
        run, rise = points[following] - x, points[following + 1] - y
        if (run if abs(run) >= abs(rise) else rise) < 0:
            x, y, run, rise = x + run, y + rise, -run, -rise
        last_x, last_y = _point_on(x, y, run, rise, 0)
        for step in range(1, max(run, rise) + 1):
            next_x, next_y = _point_on(x, y, run, rise, step)
            column, offset = divmod(min(last_x, next_x), _STEPS)
            if next_x != last_x and offset == _STEPS // 2 and 0 <= column < width:
                row = -((_STEPS // 2 - min(last_y, next_y)) // _STEPS)
                found.append(column * height + min(max(row, 0), height))
            last_x, last_y = next_x, next_y
    return np.sort(np.array(found))


@compiled
def _paint(mask: Bytes, edges: Ints, value: int) -> None:
    for run in range(0, len(edges) - 1, 2):
        column, row = divmod(edges[run], len(mask))
        for _ in range(edges[run], min(edges[run + 1], mask.size)):
            mask[row, column] = value
            column, row = (column + 1, 0) if row + 1 == len(mask) else (column, row + 1)


def grey_png(mask: Bytes) -> bytes:
    """Pillow would try its filters on each row, which takes several times as long, and does not help runs."""
    return _png(mask, mask.shape[1], 8, _GREY)


def two_level_png(mask: Bytes) -> bytes:
    """One bit for each pixel. Its palette makes the two levels 0 and 1, also to a decoder that gives grey values."""
    return _png(np.packbits(mask, axis=1), mask.shape[1], 1, _PALETTE, _chunk(b"PLTE", b"\0\0\0\1\1\1"))


def _png(rows: NDArray, width: int, depth: int, colours: int, palette: bytes = b"") -> bytes:
    lines = np.zeros((len(rows), 1 + rows.shape[1]), np.uint8)
    lines[:, 1:] = rows
    header = _chunk(b"IHDR", struct.pack(">IIBBBBB", width, len(rows), depth, colours, 0, 0, 0))
    compressor = zlib.compressobj(1, memLevel=4, strategy=zlib.Z_RLE)
    pixels = _chunk(b"IDAT", compressor.compress(lines.data) + compressor.flush())
    return b"\x89PNG\r\n\x1a\n" + header + palette + pixels + _chunk(b"IEND", b"")


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
