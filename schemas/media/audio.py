"""Decoding an audio file, with libsndfile."""

import io
import struct
from typing import NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from shardwright.schemas.media import audio_headers
from shardwright.schemas.media.codecs import (
    MAX_SAMPLES,
    MediaError,
    codec_of,
    damaged,
    end_of_tags,
    format_of,
    unreadable,
)

CANCELLED_POWER = 0.25
"""Channels cancel if their mean has less than this share of the power that unrelated channels would give it."""

_UNKNOWN_LENGTH = (1 << 63) - 1
_BLOCK_FRAMES = 1 << 16
_FLOAT_SUBTYPES = ("FLOAT", "DOUBLE")
_WIDE_SUBTYPES = ("PCM_24", "PCM_32", "ALAC_20", "ALAC_24", "ALAC_32", "DWVW_24")
_MAX_ODD_FLAC_RATE = 65_535
"""Above it, libsndfile writes FLAC only at multiples of 10 Hz."""
_MAX_FLAC_RATE = 655_350


class Clip(NamedTuple):
    sample_rate: int
    samples: NDArray[np.float32]
    """[time, channels]. Full scale is -1 to 1, which floats and lossy formats can exceed."""
    subtype: str
    """How a sample is stored, in libsndfile's words, such as PCM_16."""
    storable: bytes | None = None
    """A WAV or FLAC file of just these samples that `decode` reads, if one can be had without encoding them."""
    was_unfinished: bool = False


class _Memory(io.BytesIO):
    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """A damaged header can ask for any offset, and an exception in libsndfile's callback would be printed."""
        try:
            return super().seek(offset, whence)
        except (ValueError, OverflowError):
            return super().seek(0, io.SEEK_END)


class _Stream(soundfile.SoundFile):
    def seekable(self) -> bool:
        """soundfile seeks after each read if it can, which fails at the end of a file whose length is not known."""
        return False


def _open(
    data: bytes, memory: type[io.BytesIO] = io.BytesIO, file_type: type[soundfile.SoundFile] = soundfile.SoundFile
) -> soundfile.SoundFile:
    try:
        return file_type(memory(data))
    except soundfile.LibsndfileError as error:
        raise unreadable(data, "audio", error.error_string) from None


def length_of(data: bytes) -> int:
    """The number of samples in each channel of a stored file, from its header."""
    with _open(data) as file:
        return file.frames


def sample_rate_of(data: bytes) -> int:
    with _open(_untagged(data), _Memory) as file:
        return file.samplerate


def decode(data: bytes) -> Clip:
    """Decode a file that `prep` has stored."""
    with _open(data) as file:
        return Clip(file.samplerate, _stated_samples(file, data), file.subtype, data)


def decode_any(data: bytes) -> Clip:
    """Decode a file from anywhere, to its end."""
    if (codec := codec_of(data)) == "wav":
        return _decode_wav(data)
    if codec is None and (untagged := _untagged(data)) != data:
        return decode_any(untagged)._replace(storable=None)
    name = format_of(data)
    if name == "MP3" and len(data) > 4 and (longest := audio_headers.with_longest_length(data)):
        return _decode_stream(longest)
    if name == "Ogg" and audio_headers.has_several_streams(data):
        raise MediaError("the Ogg file has several streams, and a row holds one clip")
    with _open(data, io.BytesIO if codec else _Memory) as file:
        if not codec and audio_headers.is_cut(data, name, file.frames, file.extra_info):
            raise damaged(data, "it ends before its samples do")
        if file.frames == _UNKNOWN_LENGTH:
            return _decode_stream(data)
        if not file.frames:
            raise MediaError("the header counts no samples, so the clip is empty or its recording was not finished")
        return Clip(file.samplerate, _stated_samples(file, data), file.subtype, data if codec else None)


def _decode_wav(data: bytes) -> Clip:
    if (excess := audio_headers.bytes_after_samples(data)) < 0:
        raise damaged(data, f"{-excess:,} bytes of its samples are missing")
    finished = audio_headers.finished_wav(data) if excess else None
    with _open(data := finished or data) as file:
        samples = _stated_samples(file, data)
        if file.seekable():
            return Clip(file.samplerate, samples, file.subtype, data, finished is not None)
        # It has a telephone codec, which the readers of earlier releases cannot read.
        length = None if finished else audio_headers.compressed_wav_length(data)
        return Clip(file.samplerate, samples[:length], file.subtype, None, finished is not None)


