"""Converting rows to the features of a complete schema. `prep` and `Predictor` both do it with these functions.

`convert` checks the rows and sets aside those that do not fit. `encode` then gives the values that are stored.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas.columns import classes, nesting
from shardwright.schemas.columns.nesting import Nested, leaf_type
from shardwright.schemas.columns.row_batch import FIX_THE_ROW, BadRow, RowBatch
from shardwright.schemas.errors import option, quote
from shardwright.schemas.features.base import Encoders
from shardwright.schemas.features.registry import type_of
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.format.features import FeatureSpec, shape_text
from shardwright.schemas.kernels import buffers, ndarrays
from shardwright.schemas.kernels.ndarrays import Flags, Ints
from shardwright.schemas.text.cells import fold_name, is_among, outer_names

NO_TAG = -100
"""What is stored for a step that has no tag. PyTorch's losses pass over it, and 0 would be learned as a class."""
HOLD_OUT = f"Every row of train needs one. Give this file to another split, as in {option('inputs', {'test': 'FILE'})}"


@dataclass
class FeatureBatch:
    """A batch of rows as features. A scalar feature is a plain array, and any other is a large list of flat values."""

    columns: dict[str, pa.Array] = field(default_factory=dict)
    narrowed: dict[str, Ints] = field(default_factory=dict)
    """For each feature, the number of values that were rounded in each row."""
    lengths: dict[str, Ints] = field(default_factory=dict)
    """For each sequence feature, the number of steps that each row had before truncation."""
    label: str | None = None
    left_out: dict[str, Ints] = field(default_factory=dict)
    """For boxes, the number that each row lost because they were empty."""

    def take(self, rows: Ints) -> "FeatureBatch":
        return FeatureBatch(
            {name: column.take(rows) for name, column in self.columns.items()},
            {name: counts[rows] for name, counts in self.narrowed.items()},
            {name: lengths[rows] for name, lengths in self.lengths.items()},
            self.label,
            {name: counts[rows] for name, counts in self.left_out.items()},
        )


class _BadRows:
    """Collects the first problem of each row of a batch."""

    def __init__(self, batch: RowBatch) -> None:
        self._positions, self._first_lines = batch.positions, batch.first_lines
        self.by_row: dict[int, BadRow] = {}

    def add(self, row: int, column: str, reason: str, remedy: str = FIX_THE_ROW, common: str = "") -> None:
        self.by_row.setdefault(row, BadRow(int(self._positions[row]), reason, column, None, remedy, common))

    def add_clashing_classes(self, column: str, nested: Nested, names: pa.Array, known: tuple[str, ...]) -> None:
        rows = nested.rows_of(np.arange(len(names)))
        files = np.searchsorted(self._first_lines, self._positions[rows], "right")
        for leaf in np.flatnonzero(classes.clashing(names, files, known)).tolist():
            reason = f"{quote(names[leaf].as_py())} is no known class, and its file also has one that is nearly alike"
            self.add(int(rows[leaf]), column, reason, "If they are one class, spell them alike")


def convert(
    batch: RowBatch, schema: Schema, decimal: str, *, needs_label: bool, group: str | None, keeps_codes: bool = False
) -> FeatureBatch:
    """Convert a batch's rows to features. Rows that do not fit the schema are moved to `batch.bad`.

    Args:
        keeps_codes: Whether the caller takes a category as a dictionary array, if its column is one.
    """
    names = {fold_name(name): name for name in batch.columns}
    bad_rows, typed = _BadRows(batch), FeatureBatch(label=schema.label)

    def nested(column: str, has_classes: bool = False, is_category: bool = False) -> Nested:
        if (name := names.get(fold_name(column))) is None:
            return nesting.flatten(_stand_in(batch, names, fold_name(column)), untyped=False)
        found = nesting.flatten(batch.columns[name], name in batch.untyped, keeps_codes and is_category)
        return _with_class_names(found, batch.class_names[name]) if has_classes and name in batch.class_names else found

    for name, spec in schema.features.items():
        is_label = name == schema.label
        required = (spec.missing == "never" and not type_of(spec).stores_missing) or (needs_label and is_label)
        missing_reason = "the label is missing" if is_label else "the value is missing, which the schema forbids"
        column_spec = spec.replace(shape=(), missing="rows") if spec.join else spec
        is_category = bool(spec.categorical) and not spec.shape
        parts = [
            _convert_column(column, nested(column, bool(spec.classes), is_category), column_spec, decimal, bad_rows)
            for column in spec.columns(name)
        ]
        for column, part in zip(spec.columns(name), parts, strict=True):
            for row in np.flatnonzero(part.missing).tolist() if required else ():
                bad_rows.add(row, column, missing_reason, common=HOLD_OUT if is_label else "")
        _store(typed, name, spec, _join_columns(parts) if spec.join else parts[0])
    for row in np.flatnonzero(nested(group).missing).tolist() if group else ():
        bad_rows.add(row, group or "", "the group is missing", common=f"Choose another {option('group')}")
    if not bad_rows.by_row:
        return typed
    good = np.delete(np.arange(len(batch)), list(bad_rows.by_row))
    batch.bad += bad_rows.by_row.values()
    batch.keep(good)
    return typed.take(good)


