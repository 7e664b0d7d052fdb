"""The rows of one partition, as every pass sees them: read, transformed, typed and accounted for."""

import contextlib
import dataclasses
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from shardwright.pipelines.build import media_columns, media_rows
from shardwright.pipelines.build.row_plans import RowPlan
from shardwright.pipelines.build.source_rows import SourceRows, read_files, row_text
from shardwright.pipelines.build.stage import Map, Selection, stages_of
from shardwright.pipelines.columns.times import READINGS, Reading, read_times
from shardwright.pipelines.core.row_counts import RowCounter
from shardwright.pipelines.engine.job import Artifact, Job
from shardwright.pipelines.readers import base
from shardwright.schemas.columns import cells
from shardwright.schemas.columns.row_batch import BadRow, RowBatch
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.features import conversion
from shardwright.schemas.features.conversion import separate_cells
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.text.cells import fold_name

TIME_READING = Artifact[Reading]("time-reading", Reading)  # type: ignore[arg-type]

_ALIKE_ROWS = 100
"""If this many rows of a file are bad, and none is good, the fault lies in how it is read and not in one row."""
_MAX_BATCH_ROWS = 256


class WrongGuessError(Exception):
    """Some rows do not fit a schema that was guessed from others."""


@dataclass
class RowReader:
    """Reads partitions, and keeps count of their rows."""

    job: Job[RowPlan]
    schema: Schema | None = None
    """The complete schema, or None for a pass that looks at the columns as they are."""
    decimal: str = "."
    stops: bool = True
    """Whether a bad row raises, if the options say that it should."""
    selections: Sequence[Selection] = ()
    encodes_media: bool = False
    """Whether the pass needs the stored values of images and audio. Otherwise they stay names, or files as given."""
    only_counts: bool = False
    keeps_codes: bool = False
    """As in `conversion.convert`."""
    reject: Callable[[bytes], object] | None = None
    """Takes each line of the rejects file."""
    list_drops: Callable[[SourceRows], None] | None = None
    """Takes each batch that has dropped rows."""
    observer: Callable[[SourceRows], None] | None = None
    """If the schema is only a guess, this takes each batch as it is. A bad row then raises `WrongGuessError`."""
    row_counts: RowCounter = field(default_factory=RowCounter)
    bare_headers: dict[frozenset[str], str] = field(default_factory=dict)
    """The columns of batches that had a header and no row, each with the first such file."""

    def read(self, partition: int) -> Iterator[SourceRows]:
        """Yield the partition's good rows."""
        plan = self.job.plan
        only_counts = self.only_counts and plan.options.on_bad_row == "stop"
        schema = None if self.observer else self.schema
        context = dataclasses.replace(plan.read_context(schema), only_counts=only_counts)
        batches = read_files(self.job, partition, context)
        for stage in stages_of(Map, self.job):
            batches = stage.apply(partition, batches, context)
        batches, last_good_source = self._converted(batches), None
        selectors = [selection.selector(partition) for selection in self.selections]
        for rows in batches:
            if rows.batch.bad and self.observer:
                raise WrongGuessError
            if rows.batch.bad and self.stops and plan.options.on_bad_row == "stop":
                raise self._error(rows, batches, follows_good_rows=last_good_source == rows.source and not rows.joined)
            self.account_for(rows)
            for select in selectors:
                if count := len(rows.batch):
                    select(rows)
                    self.row_counts.deselected += count - len(rows.batch)
            if len(rows.batch):
                last_good_source = rows.source
                yield rows
            for dropped in rows.dropped:
                self.row_counts.skip({dropped.reason: len(dropped.positions)})
            if rows.dropped and self.list_drops:
                self.list_drops(rows)

    def _converted(self, batches: Iterator[SourceRows]) -> Iterator[SourceRows]:
        plan, schema = self.job.plan, self.schema
        # If a bad file stops the job, it can wait for the pass that writes. If it is skipped, every pass must know it.
        needs_files = self.encodes_media or plan.options.on_bad_row == "skip"
        if not (schema and needs_files and (row_bytes := media_columns.row_bytes(schema, plan))):
            return map(self._checked, batches)
        note = self.row_counts.note if self.encodes_media else None

        def convert_media(rows: SourceRows) -> None:
            media_rows.convert(rows, schema, plan, note, self.job.threads)

        return (self._checked(part, convert_media) for rows in batches for part in _in_small_batches(rows, row_bytes))

    def _checked(self, rows: SourceRows, convert_media: Callable[[SourceRows], None] = lambda _: None) -> SourceRows:
        """Convert the rows, and put the bad ones in order."""
        batch, options, rows.decimal = rows.batch, self.job.plan.options, self.decimal
        separate_cells(batch, options.separators)
        with_bad_rows = RowBatch(batch.columns, batch.positions)
        with cells.parsing_once() if self.observer else contextlib.nullcontext():
            if self.observer:
                self.observer(rows)
            if self.schema and len(batch):
                self._add_features(rows, self.schema)
                convert_media(rows)
                if options.time:
                    self._add_times(rows, options.time)
        batch.bad = [
            bad
            if rows.can_locate(bad.position)
            else bad._replace(text=row_text(with_bad_rows, bad.position) or bad.text)
            for bad in sorted(batch.bad, key=lambda bad: bad.position)
        ]
        return rows

    def _add_features(self, rows: SourceRows, schema: Schema) -> None:
        options = self.job.plan.options
        needs_label = rows.split == TRAIN and not (self.job.plan.label_is_optional or options.window)
        rows.typed = conversion.convert(
            rows.batch, schema, self.decimal, needs_label=needs_label, group=options.group, keeps_codes=self.keeps_codes
        )

    def _add_times(self, rows: SourceRows, column: str) -> None:
        """Only the rows of train are divided, so only they must have a time, unless all are cut into windows."""
        values = rows.column(column)
        rows.times = read_times(values, self.decimal)[READINGS.index(TIME_READING.load(self.job))]
        if (rows.split != TRAIN and not self.job.plan.options.window) or not (is_bad := np.isnan(rows.times)).any():
            return
        remedy, bad = f"Give {option('time')} a column of times", []
        for row in np.flatnonzero(is_bad).tolist():
            reason = "the time is missing"
            if value := values[row].as_py():
                reason = f"{quote(value)} is neither a number nor a date such as 2024-12-31 or 2024-12-31T23:59+01:00"
            bad.append(BadRow(int(rows.batch.positions[row]), reason, column, common_remedy=remedy))
        rows.batch.bad = [*rows.batch.bad, *bad]
        rows.keep(np.flatnonzero(~is_bad))

    def account_for(self, rows: SourceRows) -> None:
        batch, row_counts = rows.batch, self.row_counts
        row_counts.read += len(batch) + len(batch.bad) + sum(batch.skipped.values())
        row_counts.read += sum(len(dropped.positions) for dropped in rows.dropped)
        row_counts.added += rows.added
        row_counts.rejected += len(batch.bad)
        row_counts.skip(batch.skipped)
        for note in batch.notes:
            row_counts.note(note, rows.reader.source.display_path, len(rows.joined.sources) if rows.joined else 1)
        if batch.bad and not row_counts.first_fault:
            first = batch.bad[0]
            row_counts.first_fault = first.describe(_where(rows, first))
            row_counts.common_remedy = self._remedy_for_all(first)
        if not (len(batch) or batch.bad) and batch.untyped:
            self.bare_headers.setdefault(frozenset(map(fold_name, batch.columns)), rows.reader.source.display_path)
        if self.reject:
            for bad in batch.bad:
                _write_reject(rows, bad, self.reject)

    def _error(self, rows: SourceRows, later: Iterator[SourceRows], follows_good_rows: bool) -> ShardwrightError:
        """The error for a batch's first bad row. It reads on a little, to tell one bad row from a misread file."""
        rows.origin(rows.batch.bad[0].position)[0].check_unchanged()
        first, num_bad, has_good_row = rows.batch.bad[0], 0, follows_good_rows
        with contextlib.suppress(ShardwrightError):
            for each in itertools.takewhile(lambda each: each.source == rows.source, itertools.chain([rows], later)):
                num_bad += each.count_in_file_of(first.position, np.array([bad.position for bad in each.batch.bad]))
                has_good_row = has_good_row or each.count_in_file_of(first.position, each.batch.positions) > 0
                if has_good_row or num_bad >= _ALIKE_ROWS:
                    break
        if has_good_row or num_bad < 2:
            return ShardwrightError(first.explain(_where(rows, first)))
        first = first._replace(common_remedy=self._remedy_for_all(first))
        return ShardwrightError(first.explain_all(_where(rows, first), num_bad))

    def _remedy_for_all(self, bad: BadRow) -> str:
        plan = self.job.plan
        if bad.column is not None and not bad.common_remedy and plan.is_inherited:
            return (
                "These rows do not fit the dataset's features. Prepare all the files in one job, without "
                f"{option('like')}, or with {option('overwrite', True)} in place of {option('append', True)}"
            )
        if bad.column is not None and not bad.common_remedy and plan.has_schema_file:
            return f"Change the feature's type with {option('types')} or in the schema, or remove the feature there"
        return bad.remedy_for_all()


