"""What an export must know to turn an image or audio file into an input, as `prep` and the reader did for training."""

from collections.abc import Collection
from typing import Any

from shardwright.reader.media.depth import PixelRange
from shardwright.schemas.format.features import MediaKind
from shardwright.schemas.format.manifest import Manifest
from shardwright.schemas.io.stored import Stored


class MediaRule(Stored):
    kind: MediaKind
    sample_rate: int | None = None
    pixel_range: PixelRange | None = None
    stored_size: tuple[int, int] | None = None
    """The height and width to which `prep` cropped and resized every image."""

    def visible_size(self, height: Any, width: Any, minimum: Any = min) -> tuple[Any, Any]:
        """What that crop leaves of an image. For tensors, give `tf.minimum`."""
        if not self.stored_size:
            return height, width
        ratio = self.stored_size[0] / self.stored_size[1]
        return minimum(height, width * ratio), minimum(width, height / ratio)


def media_rules(manifest: Manifest, inputs: Collection[str]) -> dict[str, MediaRule]:
    options: dict[str, Any] = manifest.options
    rules = {}
    for name in inputs:
        if (feature := manifest.features.get(name)) and (media := feature.media):
            ends = options.get("schema", {}).get("features", {}).get(name, {}).get("pixel_range")
            size = feature.fixed_shape[:2] or options.get("resize")
            rules[name] = MediaRule(
                kind=media.kind,
                sample_rate=media.sample_rate,
                pixel_range=PixelRange(ends[0], ends[1], "pixel_range" in options) if ends else None,
                stored_size=(size[0], size[1]) if media.kind == "image" and isinstance(size, list | tuple) else None,
            )
    return rules
