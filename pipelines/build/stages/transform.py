"""The user's transform. One pass calls its functions and keeps their rows, so no later pass calls them again.

A function sees only the user's own columns, since a hidden column of row numbers would break any function that builds a
new batch. The rows that it returns are traced to their lines by the values that it left unchanged.
"""

import collections
import dataclasses
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from shardwright.pipelines.build.input_types import INPUT_TYPES, FindInputTypes, typed_batch
from shardwright.pipelines.build.row_plans import RowPlan
from shardwright.pipelines.build.source_rows import Dropped, SourceRows, num_given_partitions, read_files
from shardwright.pipelines.build.stage import Map
from shardwright.pipelines.core import user_code
from shardwright.pipelines.core.request import Request
from shardwright.pipelines.core.row_counts import DROPPED
from shardwright.pipelines.core.user_code import LoadedTransform
from shardwright.pipelines.dataset.draft import ManifestDraft
from shardwright.pipelines.dataset.identify import discard_stale_work
from shardwright.pipelines.engine.job import Job, job_cache, load
from shardwright.pipelines.engine.step import Step
from shardwright.pipelines.readers import arrow_batches, registry, staging
from shardwright.pipelines.readers.arrow_batches import row_hashes
from shardwright.pipelines.readers.base import ReadContext
from shardwright.pipelines.readers.columnar import flat_columns
from shardwright.pipelines.readers.staging import StagedFile
from shardwright.schemas.columns.row_batch import BadRow, RowBatch
from shardwright.schemas.errors import ShardwrightError, option, printable, quote
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io import storage
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Ints

UNKNOWN = -1
_MAX_KEY_COLUMNS = 16
"""More columns seldom tell more rows apart, and each costs two passes."""
_MAX_SHOWN_COLUMNS = 30
TRANSFORM = "transform"
"""The step's name."""


class Lineage(NamedTuple):
    parents: Ints
    """For each row that was returned, the index of the row that it came from, or `UNKNOWN`."""
    dropped: int
    added: int


def _trace_lineage(given: pa.RecordBatch, returned: pa.RecordBatch) -> Lineage:
    """If some rows cannot be traced, only the difference between the two row counts is dropped or added."""
    parents = _parents(given, returned)
    survivors = min(len(given), len(returned)) if (parents == UNKNOWN).any() else len(np.unique(parents))
    return Lineage(parents, len(given) - survivors, len(returned) - survivors)


def _parents(given: pa.RecordBatch, returned: pa.RecordBatch) -> Ints:
    before = dict(zip(given.schema.names, given.columns, strict=True))
    pairs = [
        (before[name], column)
        for name, column in zip(returned.schema.names, returned.columns, strict=True)
        if name in before and before[name].type == column.type and _can_be_key(column.type)
    ][:_MAX_KEY_COLUMNS]
    same_length = len(given) == len(returned)
    if not len(returned) or (same_length and all(old.equals(new) for old, new in pairs)):
        return np.arange(len(returned))
    old_keys, new_keys, is_complete = _keys(pairs, len(given), len(returned))
    if same_length and (old_keys == new_keys).all():
        return np.arange(len(returned))
    old_counts, new_counts = (np.bincount(keys, minlength=len(given)) for keys in (old_keys, new_keys))
    # A key is the index of the first row that has it, which is the answer if no other row has it.
    parents = np.where(old_counts[new_keys] == 1, new_keys, UNKNOWN)
    if is_complete:
        # Rows that are equal in every column, and that all came through, are taken to have kept their order.
        intact = old_counts == new_counts
        old_rows, new_rows = (np.argsort(keys, kind="stable") for keys in (old_keys, new_keys))
        parents[new_rows[intact[new_keys[new_rows]]]] = old_rows[intact[old_keys[old_rows]]]
    return parents


def _can_be_key(kind: pa.DataType) -> bool:
    return (pa.types.is_primitive(kind) and not pa.types.is_float16(kind)) or kind in (pa.string(), pa.binary())


