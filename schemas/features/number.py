"""Numbers: one for each row, or an array of them whose first dimension may vary."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas import columns, media
from shardwright.schemas.features.base import FeatureType, Preview, Summary
from shardwright.schemas.format.features import Feature, FeatureSpec

_MIN_IMAGE_SIDE, _MAX_PREVIEW_SIDE = 8, 256


class Number(FeatureType):
    name = "number"
    reads_numbers = may_become_tokens = True

    def describes(self, feature: Feature | FeatureSpec) -> bool:
        """A column whose type is still to be inferred counts as one too."""
        return True

    def summaries(self, feature: Feature, is_label: bool, unk_id: int | None) -> list[Summary]:
        are_classes = is_label and not feature.is_float and len(feature.shape) < 2
        return [columns.summaries.Moments(feature), *[columns.summaries.ValueCounts(feature, is_label)] * are_classes]


class Tensor(Number):
    name = "tensor"

    def describes(self, feature: Feature | FeatureSpec) -> bool:
        return bool(feature.shape)

    def has_pixels(self, feature: Feature) -> bool:
        return feature.dtype == "uint8" and is_like_image(feature) and feature.fixed_shape[2:] <= (4,)

    def preview(self, feature: Feature, values: NDArray) -> Preview | None:
        if not is_like_image(feature) or values.shape[2:] not in ((), (1,), (3,), (4,)):
            return None
        return pixels_preview(values.reshape(*values.shape[:2], -1))


def is_like_image(feature: Feature) -> bool:
    """Whether an array of numbers has a fixed height and width, and perhaps channels."""
    is_fixed = not (feature.is_variable or feature.mask)
    return is_fixed and len(feature.shape) in (2, 3) and min(feature.fixed_shape[:2]) >= _MIN_IMAGE_SIDE


def pixels_preview(pixels: NDArray) -> Preview:
    stride = -(-max(pixels.shape[:2]) // _MAX_PREVIEW_SIDE)
    pixels = pixels[::stride, ::stride]
    if pixels.dtype != np.uint8:
        pixels = np.round(255 * scaled(np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)))
    return Preview("image/png", media.images.as_png(pixels.astype(np.uint8)))


def scaled(values: NDArray) -> NDArray:
    """Scale values to the range from 0 to 1."""
    halves = values / 2 - values.min() / 2
    return halves / (halves.max() or 1)
