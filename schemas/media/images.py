"""Decoding an image file to the 8-bit grey or sRGB pixels that a viewer shows.

Pillow reads the headers, and every format but JPEG. JPEG goes through simplejpeg, which is faster, and which reports
the damage that Pillow paints over.
"""

import contextlib
import functools
import io
import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageSequence, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from shardwright.schemas.format.features import Codec
from shardwright.schemas.kernels.ndarrays import Bytes
from shardwright.schemas.media import depth
from shardwright.schemas.media.codecs import FORMATS, MediaError, codec_of, damaged, require_codec, unreadable
from shardwright.schemas.media.depth import DeepPixels, PixelRange
from shardwright.schemas.media.frames import turned

MAX_PIXELS = 120_000_000
"""This admits a camera of 108 megapixels. Decoding such a picture takes up to 1.5 GB."""
XMP_ORIENTATION = r"""tiff:Orientation(?:\s*=\s*["']|>\s*)([1-8])"""
PNG_DEPTH_AT = 24
"""The byte of a PNG file that holds the number of bits in a value."""
_JPEG_QUALITY = 90

Size = tuple[int, int]
"""A height and a width."""

_FILE_TYPES: dict[Codec | None, type[ImageFile.ImageFile]] = {
    "jpeg": JpegImagePlugin.JpegImageFile,
    "png": PngImagePlugin.PngImageFile,
    "webp": WebPImagePlugin.WebPImageFile,
}
_OTHER_FORMATS = [name for name, each in FORMATS.items() if each.kind == "image" and name.lower() not in _FILE_TYPES]
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_XMP_ORIENTATION = re.compile(XMP_ORIENTATION.encode())
_HARMLESS_WARNINGS = re.compile(
    "Invalid SOS parameters|unknown JFIF revision|Unknown Adobe color|extraneous bytes before marker 0x(?!d[0-79])"
)
"""What libjpeg says of headers that some cameras write. It has no codes for them. Its other warnings mean damage."""
_GREY_MODES = ("1", "L", "LA", *depth.GREY_MODES)
_PREVIEW_OR_MASK = 0b101
"""The bits of a TIFF page's type which say that it is no image of its own."""
BACKGROUNDS = {255: "white", 0: "black", 128: "grey"}
"""In order of preference."""
MIN_CONTRAST = 32
"""A pixel is hidden by a background if none of its channels differs from it by this much."""
MAX_HIDDEN = 0.1
"""The share of the shapes that a background may hide."""
PROBES = np.array(list(itertools.product((48, 112, 176, 240), repeat=3)), np.uint8)
TOLERANCE = 4
"""A profile that is within this many levels of a usual one, on every probe, is not worth a second compression."""

_P3_TO_SRGB = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]])


class Header(NamedTuple):
    codec: Codec
    size: Size
    channels: int


@contextlib.contextmanager
def _decoding(data: bytes) -> Iterator[None]:
    try:
        yield
    except MediaError:
        raise
    except Image.DecompressionBombError:  # Pillow's own limit, which it applies as it opens some formats.
        raise MediaError(f"the image has more pixels than the limit of {MAX_PIXELS:,}") from None
    except Image.UnidentifiedImageError:
        raise unreadable(data, "image", "or its pixels are of a kind that Pillow does not read") from None
    except Exception as error:  # Pillow's parsers are in Python, and damage makes them raise errors of every type.
        raise damaged(data, str(error).rpartition("): ")[2] or type(error).__name__) from None


def _open(data: bytes) -> ImageFile.ImageFile:
    if file_type := _FILE_TYPES.get(codec_of(data)):
        return file_type(io.BytesIO(data))
    return Image.open(io.BytesIO(data), formats=_OTHER_FORMATS)


