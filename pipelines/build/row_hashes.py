"""The hash by which `dedupe` compares rows: of their values as they were read, before any rounding, tokenizing or cut.

Datasets store these hashes for later appends, so changing one is a change of the dataset format.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.build.row_plans import RowPlan
from shardwright.pipelines.build.source_rows import SourceRows
from shardwright.pipelines.readers.media.listing import read_named
from shardwright.schemas.columns import nesting
from shardwright.schemas.columns.identity import canonical
from shardwright.schemas.columns.row_batch import RowBatch
from shardwright.schemas.features import conversion
from shardwright.schemas.features.registry import holds_files
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.format.features import FeatureSpec
from shardwright.schemas.kernels import buffers, hashing, ndarrays
from shardwright.schemas.kernels.hashing import Hashes
from shardwright.schemas.text.cells import fold_name

_FILES_AT_ONCE = 64


def compared_inputs(schema: Schema) -> list[str]:
    """The features that are compared besides the label. Row names, ids and kept columns are not."""
    names = sorted(name for name, spec in schema.features.items() if name != schema.label and spec.input is not False)
    return names or sorted(schema.features)


def hash_rows(rows: SourceRows, schema: Schema, plan: RowPlan, times_are_dates: bool) -> Hashes:
    """Two words for each row. The first is of its inputs and its time, and the second of those and its label."""
    states, time = np.zeros((len(rows.batch), 2), np.uint64), plan.options.time
    for name in compared_inputs(schema):
        if list(map(fold_name, schema.features[name].columns(name))) != [fold_name(time or "")]:
            _absorb_feature(states, rows, name, schema.features[name], plan)
    for part in rows.batch.rest or ():
        _absorb(states, pa.array([part], pa.large_string()))
    if time and rows.times is not None:
        is_date, given = ~np.isnan(rows.times) & times_are_dates, nesting.flatten(rows.column(time), untyped=False)
        _absorb(states, pa.array(np.where(is_date, rows.times, 0)))
        if not given.depth:
            _absorb(states, pc.if_else(is_date, None, canonical(given.leaves, rows.decimal)).fill_null(""))
    of_inputs = states[:, 0].copy()
    if schema.label:
        _absorb_feature(states, rows, schema.label, schema.features[schema.label], plan)
    states[:, 0] = of_inputs
    return states


def _absorb_feature(states: Hashes, rows: SourceRows, name: str, spec: FeatureSpec, plan: RowPlan) -> None:
    if holds_files(spec):
        _absorb(states, pa.array(hash_files(rows, spec.columns(name)[0], plan)))
        return
    is_float = (spec.dtype or "").startswith("float")
    columns = _unrounded(rows, name, spec) if is_float else rows.typed.columns
    values, offsets = buffers.list_parts(columns[name])
    if is_float:  # Every NaN is one value, and so are 0 and -0.
        numbers = buffers.numbers_of(values)
        values = pa.array(np.where(np.isnan(numbers), np.nan, numbers + 0.0))
    _absorb(states, buffers.lists_from(values, offsets))
    # The places of a row's gaps are hashed, and so it does not matter whether the feature may have any.
    gaps, edges = np.zeros(0, np.int64), np.zeros(len(states) + 1, np.int64)
    if spec.missing != "never":
        flags, starts = buffers.list_parts(columns[f"{name}_present"])
        gaps = np.flatnonzero(buffers.numbers_of(flags) == 0)
        edges = np.searchsorted(gaps, starts)
        gaps -= np.repeat(starts[:-1], np.diff(edges))
    _absorb(states, buffers.lists_from(gaps, edges))


def _unrounded(rows: SourceRows, name: str, spec: FeatureSpec) -> dict[str, pa.Array]:
    """A feature as float64. A column of float32 is taken as its decimal digits, which is how a CSV file holds it."""
    given = {column: rows.column(column) for column in spec.columns(name)}
    for column, array in given.items():
        given[column] = nesting.as_text(array).cast(pa.float64()) if array.type == pa.float32() else array
    untyped = {fold_name(column) for column in rows.batch.untyped}
    batch = RowBatch(given, rows.batch.positions, untyped=frozenset(c for c in given if fold_name(c) in untyped))
    schema = Schema(features={name: spec.replace(dtype="float64")})
    return conversion.convert(batch, schema, rows.decimal, needs_label=False, group=None).columns


def hash_files(rows: SourceRows, column: str, plan: RowPlan) -> Hashes:
    """A hash of the file that each row holds or names in a column. It is 0 if there is none, or none can be read."""
    nested, hashes = nesting.flatten(rows.column(column), untyped=False), np.zeros(len(rows.batch), np.uint64)
    present = np.flatnonzero(~nested.missing) if not nested.depth else np.zeros(0, np.int64)
    if nesting.is_bytes(nested.leaves):
        hashes[present] = hashing.hash_spans(*buffers.string_buffers(nested.leaves.take(present)))
    elif nesting.is_text(nested.leaves):
        for start in range(0, len(present), _FILES_AT_ONCE):
            some = present[start : start + _FILES_AT_ONCE].tolist()
            places = [rows.named_file(row, nested.leaves[row].as_py(), plan.media_folder) for row in some]
            for row, file in zip(some, read_named(places), strict=True):
                if isinstance(file, bytes):
                    hashes[row] = hashing.hash_runs(ndarrays.as_bytes(file), np.array([len(file)]))[0]
    return hashes


def _absorb(states: Hashes, column: pa.Array) -> None:
    values, offsets = buffers.list_parts(column)
    if pa.types.is_primitive(values.type):
        numbers = buffers.numbers_of(values)
    else:
        data, edges = buffers.string_buffers(values)
        hashing.absorb(states, data, ndarrays.frozen(edges[offsets]))
        numbers = ndarrays.frozen(np.diff(edges))  # They tell ["ab", "c"] from ["a", "bc"].
    hashing.absorb(states, numbers.view(np.uint8), ndarrays.frozen(offsets * numbers.itemsize))
