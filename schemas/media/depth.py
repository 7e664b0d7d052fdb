"""Images of more than 8 bits a value: reading those values, and spreading a dataset's range of them over 8 bits."""

import contextlib
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, ImageFile

from shardwright.schemas.kernels.ndarrays import Bytes
from shardwright.schemas.media.codecs import MediaError

MAX_16_BITS = 65_535
MAX_14_BITS = 16_383
"""A 16-bit file with no larger value may be a dark picture, or a bright one from a sensor with fewer bits."""
MAX_OUTSIDE = 0.01
"""The share of an image's values that may lie outside a range that was measured on other images."""

_MIN_FILL = 0.45
"""Values that fill less of their bit depth than this, as a thermal camera's do, get a range of their own."""
_MARGIN = 0.1
"""Such a range is wider by this share on each side, for the images that come later."""
GREY_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_GDAL_NO_DATA, _WHITE_IS_ZERO, _SEPARATE_PLANES = 42_113, 0, 2


class RangeError(MediaError):
    """An image's values do not fit the range that is spread over 8 bits."""


class PixelRange(NamedTuple):
    """The values that become 0 and 255."""

    low: float
    high: float
    is_chosen: bool = False
    """Whether the user gave it, so that any number of values may be clipped to it."""

    def __str__(self) -> str:
        return f"{self.low:.10g} to {self.high:.10g}"


class DeepPixels(NamedTuple):
    values: NDArray
    """[height, width, channels]. NaN marks a pixel that has no value."""
    alpha: Bytes | None = None

    @property
    def has_floats(self) -> bool:
        return self.values.dtype.kind == "f"

    def extent(self) -> tuple[float, float] | None:
        values = self.values[np.isfinite(self.values)] if self.has_floats else self.values
        return (float(values.min()), float(values.max())) if values.size else None


def is_deep(file: ImageFile.ImageFile) -> bool:
    """For a file that is not loaded yet."""
    if file.mode in GREY_MODES:
        return True
    if file.mode not in ("RGB", "RGBA") or not file.tile:
        return False
    if file.format == "TIFF":
        return _tags(file).get(ExifTags.Base.BitsPerSample, (8,))[0] == 16
    return file.tile[0].args == ("RGB", MAX_16_BITS) or (file.format == "PNG" and ";16" in str(file.tile[0].args))


def read(open_file: Callable[[], ImageFile.ImageFile]) -> DeepPixels:
    file = open_file()
    if file.mode in GREY_MODES:
        values, alpha = _grey_values(file)[:, :, None], None
    else:
        values = _colour_values(file, open_file())
        values, alpha = (values[:, :, :-1], values[:, :, -1] >> 8) if file.mode == "RGBA" else (values, None)
    if (clear := file.info.get("transparency")) is not None:
        alpha = (values != clear).any(axis=2) * 255
    return DeepPixels(values, None if alpha is None else alpha.astype(np.uint8))


def _tags(file: ImageFile.ImageFile) -> Any:
    return getattr(file, "tag_v2", {})


def _grey_values(file: ImageFile.ImageFile) -> NDArray:
    values, tags = np.asarray(file), _tags(file)
    if file.mode == "I" and tags and tags.get(ExifTags.Base.SampleFormat, (1,))[0] == 1:
        values = values.view(np.uint32)  # Pillow takes all 32-bit integers to be signed.
    if values.dtype.kind == "u" and tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        return ~values
    with contextlib.suppress(KeyError, ValueError):
        no_data = float(tags[_GDAL_NO_DATA])
        return np.where(values == no_data, np.nan, values) if (values == no_data).any() else values
    return values


def _colour_values(file: ImageFile.ImageFile, again: ImageFile.ImageFile) -> NDArray[np.uint16]:
    """Pillow keeps only the high byte of each value. Told that they are in the other order, it keeps the low one."""
    first = file.tile[0]
    if _tags(file).get(ExifTags.Base.PlanarConfiguration) == _SEPARATE_PLANES:
        raise MediaError("the image has a plane of 16 bits for each colour, which Pillow cannot read")
    if first.args == "LA;16B":
        file.tile = [first._replace(args="RGBA")]
        return np.asarray(file).view(">u2")
    if file.format == "PPM":
        if first.codec_name != "ppm":
            raise MediaError("the image has colours of 16 bits as text, which Pillow cannot read")
        file.tile, again.tile = ([first._replace(codec_name="raw", args="RGB;16B")] for _ in range(2))

    def swapped(args: Any) -> Any:
        return args[:-1] + _OTHER_BYTE[args[-1]] if isinstance(args, str) else (swapped(args[0]), *args[1:])

    again.tile = [tile._replace(args=swapped(tile.args)) for tile in again.tile]
    return np.asarray(file).astype(np.uint16) << 8 | np.asarray(again)


def range_for(low: float, high: float, has_floats: bool) -> PixelRange:
    """The range for a dataset whose values run from `low` to `high`. For most it is that of a bit depth, or 0 to 1."""
    top = 2 ** max(math.ceil(math.log2(max(high, 0) + 1)), 1 if has_floats else 8) - 1
    if low >= 0 and (high - low >= _MIN_FILL * top or low == high or (top == 255 and not has_floats)):
        return PixelRange(0, top)
    margin = (high - low) * _MARGIN or abs(low)
    digits = 2 - math.floor(math.log10(margin))
    return PixelRange(round(max(low - margin, 0) if low >= 0 else low - margin, digits), round(high + margin, digits))


def full_range(pixels: DeepPixels) -> PixelRange:
    """What a viewer takes for black and white."""
    return PixelRange(0, 1 if pixels.has_floats else MAX_16_BITS, is_chosen=True)


def checked_range(pixels: DeepPixels, given: PixelRange | None) -> PixelRange:
    """The range to spread. Raises `RangeError` if the image would lose much by it."""
    extent, used = pixels.extent(), given or full_range(pixels)
    if extent is None or (given and given.is_chosen):
        return used
    (low, high), values = extent, pixels.values
    is_outside = (low < used.low or high > used.high) and (
        np.mean((values < used.low) | (values > used.high)) > MAX_OUTSIDE
    )
    if pixels.has_floats:
        is_faint = 0 <= low < high <= 1 and used.high >= 255
    else:
        is_faint = given is None and low < high <= MAX_14_BITS
    if is_outside or is_faint:
        known = (
            f"the dataset spreads {given} over 8 bits" if given else "it is not known which values are black and white"
        )
        raise RangeError(f"the image has values from {PixelRange(low, high)}, and {known}")
    return used


def to_8_bits(values: NDArray, used: PixelRange) -> Bytes:
    with np.errstate(over="ignore", invalid="ignore"):
        levels: NDArray[np.floating] = values.astype(np.float32 if values.itemsize == 2 else np.float64)
        levels -= used.low
        levels *= 255 / (used.high - used.low)
        return np.nan_to_num(levels, copy=False).clip(0, 255, out=levels).round(out=levels).astype(np.uint8)
