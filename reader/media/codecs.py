"""The file formats of images and audio, known by their first bytes. No decoder is imported here."""

import re

from shardwright.schemas.format.features import Codec, MediaKind

KINDS: dict[Codec, MediaKind] = {"jpeg": "image", "png": "image", "webp": "image", "wav": "audio", "flac": "audio"}

_SIGNATURES = re.compile(
    rb"(?P<jpeg>\xff\xd8\xff)|(?P<png>\x89PNG\r\n\x1a\n)|(?P<webp>RIFF....WEBP)|(?P<wav>RIFF....WAVE)|(?P<flac>fLaC)",
    re.DOTALL,
)
_NAMES = {"image": "a JPEG, PNG or WebP image", "audio": "WAV or FLAC audio"}


class MediaError(Exception):
    """A file cannot be decoded. The message is a clause about it, to which the caller adds where the file is."""


def codec_of(data: bytes) -> Codec | None:
    found = _SIGNATURES.match(data)
    return found.lastgroup if found else None  # type: ignore[return-value]


def kind_of(data: bytes) -> MediaKind | None:
    return KINDS[codec] if (codec := codec_of(data)) else None


def require_codec(data: bytes, kind: MediaKind) -> Codec:
    if (codec := codec_of(data)) is None or KINDS[codec] != kind:
        raise MediaError(f"the file is not {_NAMES[kind]}" if data else "the file is empty")
    return codec


def damaged(codec: Codec, cause: object) -> MediaError:
    name = "WebP" if codec == "webp" else codec.upper()
    return MediaError(f"the {name} file is damaged or cut short ({' '.join(str(cause).split()).rstrip('.')})")
