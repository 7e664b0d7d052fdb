"""What a caller asks of a dataset's images and audio: which to decode, to what shape, and with what augmentation."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal

from shardwright.schemas.errors import UsageError, literal, option, quote
from shardwright.schemas.features.registry import holds_files, type_of
from shardwright.schemas.format.features import Feature, Shape
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.media.crops import parse_image_size

ImageSize = int | tuple[int, int]
Augmentation = bool | Literal["crop", "flip"]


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


def media_request(dataset: Dataset, columns: Collection[str] | None, image_size: Any, augment: Any) -> MediaRequest:
    """Check the `image_size` and `augment` of a public function, and apply them to the wanted columns."""
    if augment not in (False, True, None, "crop", "flip"):
        raise UsageError(f"{option('augment')} cannot be {literal(augment)}. Give True, 'crop' or 'flip'.")
    manifest, size = dataset.manifest, None if image_size is None else parse_image_size(image_size)
    if (size or augment) and not any(type_of(feature).has_pixels(feature) for feature in manifest.features.values()):
        given = option("image_size" if size else "augment")
        raise UsageError(f"{dataset.shown}: no feature is an image. Leave out {given}.")
    shapes = {}
    for name, feature in manifest.features.items():
        kind = type_of(feature)
        is_asked_for = (
            (size or augment) and kind.has_pixels(feature) and (name != manifest.label or holds_files(feature))
        )
        if (columns is None or name in columns) and (is_asked_for or kind.is_decoded_by_default(feature)):
            has_own_shape = feature.is_numeric or not kind.has_pixels(feature)
            shapes[name] = kind.decoded_shape(feature, size if size or has_own_shape else _common_size(dataset, name))
    return MediaRequest(shapes, augment in (True, "crop"), augment in (True, "flip"))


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
