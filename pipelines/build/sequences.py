"""The last step for sequences: tokens become ids, and long ones are cut and short ones padded."""

import math

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.pipelines.columns.conversion import FeatureBatch, take_or_fill
from shardwright.pipelines.core.schema import FeatureSpec, Schema
from shardwright.pipelines.text.tokenizing import TokenEncoder
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.compiled import compiled
from shardwright.schemas.kernels.ndarrays import Ints


def finish(typed: FeatureBatch, schema: Schema, encoder: TokenEncoder | None) -> None:
    for name, spec in schema.features.items():
        if not spec.is_variable:
            continue
        column, pad, width = typed.columns[name], 0, math.prod(filter(None, spec.shape or ()))
        if spec.tokens:
            assert encoder is not None
            (column, lengths), pad = token_ids(column, encoder, spec.longest), encoder.vocabulary.pad_id
        else:
            lengths = np.diff(buffers.list_parts(column)[1]) // width
        typed.columns[name], typed.lengths[name] = _fitted(column, spec, width, pad), lengths
        if spec.has_missing_steps:
            typed.columns[f"{name}_present"] = _fitted(typed.columns[f"{name}_present"], spec, width, 0)
        if spec.pad_to:
            mask = (np.arange(spec.pad_to) < np.minimum(lengths, spec.longest or 0)[:, None]).astype(np.int64)
            typed.columns[f"{name}_mask"] = buffers.lists_from(mask.ravel(), np.arange(len(mask) + 1) * spec.pad_to)


def token_ids(column: pa.Array, encoder: TokenEncoder, max_length: int | None = None) -> tuple[pa.Array, Ints]:
    """As `TokenEncoder.encode`, with any end token after each row that has tokens."""
    ids, lengths = encoder.encode(column, max_length)
    has_special_tokens = not pa.types.is_large_list(column.type)
    if (eos_id := encoder.vocabulary.eos_id) is None or (has_special_tokens and not encoder.vocabulary.ending):
        return ids, lengths
    values, offsets = buffers.list_parts(ids)
    ended = _with_end_token(buffers.numbers_of(values), offsets, eos_id)
    return buffers.lists_from(ended, offsets + ndarrays.offsets_of(lengths > 0)), lengths + (lengths > 0)


@compiled
def _with_end_token(ids: Ints, offsets: Ints, eos_id: int) -> NDArray[np.int32]:
    ended, at = np.empty(len(ids) + len(offsets), np.int32), np.uint64(0)
    for row in range(len(offsets) - 1):
        for token in ids[offsets[row] : offsets[row + 1]]:
            ended[at] = token
            at += np.uint64(1)
        ended[at] = eos_id
        at += np.uint64(offsets[row] < offsets[row + 1])
    return ended[:at]


def _fitted(column: pa.Array, spec: FeatureSpec, width: int, pad: int) -> pa.Array:
    """Cut and pad lists that have `width` values for each step."""
    values, offsets = buffers.list_parts(column)
    sizes = np.diff(offsets)
    if spec.longest and (sizes > spec.longest * width).any():
        sizes = np.minimum(sizes, spec.longest * width)
        values, offsets = _cut(values, offsets, sizes), ndarrays.offsets_of(sizes)
    if spec.pad_to:
        places = np.arange(spec.pad_to * width)
        sources = np.where(places < sizes[:, None], offsets[:-1, None] + places, len(values))
        values, offsets = take_or_fill(values, sources.ravel(), pad), np.arange(len(sizes) + 1) * len(places)
    return buffers.lists_from(values, offsets)


def _cut(values: pa.Array, offsets: Ints, kept: Ints) -> pa.Array:
    runs = np.stack([kept, np.diff(offsets) - kept], axis=1).ravel()
    return values.filter(np.repeat(np.tile([True, False], len(kept)), runs))
