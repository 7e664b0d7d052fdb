"""Deciding which split each row goes to.

Rows, stretches, documents or the rows of a class are numbered in input order. A seeded permutation ranks those
numbers, and cuts in the ranks make splits of exact sizes. Groups are ranked by a hash instead, so that rows appended
later find their group, and times by their own order. None of it depends on where units begin.

An append draws with a permutation of its own, and gives each split what the whole dataset then lacks of its share.
"""

import collections
import itertools
from dataclasses import dataclass, field

import numpy as np

from shardwright.pipelines.build.plans import DatasetPlan, RowPlan
from shardwright.pipelines.build.source_rows import SourceRows
from shardwright.pipelines.build.split_counts import SplitCounts
from shardwright.pipelines.columns.times import TimeHistogram
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.dataset import shares
from shardwright.pipelines.dataset.inputs import all_inputs
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.format.permutation import derive_key, permute
from shardwright.schemas.kernels.ndarrays import Ints

_MAX_STRETCH_ROWS = 1_000
"""This is several batches of consecutive sentences, and short enough that each split samples the whole text."""
_MIN_STRETCHES_PER_SPLIT = 4
_BUCKET_BYTES = 64 << 20
"""A bucket is sorted in memory, at about three times its size."""


@dataclass
class SplitPlan:
    """How the whole input is divided."""

    names: list[str] = field(default_factory=list)
    """The splits that the rows of train go to."""
    cuts: dict[int, list[int]] = field(default_factory=dict)
    """The rank at which each split ends. A stratified split has a list for each class, and others one under 0."""
    group_bins: dict[str, list[int]] = field(default_factory=dict)
    """For groups, in place of cuts: the bins that each split gets, besides any that it had in an earlier job."""
    stretch: int = 1
    """The number of consecutive rows that stay together."""
    earlier_rows: int = 0
    """The rows that earlier jobs read, which make an append's permutations its own."""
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
        bucket_bytes = min(options.shard_size // 2 + 1, _BUCKET_BYTES)
        for name, count in sorted(expected.items()):
            wanted = count * total.num_bytes // total.rows // bucket_bytes
            split_plan.buckets[name] = (wanted if options.pack else min(wanted, count)) + 1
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
        split_plan.stretch = min(max(min(sizes) // _MIN_STRETCHES_PER_SPLIT, 1), _MAX_STRETCH_ROWS)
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
    classes = base.features[base.label].classes
    return {key: [(each or {}).get(classes[key] if classes else str(key), 0) for each in counts] for key in strata}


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
        raise ShardwrightError(f"There are {len(bins)} groups for {len(wanted)} splits. Check {option('group')}.")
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
    """Assigns the rows of one unit to splits. It must be given the batches in order."""

    def __init__(self, plan: RowPlan, split_plan: SplitPlan, unit: int) -> None:
        self._plan, self._split_plan = plan, split_plan
        before = split_plan.before[unit] if split_plan.before else SplitCounts()
        self._counts = SplitCounts().followed_by(before, plan)
        self._expected = split_plan.before[unit + 1].rows if split_plan.before else None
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
        # Whole stretches change places. The shorter one at the end stays there.
        size, ranks = self._split_plan.stretch, draws.copy()
        whole = draws < cuts[-1] // size * size
        stretches = draws[whole] // size
        if len(stretches):
            moved = permute(np.arange(stretches[0], stretches[-1] + 1), cuts[-1] // size, self._key(0))
            ranks[whole] = moved[stretches - stretches[0]] * size + draws[whole] % size
        return np.searchsorted(cuts, ranks, "right")

    def _key(self, stratum: int) -> int:
        earlier = self._split_plan.earlier_rows
        return derive_key("split", self._plan.options.seed, stratum, *[earlier] * bool(earlier))


def _changed() -> ShardwrightError:
    return ShardwrightError("An input changed between two passes over it. Run again once it is complete.")
