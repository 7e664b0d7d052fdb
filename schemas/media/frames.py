"""Moving boxes and masks as their image is turned, cropped, resized and flipped.

A box is ymin, xmin, ymax and xmax, as shares of its image's height and width.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas.kernels.ndarrays import Bytes, Flags
from shardwright.schemas.media.codecs import MediaError
from shardwright.schemas.media.crops import Crop

IGNORED = 255
"""The value of a mask's pixels that have no class."""
_PROPORTION_TOLERANCE = 0.02
_TURNS = {2: "x", 3: "yx", 4: "y", 5: "t", 6: "tx", 7: "tyx", 8: "ty"}
"""What each value of Exif's orientation tag asks for: to transpose, and then to reverse either axis."""


class Frame(NamedTuple):
    """What was done to an image when it was stored."""

    size: tuple[int, int]
    """Its height and width once it was upright."""
    orientation: int
    """The turn that its targets need."""
    crop: Crop
    """The part that was kept, as shares of that size."""
    stored_size: tuple[int, int]

    def annotated_at(self, height: float, width: float, what: str) -> "Frame":
        """The frame for targets that were drawn on a picture of some size. That shows whether it was upright."""

        def fits(size: tuple[int, ...]) -> bool:
            return abs(height * size[1] - width * size[0]) <= _PROPORTION_TOLERANCE * height * size[1]

        if fits(self.size[::-1] if "t" in _TURNS.get(self.orientation, "") else self.size):
            return self
        if fits(self.size):
            return self._replace(orientation=1)
        raise MediaError(
            f"{what} {width:,.0f} wide and {height:,.0f} high, and the image is {self.size[1]:,} wide and "
            f"{self.size[0]:,} high"
        )


def turned(pixels: Bytes, orientation: int) -> Bytes:
    steps = _TURNS.get(orientation, "")
    pixels = pixels.swapaxes(0, 1) if "t" in steps else pixels
    return pixels[:: -1 if "y" in steps else 1, :: -1 if "x" in steps else 1]


def turned_boxes(boxes: NDArray, orientation: int) -> NDArray:
    steps = _TURNS.get(orientation, "")
    boxes = boxes[:, [1, 0, 3, 2]] if "t" in steps else boxes.copy()
    for axis in (axis for axis, name in enumerate("yx") if name in steps):
        boxes[:, axis::2] = 1 - boxes[:, [axis + 2, axis]]
    return boxes


def moved_boxes(boxes: NDArray, crops: NDArray, flips: Flags, size: tuple[int, int]) -> tuple[NDArray, Flags]:
    """Also returns which of them are still to be seen: a crop must leave one pixel of `size` in each direction.

    Args:
        crops: One for each box, as shares of its image.
    """
    whole = (boxes - crops[:, [0, 1, 0, 1]]) / crops[:, [2, 3, 2, 3]]
    moved = whole.clip(0, 1)
    is_seen = (moved[:, 2:] - moved[:, :2] >= np.minimum(1 / np.array(size), (whole[:, 2:] - whole[:, :2]) / 2)).all(1)
    moved[flips, 1::2] = 1 - moved[flips][:, [3, 1]]
    return moved, is_seen


def resampled(mask: Bytes, crop: Crop, size: tuple[int, ...], flip: bool = False, outside: int = IGNORED) -> Bytes:
    """Each pixel takes the value under its centre, so that no two classes are blended. `crop` is in shares."""
    if crop == (0, 0, 1, 1) and mask.shape == size:
        return mask[:, ::-1] if flip else mask
    rows, columns = (
        np.floor((start + (np.arange(count) + 0.5) * length / count) * extent).astype(np.int64)
        for start, length, count, extent in zip(crop[:2], crop[2:], size, mask.shape, strict=True)
    )
    columns = columns[::-1] if flip else columns
    result = mask.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
    result[(rows < 0) | (rows >= mask.shape[0])] = outside
    result[:, (columns < 0) | (columns >= mask.shape[1])] = outside
    return result
