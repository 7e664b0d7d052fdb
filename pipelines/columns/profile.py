"""Profiles of what a column holds in all its rows, from which its type is chosen. Profiles can be merged."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas.columns import cells, coded, nesting
from shardwright.schemas.columns.classes import Spellings
from shardwright.schemas.columns.nesting import Nested
from shardwright.schemas.format.permutation import scramble
from shardwright.schemas.format.statistics import MAX_CLASSES
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.hashing import hash_spans
from shardwright.schemas.text.cells import fold_name, outer_names

_NAME = re.compile(
    r"(?i:(^|[\W_])(uu|gu|user|item|row|customer|product|order|session|account|movie|store)?id)$|[a-z]I[dD]$"
)
_SAMPLE_SIZE = 1024
"""The count of distinct ids is exact up to this many, and beyond it within about 3%."""
_UNIQUE_SHARE = 0.99
"""A few rows that were saved twice do not make a row's id something to learn from."""
_KIND_NAMES = {
    cells.ABSENT: "absent", cells.NAN: "absent", cells.BOOL: "bool", cells.INT: "int", cells.FLOAT: "float",
    cells.CODE: "code", cells.HUGE_INT: "huge int", cells.HUGE_FLOAT: "huge float", cells.TEXT: "text",
}  # fmt: skip
_MAX_SHAPES = 32
_SHOWN_CHARACTERS = 80
UNSUPPORTED = "unsupported "


def is_named_as_id(column: str) -> bool:
    return _NAME.search(column) is not None


