"""Cropping, resizing and flipping in one compiled pass.

The filter is bilinear, and widens as it shrinks, so that nothing aliases. Pillow's `resize` with `BILINEAR` is the
reference implementation. Weights have 8 bits, so that a sum fits 16, and one instruction weighs several pixels.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas.kernels.compiled import compiled, inlined
from shardwright.schemas.kernels.intrinsics import CACHE_LINE, LANES, copy_bytes, prefetch, weighted_means
from shardwright.schemas.kernels.ndarrays import Bytes, Flags, Ints, frozen
from shardwright.schemas.media.crops import Crop

_ONE = 256
_RGB = 3
_MIN_TAPS = 3
_ROWS_AHEAD = 6
"""A window and a batch are both larger than the CPU's cache, so their rows are asked for before they are needed."""


def resize_into(target: Bytes, pixels: Bytes, crop: Crop, flip: bool = False) -> None:
    """Fill `target` with a crop of `pixels`. Both are [height, width, channels], with the same 1 to 4 channels.

    Whatever lies outside the picture is black.
    """
    rows = frozen(pixels).reshape(len(pixels), -1)
    _resize(target.reshape(len(target), -1), rows, pixels.shape[2], *map(float, crop), flip)


def resize_each(
    memory: Bytes,
    places: Ints,
    shape: Sequence[int],
    data: Bytes,
    spans: Ints,
    size: Sequence[int],
    crops: NDArray,
    flips: Flags,
) -> None:
    """`resize_into` for many pictures of one `size`, from their `spans` of `data` to their `places` in `memory`.

    The results have `shape`. That of an empty span is black.
    """
    _resize_each(memory, places, shape[0], shape[1], math.prod(shape[2:]), frozen(data), spans, size[0], crops, flips)


@compiled
def _resize_each(
    memory: Bytes,
    places: Ints,
    height: int,
    width: int,
    channels: int,
    data: Bytes,
    spans: Ints,
    num_rows: int,
    crops: NDArray,
    flips: Flags,
) -> None:
    for at, (start, stop) in enumerate(spans):
        target = memory[places[at] : places[at] + height * width * channels].reshape(height, -1)
        if start == stop:
            target[:] = 0
        else:
            top, left, crop_height, crop_width = crops[at]
            rows = data[start:stop].reshape(num_rows, -1)
            _resize(target, rows, channels, top, left, crop_height, crop_width, flips[at])


@compiled
def _filter(extent: int, start: float, length: float, count: int) -> tuple[Ints, Ints]:
    """For each of `count` results along an axis, the first pixel that it takes, and the weights from there on."""
    step = length / count
    support = max(step, 1.0)
    firsts, weights = np.zeros(count, np.int64), np.zeros((count, max(math.ceil(2 * support), _MIN_TAPS)), np.int64)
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

    Returns where each run starts in the result and in the source, and the weights by run, tap and lane.
    """
    places, factors = np.zeros(len(firsts), np.int64), np.zeros((*weights.shape, LANES), np.uint16)
    run = 0
    for place in range(len(firsts)):
        size = place - places[run]
        if (size + 1) * channels > LANES or firsts[place] != firsts[places[run]] + size:
            run, size = run + 1, 0
            places[run] = place
        for tap in range(weights.shape[1]):
            for lane in range(size * channels, (size + 1) * channels):
                factors[run, tap, lane] = weights[place, tap]
    return places[: run + 1] * channels, firsts[places[: run + 1]] * channels, factors


@inlined
def _weigh(
    target: Bytes, places: Ints, source: Bytes, starts: Ints, stride: int, factors: NDArray, step: int, taps: int
) -> None:
    """Store a vector at each of `places`, in order, since each overwrites what the one before it wrote too much."""
    if taps == _MIN_TAPS:  # A constant lets the compiler unroll the usual case.
        for run in range(len(places)):
            weighted_means(target, places[run], source, starts[run], stride, factors, run * step, _MIN_TAPS)
    else:
        for run in range(len(places)):
            weighted_means(target, places[run], source, starts[run], stride, factors, run * step, taps)


@inlined
def _mirror(target: Bytes, source: Bytes, count: int, channels: int) -> None:
    for pixel in range(count):
        for channel in range(channels):
            target[np.uint64(pixel * channels + channel)] = source[np.uint64((count - 1 - pixel) * channels + channel)]


@compiled
def _resize(
    target: Bytes, rows: Bytes, channels: int, top: float, left: float, height: float, width: float, flip: bool
) -> None:
    extent = rows.shape[1] // channels
    if rows.shape[1] < LANES:
        widened = np.zeros((len(rows), LANES), np.uint8)
        for y in range(len(rows)):
            copy_bytes(widened, y * LANES, rows, y * rows.shape[1], rows.shape[1])
        rows = widened
    size, stride = target.shape[1], rows.shape[1]
    first_rows, row_weights = _filter(len(rows), top, height, len(target))
    firsts, weights = _filter(extent, left, width, size // channels)
    places, starts, factors = _runs(firsts, weights, channels)
    taps, row_factors = weights.shape[1], np.repeat(row_weights.astype(np.uint16), LANES).reshape(len(target), -1)
    low, high = firsts.min() * channels, min(firsts.max() + taps, extent) * channels
    columns = np.minimum(np.arange(low, high, LANES), stride - LANES)
    line = np.zeros(stride + taps * channels + LANES, np.uint8)
    joined = np.empty(size + LANES, np.uint8)
    for y in range(len(target)):
        later = min(y + _ROWS_AHEAD, len(target) - 1)
        for at in range(0, max(high - low, size), CACHE_LINE):
            prefetch(rows, first_rows[later] * stride + low + at)
            prefetch(target, later * size + at)
        row_taps = min(row_weights.shape[1], len(rows) - first_rows[y])
        # The rows are contiguous, so each stride from this one leads to the next.
        _weigh(line, columns, rows[first_rows[y]], columns, stride, row_factors[y], 0, row_taps)
        _weigh(joined, places, line, starts, channels, factors, taps * LANES, taps)
        if not flip:
            copy_bytes(target, y * size, joined, 0, size)
        elif channels == _RGB:  # With a constant, the compiler moves many pixels in each instruction.
            _mirror(target[y], joined, len(firsts), _RGB)
        else:
            _mirror(target[y], joined, len(firsts), channels)
