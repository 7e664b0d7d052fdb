"""Making an image fit to store: upright, opaque, in sRGB, and of the size and the codec that were asked for."""

import io

import numpy as np
import simplejpeg
from PIL import Image

from shardwright.pipelines.core.options import FeatureOptions
from shardwright.pipelines.core.schema import FeatureSpec
from shardwright.reader.media.codecs import MediaError
from shardwright.reader.media.crops import Crop, central_crop
from shardwright.reader.media.depth import PixelRange, checked_range
from shardwright.reader.media.images import AnyImage, Size, with_channels
from shardwright.reader.media.resizing import resize_into
from shardwright.schemas.errors import option
from shardwright.schemas.kernels.ndarrays import Bytes

_JPEG_QUALITY = 90
_MAX_JPEG_SIDE = 65_500


class DecodedImage:
    """Making one raises `MediaError` if the file cannot be used. `encode` then cannot fail.

    Attributes:
        changes: Clauses for the user's notes, on what is done to the image without being asked for.
    """

    def __init__(self, data: bytes, spec: FeatureSpec, options: FeatureOptions) -> None:
        self._image = image = AnyImage(data, lambda deep: checked_range(deep, _range_of(spec, options)))
        self._size = _target_size(image.size, spec, options)
        self._codec = options.image_codec
        if self._codec == "keep":
            self._codec = "jpeg" if image.codec == "jpeg" else "png"
        if self._codec == "jpeg" and max(self._size) > _MAX_JPEG_SIDE:
            raise MediaError(f"a side has {max(self._size):,} pixels, and a JPEG's can have {_MAX_JPEG_SIDE:,}")
        keeps_proportions = isinstance(options.resize, int) and not spec.shape
        crop = Crop(0, 0, *image.size) if keeps_proportions else central_crop(image.size, self._size)
        self._pixels = pixels = image.pixels(crop.height / self._size[0])
        self._crop = crop.scaled(pixels.shape[0] / image.size[0], pixels.shape[1] / image.size[1])
        self._may_keep = image.codec is not None and options.image_codec in ("keep", image.codec)
        self.changes = [f"the image {change}." for change in image.changes]

    def encode(self) -> bytes:
        pixels = self._pixels
        if self._size != self._image.size:
            pixels = np.empty((*self._size, pixels.shape[2]), np.uint8)
            resize_into(pixels, self._pixels, self._crop)
        elif self._may_keep and not self.changes:
            return self._image.data
        if self._codec == "raw":
            return with_channels(pixels, 3).tobytes()
        return as_jpeg(pixels) if self._codec == "jpeg" else as_png(pixels)


def _range_of(spec: FeatureSpec, options: FeatureOptions) -> PixelRange | None:
    return PixelRange(*spec.pixel_range, is_chosen=options.pixel_range is not None) if spec.pixel_range else None


def _target_size(size: Size, spec: FeatureSpec, options: FeatureOptions) -> Size:
    if spec.shape:
        height, width, _ = (side or 0 for side in spec.shape)
        if not options.resize and size != (height, width):
            raise MediaError(
                f"the image is {size[1]:,} wide and {size[0]:,} high, and raw pixels need the first one's "
                f"{width:,} and {height:,} unless {option('resize')} is given"
            )
        return height, width
    if isinstance(options.resize, int):
        scale = min(options.resize / min(size), 1)
        return round(size[0] * scale), round(size[1] * scale)
    return options.resize or size


def as_jpeg(pixels: Bytes) -> bytes:
    colours, subsampling = ("GRAY", "Gray") if pixels.shape[2] == 1 else ("RGB", "420")
    return simplejpeg.encode_jpeg(pixels, _JPEG_QUALITY, colours, subsampling, fastdct=False)


def as_png(pixels: Bytes) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels).save(file, "PNG")
    return file.getvalue()
