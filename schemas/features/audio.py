"""Audio, which is stored as WAV or FLAC files of one channel at one sample rate, and is read as floats."""

from __future__ import annotations

import collections
import datetime
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas import columns, media
from shardwright.schemas.errors import UsageError, option, quote
from shardwright.schemas.features.base import DatasetView, Preview, Summary
from shardwright.schemas.features.files import Augmentation, FileOptions, FileSurvey, FileType
from shardwright.schemas.format.categories import Categories
from shardwright.schemas.format.features import Feature, FeatureSpec, Media, Shape
from shardwright.schemas.format.statistics import Statistics
from shardwright.schemas.formatting import size_text
from shardwright.schemas.kernels.ndarrays import Bytes, Flags, Ints
from shardwright.schemas.media.codecs import MediaError, codec_of, require_codec
from shardwright.schemas.media.frames import Frame

if TYPE_CHECKING:
    import pyarrow as pa

_PREVIEW_SECONDS = 10


class Audio(FileType):
    name = "audio"
    declaration = FeatureSpec(media="audio")
    is_padded_in_batches = False
    lengths_title, length_unit = "Clips by duration", "samples"

    def needs_survey(self, spec: FeatureSpec, options: FileOptions) -> bool:
        return not (spec.sample_rate or options.sample_rate)

    def measure(self, file: bytes) -> FileSurvey:
        return FileSurvey(rates={media.audio.sample_rate_of(file): 1})

    def completed(
        self, name: str, spec: FeatureSpec, options: FileOptions, survey: FileSurvey | None, usual_size: tuple[int, ...]
    ) -> FeatureSpec:
        rate = options.sample_rate or spec.sample_rate or (survey.usual_rate if survey else None)
        if survey and not rate:
            raise UsageError(f"The rows of {quote(name)} show no sample rate. Pass {option('sample_rate')}.")
        return spec.replace(dtype="bytes" if rate else None, shape=(), sample_rate=rate)

    def open(self, file: bytes, spec: FeatureSpec, options: FileOptions) -> _DecodedAudio:
        assert spec.sample_rate is not None
        return _DecodedAudio(file, spec.sample_rate)

    def entry(self, name: str, spec: FeatureSpec, categories: Categories | None) -> dict[str, Any]:
        described = Media(kind="audio", codec="mixed", channels=1, sample_rate=spec.sample_rate, as_bytes=spec.as_bytes)
        return {"media": described}

    def summaries(self, feature: Feature, is_label: bool, unk_id: int | None) -> list[Summary]:
        return [_AudioSummary()]

    def indexed_lengths(self, feature: Feature, column: pa.Array) -> Ints:
        return _lengths_of(column.to_pylist())

    def decoded_shape(self, feature: Feature, size: tuple[int, int] | None) -> Shape:
        return (None,)

    def decode(self, feature: Feature, file: bytes, is_foreign: bool) -> NDArray:
        return media.audio.decode(file).samples[:, 0] if file else np.zeros(0, np.float32)

    def decode_into(self, row: Bytes, file: bytes, is_foreign: bool, augmentation: Augmentation) -> None:
        samples = media.audio.decode(file).samples
        if samples.shape != (len(row), 1):
            raise MediaError(f"it has {samples.size:,} samples, and the index says {len(row):,}")
        row[:] = samples[:, 0]

    def text(self, dataset: DatasetView, name: str, values: NDArray, is_present: NDArray) -> str:
        seconds = media.audio.length_of(file := values.item()) / (dataset.features[name].sample_rate or 1)
        return f"{codec_of(file)}, {seconds:,.2f} s, {size_text(len(file))}"

    def length_text(self, feature: Feature, length: int) -> str:
        return f"{length / (feature.sample_rate or 1):,.2f} s"

    def description(self, feature: Feature) -> str:
        return f"{self.name} at {feature.sample_rate:,} Hz"

    def preview(self, feature: Feature, values: NDArray) -> Preview:
        return Preview("audio/wav", media.audio.playable_start(values.item(), _PREVIEW_SECONDS))

    def facts(self, dataset: DatasetView, name: str) -> Iterator[str]:
        yield from super().facts(dataset, name)
        rate = dataset.features[name].sample_rate or 1
        if lengths := [part.lengths for part in dataset.statistics(name) if part.lengths]:
            shortest, longest = min(each.min for each in lengths), max(each.max for each in lengths)
            total = datetime.timedelta(seconds=round(sum(each.total for each in lengths) / rate))
            yield f"{rate:,} Hz, {shortest / rate:,.2f} to {longest / rate:,.2f} s, {total} in all"


def _lengths_of(files: list[bytes]) -> Ints:
    """The number of samples in each file. A missing one has none."""
    return np.array([media.audio.length_of(file) if file else 0 for file in files], np.int64)


class _DecodedAudio:
    frame: Frame | None = None

    def __init__(self, data: bytes, rate: int) -> None:
        self._rate, self._was_flac = rate, codec_of(data) == "flac"
        self._clip = clip = media.audio.decode_any(data)
        self._samples, mixing = media.audio.to_mono(clip, rate)
        self._as_it_is = clip.storable if clip.sample_rate == rate and not mixing else None
        self.changes = [f"{mixing}."] if mixing else []
        if clip.was_unfinished:
            self.changes.append("the clip's header was not finished, so the file was read to its end.")
        if clip.sample_rate != rate:
            self.changes.append(f"the clip was resampled from {clip.sample_rate:,} Hz to {rate:,} Hz.")

    def encode(self) -> bytes:
        return self._as_it_is or media.audio.encode(self._samples, self._clip, self._rate, self._was_flac)


class _AudioSummary:
    """Codecs and durations, from the headers."""

    def __init__(self) -> None:
        self._codecs, self._lengths = collections.Counter[str](), columns.summaries.LengthCounter()

    def add(self, values: pa.Array, is_valid: Flags | None) -> None:
        files = (values if is_valid is None else values.filter(is_valid)).to_pylist()
        self._lengths.add(_lengths_of(files))
        self._codecs.update(require_codec(file, "audio") for file in files)

    def add_stored(self, other: Statistics) -> None:
        self._codecs.update(other.codecs)
        self._lengths.add_stored(other.lengths)

    def fields(self) -> dict[str, Any]:
        return {"lengths": self._lengths.stored(), "codecs": dict(sorted(self._codecs.items()))}
