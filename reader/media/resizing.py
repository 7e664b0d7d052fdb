"""Cropping, resizing and flipping in one compiled pass.

The filter is bilinear, and widens as it shrinks, so that nothing aliases. Pillow's `resize` with `BILINEAR` is the
plain definition. Weights have 8 bits, so that a sum fits 16, and one instruction weighs several pixels.
"""

import math

import numpy as np
from numpy.typing import NDArray

from shardwright.reader.media.crops import Crop
from shardwright.schemas.kernels.compiled import LANES, add_products, compiled, copy_bytes
from shardwright.schemas.kernels.ndarrays import Bytes, Ints, frozen

_ONE = 256
_MAX_CHANNELS = 4


def resize_into(target: Bytes, pixels: Bytes, crop: Crop, flip: bool = False) -> None:
    """Fill `target` with a crop of `pixels`. Both are [height, width, channels], with the same 1 to 4 channels.

    Whatever lies outside the picture is black.
    """
    rows = frozen(np.ascontiguousarray(pixels).reshape(len(pixels), -1))
    _resize(target.reshape(len(target), -1), rows, pixels.shape[2], *map(float, crop), flip)


@compiled
def _filter(extent: int, start: float, length: float, count: int) -> tuple[Ints, Ints]:
    """For each of `count` results along an axis, the first pixel that it takes, and the weights from there on."""
    step = length / count
    support = max(step, 1.0)
    firsts, weights = np.zeros(count, np.int64), np.zeros((count, max(math.ceil(2 * support), 3)), np.int64)
    for place in range(count):
        centre = start + (place + 0.5) * step
        if 0 <= centre < extent:
            first = firsts[place] = max(math.floor(centre - support + 0.5), 0)
            taps, total, running, given = min(weights.shape[1], extent - first), 0.0, 0.0, 0
            for tap in range(taps):
                total += max(1 - abs(first + tap + 0.5 - centre) / support, 0)
            for tap in range(taps):  # Rounding the running sum makes the weights add up exactly.
                running += max(1 - abs(first + tap + 0.5 - centre) / support, 0)
                weights[place, tap] = int(running / total * _ONE + 0.5) - given
                given += weights[place, tap]
    return firsts, weights


@compiled
def _runs(firsts: Ints, weights: Ints, channels: int) -> tuple[Ints, Ints, NDArray[np.uint16]]:
    """Group adjacent results whose first pixels are adjacent too, as far as they fit one vector.

    Returns where each run starts in the result and in the source, and the weights by tap, run and lane.
    """
    places, factors = np.zeros(len(firsts), np.int64), np.zeros((weights.shape[1], len(firsts), LANES), np.uint16)
    run = 0
    for place in range(len(firsts)):
        size = place - places[run]
        if (size + 1) * channels > LANES or firsts[place] != firsts[places[run]] + size:
            run, size = run + 1, 0
            places[run] = place
        for tap in range(weights.shape[1]):
            for lane in range(size * channels, (size + 1) * channels):
                factors[tap, run, lane] = weights[place, tap]
    return places[: run + 1] * channels, firsts[places[: run + 1]] * channels, factors


@compiled
def _resize(
    target: Bytes, rows: Bytes, channels: int, top: float, left: float, height: float, width: float, flip: bool
) -> None:
    extent, size = rows.shape[1] // channels, target.shape[1]
    first_rows, row_weights = _filter(len(rows), top, height, len(target))
    firsts, weights = _filter(extent, left, width, size // channels)
    places, starts, factors = _runs(firsts, weights, channels)
    low, high = firsts.min() * channels, min(firsts.max() + len(factors), extent) * channels
    whole_line = np.zeros((extent + len(factors)) * channels + LANES, np.uint16)
    line, sums = whole_line[low:high], np.full(len(starts) * LANES, _ONE // 2, np.uint16)
    narrowed, joined, flipped = (
        np.empty(len(sums), np.uint8),
        np.empty(size + LANES, np.uint8),
        np.empty(size + LANES, np.uint8),
    )
    for y in range(len(target)):
        line[:] = _ONE // 2
        for tap in range(row_weights.shape[1]):
            weight = np.uint16(row_weights[y, tap])
            if weight > 0:
                row = rows[first_rows[y] + tap, low:high]
                for at in range(len(line)):
                    line[at] += weight * row[at]
        for at in range(len(line)):
            line[at] >>= 8
        for tap in range(len(factors)):
            shift, first = tap * channels, tap * len(firsts) * LANES
            for run in range(len(starts)):
                add_products(sums, run * LANES, whole_line, starts[run] + shift, factors, first + run * LANES)
        for at in range(len(sums)):
            narrowed[at], sums[at] = sums[at] >> 8, _ONE // 2
        # Copies of a fixed size are single instructions. Each overwrites what the one before it wrote too much.
        for run in range(len(starts)):
            copy_bytes(joined, places[run], narrowed, run * LANES, LANES)
        for pixel in range(len(firsts) * flip):
            copy_bytes(flipped, pixel * channels, joined, size - (pixel + 1) * channels, _MAX_CHANNELS)
        copy_bytes(target, y * size, flipped if flip else joined, 0, size)
