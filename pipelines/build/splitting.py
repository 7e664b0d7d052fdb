"""Deciding which split each row goes to.

Rows, stretches, documents or the rows of a class are numbered in input order. A seeded permutation ranks
those numbers, and cuts in the ranks make splits of exact sizes. Groups are ranked by a hash instead, so that
rows appended later find their group, and times by their own order. None of it depends on where units begin.
"""

import collections
import hashlib
import itertools
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from shardwright.pipelines.build.plans import DatasetPlan, RowPlan
from shardwright.pipelines.build.source_rows import SourceRows
from shardwright.pipelines.columns import nesting
from shardwright.pipelines.columns.times import TimeHistogram
from shardwright.pipelines.core.documents import RowLocation, continues
from shardwright.pipelines.core.options import SplitShare
from shardwright.pipelines.dataset.shares import GROUP_BINS, group_cuts, last_bins, split_sizes
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.format.permutation import derive_key, permute
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Flags, Ints
from shardwright.schemas.text.cells import fold_name

_MAX_STRETCH_ROWS = 1_000
"""This is several batches of consecutive sentences, and short enough that each split samples the whole text."""
_MIN_STRETCHES_PER_SPLIT = 4
_RECORD_OVERHEAD, _FEATURE_OVERHEAD = 20, 12
_BUCKET_BYTES = 64 << 20
"""A bucket is sorted in memory, at about three times its size."""


@dataclass
class SplitCounts:
    """Counts of good rows: of one unit, or of all the units before it."""

    rows: int = 0
    num_bytes: int = 0
    """An estimate of the records' size."""
    by_split: dict[str, int] = field(default_factory=dict)
    """The rows by the split that they were given to. The rows of train are the ones that the `split` option divides."""
    strata: dict[int, int] = field(default_factory=dict)
    """The rows of train by class, or by their group's bin."""
    times: TimeHistogram = field(default_factory=TimeHistogram)
    documents: int = 0
    first: RowLocation | None = None
    last: RowLocation | None = None

    def add(self, rows: SourceRows, plan: RowPlan) -> np.ndarray:
        """Count a batch. Returns its rows' classes, bins or times, or which of them start a document."""
        count, columns = len(rows.batch), rows.batch.columns
        self.rows += count
        self.by_split[rows.split] = self.by_split.get(rows.split, 0) + count
        self.num_bytes += count * (_RECORD_OVERHEAD + 4 * (plan.options.pad_to or 0) + plan.named_row_bytes)
        self.num_bytes += sum(array.nbytes + count * (len(name) + _FEATURE_OVERHEAD) for name, array in columns.items())
        if rows.split != TRAIN or not plan.options.split or plan.split_by in ("row", "stretch"):
            return np.zeros(0)
        if times := rows.typed.times:
            self.times = self.times.with_times(times)
            return times.keys
        if plan.split_by == "document":
            locations = rows.locations(slice(None), np.zeros(count, np.int64))
            starts = locations.starts(plan.options.documents, self.last)
            self.documents += int(starts.sum())
            self.first, self.last = self.first or locations[0], locations[count - 1]
            return starts
        keys = _classes(rows) if plan.split_by == "label" else _group_bins(rows, plan)
        for key, number in zip(*(part.tolist() for part in np.unique(keys, return_counts=True)), strict=True):
            self.strata[key] = self.strata.get(key, 0) + number
        return keys

    def add_whole(self, rows: SourceRows, plan: RowPlan) -> None:
        """Count a batch that has no other use. The size of a long document matters only to a shuffle."""
        self.add(rows, plan)
        if rows.batch.rest and plan.options.shuffle:
            self.num_bytes += sum(len(part.encode()) for part in rows.batch.rest)

    def followed_by(self, other: "SplitCounts", plan: RowPlan) -> "SplitCounts":
        is_joined = other.first is not None and continues(plan.options.documents, self.last, other.first)
        return SplitCounts(
            self.rows + other.rows,
            self.num_bytes + other.num_bytes,
            dict(collections.Counter(self.by_split) + collections.Counter(other.by_split)),
            dict(collections.Counter(self.strata) + collections.Counter(other.strata)),
            self.times + other.times,
            self.documents + other.documents - is_joined,
            self.first or other.first,
            other.last or self.last,
        )


def _classes(rows: SourceRows) -> Ints:
    assert rows.typed.label is not None
    return buffers.numbers_of(rows.typed.columns[rows.typed.label]).astype(np.int64)