def _keys(pairs: list[tuple[pa.Array, pa.Array]], old_count: int, new_count: int) -> tuple[Ints, Ints, bool]:
    """Number the rows on both sides by the columns in which every returned row matches some given row.

    Returns the two arrays of keys, and whether every column could be used.
    """
    old_keys, new_keys = pa.array(np.zeros(old_count, np.int64)), pa.array(np.zeros(new_count, np.int64))
    is_complete = bool(pairs)
    for old, new in pairs:
        old_joint = pc.add(pc.multiply(old_keys, old_count), pc.index_in(old, old))
        new_joint = pc.add(pc.multiply(new_keys, old_count), pc.index_in(new, old))
        matches = pc.index_in(new_joint, old_joint)
        if matches.null_count:
            is_complete = False
            continue
        old_keys, new_keys = pc.index_in(old_joint, old_joint).cast(pa.int64()), matches.cast(pa.int64())
        if pc.max(pc.subtract(pa.array(np.arange(old_count)), old_keys)).as_py() == 0:  # Every row has its own key.
            break
    return buffers.numbers_of(old_keys), buffers.numbers_of(new_keys), is_complete


class _TransformedPartition(NamedTuple):
    file: StagedFile
    digests: dict[int, int]
    """Unless the user vouches for the transform, the sum of the hashes of the rows that it made of each source."""


def _transform_folder(job: Job[RowPlan]) -> str:
    """A rerun may use the rows only if the user vouches that the transform would give them again."""
    return job.attempt_path(TRANSFORM) if job.plan.checks_transform else job.path(TRANSFORM)


def transformed_partition(job: Job[RowPlan], partition: int) -> _TransformedPartition:
    return load(storage.join(_transform_folder(job), f"tasks/{partition}.json"), _TransformedPartition)


class _FrameFacts(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(defer_build=True)

    source: int
    split: str | None
    span: tuple[int, int]
    added: int
    has_copies: bool
    bad: list[BadRow]
    skipped: dict[str, int]
    dropped: list[int]
    notes: list[str]
    row_names: frozenset[str]
    class_names: dict[str, list[str]]


def _as_frame(rows: SourceRows) -> pa.RecordBatch:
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
        dropped=[position for each in rows.dropped for position in each.positions.tolist()],
        notes=batch.notes,
        row_names=batch.row_names,
        class_names=batch.class_names,
    )
    arrays = [pa.array(batch.positions), *batch.columns.values()]
    return pa.record_batch(arrays, ["position", *batch.columns], metadata={"facts": facts.model_dump_json()})


def read_transformed(job: Job[RowPlan], partition: int, context: ReadContext) -> Iterator[SourceRows]:
    staged = transformed_partition(job, partition).file
    read = (
        (_FrameFacts.model_validate_json(frame.schema.metadata[b"facts"]), frame)
        for _, frame in staging.read_frames(storage.join(_transform_folder(job), staged.path), staged.num_bytes)
    )
    for source, of_source in itertools.groupby(read, key=lambda pair: pair[0].source):
        # The source's own reader opens no file here. It says how to name a row, and what its numbers mean.
        reader = registry.reader_for(job.plan.sources[source], context)
        for facts, frame in of_source:
            columns, positions = flat_columns(frame.remove_column(0), reader), buffers.numbers_of(frame.column(0))
            batch = RowBatch(columns, positions, facts.bad, facts.skipped, split=facts.split, notes=facts.notes)
            batch.row_names, batch.class_names = facts.row_names, facts.class_names
            dropped = [Dropped(DROPPED, np.array(facts.dropped))] if facts.dropped else []
            yield SourceRows(source, reader, batch, facts.span, facts.added, facts.has_copies, dropped=dropped)


@job_cache
def _loaded(job: Job) -> LoadedTransform:
    return user_code.unpack(job.code())


