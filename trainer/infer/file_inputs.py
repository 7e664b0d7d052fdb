"""Decoding image and audio files with TensorFlow's own operations, so that a SavedModel can take their bytes.

These follow `prep` and the reader. A file that a graph cannot read as they do fails an assertion.
"""

import math
from collections.abc import Mapping

import tensorflow as tf

from shardwright.schemas.format.features import length_name
from shardwright.schemas.media import audio, depth, images
from shardwright.schemas.media.audio import CANCELLED_POWER
from shardwright.schemas.media.crops import ROUNDING_SLACK
from shardwright.schemas.media.images import PNG_DEPTH_AT
from shardwright.trainer.data.tensors import Tensors
from shardwright.trainer.infer.file_metadata import (
    Binary,
    first_of,
    in_srgb,
    metadata_of,
    orientation_of,
    png_chunks,
    starts_with,
)
from shardwright.trainer.infer.recipes import MediaRule

_LUMA = (0.299, 0.587, 0.114)
_SINC_ZEROS = 16
_BMP_DEPTH_AT, _PNG_COLOUR_TYPE_AT, _PNG_PALETTE = 28, 25, 3
_OTHER_FORMAT = "TensorFlow decodes only JPEG, PNG, WebP and 24-bit BMP images as training saw them. Use Predictor."
_OTHER_RANGE = "The image has 16 bits, and its values do not fit the range of the images that the model was trained on."
_UNFINISHED = "The WAV file is empty, or its header does not count all of its samples. Use Predictor."


def file_signature(signature: dict[str, tf.TensorSpec], rules: Mapping[str, MediaRule]) -> dict[str, tf.TensorSpec]:
    """Replace each input of images or audio by a vector of files. Audio then needs no lengths."""
    lengths = {length_name(key) for key, rule in rules.items() if rule.sample_rate}
    files = {key: tf.TensorSpec([None], tf.string, signature[key].name) for key in rules}
    return {key: spec for key, spec in signature.items() if key not in lengths} | files


@tf.autograph.experimental.do_not_convert  # Nothing here needs it, and it triples the time that tracing takes.
def decode_files(inputs: Tensors, signature: dict[str, tf.TensorSpec], rules: Mapping[str, MediaRule]) -> Tensors:
    """Turn inputs that fit `file_signature` into ones that fit `signature`."""
    decoded = dict(inputs)
    for key, rule in rules.items():
        if rule.sample_rate:
            decoded[key], decoded[length_name(key)] = _clips(inputs[key], rule.sample_rate)
        else:
            decoded[key] = _images(inputs[key], signature[key].shape[1:].as_list(), rule)
    return {key: decoded[key] for key in signature}


def _checked(value: tf.Tensor, condition: tf.Tensor, message: str) -> tf.Tensor:
    with tf.control_dependencies([tf.Assert(condition, [message])]):
        return tf.identity(value)


def _images(files: tf.Tensor, shape: list[int], rule: MediaRule) -> tf.Tensor:
    def pixels(file: tf.Tensor) -> tf.Tensor:
        return tf.cond(tf.equal(file, ""), lambda: tf.zeros(shape, tf.uint8), lambda: _image(file, shape, rule))

    return tf.map_fn(pixels, files, fn_output_signature=tf.TensorSpec(shape, tf.uint8))


def _image(file: tf.Tensor, shape: list[int], rule: MediaRule) -> tf.Tensor:
    metadata, (colours, opacity) = metadata_of(file), _colours_and_opacity(file, rule.pixel_range)
    pixels = tf.cast(in_srgb(colours, metadata.profile), tf.float32)
    pixels = tf.cond(tf.reduce_all(opacity == 1), lambda: pixels, lambda: _on_background(pixels, opacity))
    pixels = _upright(pixels * tf.ones([3]), orientation_of(metadata))
    size, target = tf.cast(tf.shape(pixels)[:2], tf.float64), tf.constant(shape[:2], tf.float64)
    scale = tf.reduce_min(tf.stack(rule.visible_size(size[0], size[1], tf.minimum)) / target)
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


