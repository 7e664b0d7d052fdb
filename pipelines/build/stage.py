"""The stages that rows go through between reading and writing, and what a stage is.

A stage is one class in a file of `stages/`, with one line in `STAGES`. The row reader and the writer know none by name.
"""

import importlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar, cast

import numpy as np

from shardwright.pipelines.build.row_plans import DatasetPlan, RowPlan
from shardwright.pipelines.build.source_rows import SourceRows
from shardwright.pipelines.build.splitting import Assignment
from shardwright.pipelines.columns.statistics import SplitStatistics
from shardwright.pipelines.core.documents import RowLocations
from shardwright.pipelines.core.request import Request
from shardwright.pipelines.core.row_counts import RowCounter
from shardwright.pipelines.dataset.draft import ManifestDraft
from shardwright.pipelines.dataset.stored_rows import hash_records
from shardwright.pipelines.engine.job import Artifact, Job
from shardwright.pipelines.engine.step import Steps
from shardwright.pipelines.readers.base import ReadContext
from shardwright.pipelines.records.shards import Records
from shardwright.schemas.format.features import Feature
from shardwright.schemas.format.manifest import Shard
from shardwright.schemas.io import storage
from shardwright.schemas.kernels.hashing import Hashes
from shardwright.schemas.kernels.ndarrays import Ints

S = TypeVar("S", bound="Stage")

STAGES = [
    "shardwright.pipelines.build.stages.transform:Transform",
    "shardwright.pipelines.build.stages.dedupe:Dedupe",
    "shardwright.pipelines.build.stages.packing:Packing",
    "shardwright.pipelines.build.stages.row_encoding:RowEncoding",
]
"""In the order in which rows go through them. They are named as text, since they read rows through this module."""


class Stage(ABC):
    """One instance serves one task of a job. Subclass `Map`, `Selection` or `Encoding`."""

    steps: ClassVar[Steps] = ()
    """The passes that prepare it. A job has them if it `may_apply`, and they must do nothing unless it `applies`."""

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
    def fingerprint(cls, plan: RowPlan) -> list[object]:
        """What its output depends on besides the inputs and the options. It becomes part of the dataset's name."""
        return []

    def record(self, draft: ManifestDraft) -> None:  # noqa: B027 - most need nothing
        """Add to the manifest whatever an append to the dataset will need."""


class Map(Stage):
    """Turns batches into batches within a partition.

    It comes before the types are inferred, and so sees raw columns.
    """

    @abstractmethod
    def apply(self, partition: int, batches: Iterator[SourceRows], context: ReadContext) -> Iterator[SourceRows]:
        """Every pass calls this, and must get the same rows. A dropped row is counted in its batch's `skipped`."""


class Selection(Stage):
    """Looks at all the converted rows in its `steps`, which leave a bit for each row that says whether it stays."""

    reason: ClassVar[str]
    """Why a row is dropped, as the manifest's row counts give it."""

    @classmethod
    def save_kept(cls, job: Job, partition: int, bits: bytes) -> None:
        """`bits` are as `numpy.packbits` gives them, and may end after the last row that stays."""
        storage.write(cls._kept_path(job, partition), bits)

    @classmethod
    def save_counts(cls, job: Job, counts: Iterable[int]) -> None:
        """`counts` are the numbers of rows that it looked at in each partition."""
        cls._first_rows().save(job, list(itertools.accumulate(counts, initial=0)))

    @classmethod
    def _kept_path(cls, job: Job, partition: int) -> str:
        return job.path(f"kept/{cls.__name__}/{partition}")

    @classmethod
    def _first_rows(cls) -> Artifact[list[int]]:
        return Artifact(f"first-rows-{cls.__name__}", list[int])

    def dropper(self, partition: int) -> Callable[[SourceRows], None]:
        """A function that drops rows from each of a partition's batches in turn."""
        bits, done = None, 0

        def drop(rows: SourceRows) -> None:
            nonlocal bits, done
            if bits is None:
                bits = np.frombuffer(storage.read(self._kept_path(self.job, partition)), np.uint8)
            (byte, bit), count = divmod(done, 8), len(rows.batch)
            kept = np.flatnonzero(np.unpackbits(bits[byte : (done + count) // 8 + 1])[bit : bit + count])
            if rows.ordinals is None:
                rows.ordinals = self._first_rows().load(self.job)[partition] + done + np.arange(count)
            if len(kept) < count:
                rows.keep(kept)
                rows.batch.skipped = rows.batch.skipped | {self.reason: count - len(kept)}
            done += count

        return drop


class SplitRecords(NamedTuple):
    """Some records of one split."""

    split: str
    records: Records
    numbers: Ints
    """A number for each record that no other record of the split has, from which a shuffle makes its keys."""
    locations: RowLocations | None = None
    """For ordered text, where each record was in the input."""


SeeStoredRows = Callable[[SourceRows, Ints, Hashes], None]
"""Takes a batch, the indices of some of its rows, and a hash of each as it is stored."""


class StoredRowWatcher(NamedTuple):
    """Asks an encoder for hashes that can be compared with those of `Encoding.hash_stored`."""

    see: SeeStoredRows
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
    def encoder(self, partition: int, row_counts: RowCounter, watcher: StoredRowWatcher | None) -> Encoder: ...

    def self_contained(self, shards: Sequence[Shard]) -> list[Sequence[Shard]]:
        """Divide the shards that one job wrote for a split into groups that each hold only whole rows."""
        return [[shard] for shard in shards]

    def hash_stored(
        self, blocks: Iterable[Records], names: Collection[str] | None = None, max_tokens: int | None = None
    ) -> Hashes:
        """Hash the rows of an earlier job's blocks, as its encoder does for a `StoredRowWatcher`."""
        return np.concatenate([hash_records(block, names) for block in blocks])


def _registered(kind: type[S]) -> list[type[S]]:
    names = (each.partition(":") for each in STAGES)
    return [
        found for module, _, name in names if issubclass(found := getattr(importlib.import_module(module), name), kind)
    ]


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


def fingerprint_of(plan: RowPlan) -> list[object]:
    return [fact for stage in _applied(Stage, plan) for fact in stage.fingerprint(plan)]  # type: ignore[type-abstract]
