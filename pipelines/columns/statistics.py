"""Computing the manifest's statistics from batches, and merging the statistics of partitions and of appends."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwright.schemas.columns.summaries import LengthCounter, ValueCounts
from shardwright.schemas.features.conversion import FeatureBatch
from shardwright.schemas.features.registry import type_of
from shardwright.schemas.format.features import Feature, companions
from shardwright.schemas.format.manifest import Split
from shardwright.schemas.format.statistics import LabelLists, Packing, Statistics
from shardwright.schemas.kernels import buffers


class _FeatureStatistics:
    """What is counted for a feature of any type, together with its type's own summaries."""

    def __init__(self, feature: Feature, is_label: bool, unk_id: int | None, has_gaps: bool) -> None:
        """`has_gaps` says that single elements of the feature may be missing, and not only whole rows."""
        self._feature, self._has_gaps = feature, has_gaps
        self._summaries = type_of(feature).summaries(feature, is_label, unk_id)
        self._missing = self._narrowed = 0
        self._packing: Packing | None = None
        self._label_lists: LabelLists | None = None
        self.lengths = LengthCounter()

    @property
    def is_list_of_classes(self) -> bool:
        counted = (each.counts is not None for each in self._summaries if isinstance(each, ValueCounts))
        return bool(self._feature.shape) and any(counted)

    def add_label_lists(self, other: LabelLists | None) -> None:
        self._label_lists = self._label_lists + other if self._label_lists and other else self._label_lists or other

    def add_batch(self, name: str, typed: FeatureBatch) -> None:
        feature, step_width = self._feature, math.prod(self._feature.step_shape)
        values, offsets = buffers.list_parts(typed.columns[name])
        is_valid = present = mask = None
        if feature.mask:
            mask = buffers.numbers_of(buffers.list_parts(typed.columns[feature.mask])[0]) > 0
            is_valid = np.repeat(mask, step_width)
        if feature.present:
            present = buffers.numbers_of(buffers.list_parts(typed.columns[feature.present])[0]) > 0
            self._missing += int((~present if mask is None or not self._has_gaps else ~present & mask).sum())
            by_value = present if self._has_gaps or not feature.shape else np.repeat(present, np.diff(offsets))
            is_valid = by_value if is_valid is None else is_valid & by_value
        if feature.is_sequence:
            steps = np.diff(offsets) // step_width
            steps = steps if mask is None else mask.reshape(len(steps), -1).sum(axis=1)
            self.lengths.truncated += int((typed.lengths.get(name, steps) > steps).sum())
            self.lengths.add(steps if present is None or self._has_gaps else steps[present])
        if feature.loss_mask:
            flags = buffers.numbers_of(buffers.list_parts(typed.columns[feature.loss_mask])[0])
            self.add_stored(Statistics(learned_tokens=int(np.count_nonzero(flags))))
        if name in typed.left_out:
            self.add_stored(Statistics(left_out=int(typed.left_out[name].sum())))
        self._narrowed += int(np.sum(typed.narrowed.get(name, 0)))
        for summary in self._summaries:
            summary.add(values, is_valid)

    def add_stored(self, other: Statistics) -> None:
        self._missing += other.missing
        self._narrowed += other.narrowed or 0
        self.add_label_lists(other.label_lists)
        self.lengths.add_stored(other.lengths)
        if other.packing:
            self._packing = self._packing + other.packing if self._packing else other.packing
        for summary in self._summaries:
            summary.add_stored(other)

    def stored(self) -> Statistics:
        fields: dict[str, Any] = {"missing": self._missing, "lengths": self.lengths.stored(), "packing": self._packing}
        for summary in self._summaries:
            fields |= summary.fields()
        label_lists = self._label_lists if self.is_list_of_classes else None
        return Statistics(narrowed=self._narrowed or None, label_lists=label_lists, **fields)


class SplitStatistics:
    """The statistics of every feature in one split."""

    def __init__(self, features: Mapping[str, Feature], label: str | None, unk_id: int | None = None) -> None:
        added, self._features, self._label = companions(features), features, label
        self._by_feature = {
            name: _FeatureStatistics(each, name == label, unk_id, bool(each.present and features[each.present].shape))
            for name, each in features.items()
            if name not in added
        }

    def add_batch(self, typed: FeatureBatch) -> None:
        for name, statistics in self._by_feature.items():
            statistics.add_batch(name, typed)
        if self._label and typed.label and (label := self._by_feature[self._label]).is_list_of_classes:
            label.add_label_lists(_describe_label_lists(typed, self._features, self._label))

    def add_lengths(self, name: str, lengths: NDArray) -> None:
        """For a packed feature, whose records do not show the lengths of its documents."""
        self._by_feature[name].lengths.add(lengths)

    def add_stored(self, others: Iterable[tuple[str, Statistics]]) -> None:
        for name, other in others:
            self._by_feature[name].add_stored(other)

    def stored(self) -> dict[str, Statistics]:
        return {name: statistics.stored() for name, statistics in self._by_feature.items()}


def with_statistics(features: Mapping[str, Feature], splits: Collection[Split]) -> dict[str, Feature]:
    """Complete the features' entries with what only their statistics show, such as the codecs of images."""
    return {
        name: type_of(feature).with_statistics(feature, [split.statistics_of(name) for split in splits])
        for name, feature in features.items()
    }


def _describe_label_lists(typed: FeatureBatch, features: Mapping[str, Feature], label: str) -> LabelLists:
    """What tells a set of classes from a class for each token. Lengths are compared before any cut."""
    feature, (values, offsets) = features[label], buffers.list_parts(typed.columns[label])
    sizes = np.diff(offsets)
    lengths = typed.lengths.get(label, sizes)
    has_label = np.ones(len(sizes), np.bool_)
    if feature.present and not features[feature.present].shape:
        has_label = buffers.numbers_of(typed.columns[feature.present]) > 0
    rows = np.repeat(np.arange(len(sizes)), sizes)
    is_real = (np.arange(len(rows)) - offsets[rows] < lengths[rows]) & has_label[rows]
    codes = buffers.numbers_of(pc.dictionary_encode(values).indices)
    pairs = np.sort((rows << 32 | codes)[is_real])
    unaligned = {
        name: int(np.count_nonzero((steps != lengths) & has_label))
        for name, steps in typed.lengths.items()
        if name != label and not type_of(features[name]).stores_missing
    }
    return LabelLists(with_repeats=len(np.unique(pairs[1:][np.diff(pairs) == 0] >> 32)), unaligned=unaligned)
