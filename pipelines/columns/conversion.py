"""A reader's batch to the features of a complete schema, with the rows that do not fit set aside."""

import math
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from shardwright.pipelines.columns import casting, nesting
from shardwright.pipelines.columns.nesting import Nested
from shardwright.pipelines.core.names import fold_name
from shardwright.pipelines.core.schema import FeatureSpec, Schema, shape_text
from shardwright.pipelines.readers.base import BadRow, RowBatch
from shardwright.schemas.errors import quote
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.ndarrays import Flags, Ints


@dataclass
class FeatureBatch:
    """Rows as features. A scalar is a plain array; anything else is a large list of flat values."""

    columns: dict[str, pa.Array] = field(default_factory=dict)
    narrowed: dict[str, Ints] = field(default_factory=dict)
    """For each row, the values that were rounded."""
    lengths: dict[str, Ints] = field(default_factory=dict)
    """Of sequences, in steps, before they were cut."""
    label: str | None = None

    def take(self, rows: Ints) -> "FeatureBatch":
        return FeatureBatch(
            {name: column.take(rows) for name, column in self.columns.items()},
            {name: counts[rows] for name, counts in self.narrowed.items()},
            {name: lengths[rows] for name, lengths in self.lengths.items()},
            self.label,
        )


class _Faults:
    """The first fault of each row of a batch."""

    def __init__(self, batch: RowBatch) -> None:
        self._positions = batch.positions
        self.by_row: dict[int, BadRow] = {}

    def add(self, row: int, column: str, reason: str, remedy: str = "Fix the row") -> None:
        self.by_row.setdefault(row, BadRow(int(self._positions[row]), reason, column, remedy=remedy))


def convert(batch: RowBatch, schema: Schema, decimal: str, *, needs_label: bool, group: str | None) -> FeatureBatch:
    """Convert a batch's rows. Those that do not fit move to the batch's `bad`."""
    names = {fold_name(name): name for name in batch.columns}
    faults, typed = _Faults(batch), FeatureBatch(label=schema.label)

    def nested(column: str) -> Nested:
        name = names.get(fold_name(column), "")
        return nesting.flatten(batch.columns.get(name, pa.nulls(len(batch))), name in batch.untyped)

    for name, spec in schema.features.items():
        required = spec.missing == "never" or (needs_label and name == schema.label)
        why = "the label is missing" if name == schema.label else "the value is missing, which the schema forbids"
        each = spec.replace(shape=(), missing="rows") if spec.join else spec
        parts = [_column(column, nested(column), each, decimal, faults) for column in spec.columns(name)]
        for column, part in zip(spec.columns(name), parts, strict=True):
            for row in np.flatnonzero(part.missing).tolist() if required else ():
                faults.add(row, column, why)
        _store(typed, name, spec, _joined(parts) if spec.join else parts[0])
    for row in np.flatnonzero(nested(group).missing).tolist() if group else ():
        faults.add(row, group or "", "the group is missing")
    if not faults.by_row:
        return typed
    good = np.delete(np.arange(len(batch)), list(faults.by_row))
    batch.bad += faults.by_row.values()
    batch.keep(good)
    return typed.take(good)


@dataclass
class _Column:
    values: pa.Array
    offsets: Ints | None
    """None for scalars."""
    missing: Flags
    """By row."""
    holes: Flags | None = None
    """By value."""
    rounded: Flags | None = None


def _column(name: str, nested: Nested, spec: FeatureSpec, decimal: str, faults: _Faults) -> _Column:
    assert spec.shape is not None
    shape = () if spec.tokens and not nested.depth else spec.shape
    misshapen = _check_shapes(name, nested, shape, faults)
    cast = casting.cast(nested.leaves, spec, decimal)
    for values, reason, remedy in cast.faults:
        leaves = np.flatnonzero(values)
        rows, firsts = np.unique(nested.rows_of(leaves), return_index=True)
        for row, leaf in zip(rows.tolist(), leaves[firsts].tolist(), strict=True):
            faults.add(row, name, f"{quote(nested.leaves[leaf].as_py())} {reason}", remedy)
    missing, holes = nested.missing, cast.absent
    if not nested.depth:
        missing, holes = missing if holes is None else holes, None
    elif holes is not None and spec.missing != "elements":
        for row in np.unique(nested.rows_of(np.flatnonzero(holes))).tolist():
            faults.add(row, name, "one of its values is missing")
    column = _Column(cast.values, nested.offsets if shape else None, missing, holes, cast.rounded)
    if bool(shape) == bool(nested.depth) and not (missing | misshapen).any():
        return column
    return _filled(column, nested, missing | misshapen, shape) if shape or nested.depth else column


