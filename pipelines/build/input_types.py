"""The pass that gives each column of CSV or JSON one Arrow type, so that a transform sees it in every batch."""

import json
from dataclasses import dataclass, field

import pyarrow as pa

from shardwright.pipelines.build.row_plans import RowPlan
from shardwright.pipelines.build.source_rows import SourceRows, num_given_partitions, read_files
from shardwright.pipelines.columns import inference, profile, selection
from shardwright.pipelines.columns.inference import Findings
from shardwright.pipelines.columns.profile import Profile
from shardwright.pipelines.core.names import LABEL_POSITIONS
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.engine.job import Artifact
from shardwright.pipelines.engine.step import Step
from shardwright.pipelines.readers import registry
from shardwright.pipelines.readers.arrow_batches import common_type, decode_type, encode_type, plain_array, plain_type
from shardwright.schemas.columns import nesting
from shardwright.schemas.features import conversion
from shardwright.schemas.features.registry import holds_files, type_of
from shardwright.schemas.features.schema import Schema, parse_type
from shardwright.schemas.format.features import FeatureSpec
from shardwright.schemas.format.manifest import InputType
from shardwright.schemas.kernels import buffers
from shardwright.schemas.text.cells import fold_name

_SCALAR_TYPES: dict[InputType, pa.DataType] = {
    "bool": pa.bool_(),
    "int64": pa.int64(),
    "float64": pa.float64(),
    "string": pa.string(),
}


@dataclass
class InputTypes:
    """The types that the transform is given. A column that is not listed keeps the type that its file gives it."""

    scalars: dict[str, InputType] = field(default_factory=dict)
    others: dict[str, str] = field(default_factory=dict)
    """Lists, structs, and columns that hold only nulls. Each is an Arrow type in base64."""
    columns: list[str] = field(default_factory=list)
    """All of them, in the order of the input."""
    decimal: str = "."
    units: dict[str, str] = field(default_factory=dict)
    """The currency or percent sign of each column of numbers that has one."""


INPUT_TYPES = Artifact("input-types", InputTypes)


@dataclass
class _Seen:
    """What one partition holds, or all of them."""

    cells: Findings = field(default_factory=Findings)
    """The profiles of the columns of text cells."""
    types: dict[str, list[str]] = field(default_factory=dict)
    """The distinct Arrow types of each other column, in base64."""
    names: dict[str, str] = field(default_factory=dict)
    """The first spelling of each column, by folded name."""

    def merge(self, other: "_Seen") -> None:
        self.names |= {folded: name for folded, name in other.names.items() if folded not in self.names}
        for folded, column in other.cells.profiles.items():
            self.cells.profiles.setdefault(folded, Profile(column.name)).merge(column)
        for folded, kinds in other.types.items():
            self.types[folded] = list(dict.fromkeys([*self.types.get(folded, ()), *kinds]))
        self.cells.delimiters = sorted({*self.cells.delimiters, *other.cells.delimiters})


class FindInputTypes(Step[RowPlan, _Seen]):
    """Saves `INPUT_TYPES`."""

    name, title, result_type = "input-types", "Finding the columns' types", _Seen

    @classmethod
    def may_have_tasks(cls, plan: RowPlan) -> bool:
        from_text = any(registry.reader_class(name).decimal_numbers for name in plan.sources.formats)
        has_label_cells = plan.options.label in LABEL_POSITIONS or plan.sources.has_labels_files
        return (from_text and not plan.is_text) or has_label_cells

    def num_tasks(self) -> int:
        # An append's transform may also run on the inputs that the dataset has.
        return num_given_partitions(self.job) if self.may_have_tasks(self.plan) else 0

    def work(self, task: int) -> _Seen:
        seen = _Seen()
        for rows in read_files(self.job, task, self.plan.transform_context()):
            if len(rows.batch):
                seen.merge(_observe(rows))
        return seen

    def finalize(self) -> None:
        seen, transform = _Seen(), self.plan.transform
        for partition in self.task_results():
            seen.merge(partition)
        assert transform is not None
        fixed = {fold_name(name): kind for name, kind in (transform.input_types or {}).items()}
        fixed |= dict.fromkeys(_declared_as_text(self.plan, seen), "string")
        types = InputTypes(columns=list(seen.names.values()))
        cell_types = self._cell_types(seen, fixed, types)
        for folded, name in seen.names.items():
            kind = common_type([*map(decode_type, seen.types.get(folded, ())), *cell_types.get(folded, ())])
            kind = pa.string() if kind is None else kind
            scalar = next((key for key, known in _SCALAR_TYPES.items() if known == kind), None)
            if folded in fixed and (scalar or pa.types.is_null(kind)):
                scalar = fixed[folded]
            if scalar:
                types.scalars[name] = scalar
            else:
                types.others[name] = encode_type(kind)
        INPUT_TYPES.save(self.job, types)

    def _cell_types(self, seen: _Seen, fixed: dict[str, InputType], types: InputTypes) -> dict[str, list[pa.DataType]]:
        """Infer the columns of text cells as if they were features, which also settles the decimal mark."""
        types.decimal = self.plan.options.decimal or "."
        if not (profiles := seen.cells.profiles):
            return {}
        specs = {column.name: FeatureSpec(dtype=fixed.get(folded)) for folded, column in profiles.items()}
        inferred = inference.infer(Schema(features=specs), seen.cells, Options(decimal=self.plan.options.decimal))
        self.job.note("input-types", inferred.notes)
        types.decimal = inferred.decimal
        types.units = {fold_name(name): spec.unit for name, spec in inferred.schema.features.items() if spec.unit}
        return {
            fold_name(name): [_SCALAR_TYPES["float64" if spec.dtype == "float32" else spec.dtype]]  # type: ignore[index]
            for name, spec in inferred.schema.features.items()
            if profiles[fold_name(name)].rows
        }


