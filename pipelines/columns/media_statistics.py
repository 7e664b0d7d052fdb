"""The sizes, durations and codecs of a feature of images or audio, from the headers of its stored files."""

import collections
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from shardwright.pipelines.columns.conversion import FeatureBatch
from shardwright.pipelines.columns.lengths import LengthCounter
from shardwright.reader.media.codecs import require_codec
from shardwright.schemas.format.features import Feature
from shardwright.schemas.format.manifest import Split
from shardwright.schemas.format.statistics import Images, Statistics
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Ints


def clip_lengths(files: pa.Array) -> Ints:
    """The number of samples in each file. A missing one has none."""
    from shardwright.reader.media import audio  # Only media should wait for the codecs to load.

    return np.array([audio.length_of(file) if file else 0 for file in files.to_pylist()], np.int64)


class MediaStatistics:
    def __init__(self, feature: Feature) -> None:
        self._feature = feature
        self._missing = self._in_colour = 0
        self._codecs: collections.Counter[str] = collections.Counter()
        self.lengths, self._heights, self._widths = LengthCounter(), LengthCounter(), LengthCounter()

    def add_batch(self, name: str, typed: FeatureBatch) -> None:
        """Raises `MediaError` if a value has no header of its kind, or if readers would lose its pixels."""
        from shardwright.reader.media import depth, images

        feature, column = self._feature, typed.columns[name]
        if feature.present:
            column = column.filter(buffers.numbers_of(typed.columns[feature.present]) > 0)
            self._missing += len(typed.columns[name]) - len(column)
        if feature.is_numeric:
            headers = [images.Header("raw", (feature.fixed_shape[0], feature.fixed_shape[1]), 3)] * len(column)
        elif feature.is_audio:
            self.lengths.add(clip_lengths(column))
            self._codecs.update(require_codec(file, "audio") for file in column.to_pylist())
            return
        else:
            files = column.to_pylist()
            headers = list(map(images.header_of, files))
            # Only adopted shards hold images of 16 bits, and readers take those to use all 16.
            pngs = (file for file, header in zip(files, headers, strict=True) if header.codec == "png")
            for deep in filter(None, map(images.deep_pixels, pngs)):
                depth.checked_range(deep, None)
        self._codecs.update(header.codec for header in headers)
        self._heights.add(np.array([header.size[0] for header in headers]))
        self._widths.add(np.array([header.size[1] for header in headers]))
        self._in_colour += sum(header.channels > 1 for header in headers)

    def add_stored(self, other: Statistics) -> None:
        self._missing += other.missing
        self._codecs.update(other.codecs)
        self.lengths.add_stored(other.lengths)
        if other.images:
            self._heights.add_stored(other.images.heights)
            self._widths.add_stored(other.images.widths)
            self._in_colour += other.images.in_colour

    def stored(self) -> Statistics:
        heights, widths = self._heights.stored(), self._widths.stored()
        return Statistics(
            missing=self._missing,
            lengths=self.lengths.stored(),
            images=Images(heights=heights, widths=widths, in_colour=self._in_colour) if heights and widths else None,
            codecs=dict(sorted(self._codecs.items())),
        )


def with_found_codecs(features: Mapping[str, Feature], splits: Iterable[Split]) -> dict[str, Feature]:
    """State each feature's codec and channels, which are known only once all its files are written."""
    described, all_splits = dict(features), list(splits)
    for name, feature in features.items():
        if feature.media and not feature.is_numeric:
            parts = [split.statistics_of(name) for split in all_splits]
            codecs = {codec for part in parts for codec in part.codecs or ()}
            channels = 3 if any(part.images and part.images.in_colour for part in parts) else 1
            media = feature.media.replace(codec=codecs.pop() if len(codecs) == 1 else "mixed", channels=channels)
            described[name] = feature.replace(media=media)
    return described