def _check_shapes(name: str, nested: Nested, shape: tuple[int | None, ...], faults: _Faults) -> Flags:
    sizes = nested.sizes
    fits = np.zeros(len(sizes), np.bool_)
    if nested.depth == len(shape):
        fixed = [level for level, size in enumerate(shape) if size is not None]
        fits = (sizes[:, fixed] == [shape[level] for level in fixed]).all(axis=1)
    elif nested.depth == 1 and shape and None not in shape:
        fits = sizes[:, 0] == math.prod(filter(None, shape))  # A flat row may fill a fixed tensor.
    if nested.depth and shape[:1] == (None,):
        fits |= sizes[:, 0] == 0
    misshapen = (~fits | nested.ragged) & ~nested.missing
    for row in np.flatnonzero(misshapen).tolist():
        found = shape_text(tuple(size for size in sizes[row].tolist() if size >= 0))
        reason = f"its shape is {found}, and the feature's is {shape_text(shape)}"
        faults.add(row, name, "its inner lists differ in length" if nested.ragged[row] else reason)
    return misshapen


def _filled(column: _Column, nested: Nested, empty: Flags, shape: tuple[int | None, ...]) -> _Column:
    """Give each `empty` row the fill value of the shape."""
    fill = 0 if None in shape else math.prod(filter(None, shape))
    counts = np.where(empty, fill, np.diff(nested.offsets))
    offsets = ndarrays.offsets_of(counts)
    filler = np.repeat(empty, counts)
    sources = np.arange(offsets[-1]) + np.repeat(nested.offsets[:-1] - offsets[:-1], counts)
    sources[filler] = len(column.values)

    def moved(flags: Flags | None, last: bool) -> Flags:
        return filler & last if flags is None else np.append(flags, last)[sources]

    return _Column(
        take_or_fill(column.values, sources),
        offsets if shape else None,
        column.missing,
        moved(column.holes, True),
        None if column.rounded is None else moved(column.rounded, False),
    )


def take_or_fill(values: pa.Array, sources: Ints, number: int = 0) -> pa.Array:
    """`values` at `sources`, where one past the end means `number`, or an empty string."""
    is_number = nesting.is_number(values)
    last = pa.array(np.array([number], buffers.dtype_of(values))) if is_number else pa.array([""], values.type)
    return pa.concat_arrays([values, last]).take(sources)


def _joined(parts: list[_Column]) -> _Column:
    rows = len(parts[0].missing)
    order = (np.arange(rows)[:, None] + np.arange(len(parts)) * rows).ravel()
    holes = np.stack([part.missing for part in parts], axis=1)
    rounded = [np.zeros(rows, np.bool_) if part.rounded is None else part.rounded for part in parts]
    return _Column(
        pa.concat_arrays([part.values for part in parts]).take(order),
        np.arange(rows + 1) * len(parts),
        np.logical_or.reduce(holes, axis=1),
        holes.ravel(),
        np.stack(rounded, axis=1).ravel(),
    )


def _store(typed: FeatureBatch, name: str, spec: FeatureSpec, column: _Column) -> None:
    offsets = column.offsets
    typed.columns[name] = column.values if offsets is None else buffers.lists_from(column.values, offsets)
    if spec.missing == "rows":
        typed.columns[f"{name}_present"] = pa.array((~column.missing).astype(np.int64))
    elif spec.missing == "elements":
        assert offsets is not None
        holes = np.zeros(len(column.values), np.bool_) if column.holes is None else column.holes
        typed.columns[f"{name}_present"] = buffers.lists_from((~holes).astype(np.int64), offsets)
    if column.rounded is not None and column.rounded.any():
        counts = column.rounded if offsets is None else np.diff(ndarrays.offsets_of(column.rounded)[offsets])
        typed.narrowed[name] = counts.astype(np.int64)
