"""Checking the length that a clip's header states. libsndfile trusts it, and reads a cut file as a shorter clip."""

import re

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


def has_several_streams(ogg: bytes) -> bool:
    """libsndfile reads only the first."""
    return ogg.find(_OGG_FIRST_PAGE, 1) > 0