def _where(rows: SourceRows, bad: BadRow) -> str:
    which_row = f": the row {bad.text}" if bad.text and not rows.can_locate(bad.position) else ""
    return rows.locate(bad.position) + which_row


def _write_reject(rows: SourceRows, bad: BadRow, write: Callable[[bytes], object]) -> None:
    source, line = rows.origin(bad.position)
    first, last = rows.span if bad.position < 0 else (line or None, None)
    fields = {"file": source.name, "line": first, "last_line": last, "column": bad.column}
    fields |= {"reason": bad.reason, "text": bad.text}
    write(json.dumps({name: value for name, value in fields.items() if value is not None}).encode() + b"\n")


def _in_small_batches(rows: SourceRows, row_bytes: int) -> Iterator[SourceRows]:
    """Cut a batch, whose names may stand for gigabytes. The first part carries the batch's counts and notes."""
    batch, size = rows.batch, min(base.BATCH_BYTES // row_bytes + 1, _MAX_BATCH_ROWS)
    for start in range(0, max(len(batch), 1), size):
        columns = {name: column.slice(start, size) for name, column in batch.columns.items()}
        part = dataclasses.replace(batch, columns=columns, positions=batch.positions[start : start + size])
        if start:
            part.bad, part.skipped, part.notes = [], {}, []
            yield dataclasses.replace(rows, batch=part, added=0, dropped=[])
        else:
            yield dataclasses.replace(rows, batch=part)
