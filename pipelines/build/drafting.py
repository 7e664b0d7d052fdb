"""Choosing the features whose types are to be inferred, and checking that every file has their columns."""

from dataclasses import dataclass

from shardwright.pipelines.build import carrying
from shardwright.pipelines.build.input_types import INPUT_TYPES
from shardwright.pipelines.build.row_plans import RowPlan
from shardwright.pipelines.columns import profile, selection
from shardwright.pipelines.columns.inference import Findings
from shardwright.pipelines.core.names import ANNOTATED_SIZE, DOCUMENT, LABEL, LABEL_POSITIONS, UNNAMED
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.engine.job import Job
from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote, suggest
from shardwright.schemas.features.conversion import HOLD_OUT
from shardwright.schemas.features.files import FileType, Target
from shardwright.schemas.features.registry import type_of
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.format.features import FeatureSpec
from shardwright.schemas.text.cells import any_matches, fold_name


def draft_schema(job: Job[RowPlan], findings: Findings, unread: list[str]) -> Schema:
    plan, schema = job.plan, job.plan.schema
    # Spreadsheets save the empty columns around a table.
    columns = [p.name for p in findings.profiles.values() if p.rows or not UNNAMED.fullmatch(p.name)]
    containers = profile.merge_containers(findings.profiles, unread)
    columns = [column for column in columns if fold_name(column) not in containers]
    label = selection.label_among(columns, plan.label)
    if schema is None:
        if plan.label and label is None and (plan.options.label or not plan.carried):
            raise ShardwrightError(
                f"{option('label')} {quote(plan.label)} is not a column. {suggest(plan.label, columns + unread)}"
            )
        if plan.transform and plan.label in LABEL_POSITIONS and label not in (plan.label, LABEL):
            raise UsageError(
                f"A transform may add or move columns, so {option('label', plan.label)} is ambiguous. Name the "
                f"column, as in {option('label', label)}."
            )
        row_names = [column.name for column in findings.profiles.values() if column.holds_row_names]
        if plan.format_schema:  # A format has these two only for splitting, and for placing boxes.
            columns = [name for name in columns if name not in {DOCUMENT, ANNOTATED_SIZE}.intersection(row_names)]
        row_names += [column for column in columns if fold_name(column) == fold_name(plan.options.time or "")]
        schema = selection.draft(columns, unread, label, plan.options)
        schema = selection.without_inputs(schema, row_names, plan.options)
        drafted = _with_format_features(schema, plan.format_schema, findings)
        return carrying.with_carried(selection.with_options(drafted, _output_options(job, schema)), plan, findings)
    if plan.label_is_optional and not plan.options.pack:
        schema = selection.for_new_data(schema, columns)
    if plan.label_is_optional and schema.label and not (label and findings.profiles[fold_name(label)].rows):
        return Schema(features={name: spec for name, spec in schema.features.items() if name != schema.label})
    return schema


def _output_options(job: Job[RowPlan], schema: Schema) -> Options:
    """A type may be meant only for a column that the transform is given, and that it then drops."""
    options = job.plan.options
    given = INPUT_TYPES.load(job).columns if job.plan.transform else []
    types = tuple(
        (pattern, text)
        for pattern, text in options.types
        if any_matches(schema.features, pattern) or not any_matches(given, pattern)
    )
    return options.replace(types=types)


def _with_format_features(schema: Schema, own: Schema | None, findings: Findings) -> Schema:
    """Where a transform kept a column of text or of boxes, make it the feature that the format itself would."""
    by_column = {spec.columns(name)[0]: (name, spec) for name, spec in (own.features if own else {}).items()}
    features: dict[str, FeatureSpec] = {}
    for column, drafted in schema.features.items():
        name, spec = by_column.get(column, (column, drafted))
        is_text = not drafted.join and "text" in findings.profiles[fold_name(column)].summaries["."].kinds
        is_special = is_text and (type_of(spec).dtype or spec.longest or spec.is_variable)
        is_special = is_special or isinstance(type_of(spec), Target | FileType)
        fits = is_special and (name == column or name not in schema.features)
        features |= {name: spec} if fits and (name == column or column != schema.label) else {column: drafted}
    return schema.replace(features=features)


@dataclass
class Header:
    """A list of columns that some files have."""

    columns: list[str]
    file: str
    """The first file that has them."""
    in_train: bool
    has_rows: bool = True


def check_headers(schema: Schema, headers: list[Header], is_transformed: bool) -> None:
    """Refuse a file that lacks a column which another file has. Only train must have the label."""
    columns = [(header, set(header.columns)) for header in headers]
    for name, spec in schema.features.items():
        for column in spec.columns(name):
            folded, is_label = fold_name(column), name == schema.label
            having = [header for header, names in columns if folded in names and header.has_rows]
            lacking = [header for header, names in columns if folded not in names and (header.in_train or not is_label)]
            # A file of one line, which shares no name with the others, has had a row taken for its header.
            lacking = [
                each for each in lacking if each.has_rows or (having and not {*each.columns} & {*having[0].columns})
            ]
            if not (having and lacking):
                continue
            if is_transformed:
                raise ShardwrightError(
                    f"{lacking[0].file}: the transform returned no column {quote(column)} for some of these rows, and "
                    f"returned one for rows of {having[0].file}. Return the same columns for every batch."
                )
            if not set(having[0].columns) & set(lacking[0].columns):
                raise ShardwrightError(
                    f"{lacking[0].file} and {having[0].file} have no column in common. Leave one out, or pass "
                    f"{option('header', False)} if the first row of each is data."
                )
            if is_label:
                raise ShardwrightError(
                    f"{lacking[0].file}: there is no column {quote(column)}, which is the label. {HOLD_OUT}."
                )
            raise ShardwrightError(
                f"{lacking[0].file}: there is no column {quote(column)}, and {having[0].file} has one. "
                f"Add it, or leave it out with {option('drop')}."
            )
