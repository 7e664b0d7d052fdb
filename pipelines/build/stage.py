"""The stages that rows go through between reading and writing, and what a stage is.

A stage is one class in a file of `stages/`, with one line in `STAGES`. The row reader and the writer know none by name.
"""

import bisect
import dataclasses
import functools
import itertools
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from shardwright.pipelines.build.row_plans import DatasetPlan, RowPlan
from shardwright.pipelines.build.source_rows import Dropped, SourceRows, row_text
from shardwright.pipelines.build.splitting import Assignment
from shardwright.pipelines.columns.statistics import SplitStatistics
from shardwright.pipelines.core.documents import RowLocations
from shardwright.pipelines.core.request import Request
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.dataset.draft import ManifestDraft
from shardwright.pipelines.dataset.stored_rows import hash_records
from shardwright.pipelines.engine.job import Artifact, Job
from shardwright.pipelines.engine.step import Steps
from shardwright.pipelines.readers.base import ReadContext
from shardwright.pipelines.records.shards import Records
from shardwright.schemas.columns.row_batch import RowBatch
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.format.features import Feature
from shardwright.schemas.format.manifest import Shard
from shardwright.schemas.io import storage
from shardwright.schemas.kernels.hashing import Hashes
from shardwright.schemas.kernels.ndarrays import Ints

S = TypeVar("S", bound="Stage")

STAGES = [
    "shardwright.pipelines.build.stages.transform:Transform",
    "shardwright.pipelines.build.stages.chats:Chats",
    "shardwright.pipelines.build.stages.word_pieces:WordPieces",
    "shardwright.pipelines.build.stages.gopher:Gopher",
    "shardwright.pipelines.build.stages.decontamination:Decontamination",
    "shardwright.pipelines.build.stages.dedupe:Dedupe",
    "shardwright.pipelines.build.stages.near_dedupe:NearDedupe",
    "shardwright.pipelines.build.stages.near_clusters:NearClusters",
    "shardwright.pipelines.build.stages.windows:Windows",
    "shardwright.pipelines.build.stages.packing:Packing",
    "shardwright.pipelines.build.stages.row_encoding:RowEncoding",
]
"""In the order in which rows go through them. They are named as text, since they read rows through this module."""


class Stage(ABC):
    """One instance serves one task of a job. Subclass `Map`, `Selection` or `Encoding`."""

    steps: ClassVar[Steps] = ()
    """The passes that prepare it. A job has them if it `may_apply`, and they must do nothing unless it `applies`."""
    reasons: ClassVar[tuple[str, ...]] = ()
    """Why it may drop a row, as the manifest's row counts say it."""

    def __init__(self, job: Job[Any]) -> None:
        self.job, self.plan = job, job.plan

    @classmethod
    @abstractmethod
    def applies(cls, plan: RowPlan) -> bool: ...

    @classmethod
    def may_apply(cls, request: Request) -> bool:
        """A graph is built before its plan is known, and an append inherits options that its request lacks."""
        return True

    @classmethod
    def files(cls, request: Request, plan: DatasetPlan, folder: Callable[[], str] | None) -> list[tuple[str, Source]]:
        """The files that it reads besides the inputs, each with its role. `folder` is for unpacked archives."""
        return []

    @classmethod
    def fingerprint(cls, plan: RowPlan) -> list[object]:
        """What its output depends on besides the inputs and the options. It becomes part of the dataset's name."""
        return []

    def record(self, draft: ManifestDraft) -> None:  # noqa: B027 - most need nothing
        """Add to the manifest whatever an append to the dataset will need."""


class Map(Stage):
    """Turns batches into batches within a partition.

    It comes before the types are inferred, and so sees raw columns.
    """

    @classmethod
    def with_features(cls, schema: Schema) -> Schema:
        """A new dataset's inferred schema, with the features of any columns that it adds or changes."""
        return schema

    @abstractmethod
    def apply(self, partition: int, batches: Iterator[SourceRows], context: ReadContext) -> Iterator[SourceRows]:
        """Every pass calls this, and must get the same rows. It drops rows with `SourceRows.drop`."""


