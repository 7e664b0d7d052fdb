"""Converting pixels to sRGB in a TensorFlow graph, by an ICC profile of curves and a matrix, as most are."""

import numpy as np
import tensorflow as tf

from shardwright.schemas.media.profiles import PROBES, TOLERANCE, USUAL_RESULTS
from shardwright.trainer.infer.file_metadata import Binary, first_of

_XYZ_TO_SRGB = np.array([[3.1339, -1.6169, -0.4906], [-0.9788, 1.9161, 0.0335], [0.0719, -0.2290, 1.4052]], np.float32)
"""For the white point D50, which profiles use."""
_LEVELS = np.linspace(0, 1, 256, dtype=np.float32)
_SPACE_AT, _CONNECTION_AT, _SIGNATURE_AT, _TAGS_AT, _MAX_TAGS = 16, 20, 36, 128, 100
_HAS_TABLES = "The image's colour profile has lookup tables, which TensorFlow cannot apply. Use Predictor."


def in_srgb(pixels: tf.Tensor, profile: tf.Tensor) -> tf.Tensor:
    """The pixels are uint8, and grey or RGB. A profile that does not fit them is ignored, as by a viewer."""
    data, is_grey = Binary(profile), tf.shape(pixels)[2] == 1
    space = data.part(_SPACE_AT, 4)
    fits = tf.where(is_grey, space == b"GRAY", (space == b"RGB ") | (space == b"CMYK"))
    is_used = fits & (data.part(_SIGNATURE_AT, 4) == b"acsp")
    return tf.cond(is_used, lambda: _converted(pixels, data, is_grey), lambda: pixels)


def _converted(pixels: tf.Tensor, profile: Binary, is_grey: tf.Tensor) -> tf.Tensor:
    entries = _TAGS_AT + 4 + 12 * tf.range(tf.minimum(profile.numbers(_TAGS_AT, 4), _MAX_TAGS))
    names, places = profile.numbers(entries, 4), profile.numbers(entries + 4, 4)

    def place_of(name: bytes) -> tf.Tensor:
        return first_of(places, names == int.from_bytes(name), 0)

    starts = tf.where(is_grey, place_of(b"kTRC"), tf.stack([place_of(name) for name in (b"rTRC", b"gTRC", b"bTRC")]))
    is_simple = tf.reduce_all(starts > 0) & (place_of(b"A2B0") == 0) & (profile.part(_CONNECTION_AT, 4) == b"XYZ ")
    with tf.control_dependencies([tf.Assert(is_simple, [_HAS_TABLES])]):
        curves = tf.concat([_curve(profile, starts[channel]) for channel in range(3)], axis=0)
    primaries = tf.stack([_fractions(profile, place_of(name) + 8, 3) for name in (b"rXYZ", b"gXYZ", b"bXYZ")])
    matrix = tf.where(is_grey, tf.eye(3), primaries @ _XYZ_TO_SRGB.T)

    def convert(colours: tf.Tensor) -> tf.Tensor:
        linear = tf.gather(curves, tf.cast(colours, tf.int32) + 256 * tf.range(3))
        linear = tf.clip_by_value(tf.tensordot(linear, matrix, 1), 0, 1)
        return tf.round(255 * tf.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear))

    is_usual = tf.reduce_min(tf.reduce_max(tf.abs(convert(PROBES) - USUAL_RESULTS), axis=(1, 2))) <= TOLERANCE
    return tf.cond(is_usual, lambda: pixels, lambda: tf.cast(convert(pixels)[:, :, : tf.shape(pixels)[2]], tf.uint8))


def _fractions(profile: Binary, start: tf.Tensor, count: int) -> tf.Tensor:
    """Signed numbers with 16 bits on each side of the point."""
    values = profile.numbers(start + 4 * tf.range(count, dtype=tf.int64), 4)
    return tf.cast(tf.where(values < 1 << 31, values, values - (1 << 32)), tf.float32) / (1 << 16)


def _curve(profile: Binary, start: tf.Tensor) -> tf.Tensor:
    """The linear light of each of the 256 levels."""
    count = profile.numbers(start + 8, 4)

    def parametric() -> tf.Tensor:
        kind, (gamma, a, b, c, d, e, f) = profile.numbers(start + 8, 2), tf.unstack(_fractions(profile, start + 12, 7))
        power = tf.maximum(a * _LEVELS + b, 0) ** gamma
        kinds = [_LEVELS**gamma, power, power + c, tf.where(d <= _LEVELS, power, c * _LEVELS)]
        return tf.stack([*kinds, tf.where(d <= _LEVELS, power + e, c * _LEVELS + f)])[kind]

    def sampled() -> tf.Tensor:
        at = _LEVELS * tf.cast(count - 1, tf.float32)
        places = start + 12 + 2 * tf.cast(at, tf.int64)
        below, above = (tf.cast(profile.numbers(each, 2), tf.float32) for each in (places, places + 2))
        return (below + (above - below) * (at % 1)) / 0xFFFF

    def power() -> tf.Tensor:
        return _LEVELS ** tf.where(count == 0, 1.0, tf.cast(profile.numbers(start + 12, 2), tf.float32) / 256)

    return tf.case([(profile.part(start, 4) == b"para", parametric), (count > 1, sampled)], default=power)
