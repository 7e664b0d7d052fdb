"""The job that sorts spooled rows by their hashes, into files that do not depend on how a runner formed bundles."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.engine.job import Artifact
from shardwright.pipelines.engine.plan import Plan
from shardwright.pipelines.engine.step import Exchange, Payloads
from shardwright.pipelines.readers import arrow_batches, staging
from shardwright.pipelines.readers.columnar import check_distinct
from shardwright.pipelines.readers.staging import StagedFile
from shardwright.pipelines.records import shuffling
from shardwright.pipelines.sink import spooling
from shardwright.pipelines.sink.spooling import SpooledFile
from shardwright.schemas.columns.nesting import is_list
from shardwright.schemas.errors import ShardwrightError, printable, quote
from shardwright.schemas.io import storage
from shardwright.schemas.kernels import buffers

NAME_PREFIX = "collection-"
"""How the names of the sorted files start in a manifest's inputs."""
PILE_BYTES = 32 << 20
"""A pile is sorted in memory, which takes a few times this much."""

SORTED = Artifact("sorted", list[Source])


@dataclass(frozen=True)
class Collection:
    """The rows of one split."""

    split: str
    display_path: str
    digest: str
    """Identifies the rows, whatever their order."""
    row_type: str
    """The struct type of a row, from `arrow.encode_type`."""
    num_rows: int
    first_pile: int
    num_piles: int
    tasks: list[list[tuple[str, int]]]
    """The names and sizes of the files that each task reads."""


@dataclass(frozen=True, kw_only=True)
class SortPlan(Plan):
    """Its output is the folder of spooled files."""

    name = "sort"

    collections: list[Collection]

    @property
    def num_tasks(self) -> int:
        return sum(len(collection.tasks) for collection in self.collections)

    def prepare_output(self) -> None:
        """Delete the files of failed bundles, and of earlier runs."""
        named = {name for collection in self.collections for task in collection.tasks for name, _ in task}
        found = storage.files(self.output).keys()
        if named - found:
            raise spooling.rows_deleted(self.output)
        storage.delete_all(self.output, found - named)


