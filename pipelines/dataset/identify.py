"""The first pass over the inputs: digest them, and find the line at which each range of a text file starts.

The digests name the fingerprint, show whether a killed job's work is still good, and keep an append from adding a
file twice.
"""

import collections
import dataclasses
import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from shardwright.pipelines.core.digests import chunk_digest, combine, describe, num_chunks
from shardwright.pipelines.core.sources import Partition, RangeScan, Source, is_large, map_sources
from shardwright.pipelines.dataset import output_folder, tfds
from shardwright.pipelines.dataset.input_plan import CommitPlan, InputPlan
from shardwright.pipelines.dataset.inputs import (
    ListingDigest,
    all_inputs,
    describe_first_rows,
    digest_range,
    stage_inputs,
)
from shardwright.pipelines.engine.job import Artifact, Job, job_cache
from shardwright.pipelines.engine.step import Step
from shardwright.pipelines.readers import registry
from shardwright.schemas import __version__
from shardwright.schemas.format import naming
from shardwright.schemas.format.manifest import APPENDS, RELEASE, Dataset, Input, InputList, Manifest
from shardwright.schemas.format.vocabulary import Sidecar
from shardwright.schemas.io import storage

P = TypeVar("P", bound=InputPlan)
C = TypeVar("C", bound=CommitPlan)

_RECIPE = 1
"""Part of every fingerprint. Changing it would keep a repeated command from knowing the dataset that it made."""

FIRST_OPTIONS = """
    format input_compression encoding delimiter decimal header quotes escape skip_rows unwrap sentences documents
    whole_documents on_bad_row max_bad_share label label_from_name label_pattern columns drop join types text
    categorical keep separators max_length pad_to pack packing resize image_codec sample_rate vocab vocab_format
    tokenizer keep_case max_size min_count hash_buckets eos dedupe split split_by stratify group time shuffle seed
    shard_size compression
"""
"""Stored datasets were named with their options in this order. Any other option follows these, by its name."""
_SHORT_TASK_BYTES = 128 << 20
_STAGED, _FACTS = "staged", "facts"
_INPUT_FACTS = ("name", "num_bytes", "digest", "role", "split")


@dataclass(frozen=True)
class Identity:
    """What the inputs turned out to be."""

    key: str
    """Names the job's work, so that a rerun finds it."""
    fingerprint: str
    inputs: list[Input]
    """The dataset's inputs once the job is done. In `IDENTITY`, only those that its manifest lists."""
    partitions: list[Partition]
    """The plan's partitions with their line numbers, but without inputs that the dataset already has."""
    replaces: str | None = None
    """The checksum of the manifest that was in the output folder at the start."""
    more_inputs: InputList | None = None
    """The staged file of the other inputs."""
    known_partitions: list[Partition] = field(default_factory=list)
    """Those of an append's inputs that the dataset has already, if their rows depend on more than their bytes."""
    only_compares: bool = False
    """Whether the output holds what the same command wrote, so that the job only checks that it is current."""


@dataclass(frozen=True)
class Appended:
    """What an append's sources turned out to be. The dicts map a source to places among the dataset's inputs."""

    known: dict[int, list[int]]
    new: dict[int, int]
    copies: set[int]
    """The new sources that have the very bytes of an earlier input."""
    has_all_inputs: bool
    """Whether every earlier input is among the sources, unchanged."""


IDENTITY = Artifact("identity", Identity)
APPENDED = Artifact("appended", Appended)


def staging_folder(job: Job) -> str:
    """Where tasks write the files that are to become part of the dataset."""
    return job.path(_STAGED)


def discard_stale_work(job: Job, name: str, facts: list[object], kept_folders: tuple[str, ...] = ()) -> None:
    """Delete what a killed job did after the step `name`, if that step had found other `facts` then."""
    folder, digest = job.path("").rstrip("/"), _digest(facts).encode()
    marker = storage.join(folder, f"{_FACTS}/{name}")
    if storage.exists(marker) and storage.read(marker) != digest:
        storage.write(marker, b"")  # So that no rerun trusts work that is half deleted.
        job.plan.delete_leftovers(folder)
        listed = IDENTITY.load(job).more_inputs
        kept = (*(f"{each}/" for each in (_FACTS, *kept_folders)), *([f"{_STAGED}/{listed.path}"] if listed else ()))
        storage.delete_all(
            folder, [path for path in storage.files(folder, recursive=True) if not path.startswith(kept)]
        )
    storage.write(marker, digest)