class ApplyTransform(Step[RowPlan, _TransformedPartition]):
    name, title, result_type = TRANSFORM, "Running the transform", _TransformedPartition

    @property
    def folder(self) -> str:
        return _transform_folder(self.job)

    def num_tasks(self) -> int:
        return num_given_partitions(self.job)

    def work(self, task: int) -> _TransformedPartition:
        digests: dict[int, int] = collections.defaultdict(int)

        def transformed() -> Iterator[pa.RecordBatch]:
            for given in read_files(self.job, task, self.plan.transform_context()):
                for rows in self._apply(given):
                    frame = _as_frame(rows)
                    if self.plan.checks_transform:
                        digests[rows.source] += int(row_hashes(frame.remove_column(0)).sum())
                    yield frame

        staged = staging.write_frames(storage.join(self.folder, name := f"rows/{task}"), transformed())
        sums = {source: total % (1 << 64) for source, total in digests.items()}
        return _TransformedPartition(staged._replace(path=name), sums)

    def finalize(self) -> None:
        """Later passes read the files that the results name."""
        if self.plan.checks_transform:
            discard_stale_work(self.job, self.name, [partition.file.crc for partition in self.task_results()])

    def _apply(self, rows: SourceRows) -> Iterator[SourceRows]:
        """Yield the rows that the transform makes of a batch. The first result carries the batch's counts."""
        read, options = rows.batch, self.plan.options
        given = typed_batch(rows, INPUT_TYPES.load(self.job)) if len(read) else pa.record_batch({})
        if read.bad and options.on_bad_row == "stop":
            bad = min(read.bad, key=lambda bad: bad.position)
            where, is_common = rows.locate(bad.position), len(read.bad) > 1 and not len(read)
            raise ShardwrightError(bad.explain_all(where, len(read.bad)) if is_common else bad.explain(where))
        rows.span = (int(read.positions[0]), int(read.positions[-1])) if len(read) else (0, 0)
        where = rows.locate_range(*rows.span) if len(read) else ""
        batch, traced = _run_functions(_loaded(self.job), given, where, rows.reader.source.display_path)
        is_traced = traced.parents != UNKNOWN
        if options.documents != "file" and not is_traced.all():
            raise ShardwrightError(
                f"{rows.locate_range(*rows.span)}: {option('documents', options.documents)} needs each row's line, and "
                "the transform's rows cannot be traced to theirs. Drop rows in one function, and change them in "
                "another."
            )
        rows.has_copies = traced.added > 0 and self._draws_rows(rows)
        if rows.has_copies:
            batch, traced = _with_copies_together(batch, traced, rows.locate_range(*rows.span))
        positions = np.where(is_traced, read.positions[traced.parents], np.arange(len(batch)) - len(batch))
        lost = np.delete(read.positions, traced.parents) if is_traced.all() else read.positions[:0]
        dropped = Dropped(DROPPED, lost if len(lost) == traced.dropped else np.full(traced.dropped, UNKNOWN))
        counts = RowBatch(bad=read.bad, skipped=read.skipped, notes=read.notes)
        yield dataclasses.replace(rows, batch=counts, added=traced.added, dropped=[dropped])
        # The names of a column's classes still hold only if the transform left its ids alone.
        class_names = {
            name: names
            for name, names in read.class_names.items()
            if name in batch.schema.names and is_traced.all() and batch[name].equals(given[name].take(traced.parents))
        }
        for part in arrow_batches.even_batches([batch]):
            columns = dict(zip(part.schema.names, part.columns, strict=True))
            made = RowBatch(columns, positions[: len(part)], split=read.split, row_names=read.row_names)
            yield dataclasses.replace(rows, batch=dataclasses.replace(made, class_names=class_names))
            positions = positions[len(part) :]

    def _draws_rows(self, rows: SourceRows) -> bool:
        """Whether these rows are divided by a draw, which would part a row from its copies."""
        options = self.plan.options
        return bool(options.split) and rows.split == TRAIN and not (options.group or options.time)


def _with_copies_together(batch: pa.RecordBatch, traced: Lineage, where: str) -> tuple[pa.RecordBatch, Lineage]:
    if (traced.parents == UNKNOWN).any():
        raise ShardwrightError(
            f"{where}: the transform added rows, and no column that it left unchanged shows which row each came from. "
            f"A row and its copies must stay in one split, so return a column that they share, and name it with "
            f"{option('group', 'COLUMN')}."
        )
    order = np.argsort(traced.parents, kind="stable")
    return batch.take(order), traced._replace(parents=traced.parents[order])