@dataclass
class _Totals:
    """The sum of one split's results."""

    display_path: str
    schema: pa.Schema = field(default_factory=lambda: pa.schema([]))
    column_ranks: dict[str, int] = field(default_factory=dict)
    num_rows: int = 0
    content_bytes: int = 0
    hash_sum: int = 0
    tasks: list[list[tuple[str, int]]] = field(default_factory=list)
    last_task_bytes: int = 0

    def add(self, file: SpooledFile) -> None:
        self.schema = spooling.unify(self.schema, file.schema, self.display_path)
        self.column_ranks = spooling.earliest_ranks(self.column_ranks, file.column_ranks)
        self.num_rows += file.num_rows
        self.content_bytes += file.content_bytes
        self.hash_sum = (self.hash_sum + file.hash_sum) % 2**64
        if not self.tasks or self.last_task_bytes >= spooling.FILE_BYTES:
            self.tasks.append([])
            self.last_task_bytes = 0
        self.tasks[-1].append((file.name, file.num_bytes))
        self.last_task_bytes += file.num_bytes

    def as_collection(self, split: str, first_pile: int) -> Collection:
        if not (self.num_rows and self.column_ranks):
            raise ShardwrightError(
                f"{self.display_path}: there are no rows in it. Check the steps before WriteDataset."
            )
        names = sorted(self.column_ranks, key=lambda name: (self.column_ranks[name], name))
        check_distinct(names, self.display_path)
        row_type = pa.struct([(name, _with_sorted_fields(self.schema.field(name).type)) for name in names])
        digest = hashlib.sha256(repr((split, self.num_rows, self.hash_sum, str(row_type))).encode()).hexdigest()[:12]
        piles = -(-self.content_bytes // PILE_BYTES)
        encoded = arrow_batches.encode_type(row_type)
        return Collection(split, self.display_path, digest, encoded, self.num_rows, first_pile, piles, self.tasks)


def _with_sorted_fields(kind: pa.DataType) -> pa.DataType:
    """A unified struct lists its fields in the order in which they arrived."""
    if pa.types.is_struct(kind):
        return pa.struct([(name, _with_sorted_fields(kind.field(name).type)) for name in sorted(kind.names)])
    if is_list(kind):
        return pa.list_(_with_sorted_fields(kind.value_type), getattr(kind, "list_size", -1))
    return kind


def make_plan(folder: str, splits: list[str], files: Iterable[SpooledFile]) -> SortPlan:
    totals = {split: _Totals(spooling.display_name(split, len(splits) == 1)) for split in splits}
    for file in files:
        totals[file.split].add(file)
    collections: list[Collection] = []
    for split, total in totals.items():
        collections.append(total.as_collection(split, sum(each.num_piles for each in collections)))
    return SortPlan(output=folder, display_output=folder, collections=collections)


class SortRows(Exchange[SortPlan, int, tuple[int, StagedFile]]):
    """Each pile covers one range of hashes. Saves `SORTED`."""

    name, title, result_type = "sort", "Dividing rows into piles", int
    gather_title, gathered_type = "Sorting piles", tuple[int, StagedFile]
    keeps_results = False

    def num_tasks(self) -> int:
        return self.plan.num_tasks

    @property
    def num_keys(self) -> int:
        return sum(collection.num_piles for collection in self.plan.collections)

    def scatter(self, task: int) -> Payloads[int]:
        tasks = ((collection, files) for collection in self.plan.collections for files in collection.tasks)
        collection, files = next(itertools.islice(tasks, task, None))
        rows = pa.concat_batches(list(self._read(collection, files)))
        for pile, picked in shuffling.group_by_hash(buffers.numbers_of(rows.column(0)), collection.num_piles):
            yield collection.first_pile + pile, staging.to_frame(rows.take(picked))
        return len(rows)

    def _read(self, collection: Collection, files: list[tuple[str, int]]) -> Iterator[pa.RecordBatch]:
        """Yield the frames of some files, all with the collection's schema."""
        row_type = arrow_batches.decode_type(collection.row_type)
        for name, num_bytes in files:
            for _, frame in staging.read_frames(storage.join(self.plan.output, name), num_bytes):
                given = dict(zip(frame.schema.names[1:], frame.columns[1:], strict=True))
                columns = [_cast(given.get(each.name), each, len(frame), collection.display_path) for each in row_type]
                yield pa.record_batch([frame.column(0), *columns], ["", *row_type.names])

    def gather(self, key: int, payloads: Iterable[bytes]) -> tuple[int, StagedFile]:
        rows = pa.concat_batches(list(map(staging.from_frame, payloads)))
        rows = rows.remove_column(0).take(np.argsort(buffers.numbers_of(rows.column(0))))
        # An append skips files that it already has. With the digest in each, it skips a whole collection or none.
        metadata = {"collection": self._collection_of(key).digest}
        batches = (batch.replace_schema_metadata(metadata) for batch in arrow_batches.even_batches([rows]))
        return key, staging.write_frames(storage.join(self.folder, f"piles/{key}"), batches)

    def _collection_of(self, pile: int) -> Collection:
        return [collection for collection in self.plan.collections if collection.first_pile <= pile][-1]

    def finalize(self) -> None:
        sources, missing = [], sum(collection.num_rows for collection in self.plan.collections)
        for pile, file in self.gathered():
            collection = self._collection_of(pile)
            name = f"{NAME_PREFIX}{collection.digest}-{pile - collection.first_pile:05}"
            sources.append(staged_source(file.path, name, file.num_bytes, collection.split, collection.display_path))
            missing -= file.num_rows
        if missing:
            raise ShardwrightError(f"{self.plan.output}: another pipeline wrote here meanwhile. Run one at a time.")
        SORTED.save(self.job, sources)


def staged_source(path: str, name: str, num_bytes: int, split: str, display_path: str) -> Source:
    return Source(
        path=path,
        display_path=display_path,
        name=name,
        num_bytes=num_bytes,
        format="collection",
        split=split,
        is_staged=True,
    )


def _cast(column: pa.Array | None, target: pa.Field, num_rows: int, display_path: str) -> pa.Array:
    if column is None or column.null_count == num_rows:
        return pa.nulls(num_rows, target.type)
    try:
        return column.cast(target.type)
    except pa.ArrowException as error:
        raise ShardwrightError(
            f"{display_path}: column {quote(target.name)} holds values that no one type can keep "
            f"({printable(str(error)).rstrip('.')}). Give the column one type before WriteDataset."
        ) from None