def _group_bins(rows: SourceRows, plan: RowPlan) -> Ints:
    group = plan.options.group or ""
    found = [array for name, array in rows.batch.columns.items() if fold_name(name) == fold_name(group)]
    nested = nesting.flatten(found[0], untyped=False) if found else None
    if nested is None:
        return np.zeros(len(rows.batch), np.int64)  # These rows are found to be bad once there is a schema.
    if nested.depth or not (nesting.is_text(nested.leaves) or nesting.is_number(nested.leaves) or nested.missing.all()):
        raise ShardwrightError(f"{rows.where(0)}: {option('group')} {quote(group)} must be one string or number a row.")
    coded = pc.dictionary_encode(nesting.as_text(nested.leaves).fill_null(""))
    prefix = f"{plan.options.seed}:"
    hashes = (hashlib.sha256((prefix + name).encode()).digest() for name in coded.dictionary.to_pylist())
    bins = np.array([int.from_bytes(digest[:8], "little") % GROUP_BINS for digest in hashes])
    return bins[buffers.numbers_of(coded.indices)]


@dataclass
class SplitPlan:
    """How the whole input is divided."""

    names: list[str] = field(default_factory=list)
    """The splits that the rows of train go to."""
    cuts: dict[int, list[int]] = field(default_factory=dict)
    """The rank at which each split ends. A stratified split has a list for each class, and others one under 0."""
    stretch: int = 1
    """The number of consecutive rows that stay together."""
    buckets: dict[str, int] = field(default_factory=dict)
    """The number of buckets for each split, if there is a shuffle."""
    before: list[SplitCounts] = field(default_factory=list)
    """For each unit, the counts of all the units before it. The last entry has the counts of all units."""


