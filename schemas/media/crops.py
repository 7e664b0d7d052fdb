"""Which part of a picture fills a batch's row. These are pure functions, and stored runs depend on their constants."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas.format.permutation import derive_key, scramble
from shardwright.schemas.kernels.ndarrays import Ints

_MIN_SIDE = 0.75
"""A random crop's sides are at least this share of the largest crop's."""
_MIN_TRAVEL = 1 / 7
"""A random crop can move by this share of its side: 32 pixels for 224, as in AlexNet, and 4 for 28."""
ROUNDING_SLACK = 1e-6
"""A margin that floats make a little less than a whole number of pixels must not be rounded down."""


class Crop(NamedTuple):
    """A box in pixels, which may reach past the picture's edges."""

    top: float
    left: float
    height: float
    width: float

    def scaled(self, rows: float, columns: float) -> "Crop":
        return Crop(self.top * rows, self.left * columns, self.height * rows, self.width * columns)


def central_crop(size: Sequence[int], target: Sequence[int]) -> Crop:
    """The largest box in the middle of a picture that has the target's proportions. Both are a height and a width."""
    scale = min(size[0] / target[0], size[1] / target[1])
    height, width = min(target[0] * scale, size[0]), min(target[1] * scale, size[1])
    # A whole number of pixels from the edge, so that a picture that needs no scaling is not blurred.
    return Crop((size[0] - height + ROUNDING_SLACK) // 2, (size[1] - width + ROUNDING_SLACK) // 2, height, width)


def random_crop(size: Sequence[int], target: Sequence[int], draws: Sequence[float]) -> Crop:
    """A box of random size and place. It zooms in only as far as the picture has pixels to spare.

    Args:
        draws: Three numbers from 0 up to 1.
    """
    _, _, height, width = central_crop(size, target)
    smallest = min(max(target[0] / height, _MIN_SIDE), 1)
    zoom = smallest + (1 - smallest) * draws[0]

    def start(extent: int, largest: float, draw: float) -> int:
        overhang = round(max(largest * smallest * (1 + _MIN_TRAVEL) - extent, 0) / 2)
        return int(draw * (int(extent - largest * zoom) + 2 * overhang + 1)) - overhang

    return Crop(start(size[0], height, draws[1]), start(size[1], width, draws[2]), height * zoom, width * zoom)


def enclosing_crop(size: Sequence[int], target: Sequence[int], draws: Sequence[float] | None = None) -> Crop:
    """The smallest box with the target's proportions that holds all of a picture, as shares of the picture.

    With `draws`, it is up to a quarter smaller, and lies anywhere that leaves no more padding than it must.
    """
    scale = max(size[0] / target[0], size[1] / target[1])
    zoom, *places = (1, 0.5, 0.5) if draws is None else (_MIN_SIDE + (1 - _MIN_SIDE) * draws[0], *draws[1:3])
    height, width = (round(target[axis] * scale * zoom / size[axis], 9) for axis in (0, 1))
    return Crop(places[0] * (1 - height), places[1] * (1 - width), height, width)


def crop_of(size: Sequence[int], target: Sequence[int], draws: Sequence[float] | None) -> Crop:
    return central_crop(size, target) if draws is None else random_crop(size, target, draws)


def draws_for(examples: Ints, seed: int, epoch: int) -> NDArray[np.float64]:
    """Four numbers from 0 up to 1 for each example: three for its crop, and one for its flip."""
    bits = scramble(examples, derive_key("augment", seed, epoch))
    return (bits[:, None] >> np.arange(0, 64, 16, dtype=np.uint64) & np.uint64(0xFFFF)) / 0x10000
