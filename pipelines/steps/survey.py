"""The passes for what needs the whole input: first types and class names, then the counts behind splits.

One pass serves both unless some rows may not fit the schema. Each is skipped when nothing needs it.
"""

import dataclasses
from dataclasses import dataclass, field

from shardwright.pipelines import splitting
from shardwright.pipelines.columns import inference, nesting, profile, selection
from shardwright.pipelines.columns.inference import Findings, Inferred
from shardwright.pipelines.columns.profile import Profile
from shardwright.pipelines.columns.schema import Schema
from shardwright.pipelines.job import Job, Plan, save
from shardwright.pipelines.limits import COLUMNS
from shardwright.pipelines.readers.base import fold
from shardwright.pipelines.readers.csv_layout import UNNAMED
from shardwright.pipelines.rows import Ledger, RowReader, Rows
from shardwright.pipelines.splitting import Division, Tally
from shardwright.pipelines.steps.base import Step
from shardwright.schemas.errors import ShardwrightError, quote, suggest
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io import storage


def inferred(job: Job) -> Inferred:
    return job.recall(job.path("schema.json"), Inferred)


def division(job: Job) -> Division:
    return job.recall(job.path("division.json"), Division)


def typed_reader(job: Job) -> RowReader:
    return RowReader(job.plan, inferred(job).schema, inferred(job).decimal)


@dataclass
class Header:
    """The columns that some files have."""

    columns: list[str]
    file: str
    """The first of them."""
    in_train: bool


@dataclass
class Observations:
    findings: Findings = field(default_factory=Findings)
    headers: list[Header] = field(default_factory=list)
    unread: dict[str, None] = field(default_factory=dict)
    tally: Tally = field(default_factory=Tally)
    ledger: Ledger = field(default_factory=Ledger)

    def add_profile(self, seen: Profile) -> None:
        self.findings.profiles.setdefault(fold(seen.name), Profile(seen.name)).merge(seen)
        if len(self.findings.profiles) > COLUMNS:
            raise ShardwrightError(f"The input has more than {COLUMNS:,} columns. Choose some with --columns.")

    def add_header(self, header: Header) -> None:
        if all((known.columns, known.in_train) != (header.columns, header.in_train) for known in self.headers):
            self.headers.append(header)

    def add_counts(self, rows: int, train_rows: int, delimiters: list[str]) -> None:
        self.findings.rows += rows
        self.findings.train_rows += train_rows
        self.findings.delimiters = sorted({*self.findings.delimiters, *delimiters})


