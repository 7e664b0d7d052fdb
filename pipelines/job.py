"""A job's plan, and the work folder through which its steps and its launcher talk.

The graph carries only a `Job`, which is two strings, so it stays small however many files there are.

    attempt/       the plan, the inputs' digests, progress and notes; cleared at each launch
    <key>/         receipts and staged files; the key is a digest of the inputs and options, so a rerun finds them

All of it is JSON or plain bytes. Nothing in a work folder is ever executed.
"""

import functools
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import pydantic

from shardwright.pipelines.columns import selection
from shardwright.pipelines.columns.schema import Schema
from shardwright.pipelines.options import Options
from shardwright.pipelines.readers.base import FEATURES, Context, Source
from shardwright.pipelines.units import Unit
from shardwright.schemas.format.manifest import Input, Manifest
from shardwright.schemas.io import storage
from shardwright.schemas.text.vocabulary import Vocabulary

T = TypeVar("T")

WORK_FOLDER = ".shardwright-work"
ATTEMPT = "attempt"
VOID = "void"
Goal = Literal["dataset", "vocabulary", "schema", "adopt", "verify"]


@dataclass(frozen=True)
class Plan:
    """All that the launcher decides."""

    goal: Goal
    output: str
    shown_output: str
    options: Options = field(default_factory=Options)
    sources: list[Source] = field(default_factory=list)
    units: list[Unit] = field(default_factory=list)
    schema: Schema | None = None
    """What is known of the schema before any row is read."""
    is_inherited: bool = False
    """Whether the schema is an existing dataset's."""
    label: str | None = None
    """The label's column, or `first` or `last`."""
    vocabulary: Vocabulary | None = None
    embeddings: Source | None = None
    embeddings_found: int | None = None
    """Set if `embeddings` is another dataset's matrix, already aligned."""
    split_file: Source | None = None
    described: list[Input] = field(default_factory=list)
    """Inputs that only the launcher reads."""
    base: Manifest | None = None
    """The dataset that is appended to, or verified."""
    overwrite: bool = False
    spills: bool = True
    """Whether grouped data waits in files. Beam's local runner would hold all of it in memory."""
    is_detached: bool = False
    """Whether the launcher may be gone by the end, so that the job must remove the whole work folder."""

    def context(self) -> Context:
        """For readers. It is the same in every pass, so that all passes find the same rows bad."""
        schema = self.schema
        matrix = schema.features.get(FEATURES) if schema else None
        width = matrix.shape[0] if matrix and matrix.shape and len(matrix.shape) == 1 else None
        return Context(self.options, selection.column_filter(self.options, schema), width, self.split_file)

    @property
    def num_tasks(self) -> int:
        """How many workers the job can keep busy."""
        return len(self.units) or len(self.base.shards if self.base else ())

    @property
    def is_text(self) -> bool:
        return self.sources[0].format == "text"

    @property
    def split_by(self) -> str:
        options = self.options
        if options.stratify or options.group:
            return "label" if options.stratify else "group"
        return options.split_by or ("stretch" if self.is_text and not (self.label or options.shuffle) else "row")

    @property
    def is_ordered(self) -> bool:
        """Whether adjacent records will be neighbours in a document."""
        keeps_neighbours = not self.options.split or self.split_by in ("stretch", "document")
        return self.is_text and keeps_neighbours and not self.options.shuffle


@dataclass(frozen=True)
class Identity:
    """What the inputs turned out to be."""

    key: str
    generation: str
    inputs: list[Input]
    """Of the dataset once the job is done."""
    units: list[Unit]
    """The plan's, with line numbers, and without inputs that the dataset already has."""
    replaces: str | None
    """The checksum of the manifest that was there at the start."""
    is_done: bool = False


@functools.cache
def _adapter(kind: Any) -> pydantic.TypeAdapter:
    return pydantic.TypeAdapter(kind)


def save(path: str, value: Any, kind: Any = None) -> None:
    kind = kind or type(value)
    storage.write(path, _adapter(kind).dump_json(value))


def load(path: str, kind: type[T]) -> T:
    return _adapter(kind).validate_json(storage.read(path))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=8)
def _load_once(attempt: str, path: str, kind: Any) -> Any:
    return load(path, kind)


@dataclass(frozen=True)
class Job:
    work: str
    attempt: str
    """Unique to one launch, so that a process that outlives a job never serves the next from its cache."""

    def attempt_path(self, name: str) -> str:
        return storage.join(self.work, f"{ATTEMPT}/{name}")

    def path(self, name: str) -> str:
        """Of a file that a rerun may use."""
        return storage.join(self.work, f"{self.identity.key}/{name}")

    def recall(self, path: str, kind: type[T]) -> T:
        """Load a file that an earlier step wrote, once for each process."""
        return _load_once(self.attempt, path, kind)  # type: ignore[arg-type]

    @property
    def plan_path(self) -> str:
        return self.attempt_path(f"plan-{self.attempt}.json")

    @property
    def end_path(self) -> str:
        return self.attempt_path("ended")

    @property
    def plan(self) -> Plan:
        return self.recall(self.plan_path, Plan)

    @property
    def identity(self) -> Identity:
        return self.recall(self.attempt_path("identity.json"), Identity)

    def note(self, topic: str, notes: list[str]) -> None:
        """Leave lines for the launcher to show."""
        if notes:
            save(self.attempt_path(f"notes/{topic}.json"), notes, list[str])

    def discard(self, key: str) -> None:
        """Delete one key's work. It is marked first, so that no rerun trusts half of it."""
        folder = storage.join(self.work, key)
        storage.write(storage.join(folder, VOID), b"")
        for name in storage.files(folder, recursive=True).keys() - {VOID}:
            storage.delete(storage.join(folder, name))
        storage.delete_folder(folder)

    def end(self) -> None:
        """Delete the work folder. A waiting launcher deletes the last of it, after reading the notes."""
        storage.write(self.end_path, b"")
        for key in {name.partition("/")[0] for name in storage.files(self.work, recursive=True)} - {ATTEMPT}:
            self.discard(key)
        if self.plan.is_detached:
            storage.delete_folder(self.work)
