"""Reading the input files of one partition, with their labels attached and their text cut into sentences."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import pyarrow as pa

from shardwright.pipelines.build.row_plans import RowPlan
from shardwright.pipelines.columns.times import Times
from shardwright.pipelines.core.documents import RowLocations
from shardwright.pipelines.core.names import TEXT
from shardwright.pipelines.core.sources import FileRange, Source, map_sources
from shardwright.pipelines.dataset.identify import IDENTITY
from shardwright.pipelines.engine.job import Job
from shardwright.pipelines.engine.step import Step
from shardwright.pipelines.readers import registry
from shardwright.pipelines.readers.base import ReadContext, Reader
from shardwright.pipelines.readers.labels import labelled_batches
from shardwright.pipelines.readers.small_files import JoinedFiles, joined_or_alone
from shardwright.pipelines.text.sentences import split_sentences
from shardwright.schemas.columns.row_batch import RowBatch
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.features.conversion import FeatureBatch
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.io import storage
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Ints
from shardwright.schemas.text.cells import fold_name

P = TypeVar("P", bound=RowPlan)
R = TypeVar("R")

_MAX_ROW_TEXT_LENGTH = 200


def num_partitions(job: Job[RowPlan]) -> int:
    return len(IDENTITY.load(job).partitions)


def num_given_partitions(job: Job[RowPlan]) -> int:
    """The same with the partitions of an append's inputs that the dataset has already, which follow the others."""
    return num_partitions(job) + len(IDENTITY.load(job).known_partitions)


class RowPass(Step[P, R]):
    """A pass over the rows, which has a task for each partition."""

    def num_tasks(self) -> int:
        return num_partitions(self.job) if self.may_have_tasks(self.plan) else 0


@dataclass
class Dropped:
    """Some good rows of a batch that a stage left out, all for one reason."""

    reason: str
    positions: Ints
    """A row that cannot be traced to its line has a negative one."""
    counterparts: Ints | None = None
    """For each, the location of the row that it repeats, as `drop_lists` numbers them."""
    similarities: np.ndarray | None = None
    example: Callable[[int], tuple[str, str | None]] | None = None
    """Gives the text of one of them, and of its counterpart, for the report."""


