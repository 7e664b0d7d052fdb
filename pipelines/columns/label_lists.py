"""Describing a label that is a list, so that the trainer can tell a set of classes from a class for each token."""

from collections.abc import Mapping

import numpy as np
import pyarrow.compute as pc

from shardwright.pipelines.columns.conversion import FeatureBatch
from shardwright.schemas.format.features import Feature
from shardwright.schemas.format.statistics import LabelLists
from shardwright.schemas.kernels import buffers


def describe_label_lists(typed: FeatureBatch, features: Mapping[str, Feature], label: str) -> LabelLists:
    """Lengths are compared before any cut. Padding and missing labels do not count."""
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
        if name != label and not features[name].categories
    }
    return LabelLists(with_repeats=len(np.unique(pairs[1:][np.diff(pairs) == 0] >> 32)), unaligned=unaligned)
