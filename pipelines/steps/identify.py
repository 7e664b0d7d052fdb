"""The first pass: digest the inputs, and find the line at which each piece of a text file starts.

The digests name the generation, show whether a killed job's work is still good, and keep an append from
adding a file twice.
"""

import dataclasses
import functools
import hashlib
import json
from dataclasses import dataclass, field

from shardwright.pipelines import digests, generations, readers, tfds
from shardwright.pipelines.job import Identity, Job, Plan, save
from shardwright.pipelines.readers.base import Scan, Source
from shardwright.pipelines.readers.labels import label_from_name
from shardwright.pipelines.steps.base import Step
from shardwright.pipelines.units import Unit
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format import naming
from shardwright.schemas.format.manifest import Input, Manifest
from shardwright.schemas.format.vocabulary import Sidecar
from shardwright.schemas.io import storage

RECIPE = 1
"""Raise this whenever the same inputs and options come to give other bytes, so that they get other names."""

_WORK_LAYOUT = 2
"""Raise this whenever receipts or parcels change their meaning, so that no rerun uses an older release's."""

_FILE_COST = 256 << 10
"""Opening a file takes about as long as digesting this many bytes."""


@dataclass
class Receipt:
    chunks: list[str] = field(default_factory=list)
    scans: list[Scan] = field(default_factory=list)


def _files(plan: Plan) -> list[tuple[str, Source]]:
    """Every file that workers read, with its role."""
    named = [("labels", source.labels) for source in plan.sources]
    named += [("split-file", plan.split_file), ("embeddings", plan.embeddings)]
    return [("data", source) for source in plan.sources] + [(role, file) for role, file in named if file]


