"""Thumbnails and playable clips for the report, as data URLs."""

import base64
import io

import numpy as np
import soundfile

from shardwright.pipelines.media.images import as_jpeg, as_png
from shardwright.pipelines.report.charts import scaled
from shardwright.pipelines.report.markup import Html, tag
from shardwright.reader.media import audio
from shardwright.reader.media.codecs import MediaError, kind_of
from shardwright.reader.media.crops import Crop
from shardwright.reader.media.images import AnyImage
from shardwright.reader.media.resizing import resize_into
from shardwright.schemas.format.features import Feature

_MIN_SIDE, _THUMBNAIL_SIDE, _MAX_ARRAY_SIDE = 8, 168, 256
_MAX_SECONDS = 10


def preview(feature: Feature, values: np.ndarray) -> Html | None:
    """A picture or a player, if the value is an array of pixels, an image file, or audio."""
    if feature.dtype != "bytes" or feature.shape:
        return _of_array(feature, values)
    file = values.item()
    try:
        if feature.is_audio:
            return _player(file)
        if kind_of(file) == "image":
            return _thumbnail(AnyImage(file))
    except MediaError:
        return None
    return None


def _thumbnail(image: AnyImage) -> Html:
    if (shrink := max(image.size) / _THUMBNAIL_SIDE) <= 1:
        return _image("png", as_png(image.pixels()))
    pixels = image.pixels(shrink)
    small = np.empty((*(max(round(side / shrink), 1) for side in image.size), pixels.shape[2]), np.uint8)
    resize_into(small, pixels, Crop(0, 0, *pixels.shape[:2]))
    return _image("jpeg", as_jpeg(small))


def _player(file: bytes) -> Html:
    clip, start = audio.decode(file), io.BytesIO()
    samples = clip.samples[: _MAX_SECONDS * clip.sample_rate]
    soundfile.write(start, samples / np.abs(samples).max(initial=1), clip.sample_rate, format="WAV")
    return tag("audio", controls="", src=_data_url("audio/wav", start.getvalue()))


def _of_array(feature: Feature, values: np.ndarray) -> Html | None:
    pixels = values[..., None] if values.ndim == 2 else values
    if not feature.is_numeric or feature.is_variable or feature.mask or pixels.ndim != 3:
        return None
    if pixels.shape[2] not in (1, 3, 4) or min(pixels.shape[:2]) < _MIN_SIDE:
        return None
    stride = -(-max(pixels.shape[:2]) // _MAX_ARRAY_SIDE)
    pixels = pixels[::stride, ::stride]
    if pixels.dtype != np.uint8:
        pixels = np.round(255 * scaled(np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)))
    return _image("png", as_png(pixels.astype(np.uint8)))


def _image(codec: str, data: bytes) -> Html:
    return tag("img", src=_data_url(f"image/{codec}", data), alt="An image")


def _data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