def _untagged(data: bytes) -> bytes:
    while (start := end_of_tags(data)) and (rest := data[start:].lstrip(b"\0")):
        data = rest
    return data


def _stated_samples(file: soundfile.SoundFile, data: bytes) -> NDArray[np.float32]:
    _check_count(file.frames * file.channels)
    samples = _read(file, file.frames, data)
    if len(samples) < file.frames:
        raise damaged(data, f"it has {len(samples):,} of its {file.frames:,} samples")
    return samples


def _decode_stream(data: bytes) -> Clip:
    with _open(data, _Memory, _Stream) as file:
        blocks = [_read(file, _BLOCK_FRAMES, data)]
        while len(blocks[-1]) == _BLOCK_FRAMES:
            _check_count(len(blocks) * _BLOCK_FRAMES * file.channels)
            blocks.append(_read(file, _BLOCK_FRAMES, data))
        return Clip(file.samplerate, np.concatenate(blocks), file.subtype)


def _read(file: soundfile.SoundFile, frames: int, data: bytes) -> NDArray[np.float32]:
    try:
        return file.read(frames, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise damaged(data, error.error_string) from None


def _check_count(samples: int) -> None:
    if not 0 <= samples <= MAX_SAMPLES:
        raise MediaError(f"the clip has more than {MAX_SAMPLES:,} samples")


def to_mono(clip: Clip, sample_rate: int) -> tuple[NDArray[np.float32], str | None]:
    """Check that a clip can be used at a sample rate, and give it one channel. Also says how, if it had more."""
    samples, count = clip.samples, clip.samples.shape[1]
    if not 1 <= (length := len(samples) * sample_rate / clip.sample_rate) <= MAX_SAMPLES:
        raise MediaError(
            f"the clip has {int(length):,} samples at {sample_rate:,} Hz, and must have 1 to {MAX_SAMPLES:,}"
        )
    if not np.isfinite(samples).all():
        raise MediaError("the clip has a sample that is NaN or infinite")
    if count == 1:
        return samples[:, 0], None
    with np.errstate(over="ignore", invalid="ignore"):
        mean, powers = samples.mean(axis=1), np.array([channel.var() for channel in samples.T])
        if mean.var() < CANCELLED_POWER * powers.mean() / count:
            return samples[
                :, powers.argmax()
            ], f"the clip's {count} channels cancel each other, so the loudest was kept"
    return mean, f"the clip's {count} channels were averaged into one"


def encode(samples: NDArray[np.float32], clip: Clip, rate: int, was_flac: bool) -> bytes:
    """A WAV or FLAC file at a sample rate. `samples` are the clip's, in one channel."""
    needs_floats = clip.subtype in _FLOAT_SUBTYPES or np.abs(samples).max() > 1
    if clip.sample_rate != rate:
        import soxr  # The reader is installed without it.

        samples = soxr.resample(np.ascontiguousarray(samples), clip.sample_rate, rate)
    if needs_floats:
        return _as_float_wav(samples, rate)
    fits_flac = rate <= (_MAX_ODD_FLAC_RATE if rate % 10 else _MAX_FLAC_RATE)
    codec, subtype = (
        "FLAC" if fits_flac and was_flac else "WAV",
        "PCM_24" if clip.subtype in _WIDE_SUBTYPES else "PCM_16",
    )
    # Resampling can overshoot a little.
    soundfile.write(file := io.BytesIO(), samples.clip(-1, 1), rate, subtype, format=codec)
    return file.getvalue()


def playable_start(data: bytes, seconds: int) -> bytes:
    """The start of a stored clip as 16-bit WAV, which every browser plays."""
    clip = decode(data)
    samples = clip.samples[: seconds * clip.sample_rate]
    soundfile.write(file := io.BytesIO(), samples / np.abs(samples).max(initial=1), clip.sample_rate, format="WAV")
    return file.getvalue()


def _as_float_wav(samples: NDArray[np.float32], rate: int) -> bytes:
    """libsndfile would put the time of day into such a file, and the same input must give the same bytes."""
    data = samples.astype("<f4").tobytes()
    layout = struct.pack("<4sIHHIIHHH", b"fmt ", 18, 3, 1, rate, 4 * rate % (1 << 32), 4, 32, 0)
    chunks = b"WAVE" + layout + struct.pack("<4sII4sI", b"fact", 4, len(samples), b"data", len(data))
    return b"RIFF" + struct.pack("<I", len(chunks) + len(data)) + chunks + data