def _observe(rows: SourceRows) -> _Seen:
    batch = rows.batch
    seen = _Seen(Findings(delimiters=list(batch.delimiter)), names={fold_name(name): name for name in batch.columns})
    for name, array in batch.columns.items():
        if name in batch.untyped:
            cells = nesting.flatten(array, untyped=True)
            column = profile.observe(name, cells, rows.where, in_train=False, decimal=True, list_values=False)
            seen.cells.profiles[fold_name(name)] = column
        else:
            seen.types[fold_name(name)] = [encode_type(plain_type(array.type))]
    return seen


def _declared_as_text(plan: RowPlan, seen: _Seen) -> list[str]:
    """The columns that the user wants as text. As a number, a code such as 1.10 would lose its spelling."""
    patterns = [
        pattern for pattern, text in plan.options.types if parse_type(text).dtype == "string" or parse_type(text).type
    ]
    for name, spec in plan.schema.features.items() if plan.schema and not plan.is_inherited else ():
        is_text = not (type_of(spec).reads_numbers or holds_files(spec) or spec.dtype == "bytes")
        patterns += spec.columns(name) if is_text else ()
    is_wanted = selection.column_filter(Options(columns=(*patterns, *plan.options.text, "")), None)
    return [folded for folded in seen.names if is_wanted(folded)]


def typed_batch(rows: SourceRows, types: InputTypes) -> pa.RecordBatch:
    """The batch for the transform. A row with a value that does not fit its column's type becomes a bad row."""
    batch, spellings = rows.batch, {fold_name(name): name for name in types.columns}
    batch.untyped = frozenset(spellings.get(fold_name(name), name) for name in batch.untyped)
    batch.columns = {spellings.get(fold_name(name), name): column for name, column in batch.columns.items()}
    if types.columns and not rows.reader.same_columns:
        batch.columns = {name: batch.columns.get(name, pa.nulls(len(batch))) for name in types.columns}
    parsed = {
        name: FeatureSpec(dtype=kind, shape=(), missing="rows", unit=types.units.get(fold_name(name)))
        for name, column in batch.columns.items()
        if (kind := types.scalars.get(name, "string")) != "string" and column.type != _SCALAR_TYPES[kind]
    }
    if parsed:
        # The features get names of their own, so that no column's name can clash with a presence mask's.
        specs = {str(number): spec.replace(column=name) for number, (name, spec) in enumerate(parsed.items())}
        typed = conversion.convert(batch, Schema(features=specs), types.decimal, needs_label=False, group=None)
        for number, name in enumerate(parsed):
            absent = buffers.numbers_of(typed.columns[f"{number}_present"]) == 0
            batch.columns[name] = pa.array(buffers.numbers_of(typed.columns[str(number)]), mask=absent)
    arrays = [_as_listed(name, column, types) for name, column in batch.columns.items()]
    return pa.record_batch(arrays, list(batch.columns))


def _as_listed(name: str, column: pa.Array, types: InputTypes) -> pa.Array:
    if name in types.others:
        kind = decode_type(types.others[name])
        return pa.nulls(len(column), kind) if column.null_count == len(column) else column.cast(kind, safe=False)
    if types.scalars.get(name) != "string":
        return plain_array(column)
    if not pa.types.is_nested(column.type):
        return column.cast(pa.string())
    return pa.array(
        [None if value is None else json.dumps(value, ensure_ascii=False) for value in column.to_pylist()], pa.string()
    )
