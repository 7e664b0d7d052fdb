"""Decoding an audio file, with libsndfile."""

import io
import re
import struct
from typing import NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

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
_UNKNOWN_SIZE = 0x7FFF0000
"""A program that writes to a pipe cannot go back to its header, and leaves a size of at least this."""
MAX_STRAY_BYTES = 16
"""This many after a WAV file's samples are padding, and not further samples."""

_TRAILER = re.compile(rb"\0?(?:[A-Za-z _][0-9A-Za-z _]{3}...\0|ID3[\x02-\x04]|TAG|APETAGEX)", re.DOTALL)
"""How a chunk of under 16 MiB starts, or a tag."""
_LOGGED_SIZE = re.compile(r"^ *(?:SSND|Data Size|data|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
_SPHERE_LENGTH = re.compile(rb"\nsample_count -i (\d{1,18})")
_OGG_PAGE, _OGG_FIRST_PAGE, _OGG_HEADER_BYTES = b"OggS\0", b"OggS\0\x02", 27
_MP3_RATES = (44_100, 48_000, 32_000)
_MP3_MIN_FRAME_BYTES = 24
_MP3_MAX_TAG_BYTES = 512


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
    if name == "MP3" and len(data) > 4 and (longest := with_longest_length(data)):
        return _decode_stream(longest)
    if name == "Ogg" and data.find(_OGG_FIRST_PAGE, 1) > 0:  # libsndfile would read only the first.
        raise MediaError("the Ogg file has several streams, and a row holds one clip")
    with _open(data, io.BytesIO if codec else _Memory) as file:
        if not codec and is_cut(data, name, file.frames, file.extra_info):
            raise damaged(data, "it ends before its samples do")
        if file.frames == _UNKNOWN_LENGTH:
            return _decode_stream(data)
        if not file.frames:
            raise MediaError("the header counts no samples, so the clip is empty or its recording was not finished")
        return Clip(file.samplerate, _stated_samples(file, data), file.subtype, data if codec else None)


def _decode_wav(data: bytes) -> Clip:
    if (excess := bytes_after_samples(data)) < 0:
        raise damaged(data, f"{-excess:,} bytes of its samples are missing")
    finished = finished_wav(data) if excess else None
    with _open(data := finished or data) as file:
        samples = _stated_samples(file, data)
        if file.seekable():
            return Clip(file.samplerate, samples, file.subtype, data, finished is not None)
        # It has a telephone codec, which the readers of earlier releases cannot read.
        length = None if finished else compressed_wav_length(data)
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
            loudest = samples[:, powers.argmax()]
            return loudest, f"the clip's {count} channels cancel each other, so the loudest was kept"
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
    codec = "FLAC" if fits_flac and was_flac else "WAV"
    subtype = "PCM_24" if clip.subtype in _WIDE_SUBTYPES else "PCM_16"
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


def _chunk(wav: bytes, name: bytes) -> tuple[int, int]:
    """The start and the stated size of a chunk's content. One that is not there is empty, and at the end."""
    at = 12
    while at + 8 <= len(wav):
        size = int.from_bytes(wav[at + 4 : at + 8], "little")
        if wav[at : at + 4] == name:
            return at + 8, size
        at += 8 + size + size % 2
    return len(wav), 0


def bytes_after_samples(wav: bytes) -> int:
    """It is negative if some of the samples are missing."""
    start, size = _chunk(wav, b"data")
    return len(wav) - start - size if size < _UNKNOWN_SIZE else 0


def finished_wav(wav: bytes) -> bytes | None:
    """The file with true sizes, if samples follow those that it counts. A recorder that is killed leaves these."""
    start, size = _chunk(wav, b"data")
    end = start + size
    if len(wav) - end <= MAX_STRAY_BYTES:
        return None
    is_counted = int.from_bytes(wav[4:8], "little") + 8 > end + 1
    if size and (is_counted or _TRAILER.match(wav, end) or not wav[end:].strip(b"\0")):
        return None
    if not size and wav.startswith((b"LIST", b"id3 "), end):
        return None
    sizes = [(len(wav) - at).to_bytes(4, "little") for at in (8, start)]
    return wav[:4] + sizes[0] + wav[8 : start - 4] + sizes[1] + wav[start:]


def compressed_wav_length(wav: bytes) -> int | None:
    """The number of samples before the last block was padded, if the file states it."""
    start, size = _chunk(wav, b"fact")
    return int.from_bytes(wav[start : start + min(size, 4)], "little") or None


def with_longest_length(mp3: bytes) -> bytes | None:
    """An MP3 file behind a Xing frame that states the most frames it can have, or None if it states its own length.

    Without one, libsndfile estimates the length from the first frame's bit rate, and reads no further. Files that were
    joined have only the first one's length.
    """
    version, layer, rate = mp3[1] >> 3 & 3, mp3[1] >> 1 & 3, mp3[2] >> 2 & 3
    if layer != 1 or rate == 3:  # The frame exists only in layer III, whose code is 1.
        return mp3
    is_mpeg_1, is_mono = version == 3, mp3[3] >> 6 == 3
    at = 4 + ((17 if is_mono else 32) if is_mpeg_1 else (9 if is_mono else 17))
    if mp3[at : at + 4] in (b"Xing", b"Info"):
        flags, stated_bytes = int.from_bytes(mp3[at + 4 : at + 8]), int.from_bytes(mp3[at + 12 : at + 16])
        if flags & 1 and (not flags & 2 or len(mp3) <= stated_bytes + _MP3_MAX_TAG_BYTES):
            return None
    # The bit rate with the code 9 is 128 kbit/s in MPEG-1, and 80 in the others, whose frames are half as long.
    hertz = _MP3_RATES[rate] >> (0 if is_mpeg_1 else 1 if version == 2 else 2)
    num_bytes = (144 * 128_000 if is_mpeg_1 else 72 * 80_000) // hertz
    header = bytes([0xFF, mp3[1] | 1, 9 << 4 | rate << 2, mp3[3]]).ljust(at, b"\0")
    frame = header + b"Xing" + (1).to_bytes(4) + (len(mp3) // _MP3_MIN_FRAME_BYTES).to_bytes(4)
    return frame.ljust(num_bytes, b"\0") + mp3


def is_cut(data: bytes, name: str | None, length: int, log: str) -> bool:
    """For the formats other than WAV, FLAC and MP3. `length` and `log` are what libsndfile found as it opened it."""
    if name == "Ogg":
        table = data.rfind(_OGG_PAGE) + _OGG_HEADER_BYTES
        count = int.from_bytes(data[table - 1 : table])
        return table + count + sum(data[table : table + count]) > len(data)
    if name == "SPHERE" and (stated := _SPHERE_LENGTH.search(data, 0, 1024)):
        return int(stated[1]) > length
    sizes = _LOGGED_SIZE.findall(log)
    return "truncated file" in log or any(int(found) + 1 < int(stated) < _UNKNOWN_SIZE for stated, found in sizes)
