"""The last step for sequences: tokens become ids, and long ones are cut and short ones padded."""

import math

import numpy as np
import pyarrow as pa

from shardwright.pipelines.columns.conversion import FeatureBatch, take_or_fill
from shardwright.pipelines.core.schema import Schema
from shardwright.pipelines.text.tokenizing import TokenEncoder
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.ndarrays import Ints


def finish(typed: FeatureBatch, schema: Schema, encoder: TokenEncoder | None) -> None:
    for name, spec in schema.features.items():
        if not spec.is_variable:
            continue
        column, pad = typed.columns[name], 0
        if spec.tokens:
            assert encoder is not None
            column, pad = encoder(column), encoder.vocabulary.pad_id
        values, offsets = buffers.list_parts(column)
        width = math.prod(filter(None, spec.shape or ()))
        lengths = typed.lengths[name] = np.diff(offsets) // width
        if spec.longest and (lengths > spec.longest).any():
            lengths = np.minimum(lengths, spec.longest)
            values, offsets = _cut(values, offsets, lengths * width), ndarrays.offsets_of(lengths * width)
        if spec.pad_to:
            steps = np.arange(spec.pad_to * width)
            sources = np.where(steps < (lengths * width)[:, None], offsets[:-1, None] + steps, len(values))
            rows = np.arange(len(lengths) + 1)
            values, offsets = take_or_fill(values, sources.ravel(), pad), rows * len(steps)
            mask = (np.arange(spec.pad_to) < lengths[:, None]).astype(np.int64)
            typed.columns[f"{name}_mask"] = buffers.lists_from(mask.ravel(), rows * spec.pad_to)
        typed.columns[name] = buffers.lists_from(values, offsets)


def _cut(values: pa.Array, offsets: Ints, kept: Ints) -> pa.Array:
    runs = np.stack([kept, np.diff(offsets) - kept], axis=1).ravel()
    return values.filter(np.repeat(np.tile([True, False], len(kept)), runs))
