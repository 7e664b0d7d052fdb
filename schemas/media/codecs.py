"""The file formats of images and audio, known by their extensions and their first bytes. No decoder is imported here.

A dataset stores only the formats in `KINDS`, its codecs. `prep` converts the others.
"""

import re
from typing import NamedTuple

from shardwright.schemas.format.features import Codec, MediaKind


class Format(NamedTuple):
    kind: MediaKind
    extensions: str
    signature: bytes | None = None
    """A pattern for the first bytes. A format has none if text or other data could well start as it does."""


FORMATS = {
    # These have Pillow's names. A format whose decoder runs another program, as that of EPS does, must not be here.
    "JPEG": Format("image", "jpg jpeg jpe jfif mpo", rb"\xff\xd8\xff"),
    "PNG": Format("image", "png apng", rb"\x89PNG\r\n\x1a\n"),
    "WebP": Format("image", "webp", rb"RIFF....WEBP"),
    "AVIF": Format("image", "avif", rb"\0...ftypavi[fs]"),
    "BMP": Format("image", "bmp dib", rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0"),
    "DDS": Format("image", "dds", rb"DDS \x7c\0\0\0"),
    "GIF": Format("image", "gif", rb"GIF8[79]a"),
    "JPEG2000": Format("image", "jp2 j2k jpf jpx", rb"\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51"),
    "PSD": Format("image", "psd", rb"8BPS\0\x01"),
    "QOI": Format("image", "qoi", rb"qoif\0"),
    "TIFF": Format("image", "tif tiff", rb"II[*+]\0|MM\0[*+]"),
    "DIB": Format("image", ""),
    "ICO": Format("image", "ico"),
    "PCX": Format("image", "pcx"),
    "PPM": Format("image", "ppm pgm pbm pnm pfm"),
    "SGI": Format("image", "sgi"),
    "SUN": Format("image", "ras"),
    "TGA": Format("image", "tga"),
    # libsndfile reads these.
    "WAV": Format("audio", "wav wave", rb"RIF[FX]....WAVE"),
    "FLAC": Format("audio", "flac", rb"fLaC"),
    "AIFF": Format("audio", "aif aiff aifc", rb"FORM....AIF[FC]"),
    "AU": Format("audio", "au snd", rb"\.snd\0|dns\..\0\0\0"),
    "CAF": Format("audio", "caf", rb"caff\0\x01"),
    "MP3": Format("audio", "mp3 mp2", rb"\xff[\xe2\xe3\xf2-\xf5\xfa-\xfd][\x10-\xeb]"),
    "Ogg": Format("audio", "ogg oga opus", rb"OggS\0\x02.{22}(?:\x01vorbis|OpusHead)"),
    "RF64": Format("audio", "rf64", rb"RF64....WAVE"),
    "SPHERE": Format("audio", "sph", rb"NIST_1A\n"),
    "VOC": Format("audio", "voc", rb"Creative Voice File\x1a"),
    "W64": Format("audio", "w64", rb"riff\x2e\x91\xcf\x11"),
}
EXTENSIONS = {extension: each.kind for each in FORMATS.values() for extension in each.extensions.split()}
# No decoder of ours reads these. They count as images and audio all the same, so that none is left out unnoticed.
EXTENSIONS |= dict.fromkeys(["heic", "heif", "jxl"], "image")
EXTENSIONS |= dict.fromkeys(["m4a", "aac", "wma", "amr"], "audio")
KINDS: dict[Codec, MediaKind] = {"jpeg": "image", "png": "image", "webp": "image", "wav": "audio", "flac": "audio"}
MAX_SAMPLES = 1 << 27
"""In a clip, over all its channels. It is 23 minutes of stereo at 48 kHz, or 512 MiB as floats."""

_CODECS: dict[str | None, Codec] = {"JPEG": "jpeg", "PNG": "png", "WebP": "webp", "WAV": "wav", "FLAC": "flac"}
_SIGNATURES = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), each.signature) for name, each in FORMATS.items() if each.signature),
    re.DOTALL,
)
_ID3_TAG = re.compile(rb"ID3[\x02-\x04]\0(.)([\0-\x7f]{4})", re.DOTALL)
_ID3_HEADER_BYTES, _ID3_HAS_FOOTER = 10, 0x10
_NAMES = {"image": "a JPEG, PNG or WebP image", "audio": "WAV or FLAC audio"}


class MediaError(Exception):
    """A file cannot be decoded. The message is a clause about it, to which the caller adds where the file is."""


def format_of(data: bytes) -> str | None:
    """The key in `FORMATS`, if the first bytes tell."""
    if found := _SIGNATURES.match(data):
        return found.lastgroup
    if start := end_of_tags(data):
        found = _SIGNATURES.match(data, start)
        return found.lastgroup if found else "MP3"
    return None


def end_of_tags(data: bytes) -> int:
    """Where a clip starts, after any ID3 tags."""
    at = 0
    while tag := _ID3_TAG.match(data, at):
        size = sum(byte << 7 * place for place, byte in enumerate(reversed(tag[2])))
        at += size + _ID3_HEADER_BYTES * (2 if tag[1][0] & _ID3_HAS_FOOTER else 1)
    return at


def kind_of(data: bytes) -> MediaKind | None:
    return FORMATS[name].kind if (name := format_of(data)) else None


def codec_of(data: bytes) -> Codec | None:
    """None unless a dataset can store the file as it is."""
    found = _SIGNATURES.match(data)
    return _CODECS.get(found.lastgroup) if found and not data.startswith(b"RIFX") else None


def require_codec(data: bytes, kind: MediaKind) -> Codec:
    if (codec := codec_of(data)) is None or KINDS[codec] != kind:
        raise MediaError(f"the file is not {_NAMES[kind]}" if data else "the file is empty")
    return codec


def unreadable(data: bytes, kind: MediaKind, cause: object) -> MediaError:
    """The error for a file that a decoder does not open."""
    if kind_of(data) == kind:
        return damaged(data, cause)
    what = "an image in a format that Pillow" if kind == "image" else "audio in a format that libsndfile"
    return MediaError(f"the file is not {what} decodes" if data else "the file is empty")


def damaged(data: bytes, cause: object) -> MediaError:
    file = f"{name} file" if (name := format_of(data)) else "file"
    return MediaError(f"the {file} is damaged or cut short ({' '.join(str(cause).split()).rstrip('.')})")
