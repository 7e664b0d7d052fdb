"""Which split each row goes to.

Rows, stretches, documents or the rows of a class are numbered in input order. A seeded permutation ranks
those numbers, and cuts in the ranks make splits of exact sizes. Groups are ranked by a hash instead, so that
rows appended later find their group. None of it depends on where units begin.
"""

import collections
import hashlib
import itertools
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from shardwright.pipelines.columns import nesting
from shardwright.pipelines.documents import Place, Places, continues
from shardwright.pipelines.job import Plan
from shardwright.pipelines.options import Share
from shardwright.pipelines.readers.base import fold
from shardwright.pipelines.rows import Rows
from shardwright.schemas.errors import ShardwrightError, quote
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.format.permutation import derive_key, permute
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Ints

_STRETCH_ROWS = 1_000
"""Several batches of consecutive sentences, and short enough that each split samples the whole text."""
_STRETCHES_A_SPLIT = 4
_GROUP_BINS = 1 << 16
_RECORD_OVERHEAD, _FEATURE_OVERHEAD = 20, 12
_BUCKET_BYTES = 64 << 20
"""A bucket is sorted in memory, at about three times its size."""


@dataclass
class Tally:
    """Counts of good rows: of one unit, or of all the units before it."""

    rows: int = 0
    num_bytes: int = 0
    """An estimate of the records' size."""
    by_split: dict[str, int] = field(default_factory=dict)
    """As given. The rows of train are the ones that `--split` divides."""
    strata: dict[int, int] = field(default_factory=dict)
    """The rows of train by class, or by their group's bin."""
    documents: int = 0
    first: Place | None = None
    last: Place | None = None

    def add(self, rows: Rows, plan: Plan) -> np.ndarray:
        """Count a batch. Returns its rows' classes or bins, or which of them start a document."""
        count, columns = len(rows.batch), rows.batch.columns
        self.rows += count
        self.by_split[rows.split] = self.by_split.get(rows.split, 0) + count
        self.num_bytes += count * (_RECORD_OVERHEAD + 4 * (plan.options.pad_to or 0))
        self.num_bytes += sum(array.nbytes + count * (len(name) + _FEATURE_OVERHEAD) for name, array in columns.items())
        if rows.split != TRAIN or not plan.options.split or plan.split_by in ("row", "stretch"):
            return np.zeros(0)
        if plan.split_by == "document":
            places = Places(rows.source, rows.batch.positions, np.zeros(count, np.int64))
            starts = places.starts(plan.options.documents, self.last)
            self.documents += int(starts.sum())
            self.first, self.last = self.first or places[0], places[count - 1]
            return starts
        keys = _classes(rows) if plan.split_by == "label" else _group_bins(rows, plan)
        for key, number in zip(*(part.tolist() for part in np.unique(keys, return_counts=True)), strict=True):
            self.strata[key] = self.strata.get(key, 0) + number
        return keys

    def then(self, other: "Tally", plan: Plan) -> "Tally":
        is_joined = other.first is not None and continues(plan.options.documents, self.last, other.first)
        return Tally(
            self.rows + other.rows,
            self.num_bytes + other.num_bytes,
            dict(collections.Counter(self.by_split) + collections.Counter(other.by_split)),
            dict(collections.Counter(self.strata) + collections.Counter(other.strata)),
            self.documents + other.documents - is_joined,
            self.first or other.first,
            other.last or self.last,
        )


def _classes(rows: Rows) -> Ints:
    assert rows.typed.label is not None
    return buffers.numbers_of(rows.typed.columns[rows.typed.label]).astype(np.int64)


def _group_bins(rows: Rows, plan: Plan) -> Ints:
    group = plan.options.group or ""
    found = [array for name, array in rows.batch.columns.items() if fold(name) == fold(group)]
    nested = nesting.flatten(found[0], untyped=False) if found else None
    if nested is None:
        return np.zeros(len(rows.batch), np.int64)  # These rows are found to be bad once there is a schema.
    if nested.depth or not (nesting.is_text(nested.leaves) or nesting.is_number(nested.leaves) or nested.missing.all()):
        raise ShardwrightError(f"{rows.where(0)}: --group {quote(group)} must be one string or number a row.")
    coded = pc.dictionary_encode(nesting.as_text(nested.leaves).fill_null(""))
    prefix = f"{plan.options.seed}:"
    hashes = (hashlib.sha256((prefix + name).encode()).digest() for name in coded.dictionary.to_pylist())
    bins = np.array([int.from_bytes(digest[:8], "little") % _GROUP_BINS for digest in hashes])
    return bins[buffers.numbers_of(coded.indices)]


@dataclass
class Division:
    """How the whole input is divided."""

    names: list[str] = field(default_factory=list)
    """The splits that the rows of train go to."""
    cuts: dict[int, list[int]] = field(default_factory=dict)
    """The rank at which each split ends: for each class, or else under 0."""
    stretch: int = 1
    buckets: dict[str, int] = field(default_factory=dict)
    """For each split, if there is a shuffle."""
    before: list[Tally] = field(default_factory=list)
    """The tally of all units before each, and last that of all."""