def _jpeg_header(data: bytes) -> Header | None:
    """None if it is damaged, or if its colours are sampled in a way that simplejpeg does not know, such as 4:1:0."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    except (ValueError, KeyError):
        return None
    return Header("jpeg", (height, width), 1 if colours == "Gray" else 3)


def _shape_of(file: Image.Image) -> tuple[Size, int]:
    return (file.height, file.width), 1 if file.mode in _GREY_MODES else 3


def _check_size(size: Size) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise MediaError(f"the image has {size[1]:,} by {size[0]:,} pixels, above the limit of {MAX_PIXELS:,}")


def header_of(data: bytes) -> Header:
    """Describe the pixels of a file in one of the stored codecs, without decoding them."""
    codec = require_codec(data, "image")
    if codec == "jpeg" and (header := _jpeg_header(data)):
        return header
    with _decoding(data):
        return Header(codec, *_shape_of(_open(data)))


def deep_pixels(data: bytes) -> DeepPixels | None:
    """The values of an image that has more than 8 bits for each. For a JPEG, WebP or plain PNG file this is quick."""
    if (codec := codec_of(data)) and (codec != "png" or data[PNG_DEPTH_AT : PNG_DEPTH_AT + 1] != b"\x10"):
        return None
    with _decoding(data):
        file = _open(data)
        _check_size((file.height, file.width))
        return depth.read(lambda: _open(data)) if depth.is_deep(file) else None


class StoredImage:
    """An image that `prep` has written, and that therefore needs no turning and no change of colours.

    Attributes:
        size: Its size as a viewer shows it.
    """

    codec: Codec | None

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.codec, self.size, self.channels = header_of(data)
        _check_size(self.size)

    def pixels(self, max_shrink: float = 1) -> Bytes:
        """Decode to [height, width, channels]. A JPEG comes out 2, 4 or 8 times as small if `max_shrink` allows."""
        with _decoding(self.data):
            if self.codec != "jpeg":
                return _as_array(_open(self.data).convert("L" if self.channels == 1 else "RGB"))
            return self._jpeg_pixels("GRAY" if self.channels == 1 else "RGB", max_shrink)

    def _jpeg_pixels(self, colours: str, max_shrink: float) -> Bytes:
        if max_shrink < 2:
            return simplejpeg.decode_jpeg(self.data, colours, strict=True)
        factor = 1 << min(int(max_shrink).bit_length() - 1, 3)
        height, width, *_ = simplejpeg.decode_jpeg_header(self.data, strict=False)
        smallest = {"min_height": -(-height // factor), "min_width": -(-width // factor)}
        return simplejpeg.decode_jpeg(self.data, colours, strict=True, **smallest)


class AnyImage(StoredImage):
    """An image from anywhere.

    Args:
        range_of: Gives the range to spread over 8 bits, if the image has more.

    Attributes:
        codec: It is None for a format that datasets do not store.
        changes: After `pixels`, how they differ from what a plain decoder gives. Each completes "the image ...".
    """

    def __init__(self, data: bytes, range_of: Callable[[DeepPixels], PixelRange] = depth.full_range) -> None:
        self.data, self._range_of = data, range_of
        self.codec = codec if (codec := codec_of(data)) in _FILE_TYPES else None
        self.changes: list[str] = []
        with _decoding(data):
            self._file = file = _open(data)
            self.size, self.channels = _shape_of(file)
            _check_size(self.size)
            if self.codec == "png":
                # Pillow's decoder skips the checksums and the last chunk, and TensorFlow's does not.
                _open(data).verify()
                if data.rfind(_PNG_END) < 0:
                    raise damaged(data, "it has no end")
            if file.format == "TIFF":
                self._load_tiff()
            orientation = 1 if file.format == "TIFF" else _orientation(file)
        self.orientation = orientation if orientation in range(1, 9) else 1
        self.size = self.size[::-1] if self.orientation > 4 else self.size

    def _load_tiff(self) -> None:
        """Pillow turns a TIFF image itself, so its size is certain only once it is loaded."""
        if (count := _count_pages(_open(self.data))) > 1:
            raise MediaError(f"the TIFF file has {count:,} pages, and a row holds one image (save each as a file)")
        if 0 in np.ravel(self._file.getexif().get(ExifTags.Base.ExtraSamples, ())):
            self.changes.append("has more bands than its colours, and they were left out")
        self._file.load()
        self.size = self._file.height, self._file.width

    @property
    def is_plain_jpeg(self) -> bool:
        """Whether it needs no turn and no change of colours. If `pixels` changes it even so, they are not shrunk."""
        mode = self._file.mode
        return self.codec == "jpeg" and self.orientation == 1 and mode != "CMYK" and not self._to_srgb(mode)

    def pixels(self, max_shrink: float = 1) -> Bytes:
        with _decoding(self.data):
            pixels = self._any_jpeg_pixels(max_shrink) if self.codec == "jpeg" else _as_array(self._flattened())
        if self.orientation == 1:
            return pixels
        self.changes.append("was turned as its orientation tag says")
        return np.ascontiguousarray(turned(pixels, self.orientation))

    def _any_jpeg_pixels(self, max_shrink: float) -> Bytes:
        file = self._file
        if not _jpeg_header(self.data):
            self.changes.append("samples its colours in a rare way, and was encoded again")
            return _as_array(self._in_srgb(file))
        try:
            # Pillow converts CMYK, so there this only finds any damage.
            colours = "CMYK" if file.mode == "CMYK" else "GRAY" if self.channels == 1 else "RGB"
            pixels = self._jpeg_pixels(colours, 8 if colours == "CMYK" else max_shrink)
        except ValueError as error:
            if not _HARMLESS_WARNINGS.search(str(error)):
                raise
            self.changes.append("has an irregular header, and was encoded again")
            return _as_array(self._in_srgb(file))
        if file.mode == "CMYK":
            return _as_array(self._in_srgb(file))
        return _as_array(self._in_srgb(_as_image(pixels))) if self._to_srgb(file.mode) else pixels

    def _flattened(self) -> Image.Image:
        """Return one opaque frame of 8 bits."""
        if self._file.format not in ("TIFF", "PSD") and getattr(self._file, "is_animated", False):
            self.changes.append("is animated, and only its first frame is kept")
        image, alpha = self._colours_and_alpha()
        image = self._in_srgb(image)
        if alpha is None:
            return image
        if alpha.getextrema() == (255, 255):
            # TensorFlow cannot decode such a WebP file to three channels.
            self.changes += ["lost its unused alpha channel"] * (self.codec == "webp")
            return image
        background = BACKGROUNDS[background_for(_as_array(image), np.asarray(alpha))]
        self.changes.append(f"has transparent parts, which became {background}")
        return Image.composite(image, Image.new(image.mode, image.size, background), alpha)

    def _colours_and_alpha(self) -> tuple[Image.Image, Image.Image | None]:
        image, mode = self._file, "L" if self.channels == 1 else "RGB"
        if deep := deep_pixels(self.data):
            used = self._range_of(deep)
            self.changes.append(f"has more than 8 bits, and the values from {used} were spread over 8")
            alpha = None if deep.alpha is None else Image.fromarray(deep.alpha)
            return _as_image(depth.to_8_bits(deep.values, used)), alpha
        if not image.has_transparency_data:
            return image.convert("CMYK" if image.mode == "CMYK" else mode), None
        with_alpha = image.convert(f"{mode}A")
        return with_alpha.convert(mode), with_alpha.getchannel("A")

    def _to_srgb(self, mode: str) -> ImageCms.ImageCmsTransform | None:
        profile = self._file.info.get("icc_profile")
        return to_srgb(profile, mode) if isinstance(profile, bytes) else None

    def _in_srgb(self, image: Image.Image) -> Image.Image:
        transform = self._to_srgb(image.mode)
        if not transform and image.mode != "CMYK":
            return image
        self.changes.append("had its colours converted to sRGB")
        if transform and image.mode == "L":
            return image.point(transform.apply(Image.frombytes("L", (256, 1), bytes(range(256)))).tobytes()[1::3])
        return transform.apply(image) if transform else image.convert("RGB")


def _count_pages(tiff: ImageFile.ImageFile) -> int:
    """Previews, masks and the smaller levels of a pyramid do not count. A level has the first page's proportions."""
    width, height, count = *tiff.size, 0
    for page in ImageSequence.Iterator(tiff):
        is_level = page.width <= (width + 1) // 2 < width and abs(page.width * height / width - page.height) < 2
        count += not (is_level or page.getexif().get(ExifTags.Base.NewSubfileType, 0) & _PREVIEW_OR_MASK)
    return count