def _stand_in(batch: RowBatch, names: dict[str, str], column: str) -> pa.Array:
    """The nulls for a column that a batch lacks. In a list of objects, there is one for each object."""
    outer = next((batch.columns[names[name]] for name in outer_names(column) if name in names), None)
    return outer if outer is not None and pa.types.is_null(leaf_type(outer.type)) else pa.nulls(len(batch))


def _with_class_names(ids: Nested, names: list[str]) -> Nested:
    """An id that has no name stays a number, and is then reported as an unknown class."""
    if not pa.types.is_integer(ids.leaves.type):
        return ids
    places = pc.index_in(ids.leaves.cast(pa.int64(), safe=False), pa.array(np.arange(len(names))))
    named = pa.array(names, pa.large_string()).take(places)
    return dataclasses.replace(ids, leaves=pc.coalesce(named, nesting.as_text(ids.leaves)))


@dataclass
class _ConvertedColumn:
    values: pa.Array
    offsets: Ints | None
    """The offset of each row's values, or None for a scalar feature."""
    missing: Flags
    """Whether each row is missing."""
    missing_elements: Flags | None = None
    """Whether each value is missing."""
    rounded: Flags | None = None


def _convert_column(name: str, nested: Nested, spec: FeatureSpec, decimal: str, bad_rows: _BadRows) -> _ConvertedColumn:
    kind = type_of(spec)
    shape = kind.row_shape(spec, nested.depth)
    misshapen = _check_shapes(name, nested, shape, bad_rows)
    cast = kind.cast(nested.leaves, spec, decimal)
    for values, reason, remedy in cast.failures:
        leaves = np.flatnonzero(values)
        rows, firsts = np.unique(nested.rows_of(leaves), return_index=True)
        for row, leaf in zip(rows.tolist(), leaves[firsts].tolist(), strict=True):
            bad_rows.add(row, name, f"{quote(buffers.shown_value(nested.leaves, leaf))} {reason}", remedy)
    if cast.class_names is not None and spec.classes:
        bad_rows.add_clashing_classes(name, nested, cast.class_names, spec.classes)
    missing, missing_elements = nested.missing, cast.absent
    if not nested.depth:
        missing, missing_elements = missing if missing_elements is None else missing_elements, None
    elif missing_elements is not None and spec.missing != "elements":
        for row in np.unique(nested.rows_of(np.flatnonzero(missing_elements))).tolist():
            bad_rows.add(row, name, "one of its values is missing")
    column = _ConvertedColumn(cast.values, nested.offsets if shape else None, missing, missing_elements, cast.rounded)
    if bool(shape) == bool(nested.depth) and not (missing | misshapen).any():
        return column
    return _fill_rows(column, nested, missing | misshapen, shape) if shape or nested.depth else column


def _check_shapes(name: str, nested: Nested, shape: tuple[int | None, ...], bad_rows: _BadRows) -> Flags:
    if not (nested.depth or shape):
        return nested.ragged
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
        bad_rows.add(row, name, "its inner lists differ in length" if nested.ragged[row] else reason)
    return misshapen


def _fill_rows(
    column: _ConvertedColumn, nested: Nested, empty: Flags, shape: tuple[int | None, ...]
) -> _ConvertedColumn:
    """Replace each `empty` row by fill values: a whole tensor for a fixed shape, and no steps for a sequence."""
    fill = 0 if None in shape else math.prod(filter(None, shape))
    counts = np.where(empty, fill, np.diff(nested.offsets))
    is_fill = np.repeat(empty, counts)
    sources = ndarrays.expand_ranges(nested.offsets[:-1], counts)
    sources[is_fill] = len(column.values)

    def rearranged(flags: Flags | None, last: bool) -> Flags:
        return is_fill & last if flags is None else np.append(flags, last)[sources]

    return _ConvertedColumn(
        _take_or_fill(column.values, sources),
        ndarrays.offsets_of(counts) if shape else None,
        column.missing,
        rearranged(column.missing_elements, True),
        None if column.rounded is None else rearranged(column.rounded, False),
    )


def _take_or_fill(values: pa.Array, sources: Ints, number: int = 0) -> pa.Array:
    """Take `values` at the indices `sources`. The index one past the end gives `number`, or an empty string."""
    is_number = nesting.is_number(values)
    last = pa.array(np.array([number], buffers.dtype_of(values))) if is_number else pa.array([""], values.type)
    return pa.concat_arrays([values, last]).take(sources)


