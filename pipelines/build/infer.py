"""The pass that profiles every column, to complete the schema. It is skipped if the schema is complete already."""

import dataclasses
import functools
import itertools
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from shardwright.pipelines.build import image_targets
from shardwright.pipelines.build.drafting import Header, check_headers, draft_schema
from shardwright.pipelines.build.input_types import INPUT_TYPES
from shardwright.pipelines.build.media_columns import MediaSurvey, guess_media
from shardwright.pipelines.build.row_plans import RowPlan
from shardwright.pipelines.build.row_reader import RowReader
from shardwright.pipelines.build.source_rows import RowPass, SourceRows
from shardwright.pipelines.build.splitting import SplitCounts
from shardwright.pipelines.build.stage import Map, Selection, stages_of
from shardwright.pipelines.columns import inference, notes, profile, selection
from shardwright.pipelines.columns.inference import Findings, Inferred
from shardwright.pipelines.columns.profile import Profile
from shardwright.pipelines.core.limits import COLUMNS
from shardwright.pipelines.core.names import ROW_NAMES
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.row_counts import RowCounter
from shardwright.pipelines.engine.job import Artifact, Job
from shardwright.pipelines.readers import registry
from shardwright.schemas.columns import classes, nesting
from shardwright.schemas.columns.nesting import Nested
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.features.registry import class_names
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.format.features import FeatureSpec
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.text.cells import fold_name, is_among, is_missing_number

_MAX_NUMBERS_AS_CLASSES = 1_000
"""The spellings of more numbers than this in one batch are not compared, since they are surely quantities."""

INFERRED = Artifact("schema", Inferred)
PROFILED_COUNTS = Artifact("profiled-counts", list[SplitCounts])
"""Each partition's counts, if the plan needs counts. They hold unless some rows are then rejected or dropped."""


def typed_reader(job: Job[RowPlan], encodes_media: bool = False, before: type[Selection] | None = None) -> RowReader:
    """A reader of the rows that the selections keep, as features. A selection reads the rows that come `before` it."""
    inferred = INFERRED.load(job)
    selections = list(itertools.takewhile(lambda each: type(each) is not before, stages_of(Selection, job)))
    return RowReader(job, inferred.schema, inferred.decimal, selections=selections, encodes_media=encodes_media)


@dataclass
class Observations:
    """What was seen in one partition, or in all of them."""

    findings: Findings = field(default_factory=Findings)
    headers: list[Header] = field(default_factory=list)
    unread: dict[str, None] = field(default_factory=dict)
    counts: SplitCounts = field(default_factory=SplitCounts)
    row_counts: RowCounter = field(default_factory=RowCounter)
    media: MediaSurvey = field(default_factory=MediaSurvey)

    def add_profile(self, seen: Profile) -> None:
        self.findings.profiles.setdefault(fold_name(seen.name), Profile(seen.name)).merge(seen)
        if len(self.findings.profiles) > COLUMNS:
            raise ShardwrightError(
                f"The input has more than {COLUMNS:,} columns. Choose some with {option('columns')}."
            )

    def add_header(self, header: Header) -> None:
        if all(dataclasses.replace(known, file=header.file) != header for known in self.headers):
            self.headers.append(header)

    def add_bare_headers(self, reader: RowReader) -> None:
        for columns, file in reader.bare_headers.items():
            self.add_header(Header(sorted(columns), file, in_train=True, has_rows=False))

    def add_rows(self, rows: int, train_rows: int, delimiters: list[str]) -> None:
        self.findings.rows += rows
        self.findings.train_rows += train_rows
        self.findings.delimiters = sorted({*self.findings.delimiters, *delimiters})

    def merge(self, partition: "Observations") -> None:
        for column in partition.findings.profiles.values():
            self.add_profile(column)
        for header in partition.headers:
            self.add_header(header)
        self.add_rows(partition.findings.rows, partition.findings.train_rows, partition.findings.delimiters)
        self.row_counts.merge(partition.row_counts)
        self.unread |= partition.unread
        self.media.merge(partition.media)


