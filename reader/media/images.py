"""Decoding an image file to the 8-bit grey or sRGB pixels that a viewer shows.

Pillow reads the headers, and every format but JPEG. JPEG goes through simplejpeg, which is faster, and which reports
the damage that Pillow paints over.
"""

import contextlib
import functools
import io
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageCms, ImageFile, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from shardwright.reader.media.codecs import MediaError, damaged, require_codec
from shardwright.schemas.format.features import Codec
from shardwright.schemas.kernels.ndarrays import Bytes

MAX_PIXELS = 120_000_000
"""This admits a camera of 108 megapixels. Decoding such a picture takes up to 1.5 GB."""

Size = tuple[int, int]
"""A height and a width."""

_FILE_TYPES: dict[Codec, type[ImageFile.ImageFile]] = {
    "jpeg": JpegImagePlugin.JpegImageFile,
    "png": PngImagePlugin.PngImageFile,
    "webp": WebPImagePlugin.WebPImageFile,
}
_DECODER_ERRORS = (OSError, ValueError, SyntaxError, EOFError, IndexError, KeyError, struct.error, zlib.error)
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_HARMLESS_WARNINGS = re.compile(
    "Invalid SOS parameters|unknown JFIF revision|Unknown Adobe color|extraneous bytes before marker 0x(?!d[0-79])"
)
"""What libjpeg says of headers that some cameras write. It has no codes for them. Its other warnings mean damage."""
_USUAL_PROFILES = re.compile("sRGB|Display P3")
"""Phones tag most photos with Display P3. It is close to sRGB, and converting would cost each a second compression."""
_GREY_MODES = ("1", "L", "LA", "I;16")
_TURNS: dict[int, Callable[[Bytes], Bytes]] = {
    2: lambda pixels: pixels[:, ::-1],
    3: lambda pixels: pixels[::-1, ::-1],
    4: lambda pixels: pixels[::-1],
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: lambda pixels: pixels.swapaxes(0, 1)[:, ::-1],
    7: lambda pixels: pixels.swapaxes(0, 1)[::-1, ::-1],
    8: lambda pixels: pixels.swapaxes(0, 1)[::-1],
}
"""What each value of Exif's orientation tag asks a viewer to do."""


class Header(NamedTuple):
    codec: Codec
    size: Size
    channels: int


@contextlib.contextmanager
def _decoding(codec: Codec) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:  # Pillow's own limit, which it applies as it opens a WebP file.
        raise MediaError(f"the image has more pixels than the limit of {MAX_PIXELS:,}") from None
    except _DECODER_ERRORS as error:
        raise damaged(codec, str(error).rpartition("): ")[2] or type(error).__name__) from None


def header_of(data: bytes) -> Header:
    """Describe the stored pixels, without decoding them."""
    codec = require_codec(data, "image")
    with _decoding(codec):
        if codec == "jpeg":
            height, width, colours, _ = simplejpeg.decode_jpeg_header(data, strict=False)
            return Header(codec, (height, width), 1 if colours == "Gray" else 3)
        file = _FILE_TYPES[codec](io.BytesIO(data))
        return Header(codec, (file.height, file.width), 1 if file.mode in _GREY_MODES else 3)


