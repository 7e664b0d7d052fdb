"""Deciding which split each row goes to.

Rows, contiguous ranges, documents or the rows of a class are numbered in input order. A seeded permutation ranks those
numbers, and cuts in the ranks make splits of exact sizes. Groups are ranked by a hash instead, so that rows appended
later find their group, and times by their own order. None of it depends on where partitions begin.

An append draws with a permutation of its own, and gives each split what the whole dataset then lacks of its share.
"""

import collections
import itertools
from dataclasses import dataclass, field

import numpy as np

from shardwright.pipelines.build.boundaries import group_bins
from shardwright.pipelines.build.row_plans import DatasetPlan, RowPlan
from shardwright.pipelines.build.source_rows import SourceRows
from shardwright.pipelines.columns.times import TimeHistogram, time_keys
from shardwright.pipelines.core.documents import RowLocation, continues
from shardwright.pipelines.core.names import FIRST_QUESTION
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.dataset import shares
from shardwright.pipelines.dataset.inputs import all_inputs
from shardwright.schemas.columns import nesting
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.features.registry import type_of
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.format.permutation import derive_key, permute, scramble
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Flags, Ints

_RECORD_OVERHEAD, _FEATURE_OVERHEAD = 20, 12
_MAX_RANGE_ROWS = 1_000
"""This is several batches of consecutive sentences, and short enough that each split samples the whole text."""
_MIN_RANGES_PER_SPLIT = 4
_PILE_BYTES = 64 << 20
"""A pile is sorted in memory, at about three times its size."""


@dataclass
class SplitCounts:
    """Counts of good rows: of one partition, or of all the partitions before it."""

    rows: int = 0
    num_bytes: int = 0
    """For a shuffle, roughly the size of the records."""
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
        if plan.options.shuffle:
            self.num_bytes += count * (_RECORD_OVERHEAD + 4 * (plan.options.pad_to or 0) + plan.named_row_bytes)
            for name, column in columns.items():
                self.num_bytes += column.nbytes + count * (len(name) + _FEATURE_OVERHEAD)
            self.num_bytes += 4 * count * len(columns) * (plan.options.window or 0)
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
        is_joined = bool(is_document and other.first and continues(plan.options.documents, self.last, other.first))
        return SplitCounts(
            self.rows + other.rows,
            self.num_bytes + other.num_bytes,
            dict(collections.Counter(self.by_split) + collections.Counter(other.by_split)),
            self.draws + other.draws - is_joined,
            dict(collections.Counter(self.strata) + collections.Counter(other.strata)),
            self.times + other.times,
            self.first or other.first,
            (other.last or self.last) if is_document else None,  # A row and its copies lie in one partition.
        )


def _classes(rows: SourceRows) -> Ints:
    if rows.typed.label is None:  # New data that is like a stratified dataset may have no labels.
        return np.zeros(len(rows.batch), np.int64)
    return buffers.numbers_of(rows.typed.columns[rows.typed.label]).astype(np.int64)


def _group_bins(rows: SourceRows, plan: RowPlan) -> Ints:
    """A row that lacks the column gets some bin here, and is found to be bad once there is a schema."""
    if not (group := plan.options.group):  # The clusters too are known only in later passes.
        clusters = np.zeros(len(rows.batch), np.int64) if rows.clusters is None else rows.clusters
        return (scramble(clusters, derive_key("clusters", plan.options.seed)) % shares.GROUP_BINS).astype(np.int64)
    nested = nesting.flatten(rows.column(group), untyped=False)
    if nested.depth or not (nesting.is_text(nested.leaves) or nesting.is_number(nested.leaves) or nested.missing.all()):
        raise ShardwrightError(f"{rows.where(0)}: {option('group')} {quote(group)} must be one string or number a row.")
    spelling = plan.boundaries.group_spelling if plan.boundaries else "canonical"
    return group_bins(nested.leaves, rows.decimal, plan.options.seed, spelling)