def _join_columns(parts: list[_ConvertedColumn]) -> _ConvertedColumn:
    rows = len(parts[0].missing)
    order = (np.arange(rows)[:, None] + np.arange(len(parts)) * rows).ravel()
    missing_elements = np.stack([part.missing for part in parts], axis=1)
    rounded = [np.zeros(rows, np.bool_) if part.rounded is None else part.rounded for part in parts]
    return _ConvertedColumn(
        pa.concat_arrays([part.values for part in parts]).take(order),
        np.arange(rows + 1) * len(parts),
        np.logical_or.reduce(missing_elements, axis=1),
        missing_elements.ravel(),
        np.stack(rounded, axis=1).ravel(),
    )


def _store(typed: FeatureBatch, name: str, spec: FeatureSpec, column: _ConvertedColumn) -> None:
    offsets = column.offsets
    typed.columns[name] = column.values if offsets is None else buffers.lists_from(column.values, offsets)
    if spec.missing == "rows":
        typed.columns[f"{name}_present"] = pa.array((~column.missing).astype(np.int64))
    elif spec.missing == "elements":
        assert offsets is not None
        if (missing_elements := column.missing_elements) is None:
            missing_elements = np.zeros(len(column.values), np.bool_)
        typed.columns[f"{name}_present"] = buffers.lists_from((~missing_elements).astype(np.int64), offsets)
        if name == typed.label and spec.classes and spec.is_variable:
            typed.columns[name] = buffers.lists_from(pc.if_else(missing_elements, NO_TAG, column.values), offsets)
    if column.rounded is not None and column.rounded.any():
        counts = column.rounded if offsets is None else np.diff(ndarrays.offsets_of(column.rounded)[offsets])
        typed.narrowed[name] = counts.astype(np.int64)


def separate_cells(batch: RowBatch, separators: Sequence[tuple[str, str]]) -> None:
    """Turn cells such as `Drama|War` into lists, without the spaces around the items and without empty ones."""
    for pattern, separator in separators:
        for name in (name for name in batch.columns if is_among(name, [pattern])):
            column = nesting.flatten(batch.columns[name], untyped=False)
            has_cells = nesting.is_text(column.leaves) or nesting.is_number(column.leaves) or column.missing.all()
            if column.depth or not has_cells:
                continue
            parts = pc.split_pattern(nesting.as_text(column.leaves).fill_null(""), separator)
            items = pc.ascii_trim(parts.values, " ")
            is_kept = buffers.numbers_of(pc.binary_length(items)) > 0
            offsets = ndarrays.offsets_of(is_kept)[parts.offsets.to_numpy().astype(np.int64)]
            batch.columns[name] = buffers.lists_from(items.filter(pa.array(is_kept)), offsets)


def encode(typed: FeatureBatch, schema: Schema, encoders: Encoders) -> None:
    """Give converted rows their stored values: ids for text, with long sequences cut and short ones padded."""
    for name, spec in schema.features.items():
        kind = type_of(spec)
        typed.columns[name], lengths = kind.encode(name, typed.columns[name], spec, encoders)
        if not spec.is_variable:
            continue
        column, width = typed.columns[name], math.prod(filter(None, spec.shape or ()))
        lengths = np.diff(buffers.list_parts(column)[1]) // width if lengths is None else lengths
        pad = kind.padding(encoders.tokens.vocabulary.pad_id if encoders.tokens else 0)
        typed.columns |= kind.with_companions(name, _fitted(column, spec, width, pad))
        typed.lengths[name] = lengths
        if spec.has_missing_steps:
            typed.columns[f"{name}_present"] = _fitted(typed.columns[f"{name}_present"], spec, width, 0)
        if spec.pad_to:
            mask = (np.arange(spec.pad_to) < np.minimum(lengths, spec.longest or 0)[:, None]).astype(np.int64)
            typed.columns[f"{name}_mask"] = buffers.lists_from(mask.ravel(), np.arange(len(mask) + 1) * spec.pad_to)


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
        values, offsets = _take_or_fill(values, sources.ravel(), pad), np.arange(len(sizes) + 1) * len(places)
    return buffers.lists_from(values, offsets)


def _cut(values: pa.Array, offsets: Ints, kept: Ints) -> pa.Array:
    runs = np.stack([kept, np.diff(offsets) - kept], axis=1).ravel()
    return values.filter(np.repeat(np.tile([True, False], len(kept)), runs))


def files_column(values: list[bytes], spec: FeatureSpec) -> pa.Array:
    """The column of a `FileType`, from its stored values. A missing one is empty."""
    if not spec.shape:
        return pa.array(values, pa.large_binary())
    width = int(np.prod(spec.shape))  # type: ignore[arg-type]
    pixels = np.frombuffer(b"".join(value or bytes(width) for value in values), np.uint8)
    return buffers.lists_from(pixels, np.arange(len(values) + 1) * width)
