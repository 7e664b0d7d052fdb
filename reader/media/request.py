"""What a caller asks of a dataset's images and audio: which to decode, to what shape, and with what augmentation."""

import numbers
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal

from shardwright.schemas.errors import UsageError, literal, option, quote
from shardwright.schemas.format.features import Feature, Shape
from shardwright.schemas.format.manifest import Dataset

ImageSize = int | tuple[int, int]
Augmentation = bool | Literal["crop", "flip"]

MAX_SIDE = 8192
_MIN_ARRAY_SIDE = 8


@dataclass(frozen=True)
class MediaRequest:
    """The default leaves every feature as it is stored."""

    shapes: dict[str, Shape] = field(default_factory=dict)
    """The shape of each feature that is to be decoded. It is (None,) for audio."""
    crops: bool = False
    flips: bool = False

    def decoded(self, name: str) -> Feature:
        """The type that a batch gives a feature."""
        return Feature(dtype="float32" if None in self.shapes[name] else "uint8", shape=self.shapes[name])


def has_pixels(feature: Feature) -> bool:
    """Whether the reader can resize and augment a feature: image files, or a uint8 array shaped like an image."""
    if feature.media:
        return feature.media.kind == "image"
    if feature.dtype != "uint8" or feature.is_variable or feature.mask or len(feature.shape) not in (2, 3):
        return False
    return min(feature.fixed_shape[:2]) >= _MIN_ARRAY_SIDE and feature.fixed_shape[2:] <= (4,)


def decoded_shape(feature: Feature, size: tuple[int, int] | None) -> Shape:
    """Without a `size`, an array keeps its own."""
    if feature.is_numeric:
        return (*(size or feature.shape[:2]), *feature.shape[2:])
    assert feature.media is not None
    return (*(size or ()), feature.media.channels) if feature.media.kind == "image" else (None,)


def parse_image_size(value: Any, name: str = "image_size") -> tuple[int, int]:
    """Take a side, a height and a width, or either as text such as "224x160"."""
    is_text = isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}([x,][0-9]{1,9})?", value)
    given = list(map(int, re.split("[x,]", value))) if is_text else value
    sides = list(given) if isinstance(given, list | tuple) else [given]
    are_whole = all(isinstance(side, numbers.Integral) and not isinstance(side, bool) for side in sides)
    if not (are_whole and len(sides) in (1, 2) and 1 <= min(sides) <= max(sides) <= MAX_SIDE):
        raise UsageError(
            f"{option(name)} cannot be {literal(value)}. Give one side, or a height and a width, from 1 to "
            f"{MAX_SIDE:,}, as in {option(name, 224)} or {option(name, '224x160')}."
        )
    return int(sides[0]), int(sides[-1])


def media_request(dataset: Dataset, columns: Collection[str] | None, image_size: Any, augment: Any) -> MediaRequest:
    """Check the `image_size` and `augment` of a public function, and apply them to the wanted columns."""
    if augment not in (False, True, None, "crop", "flip"):
        raise UsageError(f"{option('augment')} cannot be {literal(augment)}. Give True, 'crop' or 'flip'.")
    manifest, size = dataset.manifest, None if image_size is None else parse_image_size(image_size)
    if (size or augment) and not any(map(has_pixels, manifest.features.values())):
        given = option("image_size" if size else "augment")
        raise UsageError(f"{dataset.shown}: no feature is an image. Leave out {given}.")
    shapes = {}
    for name, feature in manifest.features.items():
        is_asked_for = has_pixels(feature) and (size or augment) and (name != manifest.label or feature.media)
        if (columns is None or name in columns) and (is_asked_for or is_decoded_by_default(feature)):
            has_own_shape = feature.is_numeric or feature.is_audio
            shapes[name] = decoded_shape(feature, size if size or has_own_shape else _common_size(dataset, name))
    return MediaRequest(shapes, augment in (True, "crop"), augment in (True, "flip"))


def is_decoded_by_default(feature: Feature) -> bool:
    return feature.media is not None and not (feature.media.as_bytes or feature.is_numeric)


def _common_size(dataset: Dataset, name: str) -> tuple[int, int]:
    parts = [images for split in dataset.manifest.splits.values() if (images := split.statistics_of(name).images)]
    sizes = {(part.heights.min, part.widths.min) for part in parts}
    sizes |= {(part.heights.max, part.widths.max) for part in parts}
    if len(sizes) != 1:
        raise UsageError(
            f"{dataset.shown}: the images of {quote(name)} differ in size, and a batch needs one. Pass it, as in "
            f"{option('image_size', 224)}."
        )
    return sizes.pop()
