"""What one column holds, over every row: enough to choose its type without guessing. Profiles merge."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.columns import nesting
from shardwright.pipelines.columns.nesting import Nested
from shardwright.pipelines.core import cells
from shardwright.schemas.format.statistics import MAX_CLASSES
from shardwright.schemas.kernels import buffers

_KIND_NAMES = {
    cells.ABSENT: "absent", cells.NAN: "absent", cells.BOOL: "bool", cells.INT: "int", cells.FLOAT: "float",
    cells.CODE: "code", cells.HUGE_INT: "huge int", cells.HUGE_FLOAT: "huge float", cells.TEXT: "text",
}  # fmt: skip
_MAX_SHAPES = 32
_SHOWN_CHARACTERS = 80
UNSUPPORTED = "unsupported "


@dataclass
class Occurrence:
    """How often something was seen, and the first time."""

    count: int
    where: str
    text: str = ""


Occurrences = dict[str, Occurrence]


@dataclass
class Reading:
    """The leaves, if read with one decimal mark."""

    kinds: Occurrences = field(default_factory=dict)
    """By a cell's kind, or for a binary file by dtype."""
    marks: Occurrences = field(default_factory=dict)
    """Numbers with a point in them, and with a comma."""
    largest: float = 0
    smallest: float = 1
    """The finite magnitudes, zero aside."""

    def merge(self, other: "Reading") -> None:
        _merge(self.kinds, other.kinds)
        _merge(self.marks, other.marks)
        self.largest, self.smallest = max(self.largest, other.largest), min(self.smallest, other.smallest)


@dataclass
class Profile:
    name: str
    rows: int = 0
    """That have a value."""
    train_rows: int = 0
    holes: int = 0
    """Nulls inside lists, and lists whose inner lists differ in size."""
    shapes: Occurrences = field(default_factory=dict)
    """By shape in JSON. An empty list fits any shape, and is not here."""
    lengths: list[int] = field(default_factory=list)
    """The shortest and longest list."""
    readings: dict[str, Reading] = field(default_factory=lambda: {".": Reading(), ",": Reading()})
    values: list[str] | None = field(default_factory=list)
    """The distinct values, if they were asked for; None if there are too many."""

    def merge(self, other: "Profile") -> None:
        self.rows += other.rows
        self.train_rows += other.train_rows
        self.holes += other.holes
        _merge(self.shapes, other.shapes)
        self.shapes = dict(list(self.shapes.items())[:_MAX_SHAPES])
        if lengths := self.lengths + other.lengths:
            self.lengths = [min(lengths), max(lengths)]
        for mark, reading in self.readings.items():
            reading.merge(other.readings[mark])
        if self.values is None or other.values is None:
            self.values = None
        elif other.values:
            both = list(dict.fromkeys(self.values + other.values))
            self.values = both if len(both) <= MAX_CLASSES else None


def _merge(mine: Occurrences, others: Occurrences) -> None:
    for key, other in others.items():
        mine.setdefault(key, Occurrence(0, other.where, other.text)).count += other.count


def observe(
    name: str, nested: Nested, where: Callable[[int], str], *, in_train: bool, decimal: bool, list_values: bool
) -> Profile:
    """Profile one batch of a column.

    Args:
        where: names a row's place in its file.
        decimal: whether the column's numbers were parsed from text.
    """
    rows = int((~nested.missing).sum())
    profile = Profile(name, rows, rows * in_train, shapes=_shapes(nested, where))
    leaves = nested.leaves
    if nested.depth and rows:
        lengths = nested.sizes[~nested.missing, 0]
        profile.lengths = [int(lengths.min()), int(lengths.max())]
        profile.holes = leaves.null_count + int(nested.ragged.sum())
    if leaves.null_count == len(leaves):
        return profile

    def sighting(found: np.ndarray) -> Occurrence:
        first = int(found.argmax())
        text = str(leaves[first].as_py())[:_SHOWN_CHARACTERS]
        return Occurrence(int(np.count_nonzero(found)), where(int(nested.rows_of(np.array(first)))), text)

    if nested.untyped:
        parsed = cells.parse(leaves, ".")
        point = _read_cells(parsed, sighting)
        sure = parsed.marks & cells.SURELY_DECIMAL > 0
        if "text" in point.kinds or "," in point.marks or (point.marks and not sure.any()):
            comma = _read_cells(cells.parse(leaves, ","), sighting)
        else:  # The usual case, which needs no second reading: whole numbers, or points that only fit one way.
            comma = Reading({"text": sighting(sure)}) if point.marks else point
        profile.readings = {".": point, ",": comma}
    else:
        reading = Reading({_kind_of(leaves, decimal): sighting(~buffers.nulls_of(leaves))})
        if decimal and nesting.is_number(leaves):
            _measure(reading, buffers.numbers_of(leaves.drop_null()).astype(np.float64, copy=False))
        profile.readings = {".": reading, ",": reading}
    if list_values and (nesting.is_text(leaves) or nesting.is_number(leaves)):
        profile.values = nesting.as_text(pc.unique(leaves.drop_null())).to_pylist()
    return profile


def _kind_of(leaves: pa.Array, decimal: bool) -> str:
    if nesting.is_text(leaves):
        return "text"
    if nesting.is_bytes(leaves):
        return "bytes"
    if not nesting.is_number(leaves):
        return UNSUPPORTED + str(leaves.type)
    dtype = buffers.dtype_of(leaves).name
    return dtype.removesuffix("64") if decimal else dtype


def _read_cells(parsed: cells.Cells, sighting: Callable[[np.ndarray], Occurrence]) -> Reading:
    reading = Reading()
    for kind in np.flatnonzero(np.bincount(parsed.kinds)).tolist():
        if kind != cells.EMPTY:
            _merge(reading.kinds, {_KIND_NAMES[kind]: sighting(parsed.kinds == kind)})
    for mark, bit in ((".", cells.HAS_POINT), (",", cells.HAS_COMMA)):
        if (marked := parsed.marks & bit > 0).any():
            reading.marks[mark] = sighting(marked)
    _measure(reading, parsed.floats)
    return reading


def _measure(reading: Reading, values: np.ndarray) -> None:
    sizes = np.abs(values)
    reading.largest = float(sizes.max(initial=0, where=sizes < np.inf))
    reading.smallest = float(sizes.min(initial=1, where=sizes > 0))


def _shapes(nested: Nested, where: Callable[[int], str]) -> Occurrences:
    known = ~nested.missing & ~nested.ragged
    if nested.depth:
        known &= nested.sizes[:, 0] > 0
    rows = np.flatnonzero(known)
    inner = nested.sizes[rows, 0 if nested.rigid else 1 :]
    shapes: Occurrences = {}
    while len(rows) and len(shapes) < _MAX_SHAPES:
        same = (inner == inner[0]).all(axis=1)
        shape = [None] * (nested.depth - inner.shape[1]) + inner[0].tolist()
        shapes[json.dumps(shape)] = Occurrence(int(same.sum()), where(int(rows[0])))
        rows, inner = rows[~same], inner[~same]
    return shapes
