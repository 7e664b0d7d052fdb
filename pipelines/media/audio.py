"""Making a clip fit to store: a WAV or FLAC file of one channel, at the dataset's sample rate."""

import io
import struct

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from shardwright.pipelines.core.options import FeatureOptions
from shardwright.pipelines.core.schema import FeatureSpec
from shardwright.reader.media import audio
from shardwright.reader.media.codecs import codec_of

_FLOAT_SUBTYPES = ("FLOAT", "DOUBLE")
_WIDE_SUBTYPES = ("PCM_24", "PCM_32", "ALAC_20", "ALAC_24", "ALAC_32", "DWVW_24")
_MAX_ODD_FLAC_RATE = 65_535
"""Above it, libsndfile writes FLAC only at multiples of 10 Hz."""
_MAX_FLAC_RATE = 655_350


class DecodedAudio:
    """It has the interface of `DecodedImage`."""

    def __init__(self, data: bytes, spec: FeatureSpec, options: FeatureOptions) -> None:
        assert spec.sample_rate is not None
        self._data, self._rate = data, spec.sample_rate
        self._clip = clip = audio.decode_any(data)
        self._samples, mixing = audio.to_mono(clip, self._rate)
        self._as_it_is = clip.storable if clip.sample_rate == self._rate and not mixing else None
        self.changes = [f"{mixing}."] if mixing else []
        if clip.was_unfinished:
            self.changes.append("the clip's header was not finished, so the file was read to its end.")
        if clip.sample_rate != self._rate:
            self.changes.append(f"the clip was resampled from {clip.sample_rate:,} Hz to {self._rate:,} Hz.")

    def encode(self) -> bytes:
        if self._as_it_is:
            return self._as_it_is
        clip, samples, rate, file = self._clip, self._samples, self._rate, io.BytesIO()
        needs_floats = clip.subtype in _FLOAT_SUBTYPES or np.abs(samples).max() > 1
        if clip.sample_rate != rate:
            samples = soxr.resample(np.ascontiguousarray(samples), clip.sample_rate, rate)
        if needs_floats:
            return _as_float_wav(samples, rate)
        fits_flac = rate <= (_MAX_ODD_FLAC_RATE if rate % 10 else _MAX_FLAC_RATE)
        codec = "FLAC" if fits_flac and codec_of(self._data) == "flac" else "WAV"
        subtype = "PCM_24" if clip.subtype in _WIDE_SUBTYPES else "PCM_16"
        soundfile.write(file, samples.clip(-1, 1), rate, subtype, format=codec)  # Resampling can overshoot a little.
        return file.getvalue()


def _as_float_wav(samples: NDArray[np.float32], rate: int) -> bytes:
    """libsndfile would put the time of day into such a file, and the same input must give the same bytes."""
    data = samples.astype("<f4").tobytes()
    layout = struct.pack("<4sIHHIIHHH", b"fmt ", 18, 3, 1, rate, 4 * rate % (1 << 32), 4, 32, 0)
    chunks = b"WAVE" + layout + struct.pack("<4sII4sI", b"fact", 4, len(samples), b"data", len(data))
    return b"RIFF" + struct.pack("<I", len(chunks) + len(data)) + chunks + data