def _orientation(file: ImageFile.ImageFile) -> int:
    """From Exif, or else from XMP. Like a viewer, take only what precedes the pixels, and ignore what is damaged."""
    if "exif" in file.info:
        with contextlib.suppress(Exception):
            (exif := Image.Exif()).load(file.info["exif"])
            if isinstance(value := exif.get(ExifTags.Base.Orientation), int):
                return value
    found = _XMP_ORIENTATION.search(xmp) if isinstance(xmp := file.info.get("xmp"), bytes) else None
    return int(found[1]) if found else 1


def _as_image(pixels: Bytes) -> Image.Image:
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


def _as_array(image: Image.Image) -> Bytes:
    return np.asarray(image).reshape(image.height, image.width, -1)


def mask_pixels(data: bytes) -> Bytes:
    """The classes in a mask's file, as [height, width]. For a palette those are its indices, and not its colours."""
    with _decoding(data):
        file = _open(data)
        _check_size((file.height, file.width))
        values = np.asarray(file)
    if file.format == "JPEG":
        raise MediaError("the mask is a JPEG file, which blurs its classes (save it as PNG)")
    if values.ndim == 3:
        colours = values[:, :, : 1 if file.mode in ("LA", "PA") else 3]
        if (colours != colours[:, :, :1]).any():
            raise MediaError("the mask has colours, and not classes (save it with a palette, or as grey values)")
        values = colours[:, :, 0]
    if values.dtype not in (np.uint8, np.bool_) and (values != values.clip(0, 255).astype(np.uint8)).any():
        raise MediaError("the mask has values other than the whole numbers from 0 to 255")
    return values.astype(np.uint8, copy=False)


