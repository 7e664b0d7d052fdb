"""The first pass over the inputs: digest them, and find the line at which each range of a text file starts.

The digests name the generation, show whether a killed job's work is still good, and keep an append from adding a
file twice.
"""

import dataclasses
import functools
import hashlib
import json
from dataclasses import dataclass, field
from typing import TypeVar

from shardwright.pipelines.core import digests
from shardwright.pipelines.core.sources import RangeScan, Source, WorkUnit
from shardwright.pipelines.dataset import generations, tfds
from shardwright.pipelines.dataset.plans import CommitPlan, InputPlan
from shardwright.pipelines.engine.job import Artifact, Job
from shardwright.pipelines.engine.step import Step
from shardwright.pipelines.readers import registry
from shardwright.pipelines.readers.labels import label_from_name
from shardwright.schemas.format import naming
from shardwright.schemas.format.manifest import Input
from shardwright.schemas.format.vocabulary import Sidecar
from shardwright.schemas.io import storage

P = TypeVar("P", bound=InputPlan)
C = TypeVar("C", bound=CommitPlan)

RECIPE = 1
"""Raise this whenever the same inputs and options come to give other bytes, so that they get other names."""

_WORK_LAYOUT = 3
"""Raise this whenever receipts or payloads change their meaning, so that no rerun uses an older release's."""

_FILE_COST = 256 << 10
"""Opening a file takes about as long as digesting this many bytes."""


@dataclass(frozen=True)
class Identity:
    """What the inputs turned out to be."""

    key: str
    """Names the job's work, so that a rerun finds it."""
    generation: str
    inputs: list[Input]
    """The dataset's inputs once the job is done."""
    units: list[WorkUnit]
    """The plan's units with their line numbers, but without inputs that the dataset already has."""
    replaces: str | None = None
    """The checksum of the manifest that was in the output folder at the start."""


IDENTITY = Artifact("identity", Identity)


@dataclass
class _Receipt:
    chunk_digests: list[str] = field(default_factory=list)
    scans: list[RangeScan] = field(default_factory=list)


@functools.lru_cache(maxsize=1)
def _chunks_by_task(job: Job[InputPlan]) -> list[list[tuple[Source, int]]]:
    chunks = [(file, n) for _, file in job.plan.files() for n in range(digests.num_chunks(file.num_bytes))]
    costs = [min(digests.CHUNK_BYTES, file.num_bytes - n * digests.CHUNK_BYTES) + _FILE_COST for file, n in chunks]
    tasks: list[list[tuple[Source, int]]] = [[] for _ in job.plan.units]
    done, total = 0, sum(costs)
    for chunk, cost in zip(chunks, costs, strict=True):
        tasks[done * len(tasks) // total].append(chunk)
        done += cost
    return tasks


class Identify(Step[P, _Receipt]):
    """Saves `IDENTITY`, and sets the job's key."""

    name, title, receipt_type = "identify", "Checking inputs", _Receipt
    keeps_receipts = False

    def num_tasks(self) -> int:
        return len(self.plan.units)

    def work(self, task: int) -> _Receipt:
        context, sources = self.plan.read_context(), self.plan.sources
        chunks = [digests.chunk_digest(file, number) for file, number in _chunks_by_task(self.job)[task]]
        scans = [
            RangeScan() if part.stop is None else registry.reader_for(sources[part.source], context).scan(part)
            for part in self.plan.units[task]
        ]
        return _Receipt(chunks, scans)

    def conclude(self) -> None:
        plan, receipts = self.plan, list(self.receipts())
        chunks = (chunk for receipt in receipts for chunk in receipt.chunk_digests)
        inputs = [
            digests.describe(
                file, role, digests.combine(next(chunks) for _ in range(digests.num_chunks(file.num_bytes)))
            )
            for role, file in plan.files()
        ] + plan.launcher_inputs
        facts = self.generation_facts(inputs)
        identity = Identity(
            key=_digest([*facts, *self.work_facts()])[:16],
            generation=_digest(facts)[: naming.GENERATION_LENGTH],
            inputs=inputs,
            units=_with_line_numbers(plan.units, [receipt.scans for receipt in receipts]),
        )
        if remaining := self.remaining_work(identity):
            self.job.set_key(remaining.key)
            IDENTITY.save(self.job, remaining)
        else:
            self.job.sweep()
            self.job.end()

    def generation_facts(self, inputs: list[Input]) -> list[object]:
        """Everything that decides the output's bytes. Stored datasets are named by it, so the list only grows."""
        plan = self.plan
        part, vocabulary = plan.options.label_from_name, plan.vocabulary
        return [
            RECIPE,
            plan.name,
            plan.options.model_dump(exclude_defaults=True),
            plan.schema and plan.schema.model_dump(exclude_none=True),
            vocabulary and [Sidecar.of(vocabulary).model_dump(), vocabulary.tokenizer_json],
            [entry.model_dump() for entry in inputs],
            [[each.format, each.labels is None, part and label_from_name(each, part)] for each in plan.sources],
            *plan.more_generation_facts(),
        ]

    def work_facts(self) -> list[object]:
        """What else decides the receipts. They quote paths in messages, and adopted shards are known by theirs."""
        return [_WORK_LAYOUT, self.job.spills, [source.shown for source in self.plan.sources]]

    def remaining_work(self, identity: Identity) -> Identity | None:
        """Compare the inputs with what the output already holds. None ends the job, with nothing to do."""
        return identity


class IdentifyDataset(Identify[C]):
    """The same, for a job that commits a dataset to a folder that may hold one already."""

    def remaining_work(self, identity: Identity) -> Identity | None:
        plan = self.plan
        checksum, live = generations.live_manifest(plan.output)
        is_same = live is not None and (live.generation, list(live.inputs)) == (identity.generation, identity.inputs)
        # A user who overwrites may be mending damage, so then only a commit that was cut short counts as done.
        was_ours = checksum and storage.exists(storage.join(self.job.work, f"{identity.key}/{generations.NEW}"))
        if live and is_same and (was_ours or not plan.overwrite) and generations.is_whole(plan.output, live):
            self.note_nothing_to_do()
            return None
        if checksum and not plan.overwrite:
            raise generations.occupied(plan.shown_output, is_damaged=is_same)
        return dataclasses.replace(identity, replaces=checksum)

    def note_nothing_to_do(self) -> None:
        # The job that committed the dataset may have been killed before it wrote the files for TensorFlow Datasets.
        self.job.note("tfds", tfds.refresh(self.plan.output))
        self.job.note("done", [f"{self.plan.shown_output} already holds this data. Nothing was written."])


def _with_line_numbers(units: list[WorkUnit], scans: list[list[RangeScan]]) -> list[WorkUnit]:
    numbered: list[WorkUnit] = []
    line, in_quotes = 1, False
    for unit, unit_scans in zip(units, scans, strict=True):
        numbered.append([])
        for part, scan in zip(unit, unit_scans, strict=True):
            if part.start == 0:
                line, in_quotes = 1, False
            numbered[-1].append(part.replace(first_line=line, in_quotes=in_quotes))
            line, in_quotes = line + scan.lines, scan.ends_in_quotes[in_quotes]
    return numbered


def _digest(facts: list[object]) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()
