"""A transform's output as staged rows. Each frame holds what a reader would have said about the same rows."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pydantic

from shardwright.pipelines.build.plans import RowPlan
from shardwright.pipelines.build.source_rows import SourceRows
from shardwright.pipelines.engine.job import Job, load
from shardwright.pipelines.readers import registry
from shardwright.pipelines.readers.base import ReadContext
from shardwright.pipelines.readers.columnar import flat_columns
from shardwright.pipelines.readers.staged import frames
from shardwright.pipelines.readers.staged.frames import StagedFile
from shardwright.schemas.columns.rows import BadRow, RowBatch
from shardwright.schemas.io import storage
from shardwright.schemas.kernels import buffers

TRANSFORM = "transform"
"""The step's name."""


class TransformedUnit(NamedTuple):
    file: StagedFile
    digests: dict[int, int]
    """Unless the user vouches for the transform, the sum of the hashes of the rows that it made of each source."""


def transform_folder(job: Job[RowPlan]) -> str:
    """A rerun may use the rows only if the user vouches that the transform would give them again."""
    return job.attempt_path(TRANSFORM) if job.plan.checks_transform else job.path(TRANSFORM)


def transformed_unit(job: Job[RowPlan], unit: int) -> TransformedUnit:
    return load(storage.join(transform_folder(job), f"tasks/{unit}.json"), TransformedUnit)


class _FrameFacts(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(defer_build=True)

    source: int
    split: str | None
    span: tuple[int, int]
    added: int
    has_copies: bool
    bad: list[BadRow]
    skipped: dict[str, int]
    notes: list[str]
    row_names: frozenset[str]
    class_names: dict[str, list[str]]


def as_frame(rows: SourceRows) -> pa.RecordBatch:
    """The first column holds the positions, and the schema's metadata holds the rest."""
    batch = rows.batch
    facts = _FrameFacts(
        source=rows.source,
        split=batch.split,
        span=rows.span,
        added=rows.added,
        has_copies=rows.has_copies,
        bad=batch.bad,
        skipped=batch.skipped,
        notes=batch.notes,
        row_names=batch.row_names,
        class_names=batch.class_names,
    )
    arrays = [pa.array(batch.positions), *batch.columns.values()]
    return pa.record_batch(arrays, ["position", *batch.columns], metadata={"facts": facts.model_dump_json()})


def read_transformed(job: Job[RowPlan], unit: int, context: ReadContext) -> Iterator[SourceRows]:
    staged = transformed_unit(job, unit).file
    read = (
        (_FrameFacts.model_validate_json(frame.schema.metadata[b"facts"]), frame)
        for _, frame in frames.read_frames(storage.join(transform_folder(job), staged.path), staged.num_bytes)
    )
    for source, of_source in itertools.groupby(read, key=lambda pair: pair[0].source):
        # The source's own reader opens no file here. It says how to name a row, and what its numbers mean.
        reader = registry.reader_for(job.plan.sources[source], context)
        for facts, frame in of_source:
            columns, positions = flat_columns(frame.remove_column(0), reader), buffers.numbers_of(frame.column(0))
            batch = RowBatch(columns, positions, facts.bad, facts.skipped, split=facts.split, notes=facts.notes)
            batch.row_names, batch.class_names = facts.row_names, facts.class_names
            yield SourceRows(source, reader, batch, facts.span, facts.added, facts.has_copies)
