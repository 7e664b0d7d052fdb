"""Images, which are stored as files or as raw pixels, and are resized and augmented when they are read."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas import columns, media
from shardwright.schemas.errors import UsageError, option
from shardwright.schemas.features.base import DatasetView, Preview, Summary
from shardwright.schemas.features.files import Augmentation, FileOptions, FileSurvey, FileType
from shardwright.schemas.features.number import Tensor, pixels_preview
from shardwright.schemas.format.categories import Categories
from shardwright.schemas.format.features import Feature, FeatureSpec, Media, Shape
from shardwright.schemas.format.statistics import Images, Lengths, Statistics
from shardwright.schemas.formatting import size_text
from shardwright.schemas.kernels.ndarrays import Bytes, Flags
from shardwright.schemas.media.codecs import MediaError, codec_of
from shardwright.schemas.media.crops import Crop, central_crop, crop_of, enclosing_crop
from shardwright.schemas.media.frames import Frame

if TYPE_CHECKING:
    import pyarrow as pa

_MAX_JPEG_SIDE = 65_500
_THUMBNAIL_SIDE = 168


class Image(FileType):
    name = "image"
    declaration: ClassVar[FeatureSpec] = FeatureSpec(media="image")

    def needs_survey(self, spec: FeatureSpec, options: FileOptions) -> bool:
        return not (spec.pixel_range or options.pixel_range)

    def measure(self, file: bytes) -> FileSurvey:
        deep = media.images.deep_pixels(file)
        return FileSurvey(extent=deep.extent(), has_floats=deep.has_floats) if deep else FileSurvey()

    def completed(
        self, name: str, spec: FeatureSpec, options: FileOptions, survey: FileSurvey | None, usual_size: tuple[int, ...]
    ) -> FeatureSpec:
        measured = media.depth.range_for(*survey.extent, survey.has_floats)[:2] if survey and survey.extent else None
        spec = spec.replace(pixel_range=options.pixel_range or spec.pixel_range or measured)
        if options.image_codec != "raw":
            return super().completed(name, spec, options, survey, usual_size)
        size = (options.resize,) * 2 if isinstance(options.resize, int) else options.resize or usual_size
        if not size:
            raise UsageError(f"Raw pixels need one size, and the first rows show none. Pass {option('resize')}.")
        return spec.replace(dtype="uint8", shape=(*size, 3))

    def adopted(self, name: str, spec: FeatureSpec, has_vocabulary: bool) -> FeatureSpec:
        return super().adopted(name, spec, has_vocabulary) if spec.shape else self.declaration

    def open(self, file: bytes, spec: FeatureSpec, options: FileOptions) -> _DecodedImage:
        return _DecodedImage(file, spec, options)

    def entry(self, name: str, spec: FeatureSpec, categories: Categories | None) -> dict[str, Any]:
        """For files, the codec and the channels stand in for what they will turn out to have."""
        described = Media(kind="image", codec="raw" if spec.shape else "mixed", channels=3, as_bytes=spec.as_bytes)
        return {"media": described}

    def summaries(self, feature: Feature, is_label: bool, unk_id: int | None) -> list[Summary]:
        return [_ImageSummary(feature)]

    def has_pixels(self, feature: Feature) -> bool:
        return True

    def decoded_shape(self, feature: Feature, size: tuple[int, int] | None) -> Shape:
        return super().decoded_shape(feature, size) if feature.is_numeric else (*(size or ()), _channels(feature))

    def decode(self, feature: Feature, file: bytes, is_foreign: bool) -> NDArray:
        if not file:
            return np.zeros((0, 0, _channels(feature)), np.uint8)
        pixels = _stored(file, is_foreign).pixels()
        return np.require(media.images.with_channels(pixels, _channels(feature)), requirements="W")

    def decode_into(self, row: Bytes, file: bytes, is_foreign: bool, augmentation: Augmentation) -> None:
        image = _stored(file, is_foreign)
        given = augmentation.crop
        crop = given.scaled(*image.size) if given else crop_of(image.size, row.shape, augmentation.crop_draws)
        pixels = image.pixels(crop.height / len(row))
        crop = crop.scaled(pixels.shape[0] / image.size[0], pixels.shape[1] / image.size[1])
        media.resizing.resize_into(row, media.images.with_channels(pixels, row.shape[2]), crop, augmentation.is_flipped)

    def source_columns(self, dataset: DatasetView, name: str, stored: pa.Array) -> list[pa.Array]:
        """Raw pixels become PNG files, which lose nothing."""
        if not (shape := dataset.features[name].fixed_shape):
            return [stored]
        return [columns.nesting.map_rows(stored, lambda row: media.images.as_png(row.reshape(shape)), as_bytes=True)]

    def text(self, dataset: DatasetView, name: str, values: NDArray, is_present: NDArray) -> str:
        if dataset.features[name].is_numeric:
            return Tensor().text(dataset, name, values, is_present)
        height, width = media.images.header_of(file := values.item()).size
        return f"{codec_of(file)}, {width:,} wide, {height:,} high, {size_text(len(file))}"

    def preview(self, feature: Feature, values: NDArray) -> Preview:
        return pixels_preview(values) if feature.is_numeric else thumbnail(values.item())

    def facts(self, dataset: DatasetView, name: str) -> Iterator[str]:
        yield from super().facts(dataset, name)
        if images := [part.images for part in dataset.statistics(name) if part.images]:
            widths, heights = _range([each.widths for each in images]), _range([each.heights for each in images])
            yield f"{'grey' if _channels(dataset.features[name]) == 1 else 'colour'}, {widths} wide, {heights} high"


def _channels(feature: Feature) -> int:
    assert feature.media is not None
    return feature.media.channels


def _stored(file: bytes, is_foreign: bool) -> media.images.StoredImage:
    return media.images.AnyImage(file) if is_foreign else media.images.StoredImage(file)


def _range(parts: list[Lengths]) -> str:
    low, high = min(part.min for part in parts), max(part.max for part in parts)
    return f"{low:,}" + f" to {high:,}" * (high > low)


def thumbnail(file: bytes) -> Preview:
    image = media.images.AnyImage(file)
    if max(image.size) <= _THUMBNAIL_SIDE:
        return Preview("image/png", media.images.as_png(image.pixels()))
    return Preview("image/jpeg", media.images.as_jpeg(_fitted(image, _THUMBNAIL_SIDE)))


def annotated(feature: Feature, values: NDArray, draw: Callable[[Bytes], None]) -> Preview:
    """A larger thumbnail, on which an image's targets are drawn."""
    image = media.images.AnyImage(media.images.as_png(values) if feature.is_numeric else values.item())
    draw(pixels := media.images.with_channels(_fitted(image, 2 * _THUMBNAIL_SIDE), 3))
    return Preview("image/jpeg", media.images.as_jpeg(pixels))


