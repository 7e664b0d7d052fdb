"""An image file's orientation and colour profile in a TensorFlow graph. TensorFlow's decoders ignore both."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from shardwright.schemas.media.images import PROBES, TOLERANCE, USUAL_RESULTS, XMP_ORIENTATION

_EXIF_START, _XMP_START, _PROFILE_START = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0", b"ICC_PROFILE\0"
_PNG_XMP_START = b"XML:com.adobe.xmp\0"
_START_OF_SCAN, _ORIENTATION_TAG, _LONG = 0xDA, 0x0112, 4
_MARK = "<orientation>"
_XYZ_TO_SRGB = np.array([[3.1339, -1.6169, -0.4906], [-0.9788, 1.9161, 0.0335], [0.0719, -0.2290, 1.4052]], np.float32)
"""For the white point D50, which profiles use."""
_LEVELS = np.linspace(0, 1, 256, dtype=np.float32)
_SPACE_AT, _CONNECTION_AT, _SIGNATURE_AT, _TAGS_AT, _MAX_TAGS = 16, 20, 36, 128, 100
_HAS_TABLES = "The image's colour profile has lookup tables, which TensorFlow cannot apply. Use Predictor."


class Metadata(NamedTuple):
    """Each is empty if the file has none."""

    exif: tf.Tensor
    xmp: tf.Tensor
    profile: tf.Tensor


class Binary:
    """A string tensor as binary data. A place beyond its end reads as zeros."""

    def __init__(self, text: tf.Tensor) -> None:
        self._text, self.size = text, tf.cast(tf.strings.length(text), tf.int64)
        self._bytes = tf.io.decode_raw(tf.strings.join([text, b"\0"]), tf.uint8)

    def numbers(self, places: Any, width: int, is_little_endian: Any = False) -> tf.Tensor:
        """The unsigned integers of `width` bytes at some places."""
        steps = tf.range(width, dtype=tf.int64)
        found = tf.gather(self._bytes, tf.minimum(tf.cast(places, tf.int64)[..., None] + steps, self.size))
        shifts = 8 * tf.where(is_little_endian, steps, steps[::-1])
        return tf.reduce_sum(tf.bitwise.left_shift(tf.cast(found, tf.int64), shifts), axis=-1)

    def part(self, start: Any, length: Any = -1) -> tf.Tensor:
        start = tf.minimum(tf.cast(start, tf.int64), self.size)
        return tf.strings.substr(self._text, start, tf.cast(length, tf.int64))

    def after_zero(self, start: Any = 0) -> tf.Tensor:
        """The place after the first zero from `start` on."""
        start = tf.minimum(tf.cast(start, tf.int64), self.size)
        return start + tf.where(self._bytes[start:] == 0)[0, 0] + 1


def starts_with(text: tf.Tensor, start: bytes) -> tf.Tensor:
    return tf.strings.substr(text, 0, len(start)) == start


def first_of(values: tf.Tensor, is_wanted: tf.Tensor, default: Any) -> tf.Tensor:
    return tf.concat([tf.boolean_mask(values, is_wanted), [default]], axis=0)[0]


def metadata_of(file: tf.Tensor) -> Metadata:
    data = Binary(file)
    readers = {b"\xff\xd8": _of_jpeg, b"\x89PNG": _of_png, b"RIFF": _of_webp}
    cases = [(starts_with(file, start), lambda read=read: read(data)) for start, read in readers.items()]
    return tf.case(cases, default=lambda: Metadata(*[tf.constant("")] * 3))


def _parts(data: Binary, start: int, step: Callable[[tf.Tensor], tuple[tf.Tensor, ...]]) -> tuple[tf.Tensor, tf.Tensor]:
    """The names and contents of a file's parts. `step` gives those of the part at a place, and the next one's place."""

    def add(at: tf.Tensor, names: tf.Tensor, contents: tf.Tensor) -> tuple[tf.Tensor, ...]:
        name, content, following = step(at)
        return following, tf.concat([names, [name]], 0), tf.concat([contents, [content]], 0)

    none, shapes = tf.zeros([0], tf.string), (tf.TensorShape([]), tf.TensorShape([None]), tf.TensorShape([None]))
    return tf.while_loop(lambda at, *_: at < data.size, add, (tf.constant(start, tf.int64), none, none), shapes)[1:]


def _of_jpeg(data: Binary) -> Metadata:
    def step(at: tf.Tensor) -> tuple[tf.Tensor, ...]:
        marker = data.numbers(at + 1, 1)
        is_segment = (data.numbers(at, 1) == 0xFF) & (marker != 0xFF) & (marker != 0)
        size = tf.where(is_segment, tf.maximum(data.numbers(at + 2, 2), 2), 2)
        following = tf.where(is_segment, tf.where(marker == _START_OF_SCAN, data.size, at + 2 + size), at + 1)
        return data.part(at, 2), data.part(at + 4, size - 2), following

    names, contents = _parts(data, 2, step)
    exif, xmp = (
        first_of(contents, (names == b"\xff\xe1") & starts_with(contents, start), b"")
        for start in (_EXIF_START, _XMP_START)
    )
    pieces = tf.boolean_mask(contents, (names == b"\xff\xe2") & starts_with(contents, _PROFILE_START))
    # Two bytes number each piece.
    return Metadata(exif, xmp, tf.strings.reduce_join(tf.strings.substr(pieces, len(_PROFILE_START) + 2, -1)))


def png_chunks(data: Binary) -> tuple[tf.Tensor, tf.Tensor]:
    """The names and contents of those before the pixels."""

    def step(at: tf.Tensor) -> tuple[tf.Tensor, ...]:
        name, size = data.part(at + 4, 4), data.numbers(at, 4)
        return name, data.part(at + 8, size), tf.where(name == b"IDAT", data.size, at + 12 + size)

    return _parts(data, 8, step)


def _of_png(data: Binary) -> Metadata:
    names, contents = png_chunks(data)
    text = Binary(first_of(contents, (names == b"iTXt") & starts_with(contents, _PNG_XMP_START), b""))
    # A flag and a method of compression follow the keyword, and then a language and a translation of the keyword.
    xmp = text.part(text.after_zero(text.after_zero(len(_PNG_XMP_START) + 2)))
    profile = Binary(first_of(contents, names == b"iCCP", b""))
    return Metadata(
        first_of(contents, names == b"eXIf", b""),
        _inflated_if(text.numbers(len(_PNG_XMP_START), 1) > 0, xmp),
        _inflated_if(profile.size > 0, profile.part(profile.after_zero() + 1)),
    )


def _inflated_if(is_compressed: tf.Tensor, text: tf.Tensor) -> tf.Tensor:
    return tf.cond(is_compressed, lambda: tf.io.decode_compressed(text, "ZLIB"), lambda: text)


def _of_webp(data: Binary) -> Metadata:
    def step(at: tf.Tensor) -> tuple[tf.Tensor, ...]:
        size = data.numbers(at + 4, 4, is_little_endian=True)
        return data.part(at, 4), data.part(at + 8, size), at + 8 + size + size % 2

    names, contents = _parts(data, 12, step)
    return Metadata(*(first_of(contents, names == name, b"") for name in (b"EXIF", b"XMP ", b"ICCP")))


def orientation_of(metadata: Metadata) -> tf.Tensor:
    """The value in Exif's first directory, or else that in XMP, or else 1."""
    exif = Binary(Binary(metadata.exif).part(tf.where(starts_with(metadata.exif, _EXIF_START), len(_EXIF_START), 0)))
    is_little = exif.part(0, 2) == b"II"
    directory = exif.numbers(4, 4, is_little)
    entries = directory + 2 + 12 * tf.range(exif.numbers(directory, 2, is_little))
    short, long = (exif.numbers(entries + 8, width, is_little) for width in (2, 4))
    values = tf.where(exif.numbers(entries + 2, 2, is_little) == _LONG, long, short)
    marked = tf.strings.regex_replace(metadata.xmp, XMP_ORIENTATION, _MARK + r"\1")
    after = tf.concat([tf.strings.split(marked, _MARK)[1:], ["1"]], axis=0)[0]
    in_xmp = Binary(after).numbers(0, 1) - ord("0")
    return first_of(values, exif.numbers(entries, 2, is_little) == _ORIENTATION_TAG, in_xmp)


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
