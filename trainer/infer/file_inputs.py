"""Decoding image and audio files with TensorFlow's own operations, so that a SavedModel can take their bytes.

These follow `prep` and the reader, but for an image's colour profile, which TensorFlow cannot apply.
"""

import math
from collections.abc import Mapping

import tensorflow as tf

from shardwright.reader.media.crops import ROUNDING_SLACK
from shardwright.schemas.format.features import Feature, length_name
from shardwright.trainer.data.tensors import Tensors

_EXIF_BYTES = 1 << 16
_ORIENTATION_ENTRIES = (b"\x01\x12\x00\x03\x00\x00\x00\x01", b"\x12\x01\x03\x00\x01\x00\x00\x00")
"""How the tag starts in each byte order: its number, the type for 16 bits, and a count of 1. Its value follows."""
_LUMA = (0.299, 0.587, 0.114)
_SINC_ZEROS = 16


def file_signature(signature: dict[str, tf.TensorSpec], features: Mapping[str, Feature]) -> dict[str, tf.TensorSpec]:
    """Replace each input of images or audio by a vector of files. Audio then needs no lengths."""
    media = [key for key in signature if key in features and features[key].media]
    lengths = {length_name(key) for key in media if features[key].is_audio}
    files = {key: tf.TensorSpec([None], tf.string, signature[key].name) for key in media}
    return {key: spec for key, spec in signature.items() if key not in lengths} | files


def decode_files(inputs: Tensors, signature: dict[str, tf.TensorSpec], features: Mapping[str, Feature]) -> Tensors:
    """Turn inputs that fit `file_signature` into ones that fit `signature`."""
    decoded = dict(inputs)
    for key, spec in signature.items():
        if key in features and (media := features[key].media):
            if media.sample_rate:
                decoded[key], decoded[length_name(key)] = _clips(inputs[key], media.sample_rate)
            else:
                decoded[key] = _images(inputs[key], spec.shape[1:].as_list())
    return {key: decoded[key] for key in signature}


def _images(files: tf.Tensor, shape: list[int]) -> tf.Tensor:
    def pixels(file: tf.Tensor) -> tf.Tensor:
        return tf.cond(tf.equal(file, ""), lambda: tf.zeros(shape, tf.uint8), lambda: _image(file, shape))

    return tf.map_fn(pixels, files, fn_output_signature=tf.TensorSpec(shape, tf.uint8))


def _image(file: tf.Tensor, shape: list[int]) -> tf.Tensor:
    # Asked to add an alpha channel to a PNG of under 8 bits, TensorFlow makes it nearly transparent.
    pixels = tf.cond(
        tf.io.is_jpeg(file),
        lambda: tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE"),
        lambda: tf.io.decode_image(file, expand_animations=False),
    )
    pixels = _upright(_on_white(tf.cast(pixels, tf.float32)), _orientation(file))
    size, target = tf.cast(tf.shape(pixels)[:2], tf.float64), tf.constant(shape[:2], tf.float64)
    scale = tf.reduce_min(size / target)
    start = tf.floor((size - target * scale + ROUNDING_SLACK) / 2)
    resized = tf.raw_ops.ScaleAndTranslate(
        images=pixels[None],
        size=shape[:2],
        scale=tf.cast([1 / scale] * 2, tf.float32),
        translation=tf.cast(-start / scale, tf.float32),
        kernel_type="triangle",
    )[0]
    if shape[2] == 1:
        resized = tf.reduce_sum(resized * _LUMA, axis=2, keepdims=True)
    return tf.ensure_shape(tf.saturate_cast(tf.round(resized), tf.uint8), shape)


def _on_white(pixels: tf.Tensor) -> tf.Tensor:
    """The pixels are grey or RGB, with or without an alpha channel."""
    colours = (tf.shape(pixels)[2] - 1) // 2 * 2 + 1
    opacity = tf.reduce_prod(pixels[:, :, colours:] / 255, axis=2, keepdims=True)  # It is 1 without alpha.
    return pixels[:, :, :colours] * opacity + tf.fill([3], 255.0) * (1 - opacity)


def _orientation(file: tf.Tensor) -> tf.Tensor:
    """The value of the first orientation tag near the file's start, or 0."""
    data = tf.cast(tf.io.decode_raw(file, tf.uint8, fixed_length=_EXIF_BYTES), tf.int32)
    shifted = [data[at : at - 10] for at in range(10)]
    starts = [
        tf.reduce_all([shifted[at] == byte for at, byte in enumerate(entry)], 0) for entry in _ORIENTATION_ENTRIES
    ]
    values = tf.boolean_mask(shifted[8] + shifted[9], starts[0] | starts[1])
    return tf.concat([values, [0]], axis=0)[0]


def _upright(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def is_among(*values: int) -> tf.Tensor:
        return tf.reduce_any(tf.equal(orientation, values))

    turned = tf.cond(is_among(5, 6, 7, 8), lambda: tf.transpose(pixels, [1, 0, 2]), lambda: pixels)
    return tf.reverse(turned, tf.where([is_among(3, 4, 7, 8), is_among(2, 3, 6, 7)])[:, 0])


def _clips(files: tf.Tensor, sample_rate: int) -> tuple[tf.Tensor, tf.Tensor]:
    def samples(file: tf.Tensor) -> tf.Tensor:
        return tf.cond(tf.equal(file, ""), lambda: tf.zeros([0]), lambda: _clip(file, sample_rate))

    clips = tf.map_fn(samples, files, fn_output_signature=tf.RaggedTensorSpec([None], tf.float32, ragged_rank=0))
    return clips.to_tensor(), clips.row_lengths()


def _clip(file: tf.Tensor, sample_rate: int) -> tf.Tensor:
    channels, own_rate = tf.audio.decode_wav(file)
    mono = tf.reduce_mean(channels, axis=1)
    step = tf.cast(own_rate, tf.float64) / sample_rate
    return tf.cond(own_rate == sample_rate, lambda: mono, lambda: _resampled(mono, step))


def _resampled(samples: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
    """Take a value every `step` samples, through a sinc filter in a Hann window."""
    stretch = tf.maximum(step, 1)
    reach = tf.cast(tf.math.ceil(_SINC_ZEROS * stretch), tf.int32)
    times = tf.range(tf.round(tf.cast(tf.size(samples), tf.float64) / step)) * step
    places = tf.cast(times, tf.int32)[:, None] + tf.range(-reach, reach + 1)
    phases = tf.cast((tf.cast(places, tf.float64) - times[:, None]) / stretch, tf.float32) * math.pi
    window = tf.square(tf.cos(tf.clip_by_value(phases / _SINC_ZEROS, -math.pi, math.pi) / 2))
    weights = tf.where(phases == 0, 1.0, tf.sin(phases) / phases) * window / tf.cast(stretch, tf.float32)
    return tf.reduce_sum(tf.gather(tf.pad(samples, [[reach, reach + 1]]), places + reach) * weights, axis=1)