def _fitted(image: media.images.AnyImage, longer_side: int) -> Bytes:
    pixels = image.pixels(shrink := max(image.size) / longer_side)
    small = np.empty((*(max(round(side / shrink), 1) for side in image.size), pixels.shape[2]), np.uint8)
    media.resizing.resize_into(small, pixels, Crop(0, 0, *pixels.shape[:2]))
    return small


class _DecodedImage:
    """An image that is upright, opaque, in sRGB, and of the size and the codec that were asked for."""

    def __init__(self, data: bytes, spec: FeatureSpec, options: FileOptions) -> None:
        is_chosen = options.pixel_range is not None
        given = media.depth.PixelRange(*spec.pixel_range, is_chosen) if spec.pixel_range else None
        self._image = image = media.images.AnyImage(data, lambda deep: media.depth.checked_range(deep, given))
        self._size = _target_size(image.size, spec, options)
        self._codec = options.image_codec
        if self._codec == "keep":
            self._codec = "jpeg" if image.codec == "jpeg" else "png"
        if self._codec == "jpeg" and max(self._size) > _MAX_JPEG_SIDE:
            raise MediaError(f"a side has {max(self._size):,} pixels, and a JPEG's can have {_MAX_JPEG_SIDE:,}")
        keeps_proportions = isinstance(options.resize, int) and not spec.shape
        crop = Crop(0, 0, *image.size) if keeps_proportions else central_crop(image.size, self._size)
        shares = enclosing_crop(image.size, image.size if keeps_proportions else self._size)
        crop = shares.scaled(*image.size) if spec.followers else crop
        self.frame: Frame | None = Frame(image.size, image.orientation, shares, self._size) if spec.followers else None
        self._may_keep = image.codec is not None and options.image_codec in ("keep", image.codec)
        # A file that is stored as it is need only be checked, and the smallest scale shows all damage.
        is_only_checked = self._may_keep and self._size == image.size and image.is_plain_jpeg
        self._pixels = pixels = image.pixels(8 if is_only_checked else crop.height / self._size[0])
        self._crop = crop.scaled(pixels.shape[0] / image.size[0], pixels.shape[1] / image.size[1])
        self.changes = [f"the image {change}." for change in image.changes]

    def encode(self) -> bytes:
        pixels = self._pixels
        if self._size != self._image.size:
            pixels = np.empty((*self._size, pixels.shape[2]), np.uint8)
            media.resizing.resize_into(pixels, self._pixels, self._crop)
        elif self._may_keep and not self.changes:
            return self._image.data
        if self._codec == "raw":
            return media.images.with_channels(pixels, 3).tobytes()
        return media.images.as_jpeg(pixels) if self._codec == "jpeg" else media.images.as_png(pixels)


def _target_size(size: media.images.Size, spec: FeatureSpec, options: FileOptions) -> media.images.Size:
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


class _ImageSummary:
    """Codecs and sizes, from the headers. `add` raises `MediaError` if readers would lose an image's pixels."""

    def __init__(self, feature: Feature) -> None:
        self._feature, self._in_colour, self._codecs = feature, 0, collections.Counter[str]()
        self._heights, self._widths = columns.summaries.LengthCounter(), columns.summaries.LengthCounter()

    def add(self, values: pa.Array, is_valid: Flags | None) -> None:
        values, shape = values if is_valid is None else values.filter(is_valid), self._feature.fixed_shape
        if shape:
            headers = [media.images.Header("raw", (shape[0], shape[1]), 3)] * (len(values) // self._feature.width)
        else:
            files = values.to_pylist()
            headers = list(map(media.images.header_of, files))
            # Only adopted shards hold images of 16 bits, and readers take those to use all 16.
            pngs = (file for file, header in zip(files, headers, strict=True) if header.codec == "png")
            for deep in filter(None, map(media.images.deep_pixels, pngs)):
                media.depth.checked_range(deep, None)
        self._codecs.update(header.codec for header in headers)
        self._heights.add(np.array([header.size[0] for header in headers]))
        self._widths.add(np.array([header.size[1] for header in headers]))
        self._in_colour += sum(header.channels > 1 for header in headers)

    def add_stored(self, other: Statistics) -> None:
        self._codecs.update(other.codecs)
        if other.images:
            self._heights.add_stored(other.images.heights)
            self._widths.add_stored(other.images.widths)
            self._in_colour += other.images.in_colour

    def fields(self) -> dict[str, Any]:
        heights, widths = self._heights.stored(), self._widths.stored()
        images = Images(heights=heights, widths=widths, in_colour=self._in_colour) if heights and widths else None
        return {"images": images, "codecs": dict(sorted(self._codecs.items()))}