DROP = np.dtype([("row", "<i8"), ("counterpart", "<i8"), ("similarity", "<f4"), ("reason", "<i4")])
"""A dropped row's number in its partition, the location of a row that it repeats, and an index into `reasons`."""


class Selection(Stage):
    """Looks at all the converted rows in its `steps`, which list the rows that are to be dropped."""

    has_counterparts: ClassVar[bool] = False
    has_similarities: ClassVar[bool] = False
    """Whether those fields of its drops mean anything."""

    @classmethod
    def save_drops(cls, job: Job, partition: int, drops: NDArray) -> None:
        """`drops` are of the type `DROP`, in order. Several calls may each give one range of a partition's rows."""
        if len(drops):
            storage.write(storage.join(cls._folder(job, partition), f"{drops['row'][0]}.bin"), drops.tobytes())

    @classmethod
    def save_counts(cls, job: Job, counts: Iterable[int]) -> None:
        """`counts` are the numbers of rows that it looked at in each partition."""
        cls._first_rows().save(job, list(itertools.accumulate(counts, initial=0)))

    @classmethod
    def first_rows(cls, job: Job) -> list[int]:
        """The number of those rows before each partition, and then of all."""
        return cls._first_rows().load(job)

    @classmethod
    def saved_drops(cls, job: Job, partition: int) -> Iterator[NDArray]:
        names = storage.files(folder := cls._folder(job, partition))
        for first in sorted(int(name.removesuffix(".bin")) for name in names if name.endswith(".bin")):
            yield np.frombuffer(storage.read(storage.join(folder, f"{first}.bin")), DROP)

    @classmethod
    def _folder(cls, job: Job, partition: int) -> str:
        return job.path(f"drops/{cls.__name__}/{partition}")

    @classmethod
    def _first_rows(cls) -> Artifact[list[int]]:
        return Artifact(f"first-rows-{cls.__name__}", list[int])

    def selector(self, partition: int) -> Callable[[SourceRows], None]:
        """A function that applies the selection to each of a partition's batches in turn."""
        saved, pending, done = self.saved_drops(self.job, partition), np.zeros(0, DROP), 0

        def select(rows: SourceRows) -> None:
            nonlocal pending, done
            stop = done + len(rows.batch)
            while not (len(pending) and pending["row"][-1] >= stop - 1) and (more := next(saved, None)) is not None:
                pending = np.concatenate([pending, more])
            # `searchsorted` would copy the field, since its values are not adjacent.
            drops, pending = np.split(pending, [bisect.bisect_left(pending["row"], stop)])
            drops = drops.copy()
            drops["row"] -= done
            self.select(rows, self.first_rows(self.job)[partition] + np.arange(done, stop), drops)
            done = stop

        return select

    def select(self, rows: SourceRows, numbers: Ints, drops: NDArray) -> None:
        """`numbers` count the rows of all partitions, and the drops' `row` is an index into this batch."""
        rows.ordinals = numbers if rows.ordinals is None else rows.ordinals
        if not len(drops):
            return
        # If the copy shared the list of drops, that cycle would hold each batch until garbage is collected.
        whole = dataclasses.replace(rows, batch=dataclasses.replace(rows.batch), dropped=[])
        for reason in np.unique(drops["reason"]).tolist():
            own = drops[drops["reason"] == reason]
            dropped = Dropped(self.reasons[reason], rows.batch.positions[own["row"]])
            dropped.counterparts = own["counterpart"] if self.has_counterparts else None
            dropped.similarities = own["similarity"] if self.has_similarities else None
            dropped.example = functools.partial(lambda own, number: self.example(whole, own[number]), own)
            rows.dropped.append(dropped)
        rows.keep(np.delete(np.arange(len(rows.batch)), drops["row"]))

    def example(self, rows: SourceRows, drop: np.void) -> tuple[str, str | None]:
        """The text of a dropped row, and that of its counterpart if it differs."""
        typed = {name: column for name, column in rows.typed.columns.items() if not name.endswith("_present")}
        stored = {name: rows.batch.columns.get(name, column) for name, column in typed.items()}
        return row_text(RowBatch(stored, np.arange(len(rows.batch))), drop["row"]) or "", None


