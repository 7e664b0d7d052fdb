"""Masks, which give each pixel of an image a class, and the masks of single objects. Both are stored as PNG files.

In place of a file, a value may be JSON: a height, a width, and pairs of a class and a COCO segmentation.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from shardwright.schemas import columns, media
from shardwright.schemas.features.base import DatasetView, Summary
from shardwright.schemas.features.boxes import COLOURS
from shardwright.schemas.features.files import Augmentation, FileType, Placed, Target
from shardwright.schemas.format.features import Feature, FeatureSpec, Shape
from shardwright.schemas.formatting import counted
from shardwright.schemas.kernels.ndarrays import Bytes
from shardwright.schemas.media import frames
from shardwright.schemas.media.codecs import MediaError
from shardwright.schemas.media.crops import Crop

if TYPE_CHECKING:
    import pyarrow as pa

_WHOLE = Crop(0, 0, 1, 1)


def pixels_of(value: bytes) -> Bytes:
    if not value.startswith(b"["):
        return media.images.mask_pixels(value)
    try:
        height, width, shapes = msgspec.json.decode(value, type=tuple[int, int, list[tuple[int, Any]]])
    except msgspec.DecodeError:
        raise MediaError("the mask is no image file") from None
    if not 0 < height * width <= media.images.MAX_PIXELS or height < 0:
        raise MediaError(f"a mask cannot be {width:,} wide and {height:,} high")
    pixels = np.zeros((height, width), np.uint8)
    for number, shape in shapes:
        media.shapes.draw(pixels, shape, number)
    return pixels


def _placed(value: bytes, frame: frames.Frame, outside: int) -> Bytes:
    pixels = pixels_of(value)
    upright = frames.turned(pixels, frame.annotated_at(len(pixels), pixels.shape[1], "the mask is").orientation)
    return frames.resampled(upright, frame.crop, frame.stored_size, outside=outside)


class Mask(Target, FileType):
    name = "mask"
    declaration: ClassVar[FeatureSpec] = FeatureSpec(type="mask")
    blank = frames.IGNORED

    def placed(self, value: Any, frame: frames.Frame) -> Placed:
        return Placed(media.shapes.grey_png(_placed(value, frame, frames.IGNORED)))

    def column_of(self, values: list[Any]) -> pa.Array:
        return columns.nesting.bytes_of([value or b"" for value in values])

    def is_decoded_by_default(self, feature: Feature) -> bool:
        return feature.type == self.name

    def decoded_shape(self, feature: Feature, size: tuple[int, int] | None) -> Shape:
        return size or ()

    def decode(self, feature: Feature, file: bytes, is_foreign: bool) -> NDArray:
        return np.array(media.images.mask_pixels(file)) if file else np.zeros((0, 0), np.uint8)

    def decode_into(self, row: Bytes, file: bytes, is_foreign: bool, augmentation: Augmentation) -> None:
        pixels = media.images.mask_pixels(file)
        row[:] = frames.resampled(pixels, augmentation.crop or _WHOLE, row.shape, augmentation.is_flipped)

    def draw(self, pixels: Bytes, name: str, record: Mapping[str, NDArray]) -> None:
        if file := record[name].item():
            classes = frames.resampled(media.images.mask_pixels(file), _WHOLE, pixels.shape[:2])
            is_object = (classes > 0) & (classes != frames.IGNORED)
            pixels[is_object] = pixels[is_object] // 2 + COLOURS[classes[is_object]] // 2

    def text(self, dataset: DatasetView, name: str, values: NDArray, is_present: NDArray) -> str:
        counts = np.bincount(media.images.mask_pixels(values.item()).ravel())
        return ", ".join(f"class {n}: {counts[n] / counts.sum():.1%}" for n in np.flatnonzero(counts))

    def facts(self, dataset: DatasetView, name: str) -> Iterator[str]:
        yield f"a class for each pixel, or {frames.IGNORED} for none"


class ObjectMasks(Target):
    """A list of files, each of which is 1 on one object. They are for other programs, so a batch lacks them."""

    name = "object masks"
    is_given_by_default = False
    is_padded_in_batches = False

    def cast(self, leaves: pa.Array, spec: FeatureSpec, decimal: str) -> columns.casting.Cast:
        return columns.casting.to_text(leaves, as_bytes=True)

    def placed(self, value: Any, frame: frames.Frame) -> Placed:
        return Placed([media.shapes.two_level_png(_placed(each, frame, 0)) for each in value])

    def column_of(self, values: list[Any]) -> pa.Array:
        return columns.nesting.lists_of([row or () for row in values], "large_binary")

    def summaries(self, feature: Feature, is_label: bool, unk_id: int | None) -> list[Summary]:
        return []

    def text(self, dataset: DatasetView, name: str, values: NDArray, is_present: NDArray) -> str:
        return counted(len(values), "PNG file")

    def facts(self, dataset: DatasetView, name: str) -> Iterator[str]:
        yield "a PNG file for each box"