@dataclass
class IdSample:
    """The smallest hashes of a column's values, with their counts. No order of merging changes it."""

    hashes: list[int] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    has_fractions: bool = False

    @classmethod
    def of(cls, leaves: pa.Array, parsed: cells.Cells | None = None) -> "IdSample":
        """`parsed` are the leaves, if they have been parsed already."""
        leaves, has_fractions = leaves.drop_null(), False
        if nesting.is_text(leaves) and (parsed is None or cells.TEXT in parsed.kinds):
            parsed = cells.as_numbers(leaves)
        if nesting.is_number(leaves):
            numbers = buffers.numbers_of(leaves)
            whole, has_fractions = _as_integers(numbers) if numbers.dtype.kind == "f" else (numbers, False)
            hashes = scramble(whole, 0)
        elif parsed and not (parsed.kinds == cells.HUGE_INT).any():
            is_int = parsed.kinds == cells.INT
            whole, has_fractions = _as_integers(parsed.floats[~is_int & (parsed.kinds > cells.NAN)])
            hashes = scramble(np.concatenate([parsed.ints[is_int], whole]), 0)
        elif nesting.is_text(leaves):
            hashes = hash_spans(*buffers.string_buffers(leaves))
        else:
            return cls()
        hashes >>= np.uint64(1)
        # Sorting the smallest eighth is enough if it fills the sample.
        found, counts = np.unique(hashes[hashes < 1 << 60], return_counts=True)
        if len(found) < _SAMPLE_SIZE:
            found, counts = np.unique(hashes, return_counts=True)
        return cls(found[:_SAMPLE_SIZE].tolist(), counts[:_SAMPLE_SIZE].tolist(), has_fractions)

    def merge(self, other: "IdSample") -> None:
        found, places = np.unique(np.array(self.hashes + other.hashes, np.int64), return_inverse=True)
        counts = np.bincount(places, self.counts + other.counts).astype(np.int64)
        self.hashes, self.counts = found[:_SAMPLE_SIZE].tolist(), counts[:_SAMPLE_SIZE].tolist()
        self.has_fractions |= other.has_fractions

    @property
    def is_unique(self) -> bool:
        return len(self.hashes) > _UNIQUE_SHARE * sum(self.counts)

    @property
    def num_distinct(self) -> int:
        """Hashes are spread evenly below 2^63, so the largest in a full sample shows how many there are."""
        if len(self.hashes) < _SAMPLE_SIZE:
            return len(self.hashes)
        return max(((_SAMPLE_SIZE - 1) << 63) // self.hashes[-1], _SAMPLE_SIZE)


def _as_integers(floats: np.ndarray) -> tuple[np.ndarray, bool]:
    """The values that are integers, and whether any other is a number."""
    floats = floats[~np.isnan(floats)].astype(np.float64)
    is_whole = (floats == np.trunc(floats)) & (np.abs(floats) < 2.0**63)
    return floats[is_whole].astype(np.int64), not is_whole.all()


@dataclass
class Occurrence:
    """How often something was seen, and the location and text of its first occurrence."""

    count: int
    where: str
    text: str = ""


Occurrences = dict[str, Occurrence]


@dataclass
class ValueSummary:
    """A summary of a column's leaf values, as parsed with one decimal mark."""

    kinds: Occurrences = field(default_factory=dict)
    """Occurrences by the kind of cell, or by dtype for a binary file."""
    marks: Occurrences = field(default_factory=dict)
    """Occurrences of numbers that contain a point, and of those that contain a comma."""
    units: Occurrences = field(default_factory=dict)
    """Occurrences of numbers with each currency or percent sign. `kinds` counts them as numbers."""
    errors: Occurrences = field(default_factory=dict)
    """Occurrences of a spreadsheet's error values, under one key. `kinds` counts them as absent."""
    largest: float = 0
    smallest: float = 1
    """`largest` and `smallest` bound the magnitudes of the finite values other than zero."""

    @property
    def is_mostly_numbers(self) -> bool:
        counts = {kind: seen.count for kind, seen in self.kinds.items() if kind != "absent"}
        return 2 * sum(counts.get(kind, 0) for kind in ("text", "bool", "bytes")) < max(sum(counts.values()), 1)

    @property
    def unit(self) -> str | None:
        """The most common sign."""
        return max(self.units, key=lambda unit: self.units[unit].count, default=None)

    @property
    def has_mixed_units(self) -> bool:
        """Beside percentages, a plain 0.5 could be a share or a percentage. Beside prices it can only be a price."""
        numbers = sum(seen.count for kind, seen in self.kinds.items() if kind != "absent")
        return len(self.units) > 1 or ("%" in self.units and self.units["%"].count < numbers)

    def merge(self, other: "ValueSummary") -> None:
        _merge(self.units, other.units)
        _merge(self.errors, other.errors)
        _merge(self.kinds, other.kinds)
        _merge(self.marks, other.marks)
        self.largest, self.smallest = max(self.largest, other.largest), min(self.smallest, other.smallest)


@dataclass
class Profile:
    """What one column holds."""

    name: str
    rows: int = 0
    """The number of rows that have a value."""
    train_rows: int = 0
    num_gaps: int = 0
    """The number of nulls inside lists, plus the number of rows whose inner lists differ in size."""
    shapes: Occurrences = field(default_factory=dict)
    """Occurrences by shape, written as JSON. Empty lists fit any shape, and are not counted."""
    lengths: list[int] = field(default_factory=list)
    """The lengths of the shortest and the longest list."""
    summaries: dict[str, ValueSummary] = field(default_factory=lambda: {".": ValueSummary(), ",": ValueSummary()})
    """A summary for each decimal mark."""
    values: list[str] | None = field(default_factory=list)
    """The distinct values, if they were asked for, or None if there are too many."""
    class_names: list[str] = field(default_factory=list)
    """The names that the files give to its class ids."""
    holds_row_names: bool = False
    spellings: Spellings | None = None
    """For the label."""
    ids: IdSample | None = None
    """For a column that is named as an id, its values in train."""
    has_numbers: bool = False
    has_text: bool = False
    """For categories, whether any value is a number or a boolean, and whether any is text but no word such as NA."""

    def merge(self, other: "Profile") -> None:
        self.rows += other.rows
        self.train_rows += other.train_rows
        self.num_gaps += other.num_gaps
        self.holds_row_names |= other.holds_row_names
        self.has_numbers |= other.has_numbers
        self.has_text |= other.has_text
        if other.ids:
            self.ids = self.ids or IdSample()
            self.ids.merge(other.ids)
        if other.class_names:
            self.class_names = list(dict.fromkeys(self.class_names + other.class_names))
        _merge(self.shapes, other.shapes)
        self.shapes = dict(list(self.shapes.items())[:_MAX_SHAPES])
        if lengths := self.lengths + other.lengths:
            self.lengths = [min(lengths), max(lengths)]
        for mark, summary in self.summaries.items():
            summary.merge(other.summaries[mark])
        if self.values is None or other.values is None:
            self.values = None
        elif other.values:
            both = list(dict.fromkeys(self.values + other.values))
            self.values = both if len(both) <= MAX_CLASSES else None
        if self.values is None:
            self.spellings = None
        elif other.spellings:
            self.spellings = self.spellings or Spellings()
            self.spellings.merge(other.spellings)

    def observe_categories(self, leaves: pa.Array) -> None:
        if leaves.null_count == len(leaves):
            return
        leaves = coded.counted_entries(leaves)[0] if coded.is_coded(leaves) else leaves
        if not nesting.is_text(leaves):
            self.has_numbers, self.has_text = nesting.is_number(leaves), not nesting.is_number(leaves)
        elif cells.are_digits(leaves):
            _, offsets = buffers.string_buffers(leaves.drop_null())
            self.has_numbers = bool(offsets[-1] > offsets[0])
        elif parsed := cells.as_numbers(leaves):
            self.has_numbers = bool((parsed.kinds > cells.NAN).any())
        else:
            self.has_text = True


def merge_containers(profiles: dict[str, Profile], unread: list[str]) -> set[str]:
    """Find the columns that hold only objects, whose keys are columns of their own, and return their folded names.

    A list of objects gives its rows and lengths to the columns of its keys, since a batch may lack some of those.
    """
    containers = set()
    for name in sorted([*profiles, *map(fold_name, unread)], key=len):
        outer = next((outer for outer in outer_names(name) if outer in profiles), None)
        if outer is None or profiles[outer].summaries["."].kinds:
            continue
        containers.add(outer)
        if (container := profiles[outer]).lengths and (inner := profiles.get(name)):
            num_values = sum(seen.count for seen in inner.summaries["."].kinds.values())
            inner.rows, inner.train_rows, inner.lengths = container.rows, container.train_rows, container.lengths
            inner.num_gaps = max(inner.num_gaps, container.num_gaps - num_values)
    return containers


def _merge(totals: Occurrences, others: Occurrences) -> None:
    for key, other in others.items():
        totals.setdefault(key, Occurrence(0, other.where, other.text)).count += other.count


def observe(
    name: str,
    nested: Nested,
    where: Callable[[int], str],
    *,
    in_train: bool,
    decimal: bool,
    list_values: bool,
    sample_ids: bool = False,
) -> Profile:
    """Profile one batch of a column.

    Args:
        where: Gives the location of a row in its file.
        decimal: Whether the column's numbers were parsed from text.
    """
    rows = len(nested.missing) - int(np.count_nonzero(nested.missing))
    profile = Profile(name, rows, rows * in_train, shapes=_shapes(nested, where))
    leaves = nested.leaves
    if nested.depth and rows:
        lengths = nested.sizes[~nested.missing, 0]
        profile.lengths = [int(lengths.min()), int(lengths.max())]
        profile.num_gaps = leaves.null_count + int(nested.ragged.sum())
    if leaves.null_count == len(leaves):
        return profile

    def occurrence_of(found: np.ndarray) -> Occurrence:
        first = int(found.argmax())
        text = str(buffers.shown_value(leaves, first))[:_SHOWN_CHARACTERS]
        return Occurrence(int(np.count_nonzero(found)), where(int(nested.rows_of(np.array(first)))), text)

    parsed = None
    if nested.untyped:
        parsed, plain, units = cells.parse(leaves, "."), leaves, {}
        if unit := cells.unit_among(leaves, parsed.kinds):
            plain = cells.without_unit(leaves, unit)
            parsed = cells.parse(plain, ".")
            units = {unit: occurrence_of(buffers.numbers_of(pc.not_equal(plain, leaves).fill_null(False)))}
        point = _summarize_cells(parsed, occurrence_of)
        is_surely_decimal = parsed.marks & cells.SURELY_DECIMAL > 0
        if "text" in point.kinds or "," in point.marks or (point.marks and not is_surely_decimal.any()):
            comma = _summarize_cells(cells.parse(plain, ","), occurrence_of)
        else:  # The usual case needs no second parse: the numbers are whole, or their points must be decimal points.
            comma = ValueSummary({"text": occurrence_of(is_surely_decimal)}) if point.marks else point
        point.units = comma.units = units
        profile.summaries = {".": point, ",": comma}
    else:
        summary = ValueSummary({_kind_of(leaves, decimal): occurrence_of(~buffers.nulls_of(leaves))})
        if decimal and nesting.is_number(leaves):
            _set_magnitudes(summary, buffers.numbers_of(leaves.drop_null()).astype(np.float64, copy=False))
        profile.summaries = {".": summary, ",": summary}
    if sample_ids and not nested.depth:
        profile.ids = IdSample.of(leaves, parsed)
    if list_values and (nesting.is_text(leaves) or nesting.is_number(leaves)):
        profile.values = nesting.as_text(pc.unique(leaves.drop_null())).to_pylist()
    return profile


def _kind_of(leaves: pa.Array, decimal: bool) -> str:
    if nesting.is_text(leaves) or coded.is_coded(leaves):
        return "text"
    if nesting.is_bytes(leaves):
        return "bytes"
    if not nesting.is_number(leaves):
        return UNSUPPORTED + str(leaves.type)
    dtype = buffers.dtype_of(leaves).name
    return dtype.removesuffix("64") if decimal else dtype


def _summarize_cells(parsed: cells.Cells, occurrence_of: Callable[[np.ndarray], Occurrence]) -> ValueSummary:
    summary = ValueSummary()
    for kind in range(max(parsed.kinds.min(), cells.ABSENT), parsed.kinds.max() + 1):
        if (is_of_kind := parsed.kinds == kind).any():
            _merge(summary.kinds, {_KIND_NAMES[kind]: occurrence_of(is_of_kind)})
    for mark, bit in ((".", cells.HAS_POINT), (",", cells.HAS_COMMA)):
        if (marked := parsed.marks & bit > 0).any():
            summary.marks[mark] = occurrence_of(marked)
    if "absent" in summary.kinds and (is_error := parsed.marks == cells.IS_ERROR).any():
        summary.errors["error"] = occurrence_of(is_error)
    _set_magnitudes(summary, parsed.floats)
    return summary


def _set_magnitudes(summary: ValueSummary, values: np.ndarray) -> None:
    sizes = np.abs(values)
    if not sizes.max(initial=0) < np.inf:
        sizes = sizes[sizes < np.inf]
    summary.largest = float(sizes.max(initial=0))
    summary.smallest = float((sizes + (sizes == 0)).min(initial=1))


def _shapes(nested: Nested, where: Callable[[int], str]) -> Occurrences:
    known = ~nested.missing & ~nested.ragged
    if not nested.depth:
        return {"[]": Occurrence(int(np.count_nonzero(known)), where(int(known.argmax())))} if known.any() else {}
    rows = np.flatnonzero(known & (nested.sizes[:, 0] > 0))
    inner = nested.sizes[rows, 0 if nested.has_fixed_length else 1 :]
    shapes: Occurrences = {}
    while len(rows) and len(shapes) < _MAX_SHAPES:
        same = (inner == inner[0]).all(axis=1)
        shape = [None] * (nested.depth - inner.shape[1]) + inner[0].tolist()
        shapes[json.dumps(shape)] = Occurrence(int(same.sum()), where(int(rows[0])))
        rows, inner = rows[~same], inner[~same]
    return shapes
