"""The pass that encodes rows as records. Each partition writes its own shards, unless a shuffle sends them to piles."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from shardwright.pipelines.build import image_targets, overlap
from shardwright.pipelines.build.boundaries import GROUPS
from shardwright.pipelines.build.categories import categories_of
from shardwright.pipelines.build.count import split_plan_of
from shardwright.pipelines.build.dependencies import NEW_DEPENDENCIES
from shardwright.pipelines.build.drop_lists import DropList
from shardwright.pipelines.build.infer import INFERRED
from shardwright.pipelines.build.row_plans import DatasetPlan
from shardwright.pipelines.build.row_reader import RowReader
from shardwright.pipelines.build.splitting import Splitter
from shardwright.pipelines.build.stage import Encoder, SplitRecords, Stage, encoding_of, stages_of
from shardwright.pipelines.build.time_reading import TIME_READINGS
from shardwright.pipelines.build.tokens import staged_vocabulary
from shardwright.pipelines.build.typed_pass import TypedPass, schema_key
from shardwright.pipelines.core.row_counts import RowCounter
from shardwright.pipelines.dataset.draft import ManifestDraft
from shardwright.pipelines.dataset.drops import DROP_EXAMPLES, DROPPED_ROWS, REASON_ORDER, DropExample, first_examples
from shardwright.pipelines.dataset.identify import staging_folder
from shardwright.pipelines.dataset.output_folder import DEPENDENCIES, LABEL_MAP
from shardwright.pipelines.engine.job import Job
from shardwright.pipelines.engine.step import Payloads
from shardwright.pipelines.records import shuffling
from shardwright.pipelines.records.shards import ShardWriter, StagedShard
from shardwright.schemas.features.registry import holds_files
from shardwright.schemas.features.schema import SCHEMA_VERSION
from shardwright.schemas.format import checksums
from shardwright.schemas.format.manifest import File
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.format.permutation import derive_key, scramble
from shardwright.schemas.format.statistics import Statistics
from shardwright.schemas.io import storage

_BY_SCHEMA = "by-schema"
"""The part of the staging folder that this pass's tasks write to. It has a folder for each schema's key."""


def _staged_name(job: Job, name: str) -> str:
    return f"{_BY_SCHEMA}/{schema_key(job)}/{name}"


def delete_files_of_other_schemas(job: Job) -> None:
    """The shards that were written on a wrong guess would double the need for space."""
    folder, key = storage.join(staging_folder(job), _BY_SCHEMA), schema_key(job)
    storage.delete_all(folder, [name for name in storage.files(folder, recursive=True) if not name.startswith(key)])


@dataclass
class _TaskResult:
    row_counts: RowCounter
    statistics: dict[str, dict[str, Statistics]] = field(default_factory=dict)
    shards: list[StagedShard] = field(default_factory=list)
    rejects: File | None = None
    matches: overlap.Matches = field(default_factory=overlap.Matches)
    dropped: File | None = None
    examples: list[DropExample] = field(default_factory=list)


class _RowList:
    """A partition's file of rejected or of dropped rows, which is made only if there is one."""

    def __init__(self, job: Job[DatasetPlan], name: str, closing: contextlib.ExitStack) -> None:
        self._folder, self._name, self._closing = staging_folder(job), _staged_name(job, name), closing
        self._num_bytes = self._crc = 0

    def write(self, line: bytes) -> None:
        if not self._num_bytes:
            self._file = self._closing.enter_context(storage.create(storage.join(self._folder, self._name)))
        self._num_bytes += self._file.write(line)
        self._crc = checksums.crc32c(line, self._crc)

    def described(self) -> File | None:
        file = File(path=self._name, num_bytes=self._num_bytes, checksum=checksums.checksum_text(self._crc))
        return file if self._num_bytes else None