class StoredImage:
    """An image that `prep` has written, and that therefore needs no turning and no change of colours.

    Attributes:
        size: Its size as a viewer shows it.
    """

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.codec, self.size, self.channels = header_of(data)
        if self.size[0] * self.size[1] > MAX_PIXELS:
            raise MediaError(
                f"the image has {self.size[1]:,} by {self.size[0]:,} pixels, above the limit of {MAX_PIXELS:,}"
            )

    def pixels(self, max_shrink: float = 1) -> Bytes:
        """Decode to [height, width, channels]. A JPEG comes out 2, 4 or 8 times as small if `max_shrink` allows."""
        with _decoding(self.codec):
            if self.codec != "jpeg":
                return _as_array(self._open().convert("L" if self.channels == 1 else "RGB"))
            return self._jpeg_pixels("GRAY" if self.channels == 1 else "RGB", max_shrink)

    def _open(self) -> ImageFile.ImageFile:
        return _FILE_TYPES[self.codec](io.BytesIO(self.data))

    def _jpeg_pixels(self, colours: str, max_shrink: float) -> Bytes:
        if max_shrink < 2:
            return simplejpeg.decode_jpeg(self.data, colours, strict=True)
        factor = 1 << min(int(max_shrink).bit_length() - 1, 3)
        height, width, *_ = simplejpeg.decode_jpeg_header(self.data, strict=False)
        smallest = {"min_height": -(-height // factor), "min_width": -(-width // factor)}
        return simplejpeg.decode_jpeg(self.data, colours, strict=True, **smallest)


class AnyImage(StoredImage):
    """An image from anywhere.

    Attributes:
        changes: After `pixels`, how they differ from what a plain decoder gives. Each completes "the image ...".
    """

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self.changes: list[str] = []
        with _decoding(self.codec):
            if self.codec == "png":
                # Pillow's decoder skips the checksums and the last chunk, and TensorFlow's does not.
                self._open().verify()
                if data.rfind(_PNG_END) < 0:
                    raise damaged("png", "it has no end")
            self._file = self._open()
            orientation = _orientation(self._file)
        self._turn = _TURNS.get(orientation)
        self.size = self.size[::-1] if self._turn and orientation > 4 else self.size

    def pixels(self, max_shrink: float = 1) -> Bytes:
        with _decoding(self.codec):
            pixels = (
                self._any_jpeg_pixels(max_shrink) if self.codec == "jpeg" else _as_array(self._flattened(self._file))
            )
        if self._turn:
            self.changes.append("was turned as its orientation tag says")
        return np.ascontiguousarray(self._turn(pixels)) if self._turn else pixels

    def _any_jpeg_pixels(self, max_shrink: float) -> Bytes:
        file = self._file
        try:
            # Pillow converts CMYK, so there this only finds any damage.
            pixels = self._jpeg_pixels("CMYK", 8) if file.mode == "CMYK" else super().pixels(max_shrink)
        except (ValueError, MediaError) as error:
            if not _HARMLESS_WARNINGS.search(str(error)):
                raise
            self.changes.append("has an irregular header, and was encoded again")
            return _as_array(self._in_srgb(file))
        if file.mode == "CMYK":
            return _as_array(self._in_srgb(file))
        if self.channels == 3 and _to_srgb(file.info.get("icc_profile"), "RGB"):
            return _as_array(self._in_srgb(Image.fromarray(pixels)))
        return pixels

    def _flattened(self, image: Image.Image) -> Image.Image:
        """Return one opaque frame of 8 bits."""
        mode = "L" if self.channels == 1 else "RGB"
        if getattr(image, "is_animated", False):
            self.changes.append("is animated, and only its first frame is kept")
        if image.mode == "I;16":
            self.changes.append("was reduced from 16 bits to 8")
            values = np.asarray(image)
            is_clear = values == image.info.get("transparency", -1)
            return Image.fromarray(np.where(is_clear, 255, values >> 8).astype(np.uint8))
        if not image.has_transparency_data:
            return self._in_srgb(image.convert(mode))
        image = image.convert(f"{mode}A")
        alpha, image = image.getchannel("A"), self._in_srgb(image.convert(mode))
        if alpha.getextrema() == (255, 255):
            # TensorFlow cannot decode such a WebP file to three channels.
            self.changes += ["lost its unused alpha channel"] * (self.codec == "webp")
            return image
        self.changes.append("has transparent parts, which became white")
        return Image.composite(image, Image.new(mode, image.size, "white"), alpha)

    def _in_srgb(self, image: Image.Image) -> Image.Image:
        transform = _to_srgb(self._file.info.get("icc_profile"), image.mode) if image.mode != "L" else None
        if not transform and image.mode != "CMYK":
            return image
        self.changes.append("had its colours converted to sRGB")
        return transform.apply(image) if transform else image.convert("RGB")


def _orientation(file: ImageFile.ImageFile) -> int:
    """Like a viewer, take only Exif that comes before the pixels, and ignore it if it is damaged."""
    with contextlib.suppress(*_DECODER_ERRORS):
        if "exif" in file.info and isinstance(value := file.getexif().get(ExifTags.Base.Orientation), int):
            return value
    return 1


@functools.lru_cache(maxsize=16)
def _to_srgb(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if there is nothing to convert, or if the profile is one that a viewer would ignore."""
    with contextlib.suppress(ImageCms.PyCMSError, OSError):
        own = ImageCms.getOpenProfile(io.BytesIO(profile)) if profile else None
        if own and not _USUAL_PROFILES.search(ImageCms.getProfileDescription(own)):
            return ImageCms.buildTransform(own, ImageCms.createProfile("sRGB"), mode, "RGB")
    return None


def _as_array(image: Image.Image) -> Bytes:
    return np.asarray(image).reshape(image.height, image.width, -1)


def with_channels(pixels: Bytes, channels: int) -> Bytes:
    """Turn grey pixels into colour ones, or the reverse."""
    if pixels.shape[2] == channels:
        return pixels
    return pixels.repeat(3, axis=2) if channels == 3 else _as_array(Image.fromarray(pixels).convert("L"))