def _colours_and_opacity(file: tf.Tensor, given: depth.PixelRange | None) -> tuple[tf.Tensor, tf.Tensor]:
    """Grey or RGB pixels of 8 bits, and one channel from 0 to 1."""
    data = Binary(file)

    def other() -> tuple[tf.Tensor, tf.Tensor]:
        is_plain_bmp = starts_with(file, b"BM") & (data.numbers(_BMP_DEPTH_AT, 2, is_little_endian=True) == 24)
        checked = _checked(file, starts_with(file, b"RIFF") | is_plain_bmp, _OTHER_FORMAT)
        return _without_alpha(tf.io.decode_image(checked, expand_animations=False))

    def jpeg() -> tuple[tf.Tensor, tf.Tensor]:
        return _without_alpha(tf.io.decode_jpeg(file, dct_method="INTEGER_ACCURATE"))

    def png() -> tuple[tf.Tensor, tf.Tensor]:
        colours, opacity = _without_alpha(tf.io.decode_png(file, dtype=tf.uint16))
        bits = data.numbers(PNG_DEPTH_AT, 1)
        opacity *= _differs_from_clear_colour(colours, data, bits)
        return tf.cond(bits == 16, lambda: _spread(colours, given), lambda: tf.cast(colours // 257, tf.uint8)), opacity

    colours, opacity = tf.case([(tf.io.is_jpeg(file), jpeg), (starts_with(file, b"\x89PNG"), png)], default=other)
    return tf.ensure_shape(colours, [None] * 3), tf.ensure_shape(opacity, [None, None, 1])


def _without_alpha(pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    colours = (tf.shape(pixels)[2] - 1) // 2 * 2 + 1
    alpha = tf.cast(pixels[:, :, colours:], tf.float32) / pixels.dtype.max
    return pixels[:, :, :colours], tf.reduce_prod(alpha, axis=2, keepdims=True)  # It is 1 without alpha.


def _differs_from_clear_colour(colours: tf.Tensor, png: Binary, bits: tf.Tensor) -> tf.Tensor:
    """A PNG file without a palette may name one colour as transparent."""
    names, contents = png_chunks(png)
    clear = Binary(first_of(contents, names == b"tRNS", b""))

    def differs() -> tf.Tensor:
        values = clear.numbers(2 * tf.range(tf.shape(colours)[2]), 2) * (depth.MAX_16_BITS // (2**bits - 1))
        return tf.cast(tf.reduce_any(tf.cast(colours, tf.int64) != values, axis=2, keepdims=True), tf.float32)

    return tf.cond((clear.size > 0) & (png.numbers(_PNG_COLOUR_TYPE_AT, 1) != _PNG_PALETTE), differs, lambda: 1.0)


def _spread(colours: tf.Tensor, given: depth.PixelRange | None) -> tf.Tensor:
    """As `depth.checked_range` and `depth.to_8_bits`."""
    values, (low, high, is_chosen) = tf.cast(colours, tf.float32), given or (0, depth.MAX_16_BITS, False)
    if not given:
        highest = tf.reduce_max(values)
        values = _checked(values, (highest > depth.MAX_14_BITS) | (highest == tf.reduce_min(values)), _OTHER_RANGE)
    elif not is_chosen:
        outside = tf.reduce_mean(tf.cast((values < low) | (values > high), tf.float32))
        values = _checked(values, outside <= depth.MAX_OUTSIDE, _OTHER_RANGE)
    return tf.saturate_cast(tf.round((values - low) * (255 / (high - low))), tf.uint8)


def _on_background(pixels: tf.Tensor, opacity: tf.Tensor) -> tf.Tensor:
    """As `transparency.background_for`."""
    levels = tf.constant(list(images.BACKGROUNDS), tf.float32)
    outline = opacity * tf.cast(tf.nn.max_pool2d(1 - opacity[None], 3, 1, "SAME")[0] > 0, tf.float32)
    contrast = tf.reduce_max(tf.abs(pixels[..., None] - levels), axis=2)
    hidden = tf.cast(contrast < images.MIN_CONTRAST, tf.float32)
    shares = [
        tf.math.divide_no_nan(tf.reduce_sum(hidden * each, (0, 1)), tf.reduce_sum(each)) for each in (outline, opacity)
    ]
    least = tf.minimum(*shares)
    background = first_of(levels, least <= images.MAX_HIDDEN, levels[tf.argmin(least)])
    return pixels * opacity + background * (1 - opacity)


def _upright(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def is_among(*values: int) -> tf.Tensor:
        return tf.reduce_any(tf.equal(orientation, tf.constant(values, tf.int64)))

    turned = tf.cond(is_among(5, 6, 7, 8), lambda: tf.transpose(pixels, [1, 0, 2]), lambda: pixels)
    return tf.reverse(turned, tf.where([is_among(3, 4, 7, 8), is_among(2, 3, 6, 7)])[:, 0])


def _clips(files: tf.Tensor, sample_rate: int) -> tuple[tf.Tensor, tf.Tensor]:
    def samples(file: tf.Tensor) -> tf.Tensor:
        return tf.cond(tf.equal(file, ""), lambda: tf.zeros([0]), lambda: _clip(file, sample_rate))

    clips = tf.map_fn(samples, files, fn_output_signature=tf.RaggedTensorSpec([None], tf.float32, ragged_rank=0))
    return clips.to_tensor(), clips.row_lengths()


def _clip(file: tf.Tensor, sample_rate: int) -> tf.Tensor:
    channels, own_rate = tf.audio.decode_wav(file)
    channels = _checked(channels, _is_finished(Binary(file), tf.size(channels, tf.int64)), _UNFINISHED)
    mean, powers = tf.reduce_mean(channels, axis=1), tf.math.reduce_variance(channels, axis=0)
    unrelated = tf.reduce_mean(powers) / tf.cast(tf.size(powers), tf.float32)
    mono = tf.where(tf.math.reduce_variance(mean) < CANCELLED_POWER * unrelated, channels[:, tf.argmax(powers)], mean)
    step = tf.cast(own_rate, tf.float64) / sample_rate
    return tf.cond(own_rate == sample_rate, lambda: mono, lambda: _resampled(mono, step))


def _is_finished(wav: Binary, num_samples: tf.Tensor) -> tf.Tensor:
    """Whether the header counts the whole file, but for padding or a tag."""
    rest = Binary(wav.part(8 + wav.numbers(4, 4, is_little_endian=True)))
    is_tag = (rest.part(0, 3) == b"ID3") | (rest.part(0, 3) == b"TAG")
    return (num_samples > 0) & ((rest.size <= audio.MAX_STRAY_BYTES) | is_tag)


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