@dataclass
class _TaskResult:
    chunk_digests: list[tuple[str, int, str]] = field(default_factory=list)
    """Each is a file's path, the number of a chunk, and its digest."""
    first_rows: dict[str, str] = field(default_factory=dict)
    scans: list[RangeScan] = field(default_factory=list)
    listings: dict[str, ListingDigest] = field(default_factory=dict)


def _chunks_of(files: Iterable[Source | None]) -> list[tuple[Source, int]]:
    return [(file, number) for file in files if file for number in range(num_chunks(file.num_bytes))]


@job_cache
def _shared_chunks(job: Job[InputPlan]) -> list[tuple[Source, int]]:
    """The chunks that all tasks share. Each task also digests the small sources that start in its own partition."""
    large = [job.plan.sources[index] for index in job.plan.sources.large]
    return _chunks_of([*large, *(source.labels for source in large), *(file for _, file in job.plan.other_files())])


class Identify(Step[P, _TaskResult]):
    """Saves `IDENTITY`, and sets the job's key."""

    name, title, result_type = "identify", "Checking inputs", _TaskResult
    keeps_results = False

    def num_tasks(self) -> int:
        return len(self.plan.partitions)

    def short_tasks(self) -> Iterable[int]:
        total = sum(source.num_bytes + source.named_bytes for source in self.plan.sources)
        is_short = total <= self.num_tasks() * _SHORT_TASK_BYTES and not storage.is_remote(self.plan.sources[0].path)
        return range(self.num_tasks() if is_short else 0)

    def work(self, task: int) -> _TaskResult:
        context, sources, shared = self.plan.read_context(), self.plan.sources, _shared_chunks(self.job)
        small = [source for source in self.sources_of(task) if not (is_large(source) or source.listing)]
        chunks = _chunks_of([*small, *(source.labels for source in small)])
        chunks += shared[len(shared) * task // self.num_tasks() : len(shared) * (task + 1) // self.num_tasks()]
        scans = [
            RangeScan() if part.stop is None else registry.reader_for(sources[part.source], context).scan(part)
            for part in self.plan.partitions[task]
        ]
        found = map_sources(chunk_digest, [file for file, _ in chunks], [number for _, number in chunks])
        by_chunk = [(file.path, number, digest) for (file, number), digest in zip(chunks, found, strict=True)]
        return _TaskResult(by_chunk, {}, scans, self._digest_listings(task) if sources[0].listing else {})

    def _digest_listings(self, task: int) -> dict[str, ListingDigest]:
        listings: dict[str, ListingDigest] = collections.defaultdict(ListingDigest)
        for part in (part for file_range in self.plan.partitions[task] for part in file_range.by_file()):
            source = self.plan.sources[part.source]
            listings[source.path] += digest_range(source, part, self.compares_listed_files())
        return dict(listings)

    def compares_listed_files(self) -> bool:
        """Whether the finalization needs the digest of each file of a listing."""
        return False

    def sources_of(self, task: int) -> list[Source]:
        """The sources that start in a task's partition."""
        starting = (part for part in self.plan.partitions[task] if part.start == 0)
        return [self.plan.sources[index] for part in starting for index in part.source_indices]

    def finalize(self) -> None:
        plan, scans = self.plan, []
        chunks: dict[tuple[str, int], str] = {}
        row_digests: dict[str, str] = {}
        self.listings: dict[str, ListingDigest] = collections.defaultdict(ListingDigest)
        for task_result in self.task_results():
            for path, part in task_result.listings.items():
                self.listings[path] += part
            chunks |= {(path, number): digest for path, number, digest in task_result.chunk_digests}
            row_digests |= task_result.first_rows
            scans.append(task_result.scans)
        inputs = []
        for role, file in plan.files():
            if file.listing:
                inputs.append(self.listings[file.path].describe(file))
                continue
            digest = combine(chunks[file.path, number] for number in range(num_chunks(file.num_bytes)))
            inputs.append(describe(file, role, digest, row_digests.get(file.path)))
        del chunks
        inputs += plan.launcher_inputs
        fingerprint = _digest(self.fingerprint_facts(inputs))
        identity = Identity(
            key=_digest([fingerprint, *self.work_facts()])[:16],
            fingerprint=fingerprint[: naming.FINGERPRINT_LENGTH],
            inputs=inputs,
            partitions=_with_line_numbers(plan.partitions, scans),
        )
        if remaining := self.remaining_work(identity):
            self.job.set_key(remaining.key)
            listed, more = stage_inputs(remaining.inputs, staging_folder(self.job), remaining.fingerprint)
            IDENTITY.save(self.job, dataclasses.replace(remaining, inputs=listed, more_inputs=more))
        else:
            self.job.end()

    def fingerprint_facts(self, inputs: list[Input]) -> list[object]:
        """Everything that decides the output's bytes. Stored datasets are named by it, so the list only grows."""
        plan, vocabulary = self.plan, self.plan.vocabulary
        return [
            _RECIPE,
            plan.name,
            dict(sorted(plan.options.non_defaults().items(), key=_place_in_fingerprint)),
            plan.schema and plan.schema.model_dump(exclude_none=True),
            vocabulary and [Sidecar.of(vocabulary).model_dump(), vocabulary.tokenizer_json],
            [{name: getattr(entry, name) for name in _INPUT_FACTS} for entry in inputs],
            [[each.format, each.labels is None, each.label, *each.path_columns] for each in plan.sources],
            *plan.more_fingerprint_facts(),
        ]

    def work_facts(self) -> list[object]:
        """What else decides the results. They quote paths in messages, and adopted shards are known by theirs."""
        return [__version__, self.job.spills, [source.display_path for source in self.plan.sources]]

    def remaining_work(self, identity: Identity) -> Identity | None:
        """Compare the inputs with what the output already holds. None ends the job, with nothing to do."""
        return identity


class IdentifyDataset(Identify[C]):
    """The same, for a job that commits a dataset to a folder that may hold one already."""

    def work(self, task: int) -> _TaskResult:
        sources, options = self.sources_of(task), self.plan.options
        described = map_sources(lambda source: describe_first_rows(source, options), sources)
        by_path = {source.path: rows for source, rows in zip(sources, described, strict=True) if rows}
        return dataclasses.replace(super().work(task), first_rows=by_path)

    def remaining_work(self, identity: Identity) -> Identity | None:
        plan = self.plan
        checksum, live = output_folder.live_manifest(plan.output)
        names = (identity.fingerprint, output_folder.twin(identity.fingerprint))
        is_same = live is not None and live.generation in names and APPENDS not in live.options
        # A user who overwrites may be mending damage, so then only a commit that was cut short counts as done.
        was_ours = live and output_folder.was_committed_by(storage.join(self.job.work, identity.key), live)
        if live and (was_ours or not plan.overwrite) and output_folder.is_whole(plan.output, live):
            is_of_this_release = live.options.get(RELEASE) == __version__
            if is_same and is_of_this_release and not output_folder.job_files(live, output_folder.DEPENDENCIES):
                note_nothing_to_do(self.job)
                return None
            # Another release may have named the same work otherwise, or have read the same files differently.
            if not plan.overwrite and (is_same or (not is_of_this_release and self._has_same_data(live, identity))):
                return dataclasses.replace(identity, replaces=checksum, only_compares=True)
        if checksum and not plan.overwrite:
            raise output_folder.occupied(plan.display_output, plan.takes_appends, is_damaged=is_same)
        fingerprint = live.generation if live and is_same else identity.fingerprint
        return dataclasses.replace(identity, fingerprint=fingerprint, replaces=checksum)

    def _has_same_data(self, live: Manifest, identity: Identity) -> bool:
        there, given = all_inputs(Dataset(self.plan.output, live)), identity.inputs
        return [each.digest for each in there if each.role == "data"] == [e.digest for e in given if e.role == "data"]


def note_nothing_to_do(job: Job[InputPlan]) -> None:
    # The job that committed the dataset may have been killed before it wrote the files for TensorFlow Datasets.
    job.note("tfds", tfds.refresh(job.plan.output))
    job.note("done", [f"{job.plan.display_output} already holds this data. Nothing was written."])


def _with_line_numbers(partitions: list[Partition], scans: list[list[RangeScan]]) -> list[Partition]:
    numbered: list[Partition] = []
    line, in_quotes = 1, False
    for partition, partition_scans in zip(partitions, scans, strict=True):
        numbered.append([])
        for part, scan in zip(partition, partition_scans, strict=True):
            if part.start == 0:
                line, in_quotes = 1, False
            numbered[-1].append(part.replace(first_line=line, in_quotes=in_quotes))
            line, in_quotes = line + scan.lines, scan.ends_in_quotes[in_quotes]
    return numbered


def _place_in_fingerprint(option: tuple[str, object]) -> tuple[int, str]:
    return [*FIRST_OPTIONS.split(), option[0]].index(option[0]), option[0]


def _digest(facts: list[object]) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()
