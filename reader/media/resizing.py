"""Cropping, resizing and flipping in one compiled pass.

The filter is bilinear, and widens as it shrinks, so that nothing aliases. Pillow's `resize` with `BILINEAR` is the
plain definition. Weights have 8 bits, so that a sum fits 16 and one 64-bit product weighs all of a pixel's channels.
"""

import math

import numpy as np

from shardwright.reader.media.crops import Crop
from shardwright.schemas.kernels.compiled import compiled, load_word
from shardwright.schemas.kernels.ndarrays import Bytes, Ints, frozen

_ONE = 256
_HALVES = 0x0080_0080_0080_0080
_UNROLLED_TAPS = 3
"""Enough for any picture that shrinks by up to 1.5."""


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
    firsts, weights = (
        np.zeros(count, np.int64),
        np.zeros((count, max(math.ceil(2 * support), _UNROLLED_TAPS)), np.int64),
    )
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
def _resize(
    target: Bytes, rows: Bytes, channels: int, top: float, left: float, height: float, width: float, flip: bool
) -> None:
    extent, count = rows.shape[1] // channels, target.shape[1] // channels
    first_rows, row_weights = _filter(len(rows), top, height, len(target))
    firsts, weights = _filter(extent, left, width, count)
    if flip:
        firsts, weights = firsts[::-1].copy(), weights[::-1].copy()
    taps = weights.shape[1]
    low, high = firsts.min() * channels, min(firsts.max() + taps, extent) * channels
    whole_line = np.zeros((extent + taps) * channels + 4, np.uint16)
    line, line_bytes, stride = whole_line[low:high], whole_line.view(np.uint8), 2 * channels
    factors, starts, sums = weights.view(np.uint64), firsts * stride, np.empty(count, np.uint64)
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
        for x in range(count):
            total = np.uint64(_HALVES)
            for tap in range(_UNROLLED_TAPS):
                total += load_word(line_bytes, starts[x] + tap * stride) * factors[x, tap]
            sums[x] = total
        for tap in range(_UNROLLED_TAPS, taps):
            for x in range(count):
                sums[x] += load_word(line_bytes, starts[x] + tap * stride) * factors[x, np.uint64(tap)]
        _store(target[y], sums, channels)


@compiled
def _store(row: Bytes, sums: np.ndarray, channels: int) -> None:
    """Take the high byte of each channel's 16 bits."""
    if channels == 3:  # With a constant, the compiler moves many pixels at once.
        for x in range(len(sums)):
            for channel in range(3):
                row[3 * x + channel] = sums[x] >> np.uint64(16 * channel + 8)
    else:
        for channel in range(channels):
            for x in range(len(sums)):
                row[np.uint64(x * channels + channel)] = sums[x] >> np.uint64(16 * channel + 8)