@dataclass
class SourceRows:
    """A batch of rows, with the file that they came from."""

    source: int
    reader: Reader
    batch: RowBatch
    span: tuple[int, int] = (0, 0)
    """The first and last position of the rows that a transform made these from.

    A row that could not be traced to one of them has a negative position, which is unique in the batch.
    """
    added: int = 0
    """The rows that a transform added."""
    has_copies: bool = False
    """Whether a transform made several rows of one, which must stay in one split. They are next to each other."""
    decimal: str = "."
    times: Times | None = None
    """Each row's time, if the rows are split by it, in the passes that have a complete schema."""
    typed: FeatureBatch = field(default_factory=FeatureBatch)
    """The same rows as features, in the passes that have a complete schema."""
    joined: JoinedFiles | None = None
    """The small files that the rows came from, if they were read as one. `source` is then the first of them."""
    ordinals: Ints | None = None
    """If a selection dropped rows, each row's number among all good rows, so that a gap shows where one was."""
    clusters: Ints | None = None
    """If the rows are split by cluster, a number that only the rows of one cluster share."""
    dropped: list[Dropped] = field(default_factory=list)
    """The row reader counts and lists these once the batch has been used, so an encoder may still add to them."""

    @property
    def split(self) -> str:
        """The rows' split before the `split` option divides train."""
        return self.batch.split or self.reader.source.split

    def column(self, name: str) -> pa.Array:
        """A column as it was read, or nulls if these rows lack it."""
        found = (array for each, array in self.batch.columns.items() if fold_name(each) == fold_name(name))
        return next(found, pa.nulls(len(self.batch)))

    def known_ids(self, plan: RowPlan, schema: Schema, rows: Ints) -> dict[str, list[pa.Array]]:
        """As in `Encoders`, for the rows with these indices."""
        if not (plan.id_columns and plan.vocabulary):
            return {}
        texts = {name: schema.features[name].columns(name)[0] for name in schema.tokens}
        return {
            name: [self.column(column).take(rows) for column in plan.id_columns[text]]
            for name, text in texts.items()
            if text in plan.id_columns
        }

    def keep(self, rows: Ints) -> None:
        """Keep only the rows with these indices."""
        self.batch.keep(rows)
        self.typed = self.typed.take(rows)
        self.times = None if self.times is None else self.times[rows]
        self.ordinals = None if self.ordinals is None else self.ordinals[rows]

    def drop(self, rows: Ints, reason: str) -> None:
        """Leave out the rows with these indices."""
        if len(rows):
            self.dropped.append(Dropped(reason, self.batch.positions[rows]))
            self.keep(np.delete(np.arange(len(self.batch)), rows))

    def where(self, row: int) -> str:
        return self.locate(int(self.batch.positions[row]))

    def locate(self, position: int) -> str:
        if position < 0:
            return self.locate_range(*self.span)
        source, position = self.origin(position)
        return self.reader.where(source.display_path, position)

    def origin(self, position: int) -> tuple[Source, int]:
        """The file of the row at a position, and the row's position in that file."""
        if self.joined is None:
            return self.reader.origin(position)
        (file,), (line,) = self.joined.locate(np.array([position]))
        return self.joined.sources[file], int(line)

    def named_file(self, row: int, name: str, folder: str | None) -> Source | str:
        """As `Reader.named_file`."""
        position = int(self.batch.positions[row])
        beside = storage.parent(self.origin(position)[0].path) if self.joined else None
        return self.reader.named_file(position, name, folder or beside)

    def count_in_file_of(self, position: int, positions: Ints) -> int:
        """How many of some rows are in the same file as the row at `position`."""
        if self.joined is None:
            return len(positions)
        files, _ = self.joined.locate(np.append(positions, position).astype(np.int64))
        return int((files[:-1] == files[-1]).sum())

    def locations(self, rows: Ints | slice, ordinals: Ints) -> RowLocations:
        positions = self.batch.positions[rows]
        files, lines = self.joined.locate(positions) if self.joined else (np.zeros_like(positions), positions)
        return RowLocations(files + self.source, lines, ordinals)

    def locate_range(self, first: int, last: int) -> str:
        return self.reader.where(self.reader.source.display_path, first, last)

    def can_locate(self, position: int) -> bool:
        """Whether `locate` leads a user to the very row."""
        return position > 0 and self.reader.has_positions


def row_text(batch: RowBatch, position: int) -> str | None:
    """The values of the row at a position, for a message about a row that cannot be located."""
    for row in np.flatnonzero(batch.positions == position)[:1].tolist():
        values = {name: buffers.shown_value(column, row) for name, column in batch.columns.items()}
        text = json.dumps(values, default=str, ensure_ascii=False)
        return text[:_MAX_ROW_TEXT_LENGTH] + "..." * (len(text) > _MAX_ROW_TEXT_LENGTH)
    return None


def read_files(job: Job[RowPlan], partition: int, context: ReadContext) -> Iterator[SourceRows]:
    identity = IDENTITY.load(job)
    for file_range in (identity.partitions + identity.known_partitions)[partition]:
        for part in joined_or_alone(job.plan.sources, file_range, context):
            for rows in _rows_of(part, job.plan, context):
                if context.options.sentences and len(rows.batch):
                    sentences, parents = split_sentences(rows.batch.columns.pop(TEXT))
                    rows.batch.keep(parents)
                    rows.batch.columns[TEXT] = sentences
                yield rows


def _rows_of(part: FileRange | JoinedFiles, plan: RowPlan, context: ReadContext) -> Iterator[SourceRows]:
    """The last batch has no rows, and holds the reader's notes."""
    if isinstance(part, JoinedFiles):
        index, reader, joined, batches = part.first_source, part.reader, part, iter(part.batches)
    else:
        reader = registry.reader_for(plan.sources[part.source], context)
        index, joined, batches = part.source, None, labelled_batches(reader, part)
    try:
        yield from (SourceRows(index, reader, batch, joined=joined) for batch in batches)
    except ShardwrightError:
        reader.source.check_unchanged()  # A file that is being written may well look damaged.
        raise
    list(map_sources(Source.check_unchanged, joined.sources if joined else [reader.source]))
    if (joined or (isinstance(part, FileRange) and part.start == 0)) and (notes := reader.notes()):
        yield SourceRows(index, reader, RowBatch(notes=notes), joined=joined)