def divide(plan: DatasetPlan, unit_counts: list[SplitCounts]) -> SplitPlan:
    options, total, before = plan.options, SplitCounts(), []
    for counts in unit_counts:
        # Bins are ranked by themselves, so there is no need to know how many of each came before.
        before.append(SplitCounts(total.rows, 0, total.by_split) if options.group or options.time else total)
        total = total.followed_by(counts, plan)
    split_plan = SplitPlan(list(_shares(plan)), before=[*before, total])
    expected = collections.Counter(total.by_split)
    if options.split and (pool := expected.pop(TRAIN, 0)):
        sizes = _cut(plan, total, split_plan)
        expected.update(
            {name: -(-pool * size // sum(sizes)) for name, size in zip(split_plan.names, sizes, strict=True)}
        )
    elif options.split and not plan.base:
        raise ShardwrightError(
            f"{option('split')} divides the rows of train, and there are none. Give inputs without a split."
        )
    if options.shuffle:
        bucket_bytes = min(options.shard_size // 2 + 1, _BUCKET_BYTES)
        for name, count in sorted(expected.items()):
            wanted = count * total.num_bytes // total.rows // bucket_bytes
            split_plan.buckets[name] = (wanted if options.pack else min(wanted, count)) + 1
    return split_plan


def _shares(plan: DatasetPlan) -> dict[str, SplitShare]:
    shares = plan.options.split
    return dict(sorted(shares, key=lambda pair: (pair[0] != TRAIN, pair[0] == "test")) if plan.options.time else shares)


def _cut(plan: DatasetPlan, total: SplitCounts, split_plan: SplitPlan) -> list[int]:
    """Fill in the cuts, and return the splits' relative sizes. With an earlier job's cuts they are only a guess."""
    way = plan.split_by
    count = total.documents if way == "document" else total.by_split[TRAIN]
    what = "documents" if way == "document" or plan.options.has_documents else "rows"
    if plan.is_text and plan.options.whole_documents and count < len(plan.options.split) and not plan.base:
        raise ShardwrightError(
            f"A split takes whole documents, and the input has {count:,}. Divide it with "
            f"{option('documents', 'blank-line')}, or hold out another file with {option('inputs', {'dev': 'FILE'})} "
            f"in place of {option('split')}."
        )
    if isinstance(recorded := plan.base and plan.base.options.get(f"{way}_cuts"), list):
        split_plan.cuts[0] = [int(str(cut)) for cut in recorded]
        return [1] * len(split_plan.names)
    sizes = split_sizes(list(_shares(plan).values()), count, what, may_be_empty=plan.base is not None)
    if way == "group":
        split_plan.cuts[0] = group_cuts(total.strata, sizes)
    elif way == "time":
        split_plan.cuts[0] = _time_cuts(total.times, sizes, quote(plan.options.time))
    elif way == "label":
        split_plan.cuts = _stratified_cuts(total.strata, sizes)
    else:
        split_plan.cuts[0] = list(itertools.accumulate(sizes))
    if way == "stretch":
        split_plan.stretch = min(max(min(sizes) // _MIN_STRETCHES_PER_SPLIT, 1), _MAX_STRETCH_ROWS)
    return sizes


def _time_cuts(times: TimeHistogram, sizes: list[int], column: str) -> list[int]:
    if 0 < times.dates < sum(times.counts):
        raise ShardwrightError(
            f"Column {column} has both dates and plain numbers, which have no common order. Write all of them one "
            f"way, or choose another {option('time')}."
        )
    if len(times.bins) < len(sizes):
        raise ShardwrightError(
            f"Column {column} has too few distinct times to give each split its own. Choose another {option('time')}."
        )
    return [*(times.bins[last + 1] << times.shift for last in last_bins(times.counts, sizes)), np.iinfo(np.int64).max]


def notes_on_times(plan: DatasetPlan, split_plan: SplitPlan) -> list[str]:
    if not (plan.options.time and split_plan.cuts and split_plan.names[1:]):
        return []
    describe = split_plan.before[-1].times.describe
    starts = (f"{name} at {describe(cut)}" for name, cut in zip(split_plan.names[1:], split_plan.cuts[0], strict=False))
    return [f"By {quote(plan.options.time)}, the later splits start with {' and '.join(starts)}."]


def _stratified_cuts(strata: dict[int, int], sizes: list[int]) -> dict[int, list[int]]:
    """Each split takes its share of what is left of each class. Rounding is carried on, so sizes are exact."""
    classes = sorted(strata)
    left = [strata[key] for key in classes]
    taken = []
    for size in sizes:
        whole = max(sum(left), 1)
        marks = [0, *((2 * size * running + whole) // (2 * whole) for running in itertools.accumulate(left))]
        taken.append([high - low for low, high in itertools.pairwise(marks)])
        left = [count - took for count, took in zip(left, taken[-1], strict=True)]
    return dict(zip(classes, np.cumsum(taken, axis=0).T.tolist(), strict=True))


@dataclass(frozen=True)
class Assignment:
    splits: dict[str, Ints]
    """The rows that go to each split."""
    ordinals: Ints
    """Each row's number among the rows that are divided. They are zeros if these rows are not."""
    first: int
    """The first row's number among all good rows."""

    def only(self, is_kept: Flags) -> "Assignment":
        splits = {name: picked[is_kept[picked]] for name, picked in self.splits.items() if is_kept[picked].any()}
        return Assignment(splits, self.ordinals, self.first)


class Splitter:
    """Assigns the rows of one unit to splits. It must be given the batches in order."""

    def __init__(self, plan: RowPlan, split_plan: SplitPlan, unit: int) -> None:
        self._plan, self._split_plan = plan, split_plan
        before = split_plan.before[unit] if split_plan.before else SplitCounts()
        self._counts = SplitCounts().followed_by(before, plan)
        self._expected = split_plan.before[unit + 1].rows if split_plan.before else None

    def assign(self, rows: SourceRows) -> Assignment:
        counts, count = self._counts, len(rows.batch)
        first, pooled, documents, strata = (
            counts.rows,
            counts.by_split.get(TRAIN, 0),
            counts.documents,
            dict(counts.strata),
        )
        keys = counts.add(rows, self._plan)
        if not self._split_plan.names or rows.split != TRAIN:
            return Assignment({rows.split: np.arange(count)}, np.zeros(count, np.int64), first)
        ordinals = np.arange(pooled, pooled + count)
        try:
            chosen = self._choose(keys, ordinals, documents, strata)
        except (KeyError, ValueError):
            raise _changed() from None
        found = {name: np.flatnonzero(chosen == number) for number, name in enumerate(self._split_plan.names)}
        return Assignment({name: picked for name, picked in found.items() if len(picked)}, ordinals, first)

    def check_end(self) -> None:
        if self._expected not in (None, self._counts.rows):
            raise _changed()

    def _choose(self, keys: np.ndarray, ordinals: Ints, documents: int, strata: dict[int, int]) -> Ints:
        cuts, way = self._split_plan.cuts, self._plan.split_by
        if way == "label":
            chosen = np.zeros(len(keys), np.int64)
            for key in np.unique(keys).tolist():
                members = np.flatnonzero(keys == key)
                ranks = permute(np.arange(len(members)) + strata.get(key, 0), cuts[key][-1], self._key(key))
                chosen[members] = np.searchsorted(cuts[key], ranks, "right")
            return chosen
        if way in ("group", "time"):
            ranks = keys
        elif way == "document":
            ranks = permute(documents + np.cumsum(keys) - 1, cuts[0][-1], self._key(0))
        else:
            # Whole stretches change places. The shorter one at the end stays there.
            size, ranks = self._split_plan.stretch, ordinals.copy()
            whole = ordinals < cuts[0][-1] // size * size
            stretches = ordinals[whole] // size
            if len(stretches):
                moved = permute(np.arange(stretches[0], stretches[-1] + 1), cuts[0][-1] // size, self._key(0))
                ranks[whole] = moved[stretches - stretches[0]] * size + ordinals[whole] % size
        return np.searchsorted(cuts[0], ranks, "right")

    def _key(self, stratum: int) -> int:
        return derive_key("split", self._plan.options.seed, stratum)


def _changed() -> ShardwrightError:
    return ShardwrightError("An input changed between two passes over it. Run again once it is complete.")