class Infer(Step[Observations]):
    name, title, receipt_type = "infer", "Inferring types", Observations

    @classmethod
    def may_have_tasks(cls, plan: Plan) -> bool:
        schema = plan.schema
        if schema is None or not all(spec.is_complete for spec in schema.features.values()):
            return True
        label = schema.features[schema.label] if schema.label else None
        lacks_classes = label is not None and label.dtype == "string" and not label.shape
        may_lack_label = label is not None and plan.is_inherited and not plan.base
        has_cells = any(source.format in ("csv", "tsv") for source in plan.sources)
        return lacks_classes or may_lack_label or (has_cells and not plan.options.decimal)

    def num_tasks(self) -> int:
        return len(self.job.identity.units) if self.may_have_tasks(self.plan) else 0

    def work(self, task: int) -> Observations:
        # With declared types an earlier row may be bad too, and only a later pass can tell.
        reader = RowReader(self.plan, stops=self.plan.schema is None and not self.plan.options.types)
        seen = Observations(ledger=reader.ledger)
        for rows in reader.read(self.job.identity.units[task]):
            self._observe(rows, seen)
            if not self.plan.options.stratify:
                seen.tally.add(rows, self.plan)
        return seen

    def _observe(self, rows: Rows, seen: Observations) -> None:
        batch, in_train = rows.batch, rows.split == TRAIN
        label = selection.label_among(batch.columns, self.plan.label)
        names: dict[str, str] = {}
        for name, array in batch.columns.items():
            if (other := names.setdefault(fold(name), name)) != name:
                raise ShardwrightError(
                    f"{rows.where(0)}: from here on, both {quote(other)} and {quote(name)} appear, which are one "
                    "column's name. Spell them alike, or rename one."
                )
            nested = nesting.flatten(array, name in batch.untyped)
            decimal = rows.reader.decimal_numbers
            seen.add_profile(
                profile.observe(name, nested, rows.where, in_train=in_train, decimal=decimal, list_values=name == label)
            )
        seen.add_counts(len(batch), len(batch) * in_train, list(batch.delimiter))
        seen.unread |= rows.reader.unread
        if rows.reader.same_columns:
            seen.add_header(Header(list(names), rows.reader.source.shown, in_train))

    def conclude(self) -> None:
        plan = self.plan
        if self.num_tasks():
            result = self._infer()
        else:
            assert plan.schema is not None
            result = Inferred(plan.schema, plan.options.decimal or ".", may_reject=True)
        result.schema.stored_features()  # Names that clash are refused here, before any shard is written.
        if plan.goal == "vocabulary":
            tokens = {name: spec for name, spec in result.schema.features.items() if spec.tokens}
            result = dataclasses.replace(result, schema=Schema(features=tokens), notes=[])
        self.job.note("schema", result.notes)
        save(self.job.path("schema.json"), result)
        if plan.goal == "schema":
            storage.write(plan.output, result.schema.to_json())
            self.job.end()

    def _infer(self) -> Inferred:
        plan, seen = self.plan, Observations()
        for unit in self.receipts():
            for column in unit.findings.profiles.values():
                seen.add_profile(column)
            for header in unit.headers:
                seen.add_header(header)
            seen.add_counts(unit.findings.rows, unit.findings.train_rows, unit.findings.delimiters)
            seen.ledger.merge(unit.ledger)
            seen.unread |= unit.unread
        if not seen.findings.rows and seen.ledger.first_fault and plan.options.on_bad_row == "stop":
            raise ShardwrightError(f"{seen.ledger.first_fault}. No row is good: check --format and --encoding.")
        if plan.options.on_bad_row == "skip" or not seen.findings.rows:
            seen.ledger.check(plan)
        schema = self._draft(seen.findings, list(seen.unread))
        _check_headers(schema, seen.headers)
        result = inference.infer(schema, seen.findings, plan.options, keeps_lengths=plan.is_inherited)
        if plan.options.group:
            columns = [column.name for column in seen.findings.profiles.values()]
            group = fold(selection.choose(columns, plan.options.group, "--group")[0])
            result.may_reject |= seen.findings.profiles[group].rows < seen.findings.rows
        return result

    def _draft(self, findings: Findings, unread: list[str]) -> Schema:
        plan, schema = self.plan, self.plan.schema
        # Spreadsheets save the empty columns around a table.
        columns = [p.name for p in findings.profiles.values() if p.rows or not UNNAMED.fullmatch(p.name)]
        label = selection.label_among(columns, plan.label)
        if schema is None:
            if plan.label and label is None:
                raise ShardwrightError(
                    f"--label {quote(plan.label)} is no column. {suggest(plan.label, columns + unread)}"
                )
            return selection.with_options(selection.draft(columns, unread, label, plan.options), plan.options)
        if plan.is_inherited and not plan.base and schema.label and not (label and findings.profiles[fold(label)].rows):
            return Schema(features={name: spec for name, spec in schema.features.items() if name != schema.label})
        return schema


def _check_headers(schema: Schema, headers: list[Header]) -> None:
    for name, spec in schema.features.items():
        for column in spec.columns(name):
            having = [header for header in headers if fold(column) in header.columns]
            lacking = [h for h in headers if h not in having and (h.in_train or name != schema.label)]
            if having and lacking:
                raise ShardwrightError(
                    f"{lacking[0].file}: there is no column {quote(column)}, and {having[0].file} has one. "
                    "Add it, or leave it out with --drop."
                )


class Count(Step[Tally]):
    name, title, receipt_type = "count", "Counting rows", Tally

    @classmethod
    def may_have_tasks(cls, plan: Plan) -> bool:
        return bool(plan.options.split or plan.options.shuffle)

    def num_tasks(self) -> int:
        is_known = not (inferred(self.job).may_reject or self.plan.options.stratify)
        if self.plan.options.stratify:
            _check_classes(inferred(self.job).schema)
        return len(self.job.identity.units) if self.may_have_tasks(self.plan) and not is_known else 0

    def work(self, task: int) -> Tally:
        tally = Tally()
        for rows in typed_reader(self.job).read(self.job.identity.units[task]):
            tally.add(rows, self.plan)
        return tally

    def conclude(self) -> None:
        result = Division()
        if self.may_have_tasks(self.plan):
            tallies = self.receipts() if self.num_tasks() else (seen.tally for seen in Infer(self.job).receipts())
            result = splitting.divide(self.plan, list(tallies))
        save(self.job.path("division.json"), result)


def _check_classes(schema: Schema) -> None:
    label = schema.features[schema.label] if schema.label else None
    if label is None or label.shape or (label.dtype or "").startswith(("float", "bytes")):
        raise ShardwrightError("--stratify needs a label that is one class a row. Leave it out, or check --label.")