class SplitRecords(NamedTuple):
    """Some records of one split."""

    split: str
    records: Records
    numbers: Ints
    """A number for each record that no other record of the split has, from which a shuffle makes its keys."""
    locations: RowLocations | None = None
    """For ordered text, where each record was in the input."""


class StoredRowWatcher(NamedTuple):
    """Asks an encoder for hashes that can be compared with those of `Encoding.hash_stored`."""

    see: Callable[[SourceRows, Ints, Hashes], None]
    """Takes a batch, the indices of some of its rows, and a hash of each as it is stored."""
    names: Collection[str] | None = None
    """The features that count, if not all do."""
    max_tokens: int | None = None
    """The tokens that count at the start of a packed document, if not all do."""


class Encoder(Protocol):
    """Encodes one partition's rows, which it is given in order."""

    statistics: dict[str, SplitStatistics]

    def encode(self, rows: SourceRows, assigned: Assignment) -> Iterator[SplitRecords]: ...

    def finish(self) -> Iterator[SplitRecords]:
        """The records of any rows that were held back."""


class Encoding(Stage):
    """The last map, from rows that have their splits to records. Only the first one that applies is used."""

    @abstractmethod
    def features(self) -> dict[str, Feature]:
        """Those of the records."""

    @abstractmethod
    def encoder(self, partition: int, watcher: StoredRowWatcher | None) -> Encoder: ...

    def self_contained(self, shards: Sequence[Shard]) -> list[Sequence[Shard]]:
        """Divide the shards that one job wrote for a split into groups that each hold only whole rows."""
        return [[shard] for shard in shards]

    def hash_stored(
        self, blocks: Iterable[Records], names: Collection[str] | None = None, max_tokens: int | None = None
    ) -> Hashes:
        """Hash the rows of an earlier job's blocks, as its encoder does for a `StoredRowWatcher`."""
        return np.concatenate([hash_records(block, names) for block in blocks])


def _registered(kind: type[S]) -> list[type[S]]:
    return [stage for stage in map(pkgutil.resolve_name, STAGES) if issubclass(stage, kind)]


def steps_of(kind: type[Any], request: Request) -> Steps:
    return tuple(step for stage in _registered(kind) if stage.may_apply(request) for step in stage.steps)


def _applied(kind: type[S], plan: RowPlan) -> list[type[S]]:
    """The jobs that make a schema or a vocabulary have only maps."""
    stages = (stage for stage in _registered(kind) if issubclass(stage, Map) or isinstance(plan, DatasetPlan))
    return [stage for stage in stages if stage.applies(plan)]


def stages_of(kind: Callable[..., S], job: Job[RowPlan]) -> list[S]:
    """The job's stages of one kind, in order."""
    return [stage(job) for stage in _applied(cast(type[S], kind), job.plan)]


def encoding_of(job: Job[DatasetPlan]) -> Encoding:
    return stages_of(Encoding, job)[0]


def files_of(request: Request, plan: DatasetPlan, folder: Callable[[], str] | None) -> list[tuple[str, Source]]:
    return [file for stage in _registered(Stage) for file in stage.files(request, plan, folder)]  # type: ignore[type-abstract]


def fingerprint_of(plan: RowPlan) -> list[object]:
    return [fact for stage in _applied(Stage, plan) for fact in stage.fingerprint(plan)]  # type: ignore[type-abstract]
