"""The rows of one unit, as every pass sees them: read, transformed, typed and accounted for."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from shardwright.pipelines.build.plans import RowPlan
from shardwright.pipelines.build.source_rows import SourceRows, read_files, row_text
from shardwright.pipelines.build.transform.output import read_transformed
from shardwright.pipelines.columns import conversion
from shardwright.pipelines.core.ledger import RowLedger
from shardwright.pipelines.core.schema import Schema
from shardwright.pipelines.engine.job import Job
from shardwright.pipelines.readers.base import BadRow, RowBatch
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format.naming import TRAIN


@dataclass
class RowReader:
    """Reads units, and keeps the ledger of their rows."""

    job: Job[RowPlan]
    schema: Schema | None = None
    """The complete schema, or None for a pass that looks at the columns as they are."""
    decimal: str = "."
    stops: bool = True
    """Whether a bad row raises, if the options say that it should."""
    reject: Callable[[bytes], object] | None = None
    """Takes each line of the rejects file."""
    ledger: RowLedger = field(default_factory=RowLedger)

    def read(self, unit: int) -> Iterator[SourceRows]:
        """Yield the unit's good rows."""
        plan = self.job.plan
        read = read_transformed if plan.transform else read_files
        for rows in read(self.job, unit, plan.read_context(self.schema)):
            batch = rows.batch
            self.ledger.read += len(batch) + len(batch.bad) + sum(batch.skipped.values())
            self.ledger.added += rows.added
            self.ledger.skip(batch.skipped)
            with_bad_rows = RowBatch(batch.columns, batch.positions)
            if self.schema and len(batch):
                rows.typed = conversion.convert(
                    batch, self.schema, self.decimal, needs_label=rows.split == TRAIN, group=plan.options.group
                )
            for bad in sorted(batch.bad, key=lambda bad: bad.position):
                text = None if rows.can_locate(bad.position) else row_text(with_bad_rows, bad.position)
                self._reject(rows, bad._replace(text=text or bad.text), f": the row {text}" if text else "")
            if len(batch):
                yield rows

    def _reject(self, rows: SourceRows, bad: BadRow, which_row: str) -> None:
        where = rows.locate(bad.position) + which_row
        if self.stops and self.job.plan.options.on_bad_row == "stop":
            raise ShardwrightError(bad.explain(where))
        self.ledger.rejected += 1
        self.ledger.first_fault = self.ledger.first_fault or bad.describe(where)
        if self.reject:
            first, last = rows.span if bad.position < 0 else (bad.position, None)
            fields = {"file": rows.reader.source.name, "line": first, "last_line": last, "column": bad.column}
            fields |= {"reason": bad.reason, "text": bad.text}
            self.reject(json.dumps({k: v for k, v in fields.items() if v is not None}).encode() + b"\n")