def _run_functions(
    transform: LoadedTransform, batch: pa.RecordBatch, where: str, file: str
) -> tuple[pa.RecordBatch, Lineage]:
    """No function is called with an empty batch."""
    total = Lineage(np.arange(len(batch)), 0, 0)
    for function in transform.functions:
        if not len(batch):
            break
        returned = _call(transform, function, batch, where, file)
        traced = _trace_lineage(batch, returned)
        parents = np.where(traced.parents == UNKNOWN, UNKNOWN, total.parents[traced.parents])
        batch, total = returned, Lineage(parents, total.dropped + traced.dropped, total.added + traced.added)
    return batch, total


def _asks_for_file(function: Callable) -> bool:
    """A parameter that has a default is the function's own."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # Some built-in functions do not say.
        return False
    return any(each.name == "file" and each.default is each.empty for each in parameters[1:])


def _call(
    transform: LoadedTransform, function: Callable, batch: pa.RecordBatch, where: str, file: str
) -> pa.RecordBatch:
    who = f"{where}: the transform {user_code.function_name(function)}"
    try:
        returned = function(batch, file=file) if _asks_for_file(function) else function(batch)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # Neither `sys.exit` nor a panic in Polars raises an `Exception`.
        columns = [f"{field.name} ({field.type})" for field in batch.schema]
        shown = ", ".join(columns[:_MAX_SHOWN_COLUMNS]) + ", ..." * (len(columns) > _MAX_SHOWN_COLUMNS)
        lines = [*transform.traceback_of(error).splitlines(), f"The batch had {len(batch):,} rows of {shown}."]
        raise ShardwrightError(
            f"{who} raised {type(error).__name__} on these rows. Mend the function, or the rows.",
            "\n".join(map(printable, lines)),
        ) from None
    if not hasattr(returned, "__arrow_c_stream__"):
        raise ShardwrightError(f"{who} returned {type(returned).__name__}. Return a pyarrow.RecordBatch.")
    parts = [
        arrow_batches.plain_batch(part) for part in arrow_batches.batches_of(returned, f"{who}'s result") if len(part)
    ]
    if parts and not parts[0].num_columns:
        raise ShardwrightError(f"{who} returned rows with no columns. Keep at least one.")
    result = parts[0] if len(parts) == 1 else pa.concat_batches(parts or [batch.slice(0, 0)])
    _check_integers_are_whole(batch, result, who)
    return result


def _check_integers_are_whole(given: pa.RecordBatch, returned: pa.RecordBatch, who: str) -> None:
    """pandas turns a column of integers into floats if it has a gap, which rounds large ids."""
    for name in (field.name for field in returned.schema if field.type == pa.float64()):
        if name in given.schema.names and given[name].null_count and pa.types.is_integer(given[name].type):
            rounded = given[name].cast(pa.float64(), safe=False)
            is_lost = pc.and_(pc.greater_equal(pc.abs(rounded), float(1 << 53)), pc.is_in(rounded, returned[name]))
            if pc.any(is_lost).as_py():
                raise ShardwrightError(
                    f"{who} turned the integers of {quote(name)} into floats, which cannot hold "
                    f"{given[name].filter(is_lost)[0]}. With pandas, use batch.to_pandas(types_mapper=pd.ArrowDtype)."
                )


class Transform(Map):
    """It is the first stage, since its pass reads the files themselves."""

    steps, reasons = (FindInputTypes, ApplyTransform), (DROPPED,)

    @classmethod
    def applies(cls, plan: RowPlan) -> bool:
        return plan.transform is not None

    @classmethod
    def may_apply(cls, request: Request) -> bool:
        return request.transform is not None

    @classmethod
    def fingerprint(cls, plan: RowPlan) -> list[object]:
        return [plan.transform.fingerprint, plan.transform.input_types] if plan.transform else []

    def apply(self, partition: int, batches: Iterator[SourceRows], context: ReadContext) -> Iterator[SourceRows]:
        return read_transformed(self.job, partition, context)

    def record(self, draft: ManifestDraft) -> None:
        """An append must give the transform its columns in the same types."""
        draft.transform = self.plan.transform
        if self.plan.transform.input_types is None:
            draft.transform = self.plan.transform.replace(input_types=INPUT_TYPES.load(self.job).scalars)