class Write(TypedPass[DatasetPlan, _TaskResult, list[StagedShard]]):
    name, title, result_type = "write", "Writing records", _TaskResult
    gather_title, gathered_type = "Shuffling into shards", list[StagedShard]

    @classmethod
    def may_send(cls, plan: DatasetPlan) -> bool:
        return plan.options.shuffle

    @property
    def num_keys(self) -> int:
        return sum(split_plan_of(self.job).piles.values())

    def _first_keys(self) -> dict[str, int]:
        """The first key of each split. A split's piles have consecutive keys."""
        piles = split_plan_of(self.job).piles
        return dict(zip(piles, itertools.accumulate(piles.values(), initial=0), strict=False))

    def _writer(self, name: str, split: str) -> ShardWriter:
        options, folder, prefix = self.plan.options, staging_folder(self.job), _staged_name(self.job, name)
        has_media = any(map(holds_files, INFERRED.load(self.job).schema.features.values()))
        return ShardWriter(folder, prefix, split, options.shard_size, options.compression, has_media)

    def scatter(self, task: int) -> Payloads[_TaskResult]:
        job, options = self.job, self.plan.options
        reader, first_keys = self.reader(encodes_media=True), self._first_keys()
        matches = overlap.Matches()
        encoder = encoding_of(job).encoder(task, overlap.watcher(job, matches))
        scatterers = {split: shuffling.Scatterer(count) for split, count in split_plan_of(job).piles.items()}
        writers: dict[str, ShardWriter] = {}
        with contextlib.ExitStack() as closing:
            rejects = _RowList(job, f"rejects-{task}.jsonl", closing)
            dropped = _RowList(job, f"{DROPPED_ROWS}-{task}.jsonl", closing)
            drop_list = DropList(job, dropped.write)
            reader.reject, reader.list_drops = rejects.write, drop_list.add
            for split, records, numbers, locations in self._encoded(reader, encoder, task):
                if options.shuffle:
                    sent = scatterers[split].add(records, scramble(numbers, derive_key("shuffle", options.seed)))
                    yield from ((first_keys[split] + pile, payload) for pile, payload in sent)
                    continue
                if split not in writers:
                    writers[split] = closing.enter_context(self._writer(f"partition{task}", split))
                writers[split].write(records, locations)
        for split, scatterer in scatterers.items():
            yield from ((first_keys[split] + pile, payload) for pile, payload in scatterer.flush())
        statistics = {split: gathered.stored() for split, gathered in encoder.statistics.items()}
        shards = [shard for writer in writers.values() for shard in writer.staged]
        return _TaskResult(
            reader.row_counts, statistics, shards, rejects.described(), matches, dropped.described(), drop_list.examples
        )

    def _encoded(self, reader: RowReader, encoder: Encoder, partition: int) -> Iterator[SplitRecords]:
        splitter = Splitter(self.plan, split_plan_of(self.job), partition)
        for rows in reader.read(partition):
            yield from encoder.encode(rows, splitter.assign(rows))
        splitter.check_end()
        yield from encoder.finish()

    def gather(self, key: int, payloads: Iterable[bytes]) -> list[StagedShard]:
        split = [split for split, first in self._first_keys().items() if first <= key][-1]
        with self._writer(f"pile{key}", split) as writer:
            for records in shuffling.gather(payloads):
                writer.write(records)
        return writer.staged

    def finalize(self) -> None:
        job, plan, schema = self.job, self.plan, INFERRED.load(self.job).schema
        for _, file in plan.other_files():
            file.check_unchanged()
        categories = categories_of(job)
        features = encoding_of(job).features()
        draft = ManifestDraft(job, features, schema.label, base=plan.base, ordered=plan.is_ordered)
        matches = overlap.Matches()
        lists: list[File] = []
        examples: list[DropExample] = []
        for task_result in self.task_results():
            draft.add(task_result.row_counts, task_result.statistics, task_result.shards, task_result.rejects)
            matches.merge(task_result.matches)
            lists += [task_result.dropped] if task_result.dropped else []
            examples = [each for some in first_examples(examples + task_result.examples).values() for each in some]
        self._record_drops(draft, lists, examples)
        overlap.check(job, matches)
        for shards in self.gathered():
            draft.add(RowCounter(), {}, shards)
        if vocabulary := staged_vocabulary(job):
            draft.add_vocabulary(vocabulary)
        if not plan.base and (label_map := image_targets.label_map(schema)):
            draft.add_job_files(LABEL_MAP, [checksums.write_checked(staging_folder(job), "label_map.pbtxt", label_map)])
        if categories and not plan.base:
            draft.add_categories(categories)
        stored_schema = schema.replace(format_version=SCHEMA_VERSION).model_dump(mode="json", exclude_none=True)
        recipe = {"schema": stored_schema} | self._boundaries(draft)
        for stage in stages_of(Stage, job):
            stage.record(draft)
        if dependencies := NEW_DEPENDENCIES.load(job):
            draft.add_job_json(DEPENDENCIES, dependencies)
        draft.save(self._expected_splits(), recipe)

    def _record_drops(self, draft: ManifestDraft, lists: list[File], examples: list[DropExample]) -> None:
        if lists:
            known = [reason for stage in stages_of(Stage, self.job) for reason in stage.reasons]
            seen = dict.fromkeys(example.entry["reason"] for example in examples)
            draft.add_job_fact(REASON_ORDER, [reason for reason in dict.fromkeys([*known, *seen]) if reason in seen])
            draft.add_job_files(DROPPED_ROWS, lists)
            draft.add_job_json(DROP_EXAMPLES, examples)

    def _boundaries(self, draft: ManifestDraft) -> dict[str, Any]:
        """Record where the groups or the times were divided. Returns the part that the manifest itself holds."""
        split_plan, earlier = split_plan_of(self.job), self.plan.boundaries
        if self.plan.split_by == "time" and (cuts := split_plan.cuts.get(0) or (earlier and earlier.time_cuts)):
            return {"time_cuts": cuts, "time_readings": TIME_READINGS.load(self.job)}
        if self.plan.split_by != "group":
            return {}
        inherited = earlier.group_bins if earlier and not self.plan.base else {}
        bins = {name: inherited.get(name, []) + split_plan.group_bins.get(name, []) for name in split_plan.names}
        if any(bins.values()):
            draft.add_job_json(GROUPS, bins)
        return {"group_spelling": earlier.group_spelling if earlier else "canonical"}

    def _expected_splits(self) -> set[str]:
        """The splits that may not be empty. Divided at another dataset's boundaries, any of them may be."""
        given = set() if self.plan.split_file else set(self.plan.sources.splits)
        divided = {name for name, _ in self.plan.options.split}
        return (given - {TRAIN}) | (set() if self.plan.boundaries else divided) if divided else given