def with_channels(pixels: Bytes, channels: int) -> Bytes:
    """Turn grey pixels into colour ones, or the reverse."""
    if pixels.shape[2] == channels:
        return pixels
    return pixels.repeat(3, axis=2) if channels == 3 else _as_array(Image.fromarray(pixels).convert("L"))


def as_jpeg(pixels: Bytes) -> bytes:
    colours, subsampling = ("GRAY", "Gray") if pixels.shape[2] == 1 else ("RGB", "420")
    return simplejpeg.encode_jpeg(pixels, _JPEG_QUALITY, colours, subsampling, fastdct=False)


def as_png(pixels: Bytes) -> bytes:
    _as_image(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def background_for(pixels: Bytes, alpha: Bytes) -> int:
    """The first background that hides little of the shapes' outline or little of their area, or else the least.

    So white behind a white shape is fine if that has a dark outline, and behind a dark shape with a white fringe.
    """
    opaque = np.pad(alpha == 255, 1, constant_values=True)
    opaque = opaque[:-2] & opaque[1:-1] & opaque[2:]
    outline = alpha * ~(opaque[:, :-2] & opaque[:, 1:-1] & opaque[:, 2:])
    planes = list(pixels.transpose(2, 0, 1))
    darkest, lightest = np.minimum.reduce(planes), np.maximum.reduce(planes)
    shares = {}
    for level in BACKGROUNDS:
        is_hidden = (darkest > level - MIN_CONTRAST) & (lightest < level + MIN_CONTRAST)
        shares[level] = min(weights[is_hidden].sum() / max(weights.sum(), 1) for weights in (outline, alpha))
        if shares[level] <= MAX_HIDDEN:
            return level
    return min(shares, key=shares.__getitem__)


def _from_display_p3(colours: NDArray) -> NDArray:
    linear = (((colours / 255 + 0.055) / 1.055) ** 2.4 @ _P3_TO_SRGB.T).clip(0, 1)
    return 255 * np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)


USUAL_RESULTS = np.array([PROBES, _from_display_p3(PROBES)], np.float32)
"""What sRGB and Display P3 make of the probes.

Phones tag most photos with Display P3. It is close to sRGB, and converting would cost each a second compression.
"""


@functools.lru_cache(maxsize=16)
def to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if there is nothing to convert, or if the profile is one that a viewer would ignore."""
    with contextlib.suppress(ImageCms.PyCMSError, OSError):
        own = ImageCms.getOpenProfile(io.BytesIO(profile))
        # Little CMS's shortcut for grey profiles is off by up to 10 in the shadows.
        flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
        transform = ImageCms.buildTransform(own, ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags)
        if mode == "CMYK":
            return transform
        probes, usual = (PROBES[:, 0], PROBES[None, :, :1]) if mode == "L" else (PROBES, USUAL_RESULTS)
        results = np.asarray(transform.apply(Image.fromarray(probes[None])), np.float32)
        return transform if np.abs(results - usual).max(axis=(1, 2)).min() > TOLERANCE else None
    return None