@functools.lru_cache(maxsize=1)
def _chunks_by_task(job: Job) -> list[list[tuple[Source, int]]]:
    chunks = [(file, n) for _, file in _files(job.plan) for n in range(digests.num_chunks(file.num_bytes))]
    costs = [min(digests.CHUNK_BYTES, file.num_bytes - n * digests.CHUNK_BYTES) + _FILE_COST for file, n in chunks]
    tasks: list[list[tuple[Source, int]]] = [[] for _ in job.plan.units]
    done, total = 0, sum(costs)
    for chunk, cost in zip(chunks, costs, strict=True):
        tasks[done * len(tasks) // total].append(chunk)
        done += cost
    return tasks


class Identify(Step[Receipt]):
    name, title, receipt_type = "identify", "Checking inputs", Receipt
    is_first, keeps_receipts = True, False

    def num_tasks(self) -> int:
        return len(self.plan.units)

    def work(self, task: int) -> Receipt:
        context, sources = self.plan.context(), self.plan.sources
        chunks = [digests.chunk_digest(file, number) for file, number in _chunks_by_task(self.job)[task]]
        scans = [
            Scan() if piece.stop is None else readers.reader_for(sources[piece.source], context).scan(piece)
            for piece in self.plan.units[task]
        ]
        return Receipt(chunks, scans)

    def conclude(self) -> None:
        plan, receipts = self.plan, list(self.receipts())
        chunks = (chunk for receipt in receipts for chunk in receipt.chunks)
        inputs = [
            digests.describe(
                file, role, digests.combine(next(chunks) for _ in range(digests.num_chunks(file.num_bytes)))
            )
            for role, file in _files(plan)
        ] + plan.described
        units = _numbered(plan.units, [receipt.scans for receipt in receipts])
        generation = _digest(plan, inputs)[: naming.GENERATION_LENGTH]
        base = plan.base and plan.base.to_json().decode()
        key = _digest(plan, inputs, _WORK_LAYOUT, plan.spills, base, _shown(plan))[:16]
        identity = Identity(key, generation, inputs, units, replaces=None)
        if plan.goal in ("dataset", "adopt"):
            identity = self._beside_existing(self._appended(identity, plan.base) if plan.base else identity)
        if identity.is_done:  # The job that committed may have been killed before it wrote these.
            self.job.note("tfds", tfds.refresh(plan.output))
        generations.sweep(self.job, keep=None if identity.is_done else key)
        save(self.job.attempt_path("identity.json"), identity)
        if identity.is_done:
            self.job.note("done", [f"{plan.shown_output} already holds this data. Nothing was written."])
            self.job.end()

    def _beside_existing(self, identity: Identity) -> Identity:
        plan = self.plan
        checksum, live = generations.live_manifest(plan.output)
        identity = dataclasses.replace(identity, replaces=checksum)
        if checksum is None or plan.base:
            return identity
        is_same = live is not None and (live.generation, list(live.inputs)) == (identity.generation, identity.inputs)
        # With --overwrite the user may be mending damage, so only a commit that was cut short counts as done.
        was_ours = storage.exists(storage.join(self.job.work, f"{identity.key}/{generations.NEW}"))
        if live and is_same and (was_ours or not plan.overwrite) and generations.is_whole(plan.output, live):
            return dataclasses.replace(identity, is_done=True)
        if not plan.overwrite:
            raise generations.occupied(plan.shown_output, is_damaged=is_same)
        return identity

    def _appended(self, identity: Identity, base: Manifest) -> Identity:
        known = {entry.digest: entry for entry in base.inputs if entry.role == "data"}
        by_name = {entry.name: entry for entry in known.values()}
        new, notes = set(), []
        for number, (source, entry) in enumerate(zip(self.plan.sources, identity.inputs, strict=False)):
            if (same := known.setdefault(entry.digest, entry)) is not entry:
                notes.append(f"{source.shown} is in the dataset already, as {same.name}, and is not added again.")
                continue
            if old := by_name.get(entry.name):
                _check_not_grown(source, old)
                notes.append(f"{source.shown} is added beside an earlier input of the same name and other contents.")
            new.add(number)
        self.job.note("append", notes if len(notes) < 10 else [*notes[:5], f"...and {len(notes) - 5:,} more like it."])
        others = [entry for entry in identity.inputs if entry.role != "data" and entry not in base.inputs]
        kept = ([piece for piece in unit if piece.source in new] for unit in identity.units)
        return dataclasses.replace(
            identity,
            generation=base.generation,
            inputs=[*base.inputs, *(identity.inputs[number] for number in sorted(new)), *others],
            units=[unit for unit in kept if unit],
            is_done=not new,
        )


def _check_not_grown(source: Source, old: Input) -> None:
    start = source.replace(num_bytes=old.num_bytes)
    if 0 < old.num_bytes < source.num_bytes and digests.digest_of(start) == old.digest:
        raise ShardwrightError(
            f"{source.shown}: its first {old.num_bytes:,} bytes are in the dataset already, and would be added "
            "twice. Put the new rows in a file of their own, or start again with --overwrite."
        )


def _numbered(units: list[Unit], scans: list[list[Scan]]) -> list[Unit]:
    numbered: list[Unit] = []
    line, in_quotes = 1, False
    for unit, unit_scans in zip(units, scans, strict=True):
        numbered.append([])
        for piece, scan in zip(unit, unit_scans, strict=True):
            if piece.start == 0:
                line, in_quotes = 1, False
            numbered[-1].append(piece.replace(first_line=line, in_quotes=in_quotes))
            line, in_quotes = line + scan.lines, scan.ends_in_quotes[in_quotes]
    return numbered


def _shown(plan: Plan) -> list[str]:
    """Receipts quote paths in their messages, and adopted shards are known by theirs."""
    return [source.shown for source in plan.sources]


def _digest(plan: Plan, inputs: list[Input], *more: object) -> str:
    part, vocabulary = plan.options.label_from_name, plan.vocabulary
    facts = [
        RECIPE,
        plan.goal,
        plan.options.model_dump(exclude_defaults=True),
        plan.schema and plan.schema.model_dump(exclude_none=True),
        vocabulary and [Sidecar.of(vocabulary).model_dump(), vocabulary.tokenizer_json],
        [entry.model_dump() for entry in inputs],
        [[source.format, source.labels is None, part and label_from_name(source, part)] for source in plan.sources],
        *more,
    ]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()
