"""Making a clip fit to store: one channel, at the dataset's sample rate."""

import io

import numpy as np
import soundfile
import soxr

from shardwright.pipelines.core.options import FeatureOptions
from shardwright.pipelines.core.schema import FeatureSpec
from shardwright.reader.media import audio
from shardwright.reader.media.codecs import MediaError

_WIDE_SUBTYPES = ("PCM_24", "PCM_32", "FLOAT", "DOUBLE")


class DecodedAudio:
    """It has the interface of `DecodedImage`."""

    def __init__(self, data: bytes, spec: FeatureSpec, options: FeatureOptions) -> None:
        assert spec.sample_rate is not None
        self._data, self._rate = data, spec.sample_rate
        self._clip = clip = audio.decode(data)
        if not 1 <= (length := len(clip.samples) * self._rate / clip.sample_rate) <= audio.MAX_SAMPLES:
            raise MediaError(
                f"the clip has {int(length):,} samples at {self._rate:,} Hz, and must have 1 to {audio.MAX_SAMPLES:,}"
            )
        if not np.isfinite(clip.samples).all():
            raise MediaError("the clip has a sample that is NaN or infinite")
        self.changes = []
        if clip.samples.shape[1] > 1:
            self.changes.append(f"the clip's {clip.samples.shape[1]} channels were averaged into one.")
        if clip.sample_rate != self._rate:
            self.changes.append(f"the clip was resampled from {clip.sample_rate:,} Hz to {self._rate:,} Hz.")

    def encode(self) -> bytes:
        if not self.changes:
            return self._data
        clip, file = self._clip, io.BytesIO()
        samples = clip.samples.mean(axis=1)
        if clip.sample_rate != self._rate:
            samples = soxr.resample(samples, clip.sample_rate, self._rate)
        # A WAV file of floats would hold the time at which it was written, so 24 bits are the most.
        subtype = "PCM_24" if clip.subtype in _WIDE_SUBTYPES else "PCM_16"
        soundfile.write(file, samples.clip(-1, 1), self._rate, subtype, format=clip.codec.upper())
        return file.getvalue()
