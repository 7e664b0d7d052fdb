"""Decoding a WAV or FLAC file."""

import io
from typing import NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from shardwright.reader.media.codecs import MediaError, damaged, require_codec
from shardwright.schemas.format.features import Codec

MAX_SAMPLES = 1 << 27
"""Over all channels. It is 23 minutes of stereo at 48 kHz, or 512 MiB as floats."""

_UNKNOWN_SIZE = 0x7FFF0000
"""A program that writes a WAV file to a pipe cannot go back to its header, and leaves a size of at least this."""


class Clip(NamedTuple):
    codec: Codec
    sample_rate: int
    samples: NDArray[np.float32]
    """[time, channels], from -1 to 1."""
    subtype: str
    """How a sample is stored, in libsndfile's words, such as PCM_16."""


def _open(data: bytes) -> tuple[Codec, soundfile.SoundFile]:
    codec = require_codec(data, "audio")
    try:
        return codec, soundfile.SoundFile(io.BytesIO(data))
    except soundfile.LibsndfileError as error:
        raise damaged(codec, error.error_string) from None


def length_of(data: bytes) -> int:
    """The number of samples in each channel, from the header."""
    with _open(data)[1] as file:
        return file.frames


def sample_rate_of(data: bytes) -> int:
    with _open(data)[1] as file:
        return file.samplerate


def decode(data: bytes) -> Clip:
    codec, file = _open(data)
    with file:
        if codec == "wav" and (lacking := _lacking_bytes(data)):
            raise damaged(codec, f"{lacking:,} bytes of its samples are missing")
        if file.frames * file.channels > MAX_SAMPLES:
            raise MediaError(f"the clip has more than {MAX_SAMPLES:,} samples, or does not state its length")
        try:
            samples = file.read(dtype="float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise damaged(codec, error.error_string) from None
        if len(samples) < file.frames:
            raise damaged(codec, f"it has {len(samples):,} of its {file.frames:,} samples")
        return Clip(codec, file.samplerate, samples, file.subtype)


def _lacking_bytes(wav: bytes) -> int:
    """libsndfile reads a file that was cut as a shorter clip."""
    at = 12
    while at + 8 <= len(wav):
        name, size = wav[at : at + 4], int.from_bytes(wav[at + 4 : at + 8], "little")
        if name == b"data":
            return max(at + 8 + size - len(wav), 0) if size < _UNKNOWN_SIZE else 0
        at += 8 + size + size % 2
    return 0
