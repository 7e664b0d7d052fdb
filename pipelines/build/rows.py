"""The rows of one unit, as every pass sees them: read, labelled, cut into sentences, typed and accounted for."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from shardwright.pipelines.build.plans import RowPlan
from shardwright.pipelines.columns import conversion
from shardwright.pipelines.columns.conversion import FeatureBatch
from shardwright.pipelines.core import digests
from shardwright.pipelines.core.ledger import RowLedger
from shardwright.pipelines.core.names import TEXT
from shardwright.pipelines.core.schema import Schema
from shardwright.pipelines.dataset.identify import IDENTITY
from shardwright.pipelines.engine.job import Job
from shardwright.pipelines.readers import registry
from shardwright.pipelines.readers.base import BadRow, Reader, RowBatch
from shardwright.pipelines.readers.labels import labelled_batches
from shardwright.pipelines.text.sentences import split_sentences
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io import storage


def num_units(job: Job[RowPlan]) -> int:
    """Every pass over the rows has a task for each unit."""
    return len(IDENTITY.load(job).units)


@dataclass
class SourceRows:
    """A batch of good rows, with the file that they came from."""

    source: int
    reader: Reader
    batch: RowBatch
    typed: FeatureBatch = field(default_factory=FeatureBatch)
    """The same rows as features, in the passes that have a complete schema."""

    @property
    def split(self) -> str:
        """The rows' split before the `split` option divides train."""
        return self.batch.split or self.reader.source.split

    def where(self, row: int) -> str:
        return self.reader.where(self.reader.source.shown, int(self.batch.positions[row]))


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
        for rows in self._read_files(unit):
            batch = rows.batch
            self.ledger.read += len(batch) + len(batch.bad) + sum(batch.skipped.values())
            self.ledger.skip(batch.skipped)
            if self.schema and len(batch):
                rows.typed = conversion.convert(
                    batch, self.schema, self.decimal, needs_label=rows.split == TRAIN, group=self.job.plan.options.group
                )
            for bad in sorted(batch.bad, key=lambda bad: bad.position):
                self._reject(rows, bad)
            if len(batch):
                yield rows

    def _read_files(self, unit: int) -> Iterator[SourceRows]:
        plan = self.job.plan
        context = plan.read_context(self.schema)
        for part in IDENTITY.load(self.job).units[unit]:
            source = plan.sources[part.source]
            reader = registry.reader_for(source, context)
            for batch in labelled_batches(reader, part):
                if plan.options.sentences:
                    sentences, parents = split_sentences(batch.columns.pop(TEXT))
                    batch.keep(parents)
                    batch.columns[TEXT] = sentences
                yield SourceRows(part.source, reader, batch)
            if storage.size(source.path) != source.num_bytes:
                raise digests.changed(source)

    def _reject(self, rows: SourceRows, bad: BadRow) -> None:
        where = rows.reader.where(rows.reader.source.shown, bad.position)
        if self.stops and self.job.plan.options.on_bad_row == "stop":
            raise ShardwrightError(bad.explain(where))
        self.ledger.rejected += 1
        self.ledger.first_fault = self.ledger.first_fault or bad.describe(where)
        if self.reject:
            fields = {"file": rows.reader.source.name, "line": bad.position, "column": bad.column}
            fields |= {"reason": bad.reason, "text": bad.text}
            self.reject(json.dumps({k: v for k, v in fields.items() if v is not None}).encode() + b"\n")