class Infer(RowPass[RowPlan, Observations]):
    """Saves `INFERRED` and `PROFILED_COUNTS`."""

    name, title, result_type = "infer", "Inferring types", Observations

    @classmethod
    def may_have_tasks(cls, plan: RowPlan) -> bool:
        schema = plan.schema
        if schema is None or not schema.is_complete:
            return True
        label = schema.features[schema.label] if schema.label else None
        lacks_classes = label is not None and label.dtype == "string" and not label.shape
        may_lack_label = label is not None and plan.label_is_optional
        may_have_gaps = plan.label_is_optional and not (plan.is_text or plan.options.pack)
        has_cells = any(registry.reader_class(name).needs_decimal_mark for name in plan.sources.formats)
        lacks_holds = not plan.is_inherited and any(not schema.features[name].holds for name in schema.categorical)
        lacks_decimal = has_cells and not plan.options.decimal
        return any((lacks_holds, lacks_classes, may_lack_label, may_have_gaps, plan.options.keep, lacks_decimal))

    def work(self, task: int) -> Observations:
        return self.profile(task)

    def profile(self, partition: int, max_batches: int | None = None) -> Observations:
        # With declared types an earlier row may be bad too, and only a later pass can tell.
        reader = RowReader(self.job, stops=self.plan.schema is None and not self.plan.options.types)
        seen = Observations(row_counts=reader.row_counts)
        for rows in itertools.islice(reader.read(partition), max_batches):
            self.observe(rows, seen)
        seen.add_bare_headers(reader)
        return seen

    def observe(self, rows: SourceRows, seen: Observations) -> None:
        batch, in_train = rows.batch, rows.split == TRAIN
        label = selection.label_among(batch.columns, self.plan.label)
        names: dict[str, str] = {}
        for name, array in batch.columns.items():
            if (other := names.setdefault(fold_name(name), name)) != name:
                raise ShardwrightError(
                    f"{rows.where(0)}: from here on, both {quote(other)} and {quote(name)} appear, which are one "
                    "column's name. Spell them alike, or rename one."
                )
            is_category = name != label and self._is_category(name)
            nested = nesting.flatten(array, name in batch.untyped and not is_category, keeps_codes=is_category)
            may_be_category = self._may_be_category(name)
            may_be_id = in_train and not (self.plan.is_inherited or may_be_category or name == label)
            column = profile.observe(
                name,
                nested,
                rows.where,
                in_train=in_train,
                decimal=rows.reader.decimal_numbers,
                list_values=name == label,
                sample_ids=may_be_id and profile.is_named_as_id(name),
            )
            column.holds_row_names = name in batch.row_names or ROW_NAMES.fullmatch(name) is not None
            column.class_names = batch.class_names.get(name, [])
            if name == label and column.values:
                column.spellings = _spellings(rows, nested, column)
            if may_be_category:
                column.observe_categories(nested.leaves)
            seen.add_profile(column)
        seen.add_rows(len(batch), len(batch) * in_train, list(batch.delimiter))
        seen.unread |= rows.reader.unread
        seen.media.add(rows, self.plan)
        if not (self.plan.options.stratify or self.plan.options.time):
            seen.counts.add_whole(rows, self.plan)
        if rows.reader.same_columns or self.plan.transform:
            seen.add_header(Header(list(names), rows.reader.source.display_path, in_train))

    def _is_category(self, column: str) -> bool:
        """Its cells need not be parsed as numbers."""
        options = self.plan.options
        return is_among(column, options.categorical) and not is_among(column, options.keep)

    def _may_be_category(self, column: str) -> bool:
        """It is one, and what it holds is still open."""
        return not self.plan.is_inherited and is_among(column, self._categorical)

    @functools.cached_property
    def _categorical(self) -> list[str]:
        schema = self.plan.schema
        declared = [schema.features[name].columns(name)[0] for name in schema.categorical] if schema else []
        return [*self.plan.options.categorical, *declared]

    def finalize(self) -> None:
        plan, seen, counts = self.plan, Observations(), []
        for partition in self.task_results():
            seen.merge(partition)
            counts.append(partition.counts)
        self.job.note("reading", seen.row_counts.note_lines())
        result = self.inferred_from(seen)
        self.job.note("schema", result.notes)
        INFERRED.save(self.job, result)
        if plan.needs_counts or stages_of(Selection, self.job):
            PROFILED_COUNTS.save(self.job, counts)

    def inferred_from(self, seen: Observations) -> Inferred:
        plan = self.plan
        if self.num_tasks():
            result = self._infer(seen)
        else:
            assert plan.schema is not None
            schema, notes = selection.for_packing(plan.schema, plan.options) if plan.options.pack else (plan.schema, [])
            result = Inferred(schema, self._options().decimal or ".", notes, may_reject=True)
        for stage in () if plan.is_inherited else stages_of(Map, self.job):
            result.schema = stage.with_features(result.schema)
        result.schema = image_targets.with_targets(result.schema)
        result.schema.stored_features()  # Names that clash are refused here, before any shard is written.
        return result

    def _options(self) -> Options:
        """Text that comes through a transform keeps the decimal mark that its file had."""
        options = self.plan.options
        return options.replace(decimal=INPUT_TYPES.load(self.job).decimal) if self.plan.transform else options

    def _infer(self, seen: Observations) -> Inferred:
        plan, options, findings = self.plan, self._options(), seen.findings
        if options.on_bad_row == "skip" or not findings.rows:
            seen.row_counts.check(options.max_bad_share, plan.sources)
        columns = [column.name for column in findings.profiles.values()]
        findings.may_lack_labels = plan.label_is_optional or options.window is not None
        for name, pattern in [("time", options.time), *(("separators", each) for each, _ in options.separators)]:
            if pattern and not plan.is_inherited:
                selection.choose(columns + list(seen.unread), pattern, option(name))
        schema = draft_schema(self.job, findings, list(seen.unread))
        if plan.label_is_optional or not plan.is_inherited:
            schema = selection.with_kept(schema, columns, options)
        schema, media_notes = guess_media(schema, plan, seen.media)
        check_headers(schema, seen.headers, is_transformed=plan.transform is not None)
        result = inference.infer(schema, findings, options, plan.is_inherited)
        result.notes = media_notes + result.notes + self._notes_on_label(result, findings)
        if not plan.is_inherited:
            result = self._with_ids(result, schema, findings)
        if options.group:
            group = fold_name(selection.choose(columns, options.group, option("group"))[0])
            result.may_reject |= findings.profiles[group].rows < findings.rows
        return result

    def _notes_on_label(self, result: Inferred, findings: Findings) -> list[str]:
        schema = result.schema
        if schema.label is None:
            return []
        spec = schema.features[schema.label]
        column = findings.profiles[fold_name(spec.columns(schema.label)[0])]
        labels = [] if column.class_names else column.values or []
        labels = [label for label in labels if not (spec.holds and is_missing_number(label))]
        return notes.on_classes(
            schema.label, class_names(spec) or None, labels, self.plan.train_classes, result.decimal
        )

    def _with_ids(self, result: Inferred, given: Schema, findings: Findings) -> Inferred:
        """Mark the columns that are named as ids, unless the user gave them another use or called them floats."""
        specs, unique, repeated = dict(result.schema.features), [], []
        named = set(map(fold_name, self.plan.options.columns))
        types = (None,) if self.plan.has_schema_file else (None, "int64", "uint64", "int32", "string")
        for name, spec in result.schema.features.items():
            column, declared = fold_name(spec.columns(name)[0]), given.features.get(name, spec)
            sample = findings.profiles[column].ids
            is_open = declared.dtype in types and declared == FeatureSpec(dtype=declared.dtype, column=declared.column)
            is_open = is_open and not (self.plan.carried and name in self.plan.carried.features)
            is_open = is_open and not spec.shape and spec.dtype not in ("bool", "bytes")
            if not (is_open and sample and sample.hashes) or sample.has_fractions:
                continue
            if sample.is_unique and column not in named:
                specs[name] = spec.replace(input=False)
                unique.append(name)
            else:
                specs[name] = spec.replace(ids=sample.num_distinct)
                repeated.append(name)
        schema = result.schema.replace(features=specs)
        return dataclasses.replace(result, schema=schema, notes=result.notes + notes.on_ids(unique, repeated))


def _spellings(rows: SourceRows, nested: Nested, column: Profile) -> classes.Spellings | None:
    """Which of a batch's labels are in which file."""
    values, source, kinds = column.values or [], rows.reader.source, column.summaries["."].kinds
    if len(values) > _MAX_NUMBERS_AS_CLASSES and "text" not in kinds:
        return None
    found = classes.Spellings(in_train=values if rows.split == TRAIN else [])
    if source.listing or source.label is not None:
        found.by_split[rows.split] = values
    elif not rows.joined:
        found.by_file[source.display_path] = values
    elif any(classes.clashes_in(values, "")):
        texts = nesting.as_text(nested.leaves)
        files, _ = rows.joined.locate(rows.batch.positions[nested.rows_of(np.arange(len(texts)))])
        for start, stop in classes.runs_of(files):
            own = pc.unique(texts[start:stop].drop_null()).to_pylist()
            found.earlier_clashes += classes.clashes_in(own, rows.joined.sources[files[start]].display_path)
    return found
