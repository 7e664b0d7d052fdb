"""Finding an image file's orientation and colour profile in a TensorFlow graph. TensorFlow's decoders ignore both."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from shardwright.schemas.media.images import XMP_ORIENTATION

_EXIF_START, _XMP_START, _PROFILE_START = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0", b"ICC_PROFILE\0"
_PNG_XMP_START = b"XML:com.adobe.xmp\0"
_START_OF_SCAN, _ORIENTATION_TAG, _LONG = 0xDA, 0x0112, 4
_MARK = "<orientation>"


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
