"""Counting good rows by whatever the splits are cut by."""

import collections
from dataclasses import dataclass, field

import numpy as np

from shardwright.pipelines.build.groups import group_bins
from shardwright.pipelines.build.plans import RowPlan
from shardwright.pipelines.build.source_rows import SourceRows
from shardwright.pipelines.columns.times import TimeHistogram, time_keys
from shardwright.pipelines.core.documents import RowLocation, continues
from shardwright.schemas.columns import nesting
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Flags, Ints

_RECORD_OVERHEAD, _FEATURE_OVERHEAD = 20, 12


@dataclass
class SplitCounts:
    """Counts of good rows: of one unit, or of all the units before it."""

    rows: int = 0
    num_bytes: int = 0
    """An estimate of the records' size."""
    by_split: dict[str, int] = field(default_factory=dict)
    """The rows by the split that they were given to. The rows of train are the ones that the `split` option divides."""
    draws: int = 0
    """What is drawn for the splits: documents, or rows together with any copies that a transform made of them."""
    strata: dict[int, int] = field(default_factory=dict)
    """The draws by class, or the rows of train by their group's bin."""
    times: TimeHistogram = field(default_factory=TimeHistogram)
    first: RowLocation | None = None
    last: RowLocation | None = None

    def add(self, rows: SourceRows, plan: RowPlan) -> tuple[Flags, Ints]:
        """Count a batch. Returns which of its rows start a draw, and the class, bin or time of each that does."""
        count, columns = len(rows.batch), rows.batch.columns
        self.rows += count
        self.by_split[rows.split] = self.by_split.get(rows.split, 0) + count
        self.num_bytes += count * (_RECORD_OVERHEAD + 4 * (plan.options.pad_to or 0) + plan.named_row_bytes)
        self.num_bytes += sum(array.nbytes + count * (len(name) + _FEATURE_OVERHEAD) for name, array in columns.items())
        starts, keys = np.ones(count, np.bool_), np.zeros(0, np.int64)
        if rows.split != TRAIN or not plan.options.split:
            return starts, keys
        if plan.split_by == "document" or rows.has_copies:
            locations = rows.locations(slice(None), np.zeros(count, np.int64))
            starts = locations.starts(plan.options.documents if plan.split_by == "document" else "line", self.last)
            self.first, self.last = self.first or locations[0], locations[count - 1]
        self.draws += np.count_nonzero(starts).item()
        if plan.split_by == "time":
            assert rows.times is not None
            self.times = self.times.with_keys(keys := time_keys(rows.times))
        elif plan.split_by in ("label", "group"):
            keys = _classes(rows)[starts] if plan.split_by == "label" else _group_bins(rows, plan)
            for key, number in zip(*(part.tolist() for part in np.unique(keys, return_counts=True)), strict=True):
                self.strata[key] = self.strata.get(key, 0) + number
        return starts, keys

    def add_whole(self, rows: SourceRows, plan: RowPlan) -> None:
        """Count a batch that has no other use. The size of a long document matters only to a shuffle."""
        self.add(rows, plan)
        if rows.batch.rest and plan.options.shuffle:
            self.num_bytes += sum(len(part.encode()) for part in rows.batch.rest)

    def followed_by(self, other: "SplitCounts", plan: RowPlan) -> "SplitCounts":
        is_document = plan.split_by == "document"
        is_joined = (
            is_document and other.first is not None and continues(plan.options.documents, self.last, other.first)
        )
        return SplitCounts(
            self.rows + other.rows,
            self.num_bytes + other.num_bytes,
            dict(collections.Counter(self.by_split) + collections.Counter(other.by_split)),
            self.draws + other.draws - is_joined,
            dict(collections.Counter(self.strata) + collections.Counter(other.strata)),
            self.times + other.times,
            self.first or other.first,
            (other.last or self.last) if is_document else None,  # A row and its copies lie in one unit.
        )


def _classes(rows: SourceRows) -> Ints:
    if rows.typed.label is None:  # New data that is like a stratified dataset may have no labels.
        return np.zeros(len(rows.batch), np.int64)
    return buffers.numbers_of(rows.typed.columns[rows.typed.label]).astype(np.int64)


def _group_bins(rows: SourceRows, plan: RowPlan) -> Ints:
    """A row that lacks the column gets some bin here, and is found to be bad once there is a schema."""
    group = plan.options.group or ""
    nested = nesting.flatten(rows.column(group), untyped=False)
    if nested.depth or not (nesting.is_text(nested.leaves) or nesting.is_number(nested.leaves) or nested.missing.all()):
        raise ShardwrightError(f"{rows.where(0)}: {option('group')} {quote(group)} must be one string or number a row.")
    spelling = plan.boundaries.group_spelling if plan.boundaries else "canonical"
    return group_bins(nested.leaves, rows.decimal, plan.options.seed, spelling)
