"""Where a dataset's splits end, by group or by time, so that a later job divides its rows at the same places."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.columns.times import ORDERS, READINGS, Reading, time_of_key
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.dataset import output_folder, stored_rows
from shardwright.pipelines.dataset.shares import GROUP_BINS, ordered_shares
from shardwright.schemas.columns import nesting
from shardwright.schemas.columns.identity import canonical
from shardwright.schemas.features.base import DatasetView
from shardwright.schemas.features.registry import type_of
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.format import checksums
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Ints
from shardwright.schemas.text.cells import fold_name

GroupSpelling = Literal["canonical", "with a point", "as written"]
"""How a value is spelled before it is hashed. The last two go on with datasets that version 0.1 divided."""
GROUPS = "groups"
"""The kind of job file that lists, for each split, the bins of the groups that the job was the first to see."""
_FIRST_LIKELY_DATE = 1e8
"""In seconds this is in 1973. It is larger than any date that is spelled as one number, such as 20241231."""


def group_bins(values: pa.Array, decimal: str, seed: int, spelling: GroupSpelling) -> Ints:
    texts = nesting.as_text(values) if spelling == "as written" else canonical(values, decimal)
    if spelling == "with a point":
        texts = pc.replace_substring_regex(texts, r"^(-?(?:0|[1-9][0-9]*))$", r"\1.0")
    coded = pc.dictionary_encode(texts.fill_null(""))
    hashes = (hashlib.sha256(f"{seed}:{text}".encode()).digest() for text in coded.dictionary.to_pylist())
    bins = np.array([int.from_bytes(digest[:8], "little") % GROUP_BINS for digest in hashes], np.int64)
    return bins[buffers.numbers_of(coded.indices)]


@dataclass(frozen=True)
class Boundaries:
    time_cuts: list[int] = field(default_factory=list)
    """The key of the time at which each split ends."""
    time_readings: tuple[Reading, ...] = READINGS
    group_bins: dict[str, list[int]] = field(default_factory=dict)
    """The bins that each split has. No group has yet fallen into the others."""
    group_spelling: GroupSpelling = "canonical"


def boundaries_of(dataset: Dataset, schema: Schema) -> Boundaries | None:
    """None unless the dataset was split by group or by time."""
    recorded: dict[str, Any] = dataset.manifest.options
    options = Options.recorded_in(dataset.manifest)
    splits = list(ordered_shares(options))
    column = fold_name(options.group or options.time or "")
    stored = (name for name, spec in schema.features.items() if list(map(fold_name, spec.columns(name))) == [column])
    feature = next((name for name in stored if name in dataset.manifest.features), None)
    if cuts := recorded.get("time_cuts"):
        readings = recorded.get("time_readings") or _unrecorded_readings(dataset, feature, cuts[0])
        return Boundaries(cuts, tuple(readings))
    if cuts := recorded.get("group_cuts"):  # Version 0.1 gave each split a range of bins.
        owners = np.searchsorted(cuts, np.arange(GROUP_BINS), "right")
        bins = {name: np.flatnonzero(owners == number).tolist() for number, name in enumerate(splits)}
        spelling = _unrecorded_spelling(dataset, feature, bins, options.seed)
        return Boundaries(group_bins=bins, group_spelling=spelling)
    if not (files := output_folder.job_files(dataset.manifest, GROUPS)):
        return None
    by_job = [json.loads(checksums.read_checked(dataset, file)) for file in files]
    bins = {name: [number for job in by_job for number in job[name]] for name in splits}
    return Boundaries(group_bins=bins, group_spelling=recorded["group_spelling"])


def _unrecorded_readings(dataset: Dataset, feature: str | None, cut: int) -> tuple[Reading, ...]:
    """Version 0.1 read ISO 8601 as dates, and all else as numbers. It did not record which it had seen."""
    if feature and not type_of(dataset.manifest.features[feature]).stores_ids:
        return ("number",) if dataset.manifest.features[feature].is_numeric else ORDERS
    return READINGS if abs(time_of_key(cut)) > _FIRST_LIKELY_DATE else ("number",)


def _unrecorded_spelling(dataset: Dataset, feature: str | None, bins: dict[str, list[int]], seed: int) -> GroupSpelling:
    """Version 0.1 hashed a group as its file spelled it. The stored rows show whether that was `12` or `12.0`."""
    values = {split: _first_values(dataset, split, feature) for split in bins if feature}
    spellings: tuple[GroupSpelling, ...] = ("canonical", "with a point")
    for spelling in spellings if any(map(len, values.values())) else ():
        if all(np.isin(group_bins(found, ".", seed, spelling), bins[split]).all() for split, found in values.items()):
            return spelling
    return "as written"


def _first_values(dataset: Dataset, split: str, name: str) -> pa.Array:
    """A feature's values in the first block of a split."""
    feature, splits = dataset.manifest.features[name], dataset.manifest.splits
    if split not in splits or feature.shape:
        return pa.array([], pa.large_string())
    block = next(stored_rows.read_blocks(dataset, splits[split].shards[0], [0]))
    values = stored_rows.values_of(block, name, feature)
    values = type_of(feature).source_values(DatasetView(dataset), name, values).drop_null()
    return nesting.as_text(values) if nesting.is_bytes(values) else values
