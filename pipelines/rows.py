"""The rows of one unit, as every pass sees them: read, labelled, cut into sentences, typed and accounted for."""

import collections
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from shardwright.pipelines import digests, readers
from shardwright.pipelines.columns import conversion
from shardwright.pipelines.columns.conversion import Typed
from shardwright.pipelines.columns.schema import Schema
from shardwright.pipelines.job import Plan
from shardwright.pipelines.readers.base import Batch, Reader
from shardwright.pipelines.readers.labels import labelled_batches
from shardwright.pipelines.readers.text import TEXT
from shardwright.pipelines.text.sentences import split_sentences
from shardwright.pipelines.units import Unit
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io import storage


@dataclass
class Ledger:
    """What became of the rows that were read."""

    read: int = 0
    rejected: int = 0
    skipped: dict[str, int] = field(default_factory=dict)
    first_fault: str | None = None

    def skip(self, reasons: dict[str, int]) -> None:
        self.skipped = dict(collections.Counter(self.skipped) + collections.Counter(reasons))

    def merge(self, other: "Ledger") -> None:
        self.read += other.read
        self.rejected += other.rejected
        self.skip(other.skipped)
        self.first_fault = self.first_fault or other.first_fault

    def check(self, plan: Plan) -> None:
        """Refuse an input with no good row, or with too many bad ones."""
        rows, most_bad = self.read - sum(self.skipped.values()), plan.options.max_bad_share
        if self.rejected and (self.rejected > most_bad * rows or self.rejected == rows):
            raise ShardwrightError(
                f"{self.rejected:,} of {rows:,} rows are bad, and --max-bad-share allows {most_bad:g}. "
                f"Fix them, or raise it. The first: {self.first_fault}."
            )
        if not rows:
            others = " or in any other input" * (len(plan.sources) > 1)
            raise ShardwrightError(f"{plan.sources[0].shown}: there are no rows in it{others}. Check the paths.")


@dataclass
class Rows:
    """Good rows of one file."""

    source: int
    reader: Reader
    split: str
    """Before `--split` divides the rows of train."""
    batch: Batch
    typed: Typed

    def where(self, row: int) -> str:
        return self.reader.where(self.reader.source.shown, int(self.batch.positions[row]))


@dataclass
class RowReader:
    plan: Plan
    schema: Schema | None = None
    """Complete, or None for a pass that looks at the columns as they are."""
    decimal: str = "."
    stops: bool = True
    """Whether a bad row raises, if the options say that it should."""
    reject: Callable[[bytes], object] | None = None
    """Takes each line of the rejects file."""
    ledger: Ledger = field(default_factory=Ledger)

    def read(self, unit: Unit) -> Iterator[Rows]:
        context = self.plan.context()
        for piece in unit:
            source = self.plan.sources[piece.source]
            reader = readers.reader_for(source, context)
            for batch in labelled_batches(reader, piece):
                rows = self._prepare(Rows(piece.source, reader, batch.split or source.split, batch, Typed()))
                if len(rows.batch):
                    yield rows
            if storage.size(source.path) != source.num_bytes:
                raise digests.changed(source)

    def _prepare(self, rows: Rows) -> Rows:
        batch, options = rows.batch, self.plan.options
        if options.sentences:
            sentences, parents = split_sentences(batch.columns.pop(TEXT))
            batch.keep(parents)
            batch.columns[TEXT] = sentences
        self.ledger.read += len(batch) + len(batch.bad) + sum(batch.skipped.values())
        self.ledger.skip(batch.skipped)
        if self.schema and len(batch):
            rows.typed = conversion.convert(
                batch, self.schema, self.decimal, needs_label=rows.split == TRAIN, group=options.group
            )
        for bad in sorted(batch.bad, key=lambda bad: bad.position):
            where = rows.reader.where(rows.reader.source.shown, bad.position)
            if self.stops and options.on_bad_row == "stop":
                raise ShardwrightError(bad.explain(where))
            self.ledger.rejected += 1
            self.ledger.first_fault = self.ledger.first_fault or bad.describe(where)
            if self.reject:
                fields = {"file": rows.reader.source.name, "line": bad.position, "column": bad.column}
                fields |= {"reason": bad.reason, "text": bad.text}
                self.reject(json.dumps({k: v for k, v in fields.items() if v is not None}).encode() + b"\n")
        return rows