def divide(plan: Plan, tallies: list[Tally]) -> Division:
    options, total, before = plan.options, Tally(), []
    for tally in tallies:
        # Bins are ranked by themselves, so there is no need to know how many of each came before.
        before.append(Tally(total.rows, 0, total.by_split) if options.group else total)
        total = total.then(tally, plan)
    division = Division([name for name, _ in options.split], before=[*before, total])
    expected = collections.Counter(total.by_split)
    if options.split and (pool := expected.pop(TRAIN, 0)):
        sizes = _cut(plan, total, division)
        expected.update({name: -(-pool * size // sum(sizes)) for name, size in zip(division.names, sizes, strict=True)})
    elif options.split and not plan.base:
        raise ShardwrightError("--split divides the rows of train, and there are none. Give inputs without a split.")
    if options.shuffle:
        bucket_bytes = min(options.shard_size // 2 + 1, _BUCKET_BYTES)
        for name, count in sorted(expected.items()):
            division.buckets[name] = min(count * total.num_bytes // total.rows // bucket_bytes, count) + 1
    return division


def _cut(plan: Plan, total: Tally, division: Division) -> list[int]:
    """Fill in the cuts, and return the splits' sizes."""
    way = plan.split_by
    count, what = (total.documents, "documents") if way == "document" else (total.by_split[TRAIN], "rows")
    sizes = _sizes([share for _, share in plan.options.split], count, what, may_be_empty=plan.base is not None)
    if way == "group":
        recorded = plan.base.options.get("group_cuts") if plan.base else None
        division.cuts[0] = recorded if isinstance(recorded, list) else _group_cuts(total.strata, sizes)  # type: ignore[assignment]
    elif way == "label":
        division.cuts = _stratified_cuts(total.strata, sizes)
    else:
        division.cuts[0] = list(itertools.accumulate(sizes))
    if way == "stretch":
        division.stretch = min(max(min(sizes) // _STRETCHES_A_SPLIT, 1), _STRETCH_ROWS)
    return sizes


def _sizes(shares: list[Share], count: int, what: str, may_be_empty: bool) -> list[int]:
    numbers = [share for share in shares if share != "rest"]
    if numbers and isinstance(numbers[0], int):
        sizes = [count - int(sum(numbers)) if share == "rest" else int(share) for share in shares]
        if sum(sizes) != count or min(sizes) < 1:
            raise ShardwrightError(
                f"The counts in --split add up to {sum(numbers):,}, and there are {count:,} {what}. "
                "Make them agree, give one split `rest`, or give fractions like 0.8."
            )
        return sizes
    fractions = np.array([1 - sum(numbers) if share == "rest" else share for share in shares], np.float64)
    sizes = np.diff(np.floor(np.cumsum(fractions) / fractions.sum() * count + 0.5), prepend=0).astype(int).tolist()
    if count < len(sizes) and not may_be_empty:
        raise ShardwrightError(f"There are {count:,} {what} for {len(sizes)} splits. Add data, or split another way.")
    while 0 in sizes and not may_be_empty:
        sizes[sizes.index(max(sizes))] -= 1
        sizes[sizes.index(0)] = 1
    return sizes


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


def _group_cuts(bins: dict[int, int], sizes: list[int]) -> list[int]:
    """Cut where the rows come nearest to the sizes, leaving every split a group."""
    keys = sorted(bins)
    if len(keys) < len(sizes):
        raise ShardwrightError(f"There are {len(keys)} groups for {len(sizes)} splits. Check --group.")
    running = np.cumsum([bins[key] for key in keys])
    cuts, last = [], -1
    for done, wanted in enumerate(itertools.accumulate(sizes[:-1]), 1):
        last = min(max(int(np.abs(running - wanted).argmin()), last + 1), len(keys) - 1 - (len(sizes) - done))
        cuts.append((keys[last] + keys[last + 1] + 1) // 2)
    return [*cuts, _GROUP_BINS]


@dataclass(frozen=True)
class Assignment:
    splits: dict[str, Ints]
    """The rows that go to each split."""
    ordinals: Ints
    """Among the rows that were divided; zeros if these were not."""
    first: int
    """The first row's number among all good rows."""


class Splitter:
    """Assigns the batches of one unit, in order."""

    def __init__(self, plan: Plan, division: Division, unit: int) -> None:
        self._plan, self._division = plan, division
        before = division.before[unit] if division.before else Tally()
        self._tally = Tally().then(before, plan)
        self._expected = division.before[unit + 1].rows if division.before else None

    def assign(self, rows: Rows) -> Assignment:
        tally, count = self._tally, len(rows.batch)
        first, pooled, documents, strata = (
            tally.rows,
            tally.by_split.get(TRAIN, 0),
            tally.documents,
            dict(tally.strata),
        )
        keys = tally.add(rows, self._plan)
        if not self._division.names or rows.split != TRAIN:
            return Assignment({rows.split: np.arange(count)}, np.zeros(count, np.int64), first)
        ordinals = np.arange(pooled, pooled + count)
        try:
            chosen = self._choose(keys, ordinals, documents, strata)
        except (KeyError, ValueError):
            raise _changed() from None
        found = {name: np.flatnonzero(chosen == number) for number, name in enumerate(self._division.names)}
        return Assignment({name: picked for name, picked in found.items() if len(picked)}, ordinals, first)

    def check_end(self) -> None:
        if self._expected not in (None, self._tally.rows):
            raise _changed()

    def _choose(self, keys: np.ndarray, ordinals: Ints, documents: int, strata: dict[int, int]) -> Ints:
        cuts, way = self._division.cuts, self._plan.split_by
        if way == "label":
            chosen = np.zeros(len(keys), np.int64)
            for key in np.unique(keys).tolist():
                members = np.flatnonzero(keys == key)
                ranks = permute(np.arange(len(members)) + strata.get(key, 0), cuts[key][-1], self._key(key))
                chosen[members] = np.searchsorted(cuts[key], ranks, "right")
            return chosen
        if way == "group":
            ranks = keys
        elif way == "document":
            ranks = permute(documents + np.cumsum(keys) - 1, cuts[0][-1], self._key(0))
        else:
            # Whole stretches change places. The shorter one at the end stays there.
            size, ranks = self._division.stretch, ordinals.copy()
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