@dataclass
class SplitPlan:
    """How the whole input is divided."""

    names: list[str] = field(default_factory=list)
    """The splits that the rows of train go to."""
    cuts: dict[int, list[int]] = field(default_factory=dict)
    """The rank at which each split ends. A stratified split has a list for each class, and others one under 0."""
    group_bins: dict[str, list[int]] = field(default_factory=dict)
    """For groups, in place of cuts: the bins that each split gets, besides any that it had in an earlier job."""
    range_rows: int = 1
    """The number of consecutive rows that stay together."""
    earlier_rows: int = 0
    """The rows that earlier jobs read, which make an append's permutations its own."""
    piles: dict[str, int] = field(default_factory=dict)
    """The number of piles for each split, if there is a shuffle."""
    before: list[SplitCounts] = field(default_factory=list)
    """For each partition, the counts of all those before it. The last entry has the counts of all."""


def divide(plan: DatasetPlan, partition_counts: list[SplitCounts]) -> SplitPlan:
    options, total, before = plan.options, SplitCounts(), []
    for counts in partition_counts:
        # Bins are ranked by themselves, so there is no need to know how many of each came before.
        before.append(SplitCounts(total.rows, 0, total.by_split) if plan.split_by in ("group", "time") else total)
        total = total.followed_by(counts, plan)
    names, earlier_rows = list(shares.ordered_shares(options)), plan.base.rows.read if plan.base else 0
    split_plan = SplitPlan(names, earlier_rows=earlier_rows, before=[*before, SplitCounts(total.rows)])
    expected = collections.Counter(total.by_split)
    if options.split and (pool := expected.pop(TRAIN, 0)):
        sizes = _cut(plan, total, split_plan)
        expected.update({name: -(-pool * size // sum(sizes)) or 1 for name, size in zip(names, sizes, strict=True)})
    elif options.split and not plan.earlier:
        raise ShardwrightError(
            f"{option('split')} divides the rows of train, and there are none. Give inputs without a split."
        )
    if options.shuffle and total.rows:
        pile_bytes = min(options.shard_size // 2 + 1, _PILE_BYTES)
        for name, count in sorted(expected.items()):
            wanted = count * total.num_bytes // total.rows // pile_bytes
            split_plan.piles[name] = (wanted if options.pack else min(wanted, count)) + 1
    return split_plan


def _cut(plan: DatasetPlan, total: SplitCounts, split_plan: SplitPlan) -> list[int]:
    """Fill in the cuts, and return the splits' relative sizes. With an earlier job's times they are only a guess."""
    way, count, wanted = plan.split_by, total.draws, list(shares.ordered_shares(plan.options).values())
    what = "documents" if way == "document" or plan.options.has_documents else "rows"
    if plan.is_text and plan.options.whole_documents and count < len(plan.options.split) and not plan.base:
        raise ShardwrightError(
            f"A split takes whole documents, and the input has {count:,}. Divide it with "
            f"{option('documents', 'blank-line')}, or hold out another file with {option('inputs', {'dev': 'FILE'})} "
            f"in place of {option('split')}."
        )
    if way == "time" and plan.boundaries:
        split_plan.cuts[0] = plan.boundaries.time_cuts
        return [1] * len(wanted)
    held = _held_already(plan, split_plan.names)
    if way == "group":
        split_plan.group_bins, sizes = _divide_groups(plan, total.strata, held)
        return sizes
    if held is None:
        sizes = shares.split_sizes(wanted, count, what, may_be_empty=plan.base is not None)
    else:
        sizes = shares.top_up(wanted, held, count)
    if way == "time":
        split_plan.cuts[0] = _time_cuts(total.times, sizes, quote(plan.options.time))
    elif way == "label" and held is not None and (by_class := _held_by_class(plan, split_plan.names, total.strata)):
        split_plan.cuts = shares.topped_up_strata(total.strata, by_class, held, sizes)
    elif way == "label":
        split_plan.cuts = shares.stratified_cuts(total.strata, sizes)
    else:
        split_plan.cuts[0] = list(itertools.accumulate(sizes))
    if way == "stretch":
        split_plan.range_rows = min(max(min(sizes) // _MIN_RANGES_PER_SPLIT, 1), _MAX_RANGE_ROWS)
    return sizes


def _held_already(plan: DatasetPlan, names: list[str]) -> list[int] | None:
    """For an append, what each split holds of the rows that were divided by the same shares."""
    if (base := plan.base) is None:
        return None
    wanted = shares.ordered_shares(plan.options)
    given = {entry.split for entry in all_inputs(Dataset(plan.output, base))} - {TRAIN}
    splits = [base.splits.get(name) for name in names]
    held = [
        (split.num_documents if plan.split_by == "document" else split.num_rows) if split else 0 for split in splits
    ]
    is_alike = all(dict(job.get("split", ())) == wanted for job in base.jobs) and given.isdisjoint(names)
    if is_alike and None not in held:
        return [count or 0 for count in held]
    if any(isinstance(share, int) for share in wanted.values()):
        is_inherited = dict(Options.recorded_in(base).split) == wanted
        return [split.num_rows if split else 0 for split in splits] if is_inherited else None
    # The earlier rows are taken to have met these shares. Only their rounding is carried on.
    return shares.split_sizes(list(wanted.values()), base.rows.written, "rows", may_be_empty=True)


def _held_by_class(plan: DatasetPlan, names: list[str], strata: dict[int, int]) -> dict[int, list[int]] | None:
    base = plan.base
    if base is None or base.label is None or dict(Options.recorded_in(base).split) != dict(plan.options.split):
        return None
    counts = [base.splits[name].statistics_of(base.label).class_counts if name in base.splits else {} for name in names]
    label = base.features[base.label]
    named = {key: str(type_of(label).label_value(label, key)) for key in strata}
    return {key: [(each or {}).get(name, 0) for each in counts] for key, name in named.items()}


def _divide_groups(
    plan: DatasetPlan, rows_by_bin: dict[int, int], held: list[int] | None
) -> tuple[dict[str, list[int]], list[int]]:
    """Return the bins that each split gets, and the number of rows. A bin that a split had already stays there."""
    by_name = shares.ordered_shares(plan.options)
    wanted, known = list(by_name.values()), plan.boundaries.group_bins if plan.boundaries else {}
    placed = [sum(rows_by_bin.get(number, 0) for number in known.get(name, ())) for name in by_name]
    bins = sorted(rows_by_bin.keys() - itertools.chain(*known.values()))
    counts = [rows_by_bin[number] for number in bins]
    if known:
        sizes = shares.top_up(wanted, np.add(placed, held or 0).tolist(), sum(counts))
        ends = shares.nearest_ends(counts, sizes)
    elif len(bins) < len(wanted):
        remedy = f"Check {option('group' if plan.options.group else 'similarity')}"
        if plan.options.group == FIRST_QUESTION:
            remedy = f"Rows that start with the same question are one group. Pass {option('split_by', 'row')}"
        raise ShardwrightError(f"There are {len(bins)} groups for {len(wanted)} splits. {remedy}.")
    else:
        sizes = shares.split_sizes(wanted, sum(counts), "rows", may_be_empty=False)
        ends = [last + 1 for last in shares.last_bins(counts, sizes)]
    parts = [bins[start:stop] for start, stop in itertools.pairwise([0, *ends, len(bins)])]
    return dict(zip(by_name, parts, strict=True)), np.add(placed, sizes).tolist()


def _time_cuts(times: TimeHistogram, sizes: list[int], column: str) -> list[int]:
    if len(times.bins) < len(sizes):
        raise ShardwrightError(
            f"Column {column} has too few distinct times to give each split its own. Choose another {option('time')}."
        )
    lasts = shares.last_bins(times.counts, sizes)
    return [*(times.bins[last + 1] << times.shift for last in lasts), np.iinfo(np.int64).max]


@dataclass(frozen=True)
class Assignment:
    splits: dict[str, Ints]
    """The rows that go to each split."""
    ordinals: Ints
    """Each row's number among the rows that are divided. They are zeros if these rows are not."""
    first: int
    """The first row's number among all good rows."""


class Splitter:
    """Assigns the rows of one partition to splits. It must be given the batches in order."""

    def __init__(self, plan: RowPlan, split_plan: SplitPlan, partition: int) -> None:
        self._plan, self._split_plan = plan, split_plan
        before = split_plan.before[partition] if split_plan.before else SplitCounts()
        self._counts = SplitCounts().followed_by(before, plan)
        self._expected = split_plan.before[partition + 1].rows if split_plan.before else None
        self._last_choice = 0
        self._split_of_bin = np.full(shares.GROUP_BINS if split_plan.group_bins else 0, -1)
        for bins in (split_plan.group_bins, plan.boundaries.group_bins if plan.boundaries else {}):
            for number, name in enumerate(split_plan.names if split_plan.group_bins else ()):
                self._split_of_bin[bins.get(name, [])] = number

    def assign(self, rows: SourceRows) -> Assignment:
        counts, count = self._counts, len(rows.batch)
        first, pooled, draws, strata = counts.rows, counts.by_split.get(TRAIN, 0), counts.draws, dict(counts.strata)
        starts, keys = counts.add(rows, self._plan)
        if not self._split_plan.names or rows.split != TRAIN:
            return Assignment({rows.split: np.arange(count)}, np.zeros(count, np.int64), first)
        try:
            if self._plan.split_by == "label":
                chosen = np.append(self._last_choice, self._by_class(keys, strata))[np.cumsum(starts)]
                self._last_choice = chosen[-1]
            else:
                chosen = self._choose(keys, draws - 1 + np.cumsum(starts))
        except (KeyError, ValueError):
            raise _changed() from None
        if chosen.min() < 0:
            raise _changed()
        found = {name: np.flatnonzero(chosen == number) for number, name in enumerate(self._split_plan.names)}
        splits = {name: picked for name, picked in found.items() if len(picked)}
        return Assignment(splits, np.arange(pooled, pooled + count), first)

    def check_end(self) -> None:
        if self._expected not in (None, self._counts.rows):
            raise _changed()

    def _by_class(self, classes: Ints, strata: dict[int, int]) -> Ints:
        chosen = np.zeros(len(classes), np.int64)
        for key in np.unique(classes).tolist():
            members, cuts = np.flatnonzero(classes == key), self._split_plan.cuts[key]
            ranks = permute(np.arange(len(members)) + strata.get(key, 0), cuts[-1], self._key(key))
            chosen[members] = np.searchsorted(cuts, ranks, "right")
        return chosen

    def _choose(self, keys: Ints, draws: Ints) -> Ints:
        """`draws` has the number of each row's draw."""
        if self._plan.split_by == "group":
            return self._split_of_bin[keys]
        cuts = self._split_plan.cuts[0]
        if self._plan.split_by == "time":
            return np.searchsorted(cuts, keys, "right")
        # Whole contiguous ranges change places. The shorter one at the end stays there.
        size, ranks = self._split_plan.range_rows, draws.copy()
        whole = draws < cuts[-1] // size * size
        ranges = draws[whole] // size
        if len(ranges):
            moved = permute(np.arange(ranges[0], ranges[-1] + 1), cuts[-1] // size, self._key(0))
            ranks[whole] = moved[ranges - ranges[0]] * size + draws[whole] % size
        return np.searchsorted(cuts, ranks, "right")

    def _key(self, stratum: int) -> int:
        earlier = self._split_plan.earlier_rows
        return derive_key("split", self._plan.options.seed, stratum, *[earlier] * bool(earlier))


def _changed() -> ShardwrightError:
    return ShardwrightError("An input changed between two passes over it. Run again once it is complete.")
